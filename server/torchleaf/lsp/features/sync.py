"""Opening, changing and closing files and notebooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lsprotocol import types

from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot


def register(session: Session) -> None:
    handlers: dict[str, Callable[[Session, Any], None]] = {
        types.TEXT_DOCUMENT_DID_OPEN: open_file,
        types.TEXT_DOCUMENT_DID_CHANGE: change_file,
        types.TEXT_DOCUMENT_DID_CLOSE: close_file,
        types.NOTEBOOK_DOCUMENT_DID_OPEN: open_notebook,
        types.NOTEBOOK_DOCUMENT_DID_CHANGE: change_notebook,
        types.NOTEBOOK_DOCUMENT_DID_CLOSE: close_notebook,
    }
    for method, handler in handlers.items():
        # These would keep pygls's own copy of the text.
        del session.protocol.fm.builtin_features[method]
        session.feature(method)(handler)


def open_file(session: Session, params: types.DidOpenTextDocumentParams) -> None:
    _open(session, session.documents.open_file(params.text_document))


def change_file(session: Session, params: types.DidChangeTextDocumentParams) -> None:
    _edit(session, session.documents.change_file(params.text_document, params.content_changes))


def close_file(session: Session, params: types.DidCloseTextDocumentParams) -> None:
    _close(session, params.text_document.uri)


def open_notebook(session: Session, params: types.DidOpenNotebookDocumentParams) -> None:
    notebook, cells = params.notebook_document, params.cell_text_documents
    _open(session, session.documents.open_notebook(notebook, cells))


def change_notebook(session: Session, params: types.DidChangeNotebookDocumentParams) -> None:
    if cells := params.change.cells:
        _edit(session, session.documents.change_notebook(params.notebook_document.uri, cells))


def close_notebook(session: Session, params: types.DidCloseNotebookDocumentParams) -> None:
    _close(session, params.notebook_document.uri)


def _open(session: Session, snapshot: Snapshot | None) -> None:
    if snapshot is not None:
        session.edit(snapshot.uri, lambda: session.analyst.update(snapshot))


def _edit(session: Session, snapshot: Snapshot | None) -> None:
    if snapshot is not None:
        session.note_typing()
        session.edit(snapshot.uri, lambda: session.analyst.update(snapshot, is_typed=True))


def _close(session: Session, uri: str) -> None:
    if session.documents.close(uri):
        session.edit(uri, lambda: session.analyst.close(uri))
        for listener in session.on_close:
            listener(uri)
