"""Hover just after an edit, from the focused run. It says nothing that later code could change."""

from __future__ import annotations

from dataclasses import replace

from torchleaf.analysis.results import map_spans
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.analysis.schedule.focus import focus
from torchleaf.check.rows import Rows
from torchleaf.source.changes import change_between
from torchleaf.source.text import Source, Span
from torchleaf.views.hover import Explanation, describe
from torchleaf.views.tensors import tensor_at, unknown_at

_CAVEAT = "The rest of the program is still being analysed, and may add to this."


def explain_early(last: Analysis, source: Source, offset: int) -> Explanation | None:
    """For a newer text than the one analysed. None if the full analysis must be waited for."""
    analysis = focus(last, source, offset)
    if analysis is None:
        return None
    tensor = tensor_at(analysis, offset)
    sighting = tensor or unknown_at(analysis, offset)
    if sighting is None:
        return None
    change = change_between(last.source.text, source.text)

    def move(span: Span) -> Span:
        return change.moved(span, source) if span.source is last.source else span

    # Code that has not run yet may retain its gradient, or show why it is not known.
    rows = [
        row._replace(loses_grad=False, kept=None, unknown=())
        for row in map_spans(Rows(analysis).of(sighting.node), move)
    ]
    if not rows:
        return None
    found = describe(sighting, rows, {}, is_tensor=tensor is not None)
    verdict = f"{found.verdict}, the first time this line runs"
    return replace(found, verdict=verdict, reasons=(*found.reasons, _CAVEAT))
