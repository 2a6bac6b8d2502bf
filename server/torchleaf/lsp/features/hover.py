"""Hover on a tensor, a model or an optimizer."""

from __future__ import annotations

from lsprotocol import types

from torchleaf.check.report import Report
from torchleaf.lsp.features.params import tables_for
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.lsp.worker import Priority
from torchleaf.views.early import explain_early
from torchleaf.views.hover import Explanation, explain_at
from torchleaf.views.params.choosing import for_subject, subject_at, units_for
from torchleaf.views.params.text import as_hover


def register(session: Session) -> None:
    session.feature(types.TEXT_DOCUMENT_HOVER)(hover)


async def hover(session: Session, params: types.HoverParams) -> types.Hover | None:
    uri = params.text_document.uri

    def early(snapshot: Snapshot) -> types.Hover | None:
        span = snapshot.span(uri, types.Range(params.position, params.position))
        earlier = span and session.display.hover and session.analyst.earlier(snapshot)
        if not span or not earlier or not (found := explain_early(*earlier, span.start)):
            return None
        where = snapshot.location(found.span.start, found.span.end).range
        return types.Hover(_content(session, found, ""), where)

    def work(snapshot: Snapshot) -> types.Hover | None:
        span = snapshot.span(uri, types.Range(params.position, params.position))
        if span is None or not session.display.hover:
            return None
        report = session.analyst.report(snapshot)
        if report and (verdict := _verdict(session, snapshot, report, span.start)):
            return verdict
        explanation = explain_at(report, span.start) if report else None
        probed = session.probes.at(snapshot, report, span.start) if report else None
        seen = session.analyst.observed.shape_at(snapshot, span.start)
        if seen and explanation and seen[0].end != explanation.span.end:
            seen = None
        known = probed or seen
        tensor = explanation.span if explanation else known[0] if known else None
        if tensor is None:
            return None
        from_runs = filter(None, [probed and probed[1].paragraph, seen and seen[1]])
        content = _content(session, explanation, "\n\n".join(from_runs))
        return types.Hover(content, snapshot.location(tensor.start, tensor.end).range)

    asked = session.documents.snapshot(uri)
    if asked and asked.uri == session.last_edited:
        answer = await session.ask(uri, early, Priority.AT_ONCE)
        if answer or not session.documents.is_current(asked):
            return answer
    return await session.ask(uri, work)


def _verdict(
    session: Session, snapshot: Snapshot, report: Report, offset: int
) -> types.Hover | None:
    """Only the name of a model or an optimizer is worth a survey."""
    if (node := subject_at(report, offset)) is None:
        return None
    table = for_subject(tables_for(session, snapshot, report, units_for(report, node)), node)
    if table is None:
        return None
    kind = _kind(session)
    text = as_hover(table, report.source, kind == types.MarkupKind.Markdown)
    where = snapshot.location(table.span.start, table.span.end).range
    return types.Hover(types.MarkupContent(kind, text), where)


def _kind(session: Session) -> types.MarkupKind:
    formats = session.capability("text_document.hover.content_format") or ()
    kind = types.MarkupKind.Markdown
    return kind if kind in formats else types.MarkupKind.PlainText


def _content(session: Session, explanation: Explanation | None, probed: str) -> types.MarkupContent:
    kind = _kind(session)
    parts = [explanation.markdown] if explanation else []
    if explanation and kind == types.MarkupKind.PlainText:
        reasons, contexts = " ".join(explanation.reasons), "\n".join(explanation.context_lines)
        parts = [explanation.verdict, reasons, contexts, explanation.details]
    return types.MarkupContent(kind, "\n\n".join(filter(None, [*parts, probed])))
