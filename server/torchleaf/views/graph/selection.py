"""Which vertices lie on the way through a tensor, and how far each backward gets."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from torchleaf.analysis.core.events import Assigned, Backward
from torchleaf.analysis.core.places import Place, Site
from torchleaf.analysis.core.tensors import Facts
from torchleaf.views.graph.tracing import Tracer, alternatives
from torchleaf.views.graph.vertices import MAYBE, NO, YES, Vertex, distances
from torchleaf.views.tensors import Sighting

MOST_SUBJECTS = 3


class Selection(NamedTuple):
    vertices: list[Vertex]
    """Empty if nothing is known."""
    cases: int = 0
    """How many vertices the tensor may be, as in a function that is called from several places."""


def through(tracer: Tracer, sighting: Sighting) -> Selection:
    """Forward to each backward, and from there back to the leaves."""
    analysis = sighting.analysis
    events = [event for event in analysis.events if isinstance(event, Backward) and event.reached]
    passes = list(dict.fromkeys(map(tracer.backward, events)))
    tracer.finish()
    _note_wanted(tracer, passes)
    before = distances(passes, lambda vertex: vertex.inputs)
    subjects = _subjects(tracer, sighting)
    # A function may also run where nothing is trained, as in an evaluation.
    trained = [subject for subject in subjects if subject in before or subject.wanted]
    if not trained:
        _trace_everything(tracer, sighting)
    cases = sorted(trained or subjects, key=lambda vertex: vertex.time)
    subjects = cases[:MOST_SUBJECTS]
    after = distances(subjects, lambda vertex: (*vertex.users, *vertex.wanted))
    ends = [vertex for vertex in passes if vertex in after]
    way = [vertex for vertex in after if not ends or vertex in before or vertex.wanted]
    kept = _with_history(way, subjects)
    if all(vertex.is_unknown for vertex in kept) and not _is_tensor(sighting):
        return Selection([])
    for vertex in subjects:
        vertex.is_subject = True
    for vertex in kept:
        if vertex.is_rebuilt and kept.keys().isdisjoint(vertex.inputs):
            vertex.cut = None
        vertex.inputs = {other: flow for other, flow in vertex.inputs.items() if other in kept}
        vertex.users = {other: flow for other, flow in vertex.users.items() if other in kept}
    if ends:
        _send_gradients(ends, kept)
    return Selection(sorted(kept, key=lambda vertex: vertex.time), len(cases))


def _is_tensor(sighting: Sighting) -> bool:
    return sighting.analysis.observations.is_tensor(sighting.node)


def _trace(tracer: Tracer, found: Iterable[Facts]) -> list[Vertex]:
    """Tensors that perhaps nothing uses, and that are then drawn as they are here."""
    # A loop's last pass stands for any, and would add only its vagueness to what is there.
    made = [
        (tracer.find(facts) or tracer.tensor(facts, facts.step), facts)
        for other in found
        for facts in alternatives(other)
        if facts.step
    ]
    tracer.finish()
    for vertex, facts in [pair for pair in made if not pair[0].facts]:
        vertex.facts[facts] = None
    return list(dict.fromkeys(vertex for vertex, _ in made))


def _note_wanted(tracer: Tracer, passes: list[Vertex]) -> None:
    for end in passes:
        asked = [facts for event in end.events for each in event.wanted for facts in each.values()]
        for vertex in _trace(tracer, asked):
            vertex.wanted.append(end)


def _subjects(tracer: Tracer, sighting: Sighting) -> list[Vertex]:
    found = [
        state.facts
        for path, state in sighting.cases
        if state and not any(atom.gpu and not holds for atom, holds in path.items())
    ]
    subjects = _trace(tracer, found or [state.facts for state in sighting.states])
    if not subjects and sighting.states:
        for site in _runs_of(sighting):
            subjects += tracer.unknowns(Place(sighting.node, site), sighting.node.lineno)
        tracer.finish()
    return list(dict.fromkeys(subjects))


def _runs_of(sighting: Sighting) -> list[Site]:
    """The runs of the code around an expression, as far as events tell of them."""
    source, line = sighting.analysis.source, sighting.node.lineno
    sites: dict[Site, None] = {}
    for event in sighting.analysis.events:
        place: Place | None = event.place
        while place is not None and place.site not in sites:
            sites[place.site] = None
            place = place.site.caller

    def start(site: Site) -> int:
        """Of its function if that holds the line, so that the innermost has the greatest."""
        if (function := site.function) is None:
            return 0
        return function.lineno if function.lineno <= line <= (function.end_lineno or 0) else -1

    own = [site for site in sites if site.source is source]
    innermost = max([0, *map(start, own)])
    return [site for site in own if start(site) == innermost] or [Site(source)]


def _trace_everything(tracer: Tracer, sighting: Sighting) -> None:
    """Without a loss, the way forward ends at whatever the file goes on to compute."""
    analysis = sighting.analysis
    nodes = sorted(analysis.observations.tensors(), key=lambda node: (node.lineno, node.col_offset))
    states = [
        state
        for node in nodes
        for seen in analysis.observations.of(node)
        for state in seen.values()
    ]
    bound = [event.tensor.values() for event in analysis.events if isinstance(event, Assigned)]
    _trace(
        tracer,
        [*(state.facts for state in states if state), *(facts for each in bound for facts in each)],
    )


def _with_history(way: list[Vertex], subjects: list[Vertex]) -> dict[Vertex, int]:
    # How a constant was made matters only if it is the subject, or if it lies on the way.
    explained = distances([subject for subject in subjects if subject.is_constant], _unless_leaf)
    on_way = set(way)

    def history(vertex: Vertex) -> Iterable[Vertex]:
        if vertex.is_constant and not any(facts.cut for facts in vertex.facts):
            return vertex.inputs if vertex in on_way or vertex in explained else ()
        return _unless_leaf(vertex)

    return distances(way, history)


def _unless_leaf(vertex: Vertex) -> Iterable[Vertex]:
    is_start = vertex.is_parameter or vertex.is_leaf
    is_cut = vertex.cut or any(facts.cut for facts in vertex.facts)
    return () if vertex.is_rebuilt or (is_start and not is_cut) else vertex.inputs


def _send_gradients(ends: list[Vertex], kept: Iterable[Vertex]) -> None:
    """Afterwards an edge says whether one of these backwards passes it, not whether any could."""
    for end in ends:
        for level in (MAYBE, YES):
            for vertex in _reach(end, level):
                vertex.reached[end] = level
    for vertex in kept:
        level = max(vertex.reached.values(), default=NO)
        for source, flow in vertex.inputs.items():
            vertex.inputs[source] = source.users[vertex] = min(flow, level)


def _reach(end: Vertex, level: int) -> Iterable[Vertex]:
    return distances(
        [end], lambda vertex: [at for at, flow in vertex.inputs.items() if flow >= level]
    )
