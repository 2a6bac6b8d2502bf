"""Marks what went wrong: lost leaves, reads of an empty `.grad`, and the rules' findings."""

from __future__ import annotations

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Assigned, GradRead, OptimizerBuilt
from torchleaf.analysis.core.tensors import Facts
from torchleaf.check.report import Report
from torchleaf.rules.base.chains import Chain, chain_to, loses_leaf
from torchleaf.source.text import Span
from torchleaf.views.graph.tracing import Tracer
from torchleaf.views.graph.vertices import Vertex
from torchleaf.views.tensors import has_no_grad


def mark(tracer: Tracer, report: Report, vertices: list[Vertex]) -> None:
    for event in report.analysis.events:
        if isinstance(event, Assigned):
            _mark_lost(tracer, loses_leaf(event) or _rebinding(event))
        elif isinstance(event, OptimizerBuilt):
            for facts in (facts for tensor in event.tensors for facts in tensor.values()):
                _mark_lost(tracer, chain_to(facts))
        elif isinstance(event, GradRead) and event.reached:
            for state in filter(has_no_grad, event.state.values()):
                _mark_lost(tracer, chain_to(state.facts))
                if vertex := tracer.find(state.facts):
                    vertex.empty_read = vertex.empty_read or event.place
    spans = {vertex: vertex.place.span for vertex in vertices}
    for finding in report.findings:
        if finding.severity != "hint":
            places = (finding.span, *(related.span for related in finding.related))
            for vertex in next(filter(None, (_at(spans, place) for place in places)), ()):
                vertex.findings.append(finding)


def _mark_lost(tracer: Tracer, chain: Chain | None) -> None:
    if chain is None:
        return
    if vertex := tracer.find(chain.links[0]):
        vertex.lost = chain.links[0]
    if chain.at_once and (leaf := tracer.find(chain.leaf)):
        leaf.is_nameless = True


def _rebinding(event: Assigned) -> Chain | None:
    """As in `w = w - lr * w.grad`."""
    for old in event.previous.values() if event.previous else ():
        if old.leaf and old.requires_grad and old.flagged and old.flagged.site is event.place.site:
            for new in event.tensor.values():
                if new.leaf is False and _takes(new, old):
                    return Chain(old, (new,))
    return None


def _takes(result: Facts, source: Facts) -> bool:
    edges = result.step.inputs if result.step else ()
    return any(facts.tensor is source.tensor for edge in edges for facts in leaves(edge.facts))


def _at(spans: dict[Vertex, Span], place: Span) -> list[Vertex]:
    """The largest expression within a place, once for each way in which it is reached."""
    sizes = {
        vertex: span.end - span.start
        for vertex, span in spans.items()
        if span.source is place.source and place.start <= span.start and span.end <= place.end
    }
    largest = max(sizes.values(), default=0)
    return [vertex for vertex, size in sizes.items() if size == largest]
