"""Starts, talks to and ends child processes: `check`'s workers, jedi, and the probe's agent."""

from __future__ import annotations

import signal
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO, TypeVar

T = TypeVar("T")


class Child(Popen[bytes]):
    """Raises OSError if it cannot start. `listen` keeps the last line of its standard error."""

    stdin: IO[bytes]
    stdout: IO[bytes]

    def __init__(self, command: Sequence[str], cwd: str | None = None, listen: bool = False):
        errors = PIPE if listen else DEVNULL
        super().__init__(command, stdin=PIPE, stdout=PIPE, stderr=errors, cwd=cwd)
        self._complaints: deque[bytes] = deque(maxlen=1)
        self._listener = in_thread(self._listen)

    def _listen(self) -> None:
        if self.stderr is not None:
            with self.stderr:
                self._complaints.extend(line for line in self.stderr if line.strip())

    def send(self, data: bytes, last: bool = False) -> None:
        with suppress(OSError, ValueError):  # It has ended, which shows when its reply is read.
            self.stdin.write(data)
            self.stdin.close() if last else self.stdin.flush()

    def ask(self, request: bytes, read: Callable[[IO[bytes]], T], seconds: float) -> T:
        """A child that takes longer is killed, and TimeoutError is raised."""
        hung = threading.Event()

        def give_up() -> None:
            hung.set()
            self.kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            self.send(request)
            reply = read(self.stdout)
        finally:
            timer.cancel()
        if hung.is_set():
            raise TimeoutError
        return reply

    def end(self, grace: float = 0) -> None:
        """Closes its input, and kills it if it has not ended within `grace` seconds."""
        if grace:
            in_thread(lambda: self.send(b"", last=True))
            with suppress(TimeoutExpired):
                self.wait(grace)
        self.kill()
        self.wait()
        self.send(b"", last=True)
        # Another thread may be reading, and a grandchild may keep that read from ending.
        in_thread(self.stdout.close)

    def how_it_ended(self) -> str:
        status = self.wait()
        if status >= 0:
            return f"ended with status {status}"
        return f"died: {(signal.strsignal(-status) or f'signal {-status}').lower()}"

    def last_words(self) -> str:
        self._listener.join(1)
        return b"".join(self._complaints).decode(errors="replace").strip()[:300]


def in_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="torchleaf-child", daemon=True)
    thread.start()
    return thread
