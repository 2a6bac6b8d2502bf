"""Applying every safe fix: to a file, to one cell, or to a whole notebook."""

from __future__ import annotations

import os
from collections.abc import Iterator

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams

from torchleaf.analysis.results import Finding
from torchleaf.check.report import Report, configured
from torchleaf.lsp.edits import edits_between, workspace_edit
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.lsp.worker import Priority
from torchleaf.source.text import Edit
from torchleaf.views.actions import fix_all

_PART = "source.fixAll.torchleaf"
_NOTEBOOK = f"notebook.{_PART}"
KINDS = (_PART, _NOTEBOOK)
_TITLE = "torchleaf: apply all safe fixes"


def at_once(session: Session, snapshot: Snapshot, uri: str, kind: str) -> types.CodeAction | None:
    report = session.analyst.report(snapshot)
    if report and report.settings.faults:
        # The entry that was left out may be the one that ignores a finding.
        folder = os.path.dirname(report.source.path)
        fault = session.analyst.preferences.describe(report.settings.faults[0], folder)
        reason = f"nothing is fixed while a setting is wrong: {fault}"
        refusal = types.CodeAction(_TITLE, kind, disabled=types.CodeActionDisabled(reason))
        can_say = session.capability("text_document.code_action.disabled_support")
        return refusal if can_say else None
    edits = _edits(session, snapshot, uri, kind)
    if not edits:
        return None
    return types.CodeAction(_TITLE, kind, edit=workspace_edit(session, snapshot, edits))


def for_later(session: Session, snapshot: Snapshot, uri: str) -> types.CodeAction | None:
    """Without its edit, for a client that asks for that only when the user picks the action."""
    lazy = session.capability("text_document.code_action.resolve_support.properties") or ()
    if "edit" not in lazy or not session.capability("text_document.code_action.data_support"):
        return None
    report = session.analyst.report(snapshot)
    if report is None or report.settings.faults:
        return None
    if not any(finding.may_fix for _, finding in session.analyst.findings(snapshot)):
        return None
    kind = _NOTEBOOK if snapshot.is_notebook else _PART
    return types.CodeAction(_TITLE, kind, data={"uri": uri, "serial": snapshot.serial})


async def resolve(session: Session, action: types.CodeAction) -> types.CodeAction:
    kind, data = action.kind or "", action.data
    if kind not in KINDS or action.edit is not None:
        return action
    if not isinstance(data, dict) or not isinstance(uri := data.get("uri"), str):
        raise JsonRpcInvalidParams("the action does not say which document it is for")
    snapshot = session.documents.snapshot(uri)
    if snapshot is not None and snapshot.serial == data.get("serial"):
        action.edit = await session.ask(
            uri,
            lambda snapshot: workspace_edit(
                session, snapshot, _edits(session, snapshot, uri, kind)
            ),
            Priority.FIX,
        )
        if session.documents.is_current(snapshot):
            return action
    raise JsonRpcException("the document has changed", types.LSPErrorCodes.ContentModified.value)


def _edits(session: Session, snapshot: Snapshot, uri: str, kind: str) -> list[Edit]:
    def give_way() -> bool:
        session.worker.give_way()
        session.analyst.collector.before_work()
        return False

    report = session.analyst.report(snapshot)
    if report is None or report.settings.faults or (kind == _NOTEBOOK and not snapshot.is_notebook):
        return []
    if kind == _NOTEBOOK or not snapshot.is_notebook:
        source, settings = fix_all(report, cancelled=give_way).source, report.settings

        def is_wanted(finding: Finding) -> bool:
            return settings.enabled(finding.rule) and configured(finding, settings).may_fix

        for other in _other_reports(session, snapshot):
            other = other if source is report.source else other.again(other.source, source)
            source = fix_all(other, cancelled=give_way, source=source, only=is_wanted).source
        return list(edits_between(report.source, source))
    # On saving, an editor asks every cell at once. Each edits only itself, or edits would repeat.
    cell = snapshot.extent(uri)
    if cell is None:
        return []

    def is_in_cell(finding: Finding) -> bool:
        return finding.is_own and cell.start <= finding.span.start <= cell.end

    rounds = fix_all(report, cancelled=give_way, only=is_in_cell, most_rounds=1).rounds
    edits = list(rounds[0]) if rounds else []
    return edits if all(part.uri == uri for part in snapshot.text_edits(edits)) else []


def _other_reports(session: Session, snapshot: Snapshot) -> Iterator[Report]:
    """Of the other files that show a finding whose fix may lie in this one."""
    found = session.analyst.findings(snapshot)
    for origin in dict.fromkeys(origin for origin, finding in found if finding.may_fix):
        report = None if origin is snapshot else session.analyst.report(origin)
        if report and not report.settings.faults:
            yield report
