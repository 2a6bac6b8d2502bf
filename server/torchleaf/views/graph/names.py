"""The user's own names for vertices."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.events import Assigned
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.views.graph.tracing import alternatives
from torchleaf.views.graph.vertices import Vertex, calls_of, sites_of

_MOST_NAMES = 3


def name_tensors(analysis: Analysis, vertices: list[Vertex]) -> None:
    """Not by a tensor's first name, which may be one inside a call that has been folded."""
    bound: dict[Tensor | None, list[Place]] = {}
    for event in analysis.events:
        if isinstance(event, Assigned):
            tensors = [
                facts.tensor for facts in (*event.tensor.values(), *alternatives(event.tensor.tree))
            ]
            for tensor in dict.fromkeys(filter(None, tensors)):
                bound.setdefault(tensor, []).append(event.place)
    for vertex in vertices:
        if vertex.kind in ("step", "call") and not vertex.is_nameless:
            calls = calls_of(vertex.place.site)
            names: dict[str, int] = {}
            for facts in vertex.facts:
                for place in bound.get(facts.tensor, ()):
                    if _is_alias(facts, place):
                        continue
                    if (outer := calls_of(place.site)) == calls[: len(outer)]:
                        names.setdefault(place.span.text, place.span.start)
                        break
            vertex.name = _listed(sorted(names, key=names.__getitem__))


def _is_alias(facts: Facts, target: Place) -> bool:
    """As the `p` of `for p in model.parameters()`, which says nothing of which one it is."""
    if not (facts.parameter and facts.tensor):
        return False
    return bool(facts.tensor.layer or (facts.tensor.parent and isinstance(target.node, ast.Name)))


def owner_of(vertex: Vertex) -> Instance | None:
    """The outermost module whose `__init__` made a parameter."""
    for site in sites_of(vertex.place.site):
        owner = site.arguments.get("self")
        is_init = getattr(site.function, "name", "") == "__init__"
        if is_init and isinstance(owner, Instance) and owner.is_module:
            return owner
    return None


def parameters_name(members: list[Vertex], users: list[Vertex]) -> str:
    """For parameters that are drawn as one, and that nothing but these users takes."""
    layers = {_layer_of(facts) for member in members for facts in member.facts}
    names = [layer.name for layer in layers if layer is not None and layer.name]
    callees = {_module_called(user) for user in users}
    if len(members) == 1 and members[0].name:
        return members[0].name
    if len(callees) == 1 and (callee := callees.pop()):
        return f"{callee}'s parameters"
    if len(layers) == len(names) == 1:
        return f"{names[0]}'s parameters"
    if owner := owner_of(members[0]):
        return f"{owner.name or owner.cls.name}'s parameters"
    return "parameters"


def _layer_of(facts: Facts) -> Instance | None:
    return facts.tensor.layer if facts.tensor else None


def _module_called(user: Vertex) -> str | None:
    node = user.place.node
    return (
        user.place.at(node.func).span.text
        if user.is_module and isinstance(node, ast.Call)
        else None
    )


def _listed(names: list[str]) -> str | None:
    return ", ".join([*names[:_MOST_NAMES], *(["..."] if names[_MOST_NAMES:] else [])]) or None
