"""One line of source, with underlines and labels below it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from torchleaf.cli.console import Console, width_of
from torchleaf.cli.formats.layout import lay_out
from torchleaf.cli.wrapping import wrap

_LONGEST_OFF_TERMINAL = 140
_LEAST_LABEL_ROOM = 32


class Underline(NamedTuple):
    start: int
    end: int
    glyph: str
    style: str
    label: str


_Row = dict[int, Underline]
"""The underline that shows in each column."""


def annotate(
    text: str, underlines: list[Underline], dedent: int, room: int | None, console: Console
) -> list[str]:
    """The line, then the rows below it. The underlines count characters of `text`."""
    underlines = [underline for underline in underlines if underline.start < underline.end]
    edges = {edge for underline in underlines for edge in (underline.start, underline.end)}
    code, column = lay_out(text, edges, dedent, room or _LONGEST_OFF_TERMINAL, console)
    placed = [
        underline._replace(
            start=column[underline.start],
            end=max(column[underline.end], column[underline.start] + 1),
        )
        for underline in underlines
    ]
    return [code, *(line for row in _rows(placed) for line in _draw(row, room, console))]


def _rows(underlines: list[Underline]) -> list[_Row]:
    """As few rows as leave each underline recognisable. A shorter one is drawn over a longer."""
    rows: list[_Row] = []
    for underline in sorted(underlines, key=lambda line: (line.start - line.end, not line.label)):
        cells = dict.fromkeys(range(underline.start, underline.end), underline)
        row = next((row for row in rows if _fits(underline, row)), None)
        if row is not None:
            row.update(cells)
        elif underline.label or underline.glyph == "^":
            rows.append(cells)
    return rows


def _fits(underline: Underline, row: _Row) -> bool:
    touched = {
        row[column] for column in range(underline.start - 1, underline.end + 1) if column in row
    }
    if any(other.glyph == underline.glyph for other in touched):
        return False
    left = {other for column, other in row.items() if not underline.start <= column < underline.end}
    return all(other in left for other in touched if other.label)


def _draw(row: _Row, room: int | None, console: Console) -> Iterator[str]:
    width = max(row) + 1
    strokes = ""
    for underline, run in groupby(row.get(column) for column in range(width)):
        length = len(list(run))
        strokes += (
            console.paint(underline.glyph * length, underline.style) if underline else " " * length
        )
    # A label hangs from the first column in which its underline shows.
    anchors = {
        option: column for column, option in sorted(row.items(), reverse=True) if option.label
    }
    last = row[width - 1]
    if last.label and (room is None or width + 1 + width_of(last.label) <= room):
        strokes += f" {console.paint(last.label, last.style)}"
        del anchors[last]
    yield strokes
    hanging = sorted(anchors.items(), key=lambda item: item[1])
    while hanging:
        underline, column = hanging.pop()
        yield from _label_lines(underline, column, hanging, room, console)


def _label_lines(
    underline: Underline,
    column: int,
    waiting: list[tuple[Underline, int]],
    room: int | None,
    console: Console,
) -> Iterator[str]:
    """`waiting` are the labels to its left, which come later and get a thread down to them."""

    def threads(labels: list[tuple[Underline, int]], width: int) -> str:
        styles = {at: other.style for other, at in labels}
        return "".join(
            console.paint("|", styles[at]) if at in styles else " " for at in range(width)
        )

    start = column
    if room is not None and column + min(width_of(underline.label), _LEAST_LABEL_ROOM) > room:
        # At the right edge it moves left, under a thread of its own.
        start = room - width_of(underline.label)
    start = max(start, waiting[-1][1] + 2 if waiting else 0)
    if start < column:
        yield threads([*waiting, (underline, column)], column + 1)
    for line in wrap(underline.label, room, start):
        yield threads(waiting, start) + console.paint(line, underline.style)
