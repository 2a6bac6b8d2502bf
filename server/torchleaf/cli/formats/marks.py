"""The places of a finding, as lines and columns."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.analysis.results import Finding
from torchleaf.cli.positions import format_place
from torchleaf.source.text import Position, Span

_LINES_AT_EACH_END = 2


class Mark(NamedTuple):
    """A stretch of a file, and what happens there."""

    path: str
    start: Position
    end: Position
    message: str
    lines: dict[int, str]
    """The lines that it touches, by number. A long stretch leaves out its middle."""

    @property
    def place(self) -> str:
        return format_place(self.path, self.start)


def marks_of(finding: Finding) -> list[Mark]:
    """Its own place, then the related ones."""
    return [_mark(finding.span, finding.label), *(_mark(*related) for related in finding.related)]


def _mark(span: Span, message: str) -> Mark:
    source, start = span.source, span.position
    first, last = source.line_number(span.start), source.line_number(max(span.start, span.end - 1))
    numbers = list(range(first, last + 1))
    if len(numbers) > 2 * _LINES_AT_EACH_END + 1:
        del numbers[_LINES_AT_EACH_END:-_LINES_AT_EACH_END]
    lines = {number - first + start.line: source.line(number) for number in numbers}
    return Mark(source.path, start, span.end_position, message, lines)
