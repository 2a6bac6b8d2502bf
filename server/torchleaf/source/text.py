"""A program's text, and places in it."""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from torchleaf.source.parsing import Parsed, Skipped, parse

# Python and LSP agree on these line ends. `str.splitlines` also splits at form feeds.
_LINE_END = re.compile(r"\r\n|\r|\n")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Position(NamedTuple):
    """A place as users write it: counted from 1, columns in characters."""

    line: int
    column: int
    cell: int | None = None


class Span(NamedTuple):
    """The characters `start` up to `end` of a source's text."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def key(self) -> tuple[str, int, int]:
        """The same for one place, whichever copy of the source names it."""
        return self.source.path, self.start, self.end

    @property
    def position(self) -> Position:
        return self.source.position(self.start)

    @property
    def end_position(self) -> Position:
        return self.source.position(self.end)


class Edit(NamedTuple):
    """Replaces the characters `start` up to `end` with `text`."""

    start: int
    end: int
    text: str


class Source:
    """One version of one program. It never changes, so whatever is derived from it is cached."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text

    @cached_property
    def parsed(self) -> Parsed:
        """Raises SourceError past a limit, and never for bad syntax."""
        return parse(self.text)

    @property
    def parts(self) -> list[Span]:
        """The stretches of the text that are parsed apart: all of it, or each code cell."""
        return [Span(self, 0, len(self.text))]

    def skipped_runs(self) -> list[Span]:
        """What did not parse. Neighbouring lines make one run."""
        runs: list[Span] = []
        for span in map(self.span, self.parsed.skipped):
            first, last = span.position, runs[-1].end_position if runs else None
            if last and last.cell == first.cell and first.line <= last.line + 1:
                runs[-1] = runs[-1]._replace(end=span.end)
            else:
                runs.append(span)
        return runs

    def describe_skipped(self) -> str:
        """The lines that did not parse, as in "lines 3, 7-9". Empty if there are none."""
        by_cell = groupby(self.skipped_runs(), key=lambda run: run.position.cell)
        return "; ".join(_describe_runs(cell, runs) for cell, runs in by_cell)

    def left_out(self) -> list[str]:
        """The cells that are not analysed on purpose, each with the reason."""
        if "%%" not in self.text and "run_cell_magic" not in self.text:
            return []
        from torchleaf.source.magics import PYTHON_CELLS

        found = []
        for node in ast.walk(self.parsed.tree):
            if isinstance(node, Skipped) and node.cell_magic not in ("", *PYTHON_CELLS):
                line, _, cell = self.span(node).position
                where = f"cell {cell}" if cell else f"the cell at line {line}"
                found.append(f"{where} (`%%{node.cell_magic}` is not known to run Python)")
        return found

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self.text))]

    @cached_property
    def newline(self) -> str:
        """The line end that new lines should use."""
        match = _LINE_END.search(self.text)
        return match.group() if match else "\n"

    def line(self, number: int) -> str:
        """A line of the whole text, counted from 1, without its line end."""
        starts = self.line_starts
        end = starts[number] if number < len(starts) else len(self.text)
        return self.text[starts[number - 1] : end].rstrip("\r\n")

    def line_number(self, offset: int) -> int:
        """The line of the whole text that holds `offset`, counted from 1."""
        return bisect_right(self.line_starts, offset)

    def position(self, offset: int) -> Position:
        line = self.line_number(offset)
        return Position(line, offset - self.line_starts[line - 1] + 1)

    def offset(self, position: Position) -> int:
        """The inverse of `position`. A place past the end of its line or text is that end."""
        if position.line > len(self.line_starts):
            return len(self.text)
        column = min(position.column - 1, len(self.line(position.line)))
        return self.line_starts[position.line - 1] + column

    def span(self, node: ast.expr | ast.stmt | ast.arg | ast.keyword) -> Span:
        start = self._node_offset(node.lineno, node.col_offset)
        end = self._node_offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return Span(self, start, end)

    def _node_offset(self, number: int, utf8_column: int) -> int:
        line = self.line(number)
        if not line.isascii():
            # Counts the bytes that start a character.
            before = line.encode(errors="surrogatepass")[:utf8_column]
            utf8_column = len(before.translate(None, _CONTINUATION_BYTES))
        return self.line_starts[number - 1] + utf8_column

    def edited(self, edits: Iterable[Edit]) -> Source:
        """The next version, after edits that do not overlap."""
        return Source(self.path, apply_edits(self.text, edits))


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    pieces, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


def _describe_runs(cell: int | None, runs: Iterable[Span]) -> str:
    ends = ((run.position.line, run.end_position.line) for run in runs)
    numbers = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ends)
    lines = f"line {numbers}" if numbers.isdigit() else f"lines {numbers}"
    return lines if cell is None else f"cell {cell}, {lines}"
