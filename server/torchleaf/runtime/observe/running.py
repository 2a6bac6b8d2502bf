"""Starts the script under the agent, follows its reports, and ends all that it started."""

from __future__ import annotations

import ast
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from torchleaf.analysis.core.values import Const, Value
from torchleaf.runtime.errors import Cancelled, ProbeError
from torchleaf.runtime.observe.cells import runnable
from torchleaf.runtime.probe.slicing.devices import devices_in
from torchleaf.runtime.script import MOST_GPUS, check_interpreter, loader_of, program
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Source

PATIENCE = 100
"""For each step that is asked for, this many backward passes may follow each other without one."""
Raw = dict[str, Any]
"""What the agent's `census` says."""


class Request(NamedTuple):
    python: str
    script: str
    args: Sequence[str] = ()
    steps: int = 3
    backend: str = "auto"
    seconds: float | None = None
    gpus: int | None = None
    """How many are simulated. None for as many as the script names."""
    folder: str | None = None
    """The working folder."""


class Watch(NamedTuple):
    """How the one who asked follows the run."""

    is_cancelled: Callable[[], bool] = lambda: False
    on_progress: Callable[[int, int], None] = lambda steps, passes: None
    output: IO[bytes] | None = None
    """Takes the script's output, and then it has no input. Else both are the terminal's."""


def prepare(folder: str, request: Request, script: Source) -> str:
    """Leaves the request in `folder`, and gives the program that becomes the script."""
    nodes = [*ast.walk(script.parsed.tree)]
    constants: dict[ast.AST, Value] = {
        node: Const(node.value) for node in nodes if isinstance(node, ast.Constant)
    }
    devices = devices_in(nodes, constants)
    told = {
        "kinds": devices.kinds,
        # Given two, Lightning would start a process for each.
        "gpus": request.gpus or min(devices.gpus, MOST_GPUS),
        "path": os.path.abspath(request.script),
        "cells": runnable(script)[0] if isinstance(script, Notebook) else None,
        "steps": request.steps,
        "patience": PATIENCE * request.steps,
        "backend": request.backend,
    }
    Path(folder, "request").write_text(json.dumps(told), encoding="ascii")
    return program("observing.main", "main", loader_of("observing.main"), folder)


def run(request: Request, script: Source, watch: Watch) -> Raw:
    """Raises ProbeError and Cancelled."""
    check_interpreter(request.python)
    with tempfile.TemporaryDirectory(prefix="torchleaf-", ignore_cleanup_errors=True) as folder:
        start = prepare(folder, request, script)
        keep = program("observing.keeper", "main", start, folder)
        try:
            keeper = subprocess.Popen(
                [request.python, "-c", keep, request.script, *request.args],
                stdin=watch.output and subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=watch.output,
                cwd=request.folder,
            )
        except (OSError, ValueError) as error:
            raise ProbeError(f"cannot start {request.script}: {error}") from None
        assert keeper.stdout is not None
        try:
            report = _follow(keeper.stdout, Reports(folder), request.seconds, watch)
        finally:
            keeper.stdout.close()  # Which tells it to end everything.
            keeper.wait()
    if report["ending"] == "refused":
        raise ProbeError(report["refusal"])
    return report


def _follow(ticks: IO[bytes], reports: Reports, seconds: float | None, watch: Watch) -> Raw:
    started, last = time.monotonic(), None
    for line in ticks:
        report = reports.best()
        if watch.is_cancelled():
            break
        if report["ending"] not in (None, "end"):
            return report
        if line.strip().lstrip(b"-").isdigit():
            return {**report, "ending": "died" if int(line) else "end", "exit": int(line)}
        if seconds and time.monotonic() > started + seconds:
            return {**report, "ending": "time"}
        if (now := (report.get("steps", 0), report.get("passes", 0))) != last:
            watch.on_progress(*(last := now))
    raise Cancelled


class Reports:
    """Each process that trains writes its own."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._read: dict[Path, tuple[object, Raw]] = {}

    def best(self) -> Raw:
        """That of the process that got furthest, with the main one's error."""
        for path in self._folder.glob("*.json"):
            with suppress(OSError):
                stat = path.stat()
                stamp = stat.st_ino, stat.st_mtime_ns, stat.st_size
                if self._read.get(path, [None])[0] != stamp:
                    self._read[path] = stamp, json.loads(path.read_bytes())
        reports = [report for _, report in self._read.values()]
        nothing: Raw = {"ending": None, "backend": None}
        main = next((report for report in reports if report["is_main"]), nothing)
        best = max([main, *reports], key=_progress)
        if main["ending"] in ("raised", "refused"):
            return {**best, **{key: main.get(key) for key in ("ending", "error", "refusal")}}
        return best


def _progress(report: Raw) -> tuple[bool, int, int]:
    is_stopped = report["ending"] in ("enough", "patience")
    return is_stopped, report.get("steps", 0), report.get("passes", 0)
