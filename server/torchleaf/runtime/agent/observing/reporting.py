"""Tells the parent what has been seen, in a file for each process, and stops the script."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from typing import Any, NoReturn

_QUIET_SECONDS = 1.0


class Reporter:
    """It needs no torch until `watch`, as the script may fail before importing it."""

    def __init__(self, folder: str, request: dict[str, Any], is_main: bool) -> None:
        self.folder, self.request = folder, request
        self.is_main = is_main
        self.backend: str | None = None
        """None until torch is being watched."""
        self._written = 0, float("-inf")

    def watch(self) -> None:
        import torch

        from .. import backends, frames
        from . import calls, passes, steps
        from .ledger import ledger

        backend, named = self.request["backend"], self.request["kinds"]
        # Counting starts no GPU, so the script may still choose one by `CUDA_VISIBLE_DEVICES`.
        listed = [kind for kind in backends.KINDS if getattr(torch, kind).device_count()]
        if backend == "auto":
            backend = next((kind for kind in listed if kind in (named or listed)), "simulated")
        try:
            if backend not in listed:
                backends.enter(backend, named, self.request["gpus"])
        except backends.Unusable as error:
            self.stop("refused", refusal=str(error))
        frames.hide_from_warnings()
        for part in (passes, steps, calls):
            part.install()
        self.backend, ledger.on_progress = backend, self._on_progress

    def _on_progress(self) -> None:
        from .ledger import ledger

        steps, wanted = self._steps(), self.request["steps"]
        if steps >= wanted or (not ledger.holders and ledger.turns >= wanted):
            self.stop("enough")
        if ledger.idle >= self.request["patience"]:
            self.stop("patience")
        if steps > self._written[0] or time.monotonic() > self._written[1] + _QUIET_SECONDS:
            self.write(None)
            self._written = steps, time.monotonic()

    def _steps(self) -> int:
        from .ledger import ledger

        return max((holder.steps for holder in ledger.holders.values()), default=0)

    def write(self, ending: str | None, **more: Any) -> None:
        report = {"ending": ending, "is_main": self.is_main, "backend": self.backend, **more}
        if self.backend:
            from . import census
            from .ledger import aside, ledger

            with aside():
                report.update(census.take(is_final=ending is not None), steps=self._steps())
            report["fault"] = ledger.fault
        path = os.path.join(self.folder, str(os.getpid()))
        with open(path, "w", encoding="ascii") as file:
            json.dump(report, file)
        while True:
            with contextlib.suppress(PermissionError):  # On Windows, while the parent reads it.
                return os.replace(path, f"{path}.json")

    def stop(self, ending: str, **more: Any) -> NoReturn:
        """Stands still until it is killed. An exception would run a `finally` that saves."""
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        with contextlib.suppress(OSError):
            self.write(ending, **more)
        while os.path.isdir(self.folder):
            time.sleep(0.2)
        os._exit(1)
