"""Slices and probes a program at the line that ends in `# here`."""

from __future__ import annotations

import atexit
import functools
import glob
import os
import sys
import tempfile
import textwrap
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from torchleaf.check.report import Report, examine
from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace
from torchleaf.runtime.probe.attempts import Options
from torchleaf.runtime.probe.result import Result
from torchleaf.runtime.probe.slicing.slicer import Slice, make_slice
from torchleaf.runtime.probe.slicing.substitutes import parse_input
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner

LOST_LEAF = """\
import torch

w = torch.randn(3, requires_grad=True).cuda()  # here
(w * w).sum().backward()
print(w.grad)
"""
PATIENCE = 120
"""Only a failing test waits this long."""


@functools.cache
def runner() -> Runner:
    shared = Runner(sys.executable)
    atexit.register(shared.close)
    return shared


def installed(name: str) -> bool:
    return name in ("torch", "numpy", "tqdm", *sys.stdlib_module_names)


def report_on(path: Path) -> Report:
    with closing(Workspace()) as workspace:
        source = workspace.source(str(path))
        return examine(source, Settings(), workspace.resolver(source), observe=True)


def slice_at(report: Report, offset: int, whole_line: bool, *inputs: str) -> Slice:
    target = target_at(report, offset, whole_line)
    assert target is not None
    return make_slice(report, target, installed, dict(map(parse_input, inputs)))


def sliced(folder: Path, program: str, *inputs: str, name: str = "main.py") -> Slice:
    (folder / name).write_text(textwrap.dedent(program))
    report = report_on(folder / name)
    source = report.source
    line = source.line_number(source.text.index("# here"))
    return slice_at(report, source.line_starts[line - 1], True, *inputs)


def run(piece: Slice, backend: str = "simulated", **limits: float) -> Result:
    return probe(piece, runner(), Options(backend, **{"seconds": PATIENCE, **limits}))


def probed(folder: Path, program: str, *inputs: str, **options) -> Result:
    return run(sliced(folder, program, *inputs), **options)


def leaf_and_grad(result: Result) -> tuple[bool, bool]:
    assert result.status == "observed", f"{result.summary}\n{result.slice.body}"
    return result.tensor["is_leaf"], result.tensor["has_grad"]


def making(*lines: str) -> str:
    """A program whose tensor cannot be made without running these lines."""
    body = textwrap.indent("\n".join(lines), "    ")
    return (
        "import os, sys, time, torch\n"
        f"def size():\n{body}\n"
        "w = torch.ones(size() or 1, requires_grad=True)  # here\n"
    )


class Hanging:
    """A program that never ends. It leaves its process's number in the probe's own folder."""

    def __init__(self) -> None:
        self._name, self._pid = uuid.uuid4().hex, None
        # The slicer would leave out a write that it could see.
        write = f"open('{self._name}.%d' % pid, 'w').close()"
        self.program = making(f"return exec({write!r}, {{'pid': os.getpid()}}) or time.sleep(1e6)")

    def pid(self) -> int | None:
        for temporary in {tempfile.gettempdir(), "/tmp"}:  # ssh does not pass TMPDIR on.
            for file in glob.glob(f"{temporary}/torchleaf-*/{self._name}.*"):
                self._pid = int(file.rpartition(".")[2])
        return self._pid


def has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())
