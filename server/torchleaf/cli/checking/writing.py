"""Writes the fixed files, and says which."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from torchleaf.cli.checking.outcomes import Outcome, Rewrite
from torchleaf.cli.console import Console
from torchleaf.cli.errors import Trouble
from torchleaf.project.disk import real_path


def spare(outcomes: list[Outcome], strays: Collection[str]) -> None:
    """Drops the fixes of files that were reached only through a link in a folder."""
    for outcome in outcomes:
        if outcome.rewrite and outcome.path in strays:
            outcome.rewrite = None
            where = f"it links to {real_path(outcome.path)}, outside the folder or left out of it"
            Trouble(outcome.path, f"not fixed: {where}; name it to fix it").say("warning")


def write(path: str, rewrite: Rewrite) -> None:
    """Names the file at once, so that a run that is stopped has named all that it changed."""
    log = Console(sys.stderr)
    target = f", a link to {real_path(path)}" if os.path.islink(path) else ""
    with _ctrl_c_put_off():
        rewrite.file.write(rewrite.fixed)
        log.print(log.plain(f"fixed: {path}{target}"))


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # No other gets signals.
        yield
        return
    pressed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)
