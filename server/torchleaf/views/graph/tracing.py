"""Turns the analysis's steps into vertices, by walking back from the tensors that it is given."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import cache, partial

from torchleaf.analysis.core.choices import Choice, Tree, leaves, prune
from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import NUMBER, Facts, Input, Step
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.views.graph.operands import Reader, operands
from torchleaf.views.graph.vertices import MAYBE, NO, YES, Kind, Vertex, calls_of


def alternatives(tree: Tree[Facts]) -> list[Facts]:
    """What a tensor may be on a machine with a GPU. Each has the step that made it, if known."""
    found, pending, seen = [], [tree], set()
    while pending:
        current = pending.pop()
        if isinstance(current, Choice):
            pending += (
                [prune(current, {current.atom: True})]
                if current.atom.gpu
                else [current.no, current.yes]
            )
        elif current.guess:
            pending.append(current.shown)  # The picture shows what is known.
        elif current.step is None and current.cut is not None and current.tensor is None:
            found.append(
                current._replace(step=current.cut.step)
            )  # A number or array that left torch.
        elif current.step is None or not (_is_join(current.step) or _is_handed_out(current.step)):
            found.append(current)
        elif current.step not in seen:
            seen.add(current.step)
            pending += [edge.facts for edge in reversed(current.step.inputs)]
    return found


def _is_join(step: Step) -> bool:
    """Where paths meet, one step stands for theirs. It is the last over again, and no operation."""
    last = leaves(step.inputs[-1].facts)[0].step if step.inputs else None
    return last is not None and last.time == step.time


def _is_handed_out(step: Step) -> bool:
    """A parallel wrapper moves the arguments at the call, whose node is that of the result."""
    return step.kind == "move" and step.name == "scatter"


class Tracer:
    def __init__(self, analysis: Analysis) -> None:
        self.reader = Reader(analysis)
        self._source = analysis.source
        self._vertices: dict[Hashable, Vertex] = {}
        self._followed: set[Hashable] = set()
        self._pending: list[Callable[[], None]] = []
        self._calls = cache(calls_of)

    def finish(self) -> None:
        """Follows everything that has been asked for back to its start."""
        while self._pending:
            self._pending.pop()()

    def find(self, facts: Facts) -> Vertex | None:
        """The vertex of a tensor, if the walk has come across it."""
        return self._vertices.get(self._key(facts, facts.step)) if facts.step else None

    def tensor(self, facts: Facts, step: Step) -> Vertex:
        kind: Kind = "unknown" if step.presumed else "step"
        vertex = self._vertex(self._key(facts, step), kind, step.place, step.time)
        if step.presumed and facts.tensor:
            vertex.name = vertex.name or facts.tensor.name
        if facts.cut is not None and facts.cut.step is step and _loses_something(step):
            vertex.cut = facts.cut
        self._once((step, facts.leaf, facts.requires_grad), self._follow, vertex, facts, step)
        return vertex

    def backward(self, event: Backward) -> Vertex:
        key = (self._calls(event.place.site), event.place.node, "backward")
        vertex = self._vertex(key, "backward", event.place, event.time)
        vertex.events.append(event)
        if self._feed(vertex, Input(prune(event.loss.tree, event.loss.path)), YES):
            self._feed_from_text(vertex, event.place, operands(event.place.node)[:2])
        return vertex

    def unknowns(self, place: Place, time: int) -> list[Vertex]:
        """Where the value of an expression that is not known may have been made."""
        found = []
        for origin, name in self.reader.origins(place):
            key = (self._calls(origin.site), origin.node, "unknown")
            vertex = self._vertex(key, "unknown", origin, time)
            vertex.name = vertex.name or name
            vertex.facts |= {facts: None for facts in self.reader.seen(place) if facts.step is None}
            is_alias = isinstance(origin.node, ast.Name) and origin.node.id != name
            parts = [origin.node] if is_alias else operands(origin.node)
            self._once(key, self._feed_from_text, vertex, origin, parts)
            found.append(vertex)
        return found

    def _key(self, facts: Facts, step: Step) -> Hashable:
        # A layer that is frozen for one loss and trained by another is drawn twice.
        is_frozen = bool(facts.parameter) and facts.requires_grad is False
        return self._calls(step.place.site), step.place.node, is_frozen

    def _vertex(self, key: Hashable, kind: Kind, place: Place, time: int) -> Vertex:
        vertex = self._vertices.get(key)
        if vertex is None:
            vertex = self._vertices[key] = Vertex(kind, place, time)
        vertex.time = min(vertex.time, time)
        return vertex

    def _once(self, key: Hashable, work: Callable[..., None], *arguments: object) -> None:
        # Put off, since a chain of steps may be far deeper than Python's stack.
        if key not in self._followed:
            self._followed.add(key)
            self._pending.append(partial(work, *arguments))

    def _follow(self, vertex: Vertex, facts: Facts, step: Step) -> None:
        passes = NO if facts.leaf or facts.requires_grad is False else YES
        passes = min(passes, MAYBE) if step.presumed else passes
        unknown = [facts for edge in step.inputs for facts in self._feed(vertex, edge, passes)]
        place = step.place
        if step.presumed:
            self._feed_from_text(vertex, place, operands(place.node))
        if step.presumed or not unknown:
            return
        if step.kind == "gradient":  # With `create_graph`, it has a graph that is not modelled.
            vertex.hides_unknown = True
            self._feed_from_text(vertex, place, operands(place.node)[:2])
            return
        # Tensors come before an operation's other arguments.
        parts = [node for node in operands(place.node) if self.reader.is_unknown(place.at(node))]
        sources = [
            source
            for part in parts[: len(unknown)]
            for source in self.unknowns(place.at(part), step.time)
        ]
        for source in sources or [self._nameless(step, unknown)]:
            vertex.link(source, NO if source.is_constant else min(passes, MAYBE))

    def _feed(self, vertex: Vertex, edge: Input, passes: int) -> list[Facts]:
        """Links what an edge may carry. Gives one alternative whose making is unknown, if any."""
        options = [facts for facts in alternatives(edge.facts) if not _is_trivial(facts)]
        known = [(option, self.tensor(option, option.step)) for option in options if option.step]
        is_sure = edge.sure and len(known) == len(options)
        is_sure = is_sure and all(facts.requires_grad and at is known[0][1] for facts, at in known)
        for facts, source in known:
            if source is not vertex:
                source.facts[facts] = None
            vertex.is_module |= _is_applied_layer(facts, vertex)
            flow = NO if facts.requires_grad is False else YES if is_sure else MAYBE
            vertex.link(source, min(flow, passes))
        return [option for option in options if option.step is None][:1]

    def _feed_from_text(self, vertex: Vertex, place: Place, parts: list[ast.expr]) -> None:
        for part in map(place.at, parts):
            for facts in self.reader.seen(part):
                self._feed(vertex, Input(facts), MAYBE)
            if self.reader.is_unknown(part):
                for source in self.unknowns(part, vertex.time):
                    vertex.link(source, MAYBE)

    def _nameless(self, step: Step, unknown: list[Facts]) -> Vertex:
        """An unknown operand that no expression stands for, as in a file that is not observed."""
        key = (self._calls(step.place.site), step.place.node, "operand")
        vertex = self._vertex(key, "operand", step.place, step.time)
        vertex.facts |= dict.fromkeys(unknown)
        vertex.name = (
            next((facts.tensor.name for facts in unknown if facts.tensor), "") or "an operand"
        )
        entry = step.place.seen_from(self._source)
        if entry is not None and entry.site is not step.place.site:
            self._once(key, self._feed_from_text, vertex, entry, operands(entry.node))
        return vertex


def _loses_something(step: Step) -> bool:
    """Not so for the `.numpy()` of `.detach().numpy()`."""
    return any(
        facts.requires_grad is not False for edge in step.inputs for facts in leaves(edge.facts)
    )


def _is_trivial(facts: Facts) -> bool:
    """A plain number, or a built-in layer's running statistics, wherever they were moved."""
    while facts.requires_grad is False and facts.step and facts.step.kind in ("move", "cast"):
        facts = leaves(facts.step.inputs[0].facts)[0]
    is_buffer = facts.tensor is not None and facts.tensor.layer and facts.parameter is False
    return facts == NUMBER or bool(is_buffer)


def _is_applied_layer(facts: Facts, user: Vertex) -> bool:
    """`layer(x)` takes the layer's parameters without naming them, unlike `F.linear(x, w)`."""
    if facts.tensor is None or facts.tensor.layer is None:
        return False
    return not any(
        getattr(node, "attr", "") in ("weight", "bias") for node in operands(user.place.node)
    )
