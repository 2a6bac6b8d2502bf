"""Spreads files over processes. One that dies costs only the file that it was on.

`multiprocessing` would not do: it fails every waiting task when a worker dies, and its workers
start with the working folder on their path, where they would import a project's `signal.py`.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress
from queue import SimpleQueue

import torchleaf
from torchleaf.children import Child
from torchleaf.cli.checking.job import Job
from torchleaf.cli.checking.outcomes import Outcome
from torchleaf.cli.checking.project import Project
from torchleaf.cli.errors import Trouble, trouble_of
from torchleaf.lsp.collector import take_over

_GRACE_SECONDS = 30
_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"


def in_workers(job: Job, paths: list[str], number: int) -> Generator[Outcome, None, None]:
    """Each path's outcome, in any order. Closing the iterator ends the workers."""
    waiting = deque(paths)
    done: SimpleQueue[Outcome] = SimpleQueue()
    workers = [_Worker(job) for _ in range(number)]

    def feed(worker: _Worker) -> None:
        with suppress(IndexError), closing(worker):
            while True:
                done.put(worker.check(waiting.popleft()))

    threads = [threading.Thread(target=feed, args=[worker], daemon=True) for worker in workers]
    try:
        for thread in threads:
            thread.start()
        for _ in paths:
            yield done.get()
    finally:
        waiting.clear()
        for worker in workers:
            worker.kill()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


def serve() -> None:
    """A worker's life: it reads a job, then answers each path with its outcome."""
    from torchleaf.cli.checking.checker import Checker  # The parent has no use for the analysis.

    take_over()
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr  # A stray `print` must not get among the replies.
    with suppress(EOFError), closing(Project(pickle.load(requests))) as project:
        checker = Checker(project)
        while True:
            replies.write(pickle.dumps(checker(pickle.load(requests))))
            replies.flush()
    take_over()  # Nothing needs to be freed any more.


class _Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._child: Child | None = None
        self._killed = False

    def check(self, path: str) -> Outcome:
        try:
            return self._ask(path)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            cause = self.close() or f"could not start: {error}"
            if cause.startswith("died: killed"):
                cause += ", as happens when the system has run out of memory"
            return Outcome(path, trouble=Trouble(path, f"the process checking it {cause}"))
        except Exception as error:  # Every path needs an answer, or the run would wait for ever.
            self.close()
            return Outcome(path, trouble=trouble_of(error, path))

    def kill(self) -> None:
        """For any thread to call."""
        self._killed = True
        if child := self._child:
            child.kill()

    def close(self) -> str | None:
        """Ends the child, and says how it ended. The next file starts another."""
        if (child := self._child) is None:
            return None
        child.end(_GRACE_SECONDS)
        self._child = None
        return child.how_it_ended()

    def _ask(self, path: str) -> Outcome:
        requests: list[object] = [path]
        if self._child is None:
            self._child = _start()
            requests.insert(0, self._job)
            if self._killed:
                self.kill()
        self._child.send(b"".join(map(pickle.dumps, requests)))
        outcome: Outcome = pickle.load(self._child.stdout)
        return outcome


def _start() -> Child:
    folders = [*filter(None, sys.path), os.path.dirname(torchleaf.__path__[0])]
    # -I keeps the working folder off the path, but also drops PYTHONUTF8, which decodes names.
    flags = ["-I", f"-Xutf8={sys.flags.utf8_mode}"]
    command = [sys.executable, *flags, "-c", _START, *folders]
    return Child(command)
