"""One version of an open file or notebook, and the mapping between its offsets and the editor's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from lsprotocol import types

from torchleaf.source.encodings import EditorPosition, from_editor, to_editor
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Edit, Source, Span


class Part(NamedTuple):
    """What the editor holds as one text: a whole file, or a cell."""

    uri: str
    version: int | None
    """None for a file that is not open."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    uri: str
    source: Source
    parts: tuple[Part, ...]
    """The file itself, or every cell in order, with or without code."""
    encoding: str
    serial: int = field(default_factory=count().__next__)
    """No two snapshots share one, though a file that is opened again repeats its versions."""

    @property
    def is_notebook(self) -> bool:
        return isinstance(self.source, Notebook)

    def extent(self, uri: str) -> Span | None:
        """Where a part lies in the source. None if it holds no Python code."""
        source = self.source
        if not isinstance(source, Notebook):
            return Span(source, 0, len(source.text))
        for number, (part, code) in enumerate(zip(self.parts, source.cells, strict=True), 1):
            if part.uri == uri and code is not None:
                return source.cell_span(number)
        return None

    def span(self, uri: str, place: types.Range) -> Span | None:
        """A range of a part, cut to fit it. None if the part holds no Python code."""
        extent = self.extent(uri)
        if extent is None:
            return None
        return Span(
            self.source, *offsets_of(self.source, place, self.encoding, extent.position.cell)
        )

    def location(self, start: int, end: int) -> types.Location:
        cell = self.source.position(start).cell
        if isinstance(self.source, Notebook) and cell is not None:
            end = min(end, self.source.cell_span(cell).end)
        place = range_of(Span(self.source, start, end), self.encoding)
        return types.Location(self.parts[(cell or 1) - 1].uri, place)

    def text_edits(self, edits: Iterable[Edit]) -> dict[Part, list[types.TextEdit]]:
        source = self.source
        by_part: dict[Part, list[types.TextEdit]] = {}
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            cell, shift = 1, 0
            if isinstance(source, Notebook):
                cell, edit = source.locate_edit(edit)
                shift = source.cell_span(cell).start
            place = range_of(Span(source, shift + edit.start, shift + edit.end), self.encoding)
            by_part.setdefault(self.parts[cell - 1], []).append(types.TextEdit(place, edit.text))
        return by_part


def range_of(span: Span, encoding: str) -> types.Range:
    start, end = (to_editor(span.source, offset, encoding) for offset in (span.start, span.end))
    return types.Range(
        types.Position(start.line, start.character), types.Position(end.line, end.character)
    )


def offsets_of(
    source: Source, place: types.Range, encoding: str, cell: int | None = None
) -> tuple[int, int]:
    start, end = sorted(
        from_editor(source, EditorPosition(edge.line, edge.character, cell), encoding)
        for edge in (place.start, place.end)
    )
    return start, end
