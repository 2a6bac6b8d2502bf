"""Starts the agent in the user's interpreter, here or behind a launcher, and talks to it."""

from __future__ import annotations

import json
import queue
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any

from torchleaf.children import Child, in_thread
from torchleaf.runtime.agent.worker import MARK, READ_PROGRAM
from torchleaf.runtime.errors import Cancelled, ProbeError

_AGENT = Path(__file__).parent / "agent"
_START_SECONDS = 600
"""Long, as a launcher may wait in a cluster's queue."""
_SILENT_SECONDS = 60
"""While it runs a slice, the agent sends a sign of life ten times a second."""

# Imports the agent from memory, so that nothing is installed or written on the other machine.
_LOADER = """\
import sys
if sys.path and sys.path[0] == "":
    del sys.path[0]
if sys.version_info < (3, 9):
    sys.exit(sys.executable + " is too old: the probe needs Python 3.9 or later")
import importlib.util
class Loader:
    def find_spec(self, name, path=None, target=None):
        if name in SOURCES:
            return importlib.util.spec_from_loader(name, self, is_package=SOURCES[name][0])
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = module.__name__
        exec(compile(SOURCES[name][1], "<" + name + ">", "exec"), vars(module))
sys.meta_path.insert(0, Loader())
from _torchleaf_agent import worker
"""


@cache
def _sources() -> dict[str, tuple[bool, str]]:
    sources = {}
    for path in _AGENT.rglob("*.py"):
        parts = path.relative_to(_AGENT).with_suffix("").parts
        is_package = parts[-1] == "__init__"
        name = ".".join(("_torchleaf_agent", *(parts[:-1] if is_package else parts)))
        sources[name] = is_package, path.read_text(encoding="utf-8")
    return sources


def _program(request: dict[str, Any] | None, idle_seconds: float, may_fork: bool) -> str:
    loader = f"SOURCES = {_sources()!a}\n{_LOADER}"
    serve = f"worker.serve(LOADER, {request!a}, {idle_seconds}, {may_fork})"
    return f"LOADER = {loader!a}\nexec(LOADER)\n{serve}\n"


def parse_launcher(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ProbeError(f"cannot read the launcher `{text}`: {error}") from None
    if not words:
        raise ProbeError("the launcher is empty; it must end in a Python, as `ssh gpu-box python`")
    return words


class _Process:
    """One agent. Its streams are served by threads, so that a wait can always be given up."""

    def __init__(self, command: Sequence[str], name: str) -> None:
        self.name = name
        self.is_ready = False
        self.messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        try:
            self.child = Child(command, listen=True)
        except OSError as error:
            raise ProbeError(f"cannot start {name}: {error.strerror}") from None
        in_thread(self._read)

    def _read(self) -> None:
        with suppress(ValueError):  # The stream has been closed.
            for line in self.child.stdout:
                if line.startswith(MARK.encode()):
                    with suppress(ValueError):
                        self.messages.put(json.loads(line[len(MARK) :]))
        self.messages.put(None)
        self.child.wait()

    def send(self, text: str, last: bool = False) -> None:
        in_thread(lambda: self.child.send(text.encode(), last))

    def end(self) -> None:
        self.child.terminate()  # The agent ends what it has started.
        self.child.end(grace=5)


class Runner:
    """Runs one attempt at a time. A local agent stays warm until it has been idle for a while."""

    def __init__(
        self,
        python: str | None,
        launcher: Sequence[str] = (),
        idle_seconds: float = 300,
        may_fork: bool = True,
    ) -> None:
        if python is None and not launcher:
            raise ProbeError("the environment has no Python interpreter; choose one with --python")
        self._launcher, self._idle_seconds, self._may_fork = launcher, idle_seconds, may_fork
        self._process: _Process | None = None
        self.python = python
        """The interpreter that is started. Behind a launcher, the one that last answered."""

    @property
    def is_warm(self) -> bool:
        return self._process is not None and self._process.child.poll() is None

    def warm_up(self) -> None:
        """Lets torch load while the slice is being made."""
        if not self._launcher and not self.is_warm:
            self.close()
            assert self.python is not None
            self._process = _Process([self.python, "-c", READ_PROGRAM], self.python)
            self._process.send(f"{_program(None, self._idle_seconds, self._may_fork)!a}\n")

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.end()

    def attempt(self, request: dict[str, Any], cancelled: Callable[[], bool]) -> dict[str, Any]:
        """Raises ProbeError if no agent answers, and Cancelled."""
        was_ready = self._process is not None and self._process.is_ready and self.is_warm
        try:
            answer = self._exchange(request, cancelled)
        except BaseException:
            self.close()
            raise
        if answer is None or self._launcher:
            self.close()
        if answer is None and was_ready:  # It may have fallen idle at that very moment.
            return self.attempt(request, cancelled)
        answer = answer or {"stopped": "lost"}
        if "refused" in answer:
            raise ProbeError(answer["refused"])
        return {**answer, "python": self.python, "launcher": shlex.join(self._launcher) or None}

    def _exchange(
        self, request: dict[str, Any], cancelled: Callable[[], bool]
    ) -> dict[str, Any] | None:
        if self._launcher:
            # Python reads a program from standard input to its end, so no request can follow it.
            self._process = _Process([*self._launcher, "-"], f"`{shlex.join(self._launcher)}`")
            self._process.send(_program(request, 0, self._may_fork), last=True)
        self.warm_up()
        process = self._process
        assert process is not None
        if not process.is_ready:
            greeting = _next(process, _START_SECONDS, cancelled)
            if greeting is None:
                raise ProbeError(f"{process.name} did not start the probe: {self._cause(process)}")
            if "refused" in greeting:
                return greeting
            process.is_ready = True
            if self._launcher:
                self.python = greeting["python"]
        if not self._launcher:
            process.send(json.dumps(request) + "\n")
        return _next(process, _SILENT_SECONDS, cancelled)

    def _cause(self, process: _Process) -> str:
        child = process.child
        with suppress(TimeoutExpired):
            child.wait(1)
        words = child.last_words()
        if child.returncode == 0 and self._launcher:  # Python has run an empty program.
            hint = "it must pass standard input on to Python, as `docker run -i` does"
            return f"{words}; {hint}" if words else hint
        return (
            words or f"it {'did not answer' if child.returncode is None else child.how_it_ended()}"
        )


def _next(
    process: _Process, seconds: float, cancelled: Callable[[], bool]
) -> dict[str, Any] | None:
    """The next message that says something. None if the agent has ended, or stays silent."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if cancelled():
            raise Cancelled
        with suppress(queue.Empty):
            if (message := process.messages.get(timeout=0.05)) != {}:
                return message
            deadline = time.monotonic() + seconds
    return None
