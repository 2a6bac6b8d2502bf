"""Spreads files over processes. One that dies costs only the file that it was on.

`multiprocessing` would not do: it fails every waiting task when a worker dies, and its workers
start with the working folder on their path, where they would import a project's `signal.py`.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen

import torchleaf
from torchleaf.cli.checking.checker import Checker, Job
from torchleaf.cli.checking.diagnostics import Outcome
from torchleaf.cli.errors import Trouble, trouble_of
from torchleaf.lsp.collector import take_over

_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"


def in_workers(job: Job, number: int) -> Generator[Outcome, None, None]:
    """Each path's outcome, in any order. Closing the iterator ends the workers."""
    waiting = deque(job.paths)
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
        for _ in job.paths:
            yield done.get()
    finally:
        waiting.clear()
        for worker in workers:
            worker.kill()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


def serve() -> None:
    """A worker's life: it reads a job, then answers each path with its outcome."""
    take_over()
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr  # A stray `print` must not get among the replies.
    with suppress(EOFError), closing(Checker(pickle.load(requests))) as checker:
        while True:
            replies.write(pickle.dumps(checker(pickle.load(requests))))
            replies.flush()
    take_over()  # Nothing needs to be freed any more.


class _Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._child: Popen[bytes] | None = None
        self._killed = False

    def check(self, path: str) -> Outcome:
        try:
            return self._ask(path)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = self.close()
            cause = f"could not start: {error}" if status is None else _describe_end(status)
            return Outcome(path, trouble=Trouble(path, f"the process checking it {cause}"))
        except Exception as error:  # Every path needs an answer, or the run would wait for ever.
            self.close()
            return Outcome(path, trouble=trouble_of(error, path))

    def kill(self) -> None:
        """For any thread to call."""
        self._killed = True
        if child := self._child:
            child.kill()

    def close(self) -> int | None:
        """Ends the child, and gives its exit status. The next file starts another."""
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(OSError), child:  # Closing its pipes ends it.
            pass
        return child.wait()

    def _ask(self, path: str) -> Outcome:
        requests: list[object] = [path]
        if self._child is None:
            self._child = _start()
            requests.insert(0, self._job)
            if self._killed:
                self.kill()
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(b"".join(map(pickle.dumps, requests)))
        self._child.stdin.flush()
        outcome: Outcome = pickle.load(self._child.stdout)
        return outcome


def _start() -> Popen[bytes]:
    folders = [*filter(None, sys.path), os.path.dirname(torchleaf.__path__[0])]
    # -I keeps the working folder off the path, but also drops PYTHONUTF8, which decodes names.
    flags = ["-I", f"-Xutf8={sys.flags.utf8_mode}"]
    command = [sys.executable, *flags, "-c", _START, *folders]
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)


def _describe_end(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    return f"died: {(signal.strsignal(-status) or f'signal {-status}').lower()}"
