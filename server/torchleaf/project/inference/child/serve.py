"""Answers requests on stdin until it closes."""

from __future__ import annotations

import gc
import json
import os
import queue
import sys
import threading
import traceback

from torchleaf.project.inference.child import caution, infer, modules


def serve() -> None:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read, args=[requests], daemon=True).start()
    replies, sys.stdout = sys.stdout, sys.stderr
    modules.install()
    caution.install()
    # Syntax trees are nearly all that is allocated, and they stay.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    while True:
        request = json.loads(requests.get())
        question = infer.Inference(request)
        try:
            typed = question.answer()
        except MemoryError:  # Another try may have more, so this is no answer.
            raise
        except Exception:
            # jedi fails on some code. That is one more way not to know.
            traceback.print_exc()
            typed = None
        reply = [typed, question.looked_at(), question.inputs()]
        print(json.dumps(reply), file=replies, flush=True)
        del question
        modules.trim_cache()


def _read(requests: queue.SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        requests.put(line)
    # The parent has gone. This ends the process even in the middle of a question.
    os._exit(0)
