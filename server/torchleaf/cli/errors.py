"""Whatever goes wrong becomes one line."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from torchleaf.cli.console import Console


class Refusal(Exception):
    """A wrong call. The message is one line, fit to show as it is."""


class FileError(Exception):
    """Any error, with the file that was being worked on."""

    def __init__(self, path: str, error: Exception) -> None:
        self.path, self.error = path, error


class Trouble(NamedTuple):
    path: str | None
    """None if the message names the file itself, or is about no one file."""
    message: str
    traceback: str = ""

    def say(self, level: str = "error") -> None:
        console = Console(sys.stderr)
        text = self.message if self.path is None else f"{self.path}: {self.message}"
        console.print(f"{console.paint(f'{level}:', level)} {console.plain(text)}")
        for line in self.traceback.splitlines():
            console.print(console.plain(line))


def trouble_of(error: Exception, path: str | None = None) -> Trouble:
    """`path` is the file that was being worked on."""
    import traceback

    from torchleaf.project.environments.choice import BadPython
    from torchleaf.project.settings import SettingsError
    from torchleaf.runtime.errors import ProbeError
    from torchleaf.source.errors import SourceError

    if isinstance(error, FileError):
        return trouble_of(error.error, error.path)
    if isinstance(error, SourceError):
        return Trouble(path, str(error))
    if isinstance(error, Refusal | SettingsError | BadPython | ProbeError):
        return Trouble(None, str(error))
    if isinstance(error, MemoryError):
        return Trouble(path, "ran out of memory")
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")[:200]
    message = f"internal error in {frame.f_globals.get('__name__')}, line {line}: {cause}"
    if os.environ.get("TORCHLEAF_TRACEBACK"):
        return Trouble(path, message, "".join(traceback.format_exception(error)))
    return Trouble(path, message)
