"""Changes on disk: the client reports them if it can, and the server looks for the rest."""

from __future__ import annotations

import asyncio
import os

from lsprotocol import types

from torchleaf.lsp.documents import path_of
from torchleaf.lsp.session import Session
from torchleaf.project.settings import FILE_NAMES

_PATTERNS = ("**/*.py", "**/*.pyi", "**/*.ipynb", *(f"**/{name}" for name in FILE_NAMES))
_POLL_SECONDS = 2.0
# No client watches installed packages, or files outside its workspace.
_WATCHED_POLL_SECONDS = 30.0
# After a checkout or an install, looking at the files in use is quicker than hearing of each.
_MOST_EVENTS = 100


def register(session: Session) -> None:
    session.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(files_changed)
    session.feature(types.TEXT_DOCUMENT_DID_SAVE)(saved)
    session.when_ready(lambda: _watch(session))


def files_changed(session: Session, params: types.DidChangeWatchedFilesParams) -> None:
    analyst = session.analyst
    paths = {path for event in params.changes if (path := path_of(event.uri))}

    def note() -> None:
        for path in paths:
            analyst.invalidate(analyst.workspace.changed(path))
        analyst.follow_links()
        if any(os.path.basename(path) in FILE_NAMES for path in paths):
            analyst.reload_settings()

    session.change(note if len(paths) <= _MOST_EVENTS else analyst.poll)
    session.files_changed.set()


def saved(session: Session, _: types.DidSaveTextDocumentParams) -> None:
    session.change(session.analyst.poll)
    session.change(session.analyst.saved)
    session.files_changed.set()


async def _watch(session: Session) -> None:
    watchers = [types.FileSystemWatcher(pattern) for pattern in _PATTERNS]
    is_watched = session.capability(
        "workspace.did_change_watched_files.dynamic_registration"
    ) and await session.subscribe(
        types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
        types.DidChangeWatchedFilesRegistrationOptions(watchers),
    )
    while True:
        await asyncio.sleep(_WATCHED_POLL_SECONDS if is_watched else _POLL_SECONDS)
        await session.when_idle(session.analyst.poll)
