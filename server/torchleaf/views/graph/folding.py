"""Makes the graph small enough to read, and never folds away what it is there to show."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from itertools import takewhile

from torchleaf.analysis.core.places import Place
from torchleaf.analysis.training.naming import model_of
from torchleaf.source.text import Span
from torchleaf.views.graph.names import name_tensors, owner_of, parameters_name
from torchleaf.views.graph.vertices import (
    MAYBE,
    Calls,
    Vertex,
    calls_of,
    distances,
    key_of,
    sites_of,
)
from torchleaf.views.tensors import Sighting

MOST_NODES = 30
_COMFORTABLE = 18
"""Chains of statements are folded until no more than this many nodes are left."""
_ROOMY = 9
"""Up to this many nodes, there is room for data and labels."""
_INSIDE = "()"
"""After the key of a call, it asks for what the call does."""
_RESHAPES = ("move", "cast", "view")


def fold(sighting: Sighting, vertices: list[Vertex], opened: Collection[str]) -> list[Vertex]:
    """`opened` has keys from the `opens` of an earlier answer. What they name stays in view."""
    graph = _Folder(vertices, opened)
    graph.fold_calls(sighting.span)
    graph.merge_twins()
    name_tensors(sighting.analysis, list(graph.left))
    graph.group_parameters()
    graph.fold_expressions()
    graph.drop_constants()
    graph.fold_chains()
    graph.omit_the_farthest()
    return list(graph.left)


class _Folder:
    def __init__(self, vertices: list[Vertex], opened: Collection[str]) -> None:
        self.left = dict.fromkeys(vertices)
        self._opened = opened

    def _is_open(self, call: Place | None) -> bool:
        return bool(self._opened and call and key_of(call) + _INSIDE in self._opened)

    def _is_asked_for(self, vertex: Vertex) -> bool:
        return bool(self._opened) and (
            vertex.key in self._opened or self._is_open(vertex.place.site.caller)
        )

    def _size(self) -> int:
        """What the user has opened takes no room from the rest."""
        asked = sum(map(self._is_asked_for, self.left)) if self._opened else 0
        return len(self.left) - asked

    def merge(self, into: Vertex, others: Iterable[Vertex]) -> None:
        for other in others:
            if other is not into:
                into.absorb(other)
                del self.left[other]

    def groups(self, key: Callable[[Vertex], Hashable | None]) -> list[list[Vertex]]:
        found: dict[Hashable, list[Vertex]] = {}
        for vertex in self.left:
            if (shared := key(vertex)) is not None:
                found.setdefault(shared, []).append(vertex)
        return list(found.values())

    def fold_calls(self, cursor: Span) -> None:
        """A call of a module or function is one node, unless something inside must be seen."""
        shown = {
            calls[:length]
            for vertex in self.left
            for calls in _must_open(vertex, cursor)
            for length in range(len(calls) + 1)
        }
        sites = {site for vertex in self.left for site in sites_of(vertex.place.site)}
        shown.update(calls_of(site) for site in sites if self._is_open(site.caller))
        homes = {vertex: _home(vertex, shown) for vertex in self.left}

        def key(vertex: Vertex) -> Hashable | None:
            place, _ = homes[vertex]
            stays = vertex.has_news or vertex.is_leaf or vertex.is_parameter
            return None if stays else (calls_of(place.site), place.node)

        for members in self.groups(key):
            inner = [homes[member] for member in members if homes[member][0] != member.place]
            if inner:
                self._fold_call(members, *inner[0])

    def _fold_call(self, members: list[Vertex], place: Place, is_module: bool) -> None:
        inside = set(members)
        results = [
            member for member in members if not member.users or not inside.issuperset(member.users)
        ]
        results = results or members
        call = Vertex("call", place, min(member.time for member in members), is_module=is_module)
        call.facts = {facts: None for result in results for facts in result.facts}
        call.is_subject = any(member.is_subject for member in members)
        if call.is_constant:
            call.cut = next((member.cut for member in members if member.cut), None)
        self.left[call] = None
        self.merge(call, members)
        call.folded -= 1
        call.opens = [call.key + _INSIDE]

    def merge_twins(self) -> None:
        """An expression that is known on some paths and unknown on others is one node."""

        def key(vertex: Vertex) -> Hashable | None:
            is_start = vertex.is_parameter or vertex.is_leaf or vertex.kind == "operand"
            return None if is_start else (calls_of(vertex.place.site), vertex.place.node)

        def making(vertex: Vertex) -> Hashable | None:
            """A model that is built in one of several ways has each parameter several times."""
            is_plain = vertex.is_parameter and not (vertex.is_marked or vertex.inputs)
            fate = frozenset(vertex.reached.items()), vertex.is_leaf, vertex.is_constant
            inner = calls_of(vertex.place.site)[-1:], vertex.place.node
            return (inner, frozenset(vertex.users), fate) if is_plain else None

        for first, *others in self.groups(making):
            folded = first.folded
            self.merge(first, others)
            first.folded = folded
        for members in self.groups(key):
            known = min(members, key=lambda member: member.is_unknown)
            twins = [member for member in members if member.is_unknown and not member.has_news]
            if known.kind != "backward":
                known.is_subject |= any(twin.is_subject for twin in twins)
                self.merge(known, twins)

    def group_parameters(self) -> None:
        """Those of one module that go into the same nodes, and fare alike, are one node."""

        def key(vertex: Vertex) -> Hashable | None:
            if not vertex.is_parameter or vertex.is_marked or vertex.inputs:
                return None
            if self._opened and vertex.key in self._opened:
                return vertex
            fate = frozenset(vertex.reached), vertex.is_constant
            # Parameters that the user wrote out keep their names, unless a folded call hides them.
            is_hidden = not vertex.name or all(
                user.kind == "call" or user.earlier for user in vertex.users
            )
            # A model that is built in one of several ways is still one model.
            tensor = next(iter(vertex.facts)).tensor
            owner = owner_of(vertex) or (model_of(tensor) if tensor else None)
            return (frozenset(vertex.users), owner and owner.cls, fate) if is_hidden else None

        for members in self.groups(key):
            first = members[0]
            is_layer = any(facts.tensor and facts.tensor.layer for facts in first.facts)
            if len(members) > 1 or (is_layer and not first.name):
                first.name = parameters_name(members, list(first.users))
                is_alike = len({member.is_leaf for member in members}) == 1
                for end in first.reached:
                    levels = [member.reached[end] for member in members]
                    first.reached[end] = min(levels) if is_alike else MAYBE
                if len(members) > 1:
                    first.opens += [member.key for member in members]
                first.facts = {facts: None for member in members for facts in member.facts}
                first.is_group = True
                is_whole = not any(user.is_module and user.kind == "step" for user in first.users)
                owner = owner_of(first)
                # A class that nothing builds has only its whole definition for a place.
                if members[1:] and is_whole and owner and isinstance(owner.place.node, ast.Call):
                    first.place = owner.place
                self.merge(first, members)

    def fold_expressions(self) -> None:
        """What has no name goes into the node that uses it."""
        for vertex in sorted(self.left, key=lambda vertex: vertex.time):
            if _is_plain(vertex) and not vertex.name and not vertex.is_unknown:
                if _is_mere_data(vertex):
                    self._drop(vertex)
                elif (user := _only_user(vertex)) and _may_hold(user, vertex):
                    self.merge(user, [vertex])
        pending = list(self.left)
        for vertex in pending:
            if vertex in self.left and _adds_nothing(vertex):
                for user in vertex.users:
                    user.hides_unknown = True
                pending += vertex.users
                self._drop(vertex)

    def _drop(self, vertex: Vertex) -> None:
        vertex.unlink()
        del self.left[vertex]

    def drop_constants(self) -> None:
        """Data and labels still show in the code of the nodes that take them."""
        is_crowded = len(self.left) > _ROOMY
        # An operand may have data for its inputs, so it comes last.
        for vertex in sorted(self.left, key=lambda vertex: vertex.kind == "operand"):
            if _is_unknown_data(vertex) and (is_crowded or vertex.kind == "operand"):
                for user in vertex.users:
                    user.hides_unknown = True
                self._drop(vertex)
            elif is_crowded and _is_mere_data(vertex) and not _feeds_constant(vertex):
                self._drop(vertex)

    def fold_chains(self) -> None:
        """Statements go into the one that uses them, beginning far from what is marked."""
        before = None
        while _COMFORTABLE < self._size() != before:
            before = self._size()
            asked = len(self.left) - before
            for vertex, distance in reversed(self._nearest_first().items()):
                is_wanted = len(self.left) - asked > (_COMFORTABLE if distance > 1 else MOST_NODES)
                if not is_wanted or not _is_plain(vertex) or not (user := _only_user(vertex)):
                    continue
                if self._is_asked_for(vertex):
                    continue
                if _is_mere_data(vertex):
                    self._drop(vertex)
                elif _may_hold(user, vertex):
                    user.earlier += [vertex, *vertex.earlier]
                    user.opens.append(vertex.key)
                    vertex.opens = [key for key in vertex.opens if not key.endswith(_INSIDE)]
                    self.merge(user, [vertex])
            self.group_parameters()

    def omit_the_farthest(self) -> None:
        if self._size() <= MOST_NODES:
            return
        ranked = sorted(self._nearest_first(), key=lambda vertex: not vertex.is_subject)
        rest = [vertex for vertex in ranked if not self._is_asked_for(vertex)][MOST_NODES - 1 :]
        omitted = Vertex(
            "omitted", rest[0].place, min(vertex.time for vertex in rest), earlier=rest
        )
        self.left[omitted] = None
        self.merge(omitted, rest)
        omitted.opens = [vertex.key for vertex in rest]

    def _nearest_first(self) -> dict[Vertex, int]:
        marked = [vertex for vertex in self.left if vertex.is_marked]
        found = distances(marked, lambda vertex: (*vertex.inputs, *vertex.users))
        return found | {vertex: len(self.left) for vertex in self.left if vertex not in found}


def _must_open(vertex: Vertex, cursor: Span) -> Iterator[Calls]:
    """The calls that may not be folded, for this vertex's sake."""
    site = vertex.place.site
    calls = calls_of(site)
    if vertex.has_news:
        yield calls
    # Masks and indices cut all the time, and on purpose.
    if vertex.cut is not None and vertex.cut.reason != "not differentiable":
        yield calls_of((vertex.cut.mode or vertex.place).site)
    # A call that only returns the subject can stand for it.
    for user in vertex.users if vertex.is_subject else ():
        pairs = zip(calls, calls_of(user.place.site), strict=False)
        yield tuple(own for own, _ in takewhile(lambda pair: pair[0] is pair[1], pairs))
    is_near = vertex.is_subject or any(other.is_subject for other in vertex.inputs)
    for depth, outer in enumerate(sites_of(site) if is_near else (), 1):
        if outer.source is cursor.source and outer.function is not None:
            body = outer.source.span(outer.function)
            if body.start <= cursor.start < body.end:
                yield calls[:depth]


def _home(vertex: Vertex, shown: set[Calls]) -> tuple[Place, bool]:
    """The outermost call that may be folded around a vertex, and whether it is a module's."""
    sites, calls = sites_of(vertex.place.site), calls_of(vertex.place.site)
    for depth, site in enumerate(sites, 1):
        name = getattr(site.function, "name", "")
        if name == "__init__" or site.function is None:  # What it makes is used long afterwards.
            break
        if calls[:depth] not in shown and site.caller and isinstance(site.caller.node, ast.Call):
            return site.caller, name == "forward"
    return vertex.place, False


def _is_plain(vertex: Vertex) -> bool:
    return not (vertex.is_marked or vertex.is_leaf or vertex.is_parameter or vertex.cut)


def _is_mere_data(vertex: Vertex) -> bool:
    """A constant with no history, which no finding is about."""
    is_start = _is_plain(vertex) and vertex.is_constant and not vertex.inputs
    return is_start and bool(vertex.users) and not any(user.findings for user in vertex.users)


def _is_unknown_data(vertex: Vertex) -> bool:
    """A value from nowhere, such as a batch, beside others that the gradient is known to reach."""
    if not (_is_plain(vertex) and vertex.is_unknown and vertex.users) or vertex.inputs:
        return False
    return all(any(not other.is_unknown for other in user.inputs) for user in vertex.users)


def _feeds_constant(vertex: Vertex) -> bool:
    return any(user.is_constant for user in vertex.users)


def _only_user(vertex: Vertex) -> Vertex | None:
    return next(iter(vertex.users)) if len(vertex.users) == 1 else None


def _may_hold(user: Vertex, vertex: Vertex) -> bool:
    """Not if the step into the user is the very thing to see, or the user is of another kind."""
    if user.kind == "backward" or user.lost or user.findings:
        return False
    if user.is_unknown and not vertex.is_vague:
        return False
    return vertex.is_constant or not user.cut


def _adds_nothing(vertex: Vertex) -> bool:
    """An unknown start that only goes into something else that is unknown."""
    if vertex.inputs or not vertex.users or not vertex.is_vague or vertex.is_marked:
        return False
    node = vertex.place.node
    if vertex.kind == "unknown" and isinstance(node, ast.Call) and vertex.name:
        # `y = model(x)` is part of the way, unlike `model = load("name")`.
        is_start = all(isinstance(part, ast.Constant) for part in node.args)
        return is_start and all(user.is_unknown for user in vertex.users)
    return all(user.is_unknown or _only_reshapes(user) for user in vertex.users)


def _only_reshapes(vertex: Vertex) -> bool:
    kinds = {facts.step.kind for facts in vertex.facts if facts.step}
    return vertex.is_vague and len(vertex.inputs) == 1 and kinds.issubset(_RESHAPES)
