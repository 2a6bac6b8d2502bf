"""Sample programs, and ways to run the command line."""

from __future__ import annotations

import io
import json
import subprocess
import sys
from typing import NamedTuple

from torchleaf.analysis.results import Related
from torchleaf.source.text import Source, Span

MAKE = 'import torch\n\nw = torch.ones(3, requires_grad=True).to("cuda")\n'
USE = "(w * w).sum().backward()\nw.data -= 0.1 * w.grad\n"
BUGGY = MAKE + USE
"""A `non-leaf-grad` warning at 3:5, with a safe fix. `MAKE` alone gets a `lost-leaf` hint."""
CLEAN = "import torch\n\nw = torch.ones(3, requires_grad=True)\n" + USE
COMMAND = [sys.executable, "-m", "torchleaf"]


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self) -> str:
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def found(self) -> list[tuple[str, str]]:
        return [(one["path"], one["rule"]) for one in self.json]


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def in_a_process(*arguments: str, command: list[str] = COMMAND, **options) -> Result:
    done = subprocess.run([*command, *arguments], capture_output=True, timeout=120, **options)
    return Result(done.returncode, done.stdout, done.stderr.decode())


def notebook(*cells: str | None) -> str:
    """None stands for a Markdown cell."""
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    prose = {"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}
    listed = [prose if cell is None else code | {"source": cell.splitlines(True)} for cell in cells]
    document = {"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(document, indent=1)


def mark(source: Source, part: str, message: str = "") -> Related:
    start = source.text.index(part)
    return Related(Span(source, start, start + len(part)), message)
