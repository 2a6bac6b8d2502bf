"""Places as users write them: `PATH[:cellN]:LINE[:COLUMN]`."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from torchleaf.cli.errors import Refusal
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Position, Source

# The last colon is what a copy from `concise` output ends in.
_TARGET = re.compile(r"(.+?)(?::cell([0-9]{1,9}))?(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?:?", re.S)


class Address(NamedTuple):
    path: str
    cell: int | None = None
    line: int | None = None
    column: int | None = None

    def offset(self, source: Source) -> int:
        """Where it lies in `source`; a part left out counts as 1. Refuses a place not there."""
        first, last = 0, len(source.text)
        if isinstance(source, Notebook) and (self.cell or self.line):
            _, first, last = source.cell_span(self._code_cell(source))
        elif self.cell is not None:
            raise Refusal(f"{self.path}: is not a notebook, so it has no cells")
        lines = source.line_number(max(first, last - 1)) - source.line_number(first) + 1
        if self.line is not None and self.line > lines:
            where = "the file" if self.cell is None else f"cell {self.cell}"
            raise Refusal(f"{self.path}: there is no line {self.line}; {where} ends at {lines}")
        return source.offset(Position(self.line or 1, self.column or 1, self.cell))

    def _code_cell(self, notebook: Notebook) -> int:
        if self.cell is None:
            raise Refusal(f"{self.path}: name the cell too, as in {self.path}:cell1:{self.line}")
        if self.cell > len(notebook.cells):
            total = len(notebook.cells)
            raise Refusal(f"{self.path}: there is no cell {self.cell}; the notebook has {total}")
        if notebook.cells[self.cell - 1] is None:
            raise Refusal(f"{self.path}: cell {self.cell} is not Python code")
        return self.cell


def parse_address(text: str) -> Address:
    match = _TARGET.fullmatch(text)
    # A file's own name may end like a position.
    if match is None or os.path.isfile(text):
        return Address(text)
    cell, line, column = (int(number) if number else None for number in match.groups()[1:])
    if 0 in (cell, line, column):
        raise Refusal(f"{text}: cells, lines and columns are counted from 1")
    return Address(match[1], cell, line, column)


def format_place(path: str, position: Position) -> str:
    cell = "" if position.cell is None else f":cell{position.cell}"
    return f"{path}{cell}:{position.line}:{position.column}"
