"""A notebook's cells as plain Python, with all that is kept in its place."""

from __future__ import annotations

import re
from typing import NamedTuple

from torchleaf.source.magics import dialect_of, without_prompts
from torchleaf.source.notebook import Notebook
from torchleaf.source.recovery import repair

_SETS = re.compile(r"%(?:set_)?env\s+(\w+)\s*[=\s]\s*([^${}]*)")
_ENTERS = re.compile(r"%?cd\s+['\"]?([^-${}'\"][^${}'\"]*)['\"]?")
_CHANGES_NOTHING = re.compile(r"%%?(time|capture|matplotlib|load_ext|autoreload|config)\b")


class Cell(NamedTuple):
    number: int
    code: str
    may_raise: bool


def runnable(notebook: Notebook) -> tuple[list[Cell], list[str]]:
    """With the places of the magics and shell lines that are left out."""
    dialect = dialect_of(notebook.text, is_notebook=True)
    cells, left_out = [], []
    for number, written in enumerate(notebook.cells, 1):
        if written is None:
            continue
        text = without_prompts(re.sub(r"\r\n?", "\n", written)) + "\n"
        repaired, gaps = repair(text, dialect)
        lines, originals = repaired.split("\n"), text.split("\n")
        for gap in gaps:
            magic = originals[gap.lineno - 1].strip()
            if code := _translated(magic):
                lines[gap.lineno - 1] = lines[gap.lineno - 1].replace("pass", code, 1)
            elif gap.magic and not _CHANGES_NOTHING.match(magic):
                left_out.append(f"cell {number}, line {gap.lineno}")
        # A mistake is left for Python to raise.
        code = "\n".join(lines) if all(gap.magic for gap in gaps) else text
        cells.append(Cell(number, code, number in notebook.raising))
    return cells, left_out


def _translated(magic: str) -> str | None:
    """These two choose the GPU and the data."""
    if match := _SETS.fullmatch(magic):
        return f"__import__('os').environ[{match[1]!r}] = {match[2]!r}"
    if match := _ENTERS.fullmatch(magic):
        return f"__import__('os').chdir(__import__('os').path.expanduser({match[1]!r}))"
    return None
