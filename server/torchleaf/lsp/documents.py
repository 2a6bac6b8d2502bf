"""The text of open files and notebooks. pygls's own copy loses count of lines at a form feed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from lsprotocol import types
from pygls.uris import to_fs_path

from torchleaf.lsp.snapshot import Part, Snapshot, offsets_of
from torchleaf.source.notebook import RAISES_TAG, SKIP_TAG, Notebook, is_python, tags_in
from torchleaf.source.text import Edit, Source


@dataclass
class _Text:
    version: int
    source: Source
    """A file's snapshot shares it, so that its lines are found once."""
    language: str

    @property
    def may_be_python(self) -> bool:
        # A Markdown cell that becomes a code cell is not opened again with its new language.
        return self.language == "markdown" or is_python(self.language)


@dataclass
class _Document:
    uri: str
    path: str
    cells: list[types.NotebookCell] | None
    """None for a file."""
    texts: dict[str, _Text] = field(default_factory=dict)


class Documents:
    """Each change gives a new snapshot, or None if the document is not open or is the same."""

    def __init__(self, encoding: str, root: str) -> None:
        self._encoding = encoding
        self._root = root
        self._documents: dict[str, _Document] = {}
        self._snapshots: dict[str, Snapshot] = {}
        self._notebook_of: dict[str, str] = {}

    def snapshot(self, uri: str) -> Snapshot | None:
        """Of a file, a notebook, or the notebook that holds a cell."""
        return self._snapshots.get(self._notebook_of.get(uri, uri))

    def is_current(self, snapshot: Snapshot) -> bool:
        """That of a closed file is, until the file is opened."""
        is_closed = any(part.version is None for part in snapshot.parts)
        return self._snapshots.get(snapshot.uri) is (None if is_closed else snapshot)

    def open_file(self, item: types.TextDocumentItem) -> Snapshot | None:
        if item.uri in self._notebook_of:
            return None
        document = self._open(item.uri, None)
        document.texts[item.uri] = _text_of(document, item)
        return self._freeze(document)

    def open_notebook(
        self, notebook: types.NotebookDocument, items: Iterable[types.TextDocumentItem]
    ) -> Snapshot:
        document = self._open(notebook.uri, list(notebook.cells))
        self._open_cells(document, items)
        return self._freeze(document)

    def change_file(
        self,
        name: types.VersionedTextDocumentIdentifier,
        changes: Sequence[types.TextDocumentContentChangeEvent],
    ) -> Snapshot | None:
        document = self._documents.get(name.uri)
        if document is None or document.cells is not None:
            return None
        self._edit(document, name, changes)
        return self._freeze(document)

    def change_notebook(
        self, uri: str, changes: types.NotebookDocumentCellChanges
    ) -> Snapshot | None:
        document = self._documents.get(uri)
        if document is None or document.cells is None:
            return None
        if structure := changes.structure:
            array = structure.array
            document.cells[array.start : array.start + array.delete_count] = array.cells or ()
            # A cell that moves keeps its text: it is neither closed nor opened, or it is both.
            for closed in structure.did_close or ():
                if document.texts.pop(closed.uri, None):
                    self._notebook_of.pop(closed.uri, None)
            self._open_cells(document, structure.did_open or ())
        updated = {cell.document: cell for cell in changes.data or ()}
        document.cells = [updated.get(cell.document, cell) for cell in document.cells]
        for content in changes.text_content or ():
            self._edit(document, content.document, content.changes)
        last = self._snapshots[uri]
        return None if (snapshot := self._freeze(document)) is last else snapshot

    def close(self, uri: str) -> bool:
        """Whether it was open."""
        document = self._documents.pop(uri, None)
        if document is not None:
            del self._snapshots[uri]
            for cell in document.texts:
                self._notebook_of.pop(cell, None)
        return document is not None

    def _open(self, uri: str, cells: list[types.NotebookCell] | None) -> _Document:
        self.close(uri)
        # A buffer without a file gets a name that no import reaches, in the workspace's folder.
        path = path_of(uri) or os.path.join(self._root, quote(unquote(uri), safe="") + "~")
        document = self._documents[uri] = _Document(uri, path, cells)
        return document

    def _open_cells(self, document: _Document, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            document.texts[item.uri] = _text_of(document, item)
            self._notebook_of[item.uri] = document.uri

    def _edit(
        self,
        document: _Document,
        name: types.VersionedTextDocumentIdentifier,
        changes: Sequence[types.TextDocumentContentChangeEvent],
    ) -> None:
        held = document.texts.get(name.uri)
        if held is None:
            return
        held.version = name.version
        for change in changes:
            start, end = 0, len(held.source.text)
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = offsets_of(held.source, change.range, self._encoding)
            held.source = held.source.edited([Edit(start, end, change.text)])

    def _freeze(self, document: _Document) -> Snapshot:
        source: Source
        if document.cells is None:
            held = document.texts[document.uri]
            source, parts = held.source, [Part(document.uri, held.version)]
        else:
            codes, parts, raising = [], [], set()
            for number, cell in enumerate(document.cells, 1):
                held = document.texts.get(cell.document) or _Text(0, Source("", ""), "")
                is_code = cell.kind == types.NotebookCellKind.Code and held.may_be_python
                tags = tags_in(cell.metadata)
                codes.append(held.source.text if is_code and SKIP_TAG not in tags else None)
                if RAISES_TAG in tags:
                    raising.add(number)
                parts.append(Part(cell.document, held.version))
            source = new = Notebook(document.path, codes, raising)
            # Running a cell changes only its metadata, and that needs no new analysis.
            last = self._snapshots.get(document.uri)
            old = last.source if last else None
            is_same = isinstance(old, Notebook) and (old.cells, old.raising) == (
                new.cells,
                new.raising,
            )
            if last and is_same and last.parts == (*parts,):
                return last
        snapshot = Snapshot(document.uri, source, tuple(parts), self._encoding)
        self._snapshots[document.uri] = snapshot
        return snapshot


def _text_of(document: _Document, item: types.TextDocumentItem) -> _Text:
    return _Text(item.version, Source(document.path, item.text), item.language_id)


def path_of(uri: str) -> str | None:
    """None unless the URI names a file or folder on this machine."""
    try:
        path = to_fs_path(uri)
    except ValueError:
        return None
    if not path or "\0" in path:
        return None
    # pygls gives a small drive letter, and Windows a capital one for the files that imports reach.
    drive, rest = os.path.splitdrive(os.path.abspath(path))
    return (drive.upper() if drive.endswith(":") else drive) + rest
