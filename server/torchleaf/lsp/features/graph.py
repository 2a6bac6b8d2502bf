"""The command `torchleaf.graph`. It runs nothing, so it needs no trust."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from torchleaf.check.report import Report
from torchleaf.lsp.findings import location
from torchleaf.lsp.questions import Answer, on_question
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.views.graph.building import graph_of
from torchleaf.views.graph.json import as_json
from torchleaf.views.graph.mermaid import as_mermaid
from torchleaf.views.graph.svg import USUAL_WIDTH, as_svg
from torchleaf.views.graph.text import as_lines

GRAPH = "torchleaf.graph"


def register(session: Session) -> None:
    on_question(session, GRAPH, partial(_draw, session))


def _draw(
    session: Session, snapshot: Snapshot, report: Report, offset: int, asked: Mapping[str, object]
) -> Answer:
    opened, width = asked.get("open", []), asked.get("width", USUAL_WIDTH)
    if not isinstance(opened, list) or not isinstance(width, int | float) or not 0 < width < 1e5:
        return "`open` must be a list, and `width` a positive number of pixels"
    target = target_at(report, offset)
    graph = graph_of(report, target.sighting, set(map(str, opened))) if target else None
    if graph is None:
        return "no tensor is known here"

    return {
        **as_json(graph),
        "locations": [location(session.analyst, snapshot, node.span) for node in graph.nodes],
        "lines": [{"parts": line.parts, "node": line.node} for line in as_lines(graph)],
        "svg": as_svg(graph, width),
        "mermaid": as_mermaid(graph),
    }
