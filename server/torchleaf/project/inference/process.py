"""Starts jedi's process when it is first needed, and survives whatever becomes of it."""

from __future__ import annotations

import os
import sys
import threading
from typing import TYPE_CHECKING, NamedTuple

from torchleaf.analysis.resolver import Typed
from torchleaf.project.disk import real_path
from torchleaf.project.imports import is_site_packages
from torchleaf.project.inputs import Inputs

if TYPE_CHECKING:
    from torchleaf.children import Child

TIMEOUT_SECONDS = 20.0

_HERE = os.path.dirname(os.path.abspath(__file__))
_LIBRARIES = ("jedi", "parso")


class Answer(NamedTuple):
    typed: Typed | None
    looked_at: tuple[str, ...] = ()
    """The project's paths that the answer depends on."""
    failure: str = ""
    """What became of jedi's process, if it gave no answer. Another try may get one."""
    inputs: Inputs = Inputs()

    @property
    def has_failed(self) -> bool:
        return bool(self.failure)


class _Died(Exception):
    pass


class JediProcess:
    """Requests and replies are lines of JSON."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._turn = threading.Lock()
        self._closed = False

    def ask(self, request: dict[str, object]) -> Answer:
        import json

        line = json.dumps(request).encode() + b"\n"
        with self._turn:
            try:
                try:
                    reply = self._exchange(line)
                except _Died:  # It may have done so for another reason than this question.
                    reply = self._exchange(line)
            except _Died as end:
                return Answer(None, failure=str(end))
            except TimeoutError:
                return Answer(None, failure=f"gave no answer within {TIMEOUT_SECONDS:g} s")
            except OSError as error:
                return Answer(None, failure=f"could not start: {error}")
        typed, looked_at, inputs = json.loads(reply, object_pairs_hook=_shared)
        typed = typed and Typed(typed[0], tuple(typed[1]))
        return Answer(typed, tuple(looked_at), inputs=Inputs(inputs))

    def stop(self) -> None:
        """Ends the child. The next question starts another."""
        if child := self._child:
            child.kill()
        with self._turn:
            self._discard()

    def close(self) -> None:
        self._closed = True
        self.stop()

    def _exchange(self, line: bytes) -> bytes:
        """Raises _Died, TimeoutError if the child hung, or OSError if it could not start."""
        if self._child is None and not self._closed:
            self._child = _start()
        child = self._child
        if child is None or self._closed:
            raise _Died("was ended")
        reply = b""
        try:
            reply = child.ask(line, lambda stream: stream.readline(), TIMEOUT_SECONDS)
        finally:
            # Also after Ctrl-C, or the late reply would be taken for the next question's.
            if not reply.endswith(b"\n"):
                self._discard()
        if not reply.endswith(b"\n"):
            raise _Died(": ".join(filter(None, [child.how_it_ended(), child.last_words()])))
        return reply

    def _discard(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.end()


def _shared(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A server keeps many answers, and most name the same files."""
    return {sys.intern(k): sys.intern(v) if isinstance(v, str) else v for k, v in pairs}


def _start() -> Child:
    from torchleaf.children import Child  # Most runs need no child, and it is slow to import.

    torchleaf_home = os.path.normpath(os.path.join(_HERE, "..", "..", ".."))
    homes = [f"torchleaf={torchleaf_home}", *(f"{name}={_home_of(name)}" for name in _LIBRARIES)]
    # -I and -S: no PYTHONPATH, working folder, sitecustomize or .pth file.
    launch = os.path.join(_HERE, "child", "launch.py")
    return Child([sys.executable, "-I", "-S", launch, *homes], cwd=_HERE, listen=True)


def _home_of(library: str) -> str:
    """The folder that holds torchleaf's own copy of a library, and no namesake in the project."""
    from importlib.machinery import PathFinder

    working = real_path(os.curdir)
    users = {real_path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    folders = [real_path(entry) for entry in sys.path]
    for folder in sorted(folders, key=lambda f: (not is_site_packages(f), f in users)):
        if folder != working or is_site_packages(folder):
            spec = PathFinder.find_spec(library, [folder])
            if spec is not None and spec.origin is not None:
                return folder
    raise FileNotFoundError(f"{library} is not installed")
