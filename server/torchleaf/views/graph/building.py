"""Builds the graph through a tensor, from the same analysis as hover."""

from __future__ import annotations

from collections.abc import Collection

from torchleaf.check.report import Report
from torchleaf.views.graph.folding import fold
from torchleaf.views.graph.labels import clip, describe
from torchleaf.views.graph.marks import mark
from torchleaf.views.graph.model import Edge, Flow, Graph, Note
from torchleaf.views.graph.selection import MOST_SUBJECTS, through
from torchleaf.views.graph.tracing import Tracer
from torchleaf.views.graph.vertices import MAYBE, NO, YES, Vertex, distances
from torchleaf.views.hover import explain
from torchleaf.views.tensors import Sighting

_FLOWS: dict[int, Flow] = {NO: "no", MAYBE: "maybe", YES: "yes"}


def graph_of(report: Report, sighting: Sighting, opened: Collection[str] = ()) -> Graph | None:
    """None if nothing shows that it is a tensor. `opened` has keys from nodes' `opens`."""
    tracer = Tracer(report.analysis)
    vertices, cases = through(tracer, sighting)
    if not vertices:
        return None
    mark(tracer, report, vertices)
    findings = {id(finding): finding for vertex in vertices for finding in vertex.findings}
    ends = [vertex.place for vertex in vertices if vertex.kind == "backward"]
    numbers = {vertex: n for n, vertex in enumerate(_in_order(fold(sighting, vertices, opened)))}
    is_tensor = any(state.facts.tensor for state in sighting.states)
    verdict = explain(report, sighting, is_tensor).verdict
    notes = [
        Note(f"{finding.severity}[{finding.rule}]: {finding.message}", "bad")
        for finding in findings.values()
    ]
    notes = notes or [Note(verdict, "strong")]
    if cases > MOST_SUBJECTS:
        notes.append(Note(f"It has {cases} origins; the first {MOST_SUBJECTS} are drawn", "faint"))
    if not ends:
        notes.append(Note("No backward is known to reach it", "faint"))
    return Graph(
        name=clip(sighting.name),
        span=sighting.span,
        verdict=verdict,
        heading=tuple(dict.fromkeys(notes)),
        findings=tuple(findings.values()),
        nodes=tuple(describe(vertex, n, report.source, ends) for vertex, n in numbers.items()),
        edges=tuple(
            Edge(numbers[source], n, _FLOWS[vertex.inputs[source]], numbers[source] > n)
            for vertex, n in numbers.items()
            for source in sorted(vertex.inputs, key=numbers.__getitem__)
        ),
    )


def _in_order(vertices: list[Vertex]) -> list[Vertex]:
    """Each after its inputs. A loop is entered where the program enters it."""
    left = sorted(vertices, key=lambda vertex: vertex.time)
    before = {vertex: distances([vertex], lambda at: at.inputs) for vertex in left}
    ordered = []
    while left:
        ready = (
            vertex
            for vertex in left
            if all(vertex in before[at] for at in before[vertex] if at in left)
        )
        free = (vertex for vertex in left if not any(at in left for at in vertex.inputs))
        ordered.append(next(free, None) or next(ready))
        left.remove(ordered[-1])
    return ordered
