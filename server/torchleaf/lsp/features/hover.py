"""Hover on a tensor."""

from __future__ import annotations

from lsprotocol import types

from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.views.hover import Explanation, explain_at


def register(session: Session) -> None:
    session.feature(types.TEXT_DOCUMENT_HOVER)(hover)


async def hover(session: Session, params: types.HoverParams) -> types.Hover | None:
    uri = params.text_document.uri

    def work(snapshot: Snapshot) -> types.Hover | None:
        span = snapshot.span(uri, types.Range(params.position, params.position))
        if span is None or not session.display.hover:
            return None
        report = session.analyst.report(snapshot)
        explanation = explain_at(report, span.start) if report else None
        probed = session.probes.at(snapshot, report, span.start) if report else None
        tensor = explanation.span if explanation else probed[0] if probed else None
        if tensor is None:
            return None
        content = _content(session, explanation, probed[1].paragraph if probed else "")
        return types.Hover(content, snapshot.location(tensor.start, tensor.end).range)

    return await session.ask(uri, work)


def _content(session: Session, explanation: Explanation | None, probed: str) -> types.MarkupContent:
    formats = session.capability("text_document.hover.content_format") or ()
    kind = types.MarkupKind.Markdown
    parts = [explanation.markdown] if explanation else []
    if kind not in formats:
        kind = types.MarkupKind.PlainText
        if explanation is not None:
            reasons, contexts = " ".join(explanation.reasons), "\n".join(explanation.context_lines)
            parts = [explanation.verdict, reasons, contexts, explanation.details]
    return types.MarkupContent(kind, "\n\n".join(filter(None, [*parts, probed])))
