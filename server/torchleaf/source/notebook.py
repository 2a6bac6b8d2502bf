"""A notebook's code cells, as one program."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate

from torchleaf.source.parsing import Parsed, parse_cells
from torchleaf.source.text import Edit, Position, Source, Span, apply_edits

SKIP_TAG, RAISES_TAG = "skip-execution", "raises-exception"


def is_python(language: str) -> bool:
    """Of a kernel or a cell. One that names no language is taken for Python."""
    return not language or re.search("python|pyspark|pypy", language.lower()) is not None


def tags_in(metadata: object) -> list[object]:
    """A cell's tags. VS Code keeps the cell's own metadata inside its own."""
    if not isinstance(metadata, dict):
        return []
    tags = metadata.get("tags")
    return tags if isinstance(tags, list) else tags_in(metadata.get("metadata"))


class Notebook(Source):
    """`text` is the code cells in order, each followed by a line end that belongs to no cell."""

    def __init__(
        self,
        path: str,
        cells: Iterable[str | None],
        raising: Iterable[int] = (),
        unread: Mapping[int | None, str] | None = None,
    ) -> None:
        self.raising = frozenset(raising)
        """The numbers of the cells that are allowed to raise."""
        self.unread = unread or {}
        """Why each code cell that is None was left out. The key None is the whole notebook."""
        self.cells = tuple(cells)
        """The text of every cell, or None for one that is not Python code."""
        self._numbers = [number for number, cell in enumerate(self.cells, 1) if cell is not None]
        # After a lone CR, an LF would make one line end out of two.
        self._pieces = [
            cell + ("\r\n" if cell.endswith("\r") else "\n")
            for cell in self.cells
            if cell is not None
        ]
        self._starts = [0, *accumulate(map(len, self._pieces))]
        super().__init__(path, "".join(self._pieces))

    @cached_property
    def parsed(self) -> Parsed:
        raising = {index for index, cell in enumerate(self._numbers) if cell in self.raising}
        return parse_cells(self._pieces, self._describe_line, raising)

    def left_out(self) -> list[str]:
        own = [f"cell {cell} ({why})" if cell else why for cell, why in self.unread.items()]
        return own + super().left_out()

    def _describe_line(self, number: int) -> str:
        position = self.position(self.line_starts[number - 1])
        return f"cell {position.cell}, line {position.line}"

    @property
    def parts(self) -> list[Span]:
        return [self.cell_span(number) for number in self._numbers]

    def cell_span(self, cell: int) -> Span:
        """Where a cell lies in `text`. One without code is empty, where the next code starts."""
        index = bisect_left(self._numbers, cell)
        code = self.cells[cell - 1] if 0 < cell <= len(self.cells) else None
        return Span(self, self._starts[index], self._starts[index] + len(code or ""))

    def locate(self, offset: int) -> tuple[int, int]:
        """The cell that holds `offset`, counting all cells from 1, and the offset within it."""
        if not self._numbers:
            return 1, 0
        cell = self._numbers[min(bisect_right(self._starts, offset), len(self._numbers)) - 1]
        span = self.cell_span(cell)
        return cell, min(offset, span.end) - span.start

    def locate_edit(self, edit: Edit) -> tuple[int, Edit]:
        """The cell that an edit changes, and the same edit in that cell's offsets."""
        cell, start = self.locate(edit.start)
        span = self.cell_span(cell)
        if not self._numbers or edit.end > self._starts[bisect_right(self._numbers, cell)]:
            raise ValueError("an edit must lie within one cell")
        text = edit.text
        if edit.start > span.end:  # It follows the last line end, which the cell lacks.
            text = "\n" + text
        if edit.end > span.end:
            text = text.removesuffix("\n").removesuffix("\r")
        return cell, Edit(start, min(edit.end, span.end) - span.start, text)

    def position(self, offset: int) -> Position:
        cell, inner = self.locate(offset)
        start = self.cell_span(cell).start
        line, column, _ = super().position(start + inner)
        return Position(line - self.line_number(start) + 1, column, cell)

    def offset(self, position: Position) -> int:
        """A place past the end of its cell is that end. With no cell, lines count in `text`."""
        if position.cell is None:
            return super().offset(position)
        span = self.cell_span(position.cell)
        line = self.line_number(span.start) + position.line - 1
        return min(super().offset(Position(line, position.column)), span.end)

    def edited(self, edits: Iterable[Edit]) -> Notebook:
        by_cell: dict[int, list[Edit]] = {}
        for cell, edit in map(self.locate_edit, edits):
            by_cell.setdefault(cell, []).append(edit)
        cells = list(self.cells)
        for cell, inner in by_cell.items():
            cells[cell - 1] = apply_edits(self.cell_span(cell).text, inner)
        return Notebook(self.path, cells, self.raising, self.unread)
