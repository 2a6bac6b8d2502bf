"""Keeps the client's diagnostics up to date: by pushing them, or by asking it to pull again."""

from __future__ import annotations

from functools import partial

from lsprotocol import types

from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.documents import path_of
from torchleaf.lsp.findings import Diagnostics, diagnostics_of, diagnostics_of_closed
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Part, Snapshot
from torchleaf.lsp.worker import Priority
from torchleaf.project.disk import real_path

_Shown = dict[Part, list[types.Diagnostic]]


def register(session: Session) -> None:
    closed = _Closed(session)
    channel = (_Pull if _pulls(session) else _Push)(session, closed)
    session.on_close.append(channel.close)
    session.spawn(_keep_up(session, channel, closed))


def _pulls(session: Session) -> bool:
    # Neovim 0.11 pulls only when a buffer is edited, and 0.12 only for a buffer in a window.
    client = session.start.client_info
    if client and client.name == "Neovim":
        return False
    return session.capability("text_document.diagnostic") is not None


def _can_refresh(session: Session) -> bool:
    return bool(session.capability("workspace.diagnostics.refresh_support"))


async def _keep_up(session: Session, channel: _Push | _Pull, closed: _Closed) -> None:
    """Takes one document at a time, so that the one being typed in can always go first."""
    await session.configured.wait()
    knock_ons = 0
    while await session.changed.wait():
        session.changed.clear()
        while found := await session.worker.submit(
            Priority.DIAGNOSE, lambda: _next_changed(session.analyst)
        ):
            snapshot, diagnostics = found
            if session.documents.is_current(snapshot):
                channel.update(snapshot, diagnostics)
        while file := await session.worker.submit(
            Priority.DIAGNOSE, lambda: _next_changed_file(session.analyst)
        ):
            closed.update(*file)
        if session.analyst.collector.is_due:
            session.spawn(session.submit(Priority.IDLE, session.analyst.collector.after_answers))
        # A client asks for hints by itself only where the text has changed.
        if knock_ons != session.analyst.knock_ons and session.display.inlay_hints != "off":
            knock_ons = session.analyst.knock_ons
            session.refresh_hints()


def _next_changed(analyst: Analyst) -> tuple[Snapshot, Diagnostics] | None:
    while snapshot := analyst.take_changed():
        with analyst.contained(snapshot):
            return snapshot, diagnostics_of(analyst, snapshot)
    return None


def _next_changed_file(analyst: Analyst) -> tuple[str, str, list[types.Diagnostic]] | None:
    while key := analyst.entries.take_changed_file():
        with analyst.contained(key):
            return key, *diagnostics_of_closed(analyst, key)
    return None


def _publish(
    session: Session, uri: str, items: list[types.Diagnostic], version: int | None = None
) -> None:
    params = types.PublishDiagnosticsParams(uri=uri, version=version, diagnostics=items)
    session.text_document_publish_diagnostics(params)


class _Closed:
    """The diagnostics of files that are not open. They are pushed, since no client pulls them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._shown: dict[str, tuple[str, list[types.Diagnostic] | None]] = {}
        """By real path. None stands for whatever the file had while it was open."""

    def update(self, key: str, uri: str, items: list[types.Diagnostic]) -> None:
        if not items:
            self._withdraw(key)
        elif self._shown.get(key) != (uri, items):
            self._withdraw(key, but=uri)
            self._shown[key] = uri, items
            _publish(self._session, uri, items)

    def take_in(self, path: str, uri: str) -> None:
        """Leaves a closed document's diagnostics until the next update, lest they flicker."""
        self._withdraw(key := real_path(path), but=uri)
        self._shown[key] = uri, None

    def hand_over(self, snapshot: Snapshot, is_pushed: bool) -> None:
        """For an open document. A push to the same URI replaces what is shown by itself."""
        if self._shown:
            is_replaced = is_pushed and not snapshot.is_notebook
            self._withdraw(real_path(snapshot.source.path), snapshot.uri if is_replaced else None)

    def _withdraw(self, key: str, but: str | None = None) -> None:
        if (shown := self._shown.pop(key, None)) and shown[0] != but:
            _publish(self._session, shown[0], [])


class _Push:
    def __init__(self, session: Session, closed: _Closed) -> None:
        self._closed = closed
        self._session = session
        self._shown: dict[str, _Shown] = {}

    def update(self, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        self._closed.hand_over(snapshot, is_pushed=True)
        before = self._shown.get(snapshot.uri, {})
        now = self._shown[snapshot.uri] = {part: diagnostics[part.uri] for part in snapshot.parts}
        for part in before:
            if part.uri not in diagnostics:
                _publish(self._session, part.uri, [])
        for part, items in now.items():
            if before.get(part) != items:
                _publish(self._session, part.uri, items, part.version)

    def close(self, uri: str) -> None:
        for part in self._shown.pop(uri, None) or [Part(uri, 0)]:
            if part.uri == uri and (path := path_of(uri)):
                self._closed.take_in(path, uri)
            else:
                _publish(self._session, part.uri, [])


class _Pull:
    def __init__(self, session: Session, closed: _Closed) -> None:
        self._closed = closed
        self._session = session
        self._shown: dict[str, _Shown] = {}
        options = types.DiagnosticOptions(
            identifier="torchleaf", inter_file_dependencies=True, workspace_diagnostics=False
        )

        @session.feature(types.TEXT_DOCUMENT_DIAGNOSTIC, options)
        async def pull(
            params: types.DocumentDiagnosticParams,
        ) -> types.RelatedFullDocumentDiagnosticReport:
            items = await self._pull(params.text_document.uri)
            return types.RelatedFullDocumentDiagnosticReport(items)

    async def _pull(self, uri: str) -> list[types.Diagnostic]:
        session = self._session
        # The request names no position, so after an edit the newest version can answer it.
        while snapshot := session.documents.snapshot(uri):
            # After an edit, a client pulls for every document that is in view.
            priority = Priority.ANSWER if snapshot.uri == session.last_edited else Priority.DIAGNOSE
            found = await session.ask(uri, partial(diagnostics_of, session.analyst), priority)
            if session.documents.is_current(snapshot):
                self._closed.hand_over(snapshot, is_pushed=False)
                items = (found or {}).get(uri, [])
                shown = self._shown.setdefault(snapshot.uri, {})
                shown.update({part: items for part in snapshot.parts if part.uri == uri})
                return items
        return []

    def update(self, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        self._closed.hand_over(snapshot, is_pushed=False)
        # A part with a new version is left out: the client pulls that one by itself.
        before = self._shown.get(snapshot.uri, {})
        shown = {part: before[part] for part in snapshot.parts if part in before}
        right = {part: items for part, items in shown.items() if items == diagnostics[part.uri]}
        self._shown[snapshot.uri] = right
        if len(right) < len(shown) and _can_refresh(self._session):
            self._session.workspace_diagnostic_refresh(None)

    def close(self, uri: str) -> None:
        self._shown.pop(uri, None)
