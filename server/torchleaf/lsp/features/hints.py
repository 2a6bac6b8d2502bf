"""Inlay hints."""

from __future__ import annotations

from lsprotocol import types

from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.views.hints import inlay_hints


def register(session: Session) -> None:
    session.feature(types.TEXT_DOCUMENT_INLAY_HINT)(hints)


async def hints(session: Session, params: types.InlayHintParams) -> list[types.InlayHint] | None:
    uri = params.text_document.uri

    def work(snapshot: Snapshot) -> list[types.InlayHint]:
        level = session.display.inlay_hints
        span = snapshot.span(uri, params.range)
        if span is None or level == "off" or not (report := session.analyst.report(snapshot)):
            return []
        # Scrolling, and each cell of a notebook, ask for another range of the same hints.
        every = session.analyst.derived(
            snapshot, ("hints", level), lambda: inlay_hints(report, every_tensor=level == "all")
        )
        return [
            types.InlayHint(
                snapshot.location(hint.offset, hint.offset).range.start,
                hint.label,
                tooltip=types.MarkupContent(types.MarkupKind.Markdown, hint.tooltip),
                padding_left=True,
            )
            for hint in every
            if span.start <= hint.offset <= span.end
        ]

    return await session.ask(uri, work)
