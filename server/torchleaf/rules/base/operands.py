"""Finding the user's own words for a tensor, at the place where it is used."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.places import Place, Site
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.core.values import Value
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.wording import parameter_name, quoted
from torchleaf.source.syntax import are_alike, last_name


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    """What an operation is given, also inside lists and dicts that are written out."""
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        receivers = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        parts = [*receivers, *node.args, *node.keywords]
    for part in parts:
        if isinstance(part, ast.List | ast.Tuple | ast.Dict | ast.keyword):
            yield from _operands(part)
        elif isinstance(part, ast.expr):
            yield part


def given_as(site: Site, name: str) -> set[Tensor | None]:
    """The tensors that a function was given under this name."""
    value = site.arguments.get(name)
    return set(map(as_tensor, leaves(value))) - {None} if isinstance(value, Value) else set()


def held(evidence: Evidence, variable: Place, time: int) -> set[Tensor | None]:
    node, site = variable.node, variable.site
    given = given_as(site, getattr(node, "id", ""))
    for event in evidence.assignments(last_name(node), time):
        home = event.place.site
        is_shared = isinstance(node, ast.Attribute) or (home.function is None and not given)
        if (home is site or is_shared) and are_alike(event.place.node, node):
            return {facts.tensor for facts in event.tensor.values()}
    return given


def gives(evidence: Evidence, code: Place, facts: Facts, time: int) -> bool:
    """Whether an expression has this tensor as its value."""
    node, tensor = code.node, facts.tensor
    if facts.step and code.site is facts.step.place.site and facts.step.place.node is node:
        return True
    if tensor is None or not isinstance(node, ast.Name | ast.Attribute):
        return tensor is not None and tensor.place == code
    if tensors := held(evidence, code, time):
        return tensor in tensors
    own = tensor.name.rpartition(".")[2], tensor.parent and tensor.parent[1]
    return last_name(node) in own


def operand(evidence: Evidence, place: Place, facts: Facts, time: int) -> Place | None:
    """The part of an operation or a call that gives it a tensor."""
    parts = map(place.at, _operands(place.node))
    return next((part for part in parts if gives(evidence, part, facts, time)), None)


def variables_in(code: Place) -> Iterator[Place]:
    nodes = (node for node in ast.walk(code.node) if isinstance(node, ast.Name | ast.Attribute))
    return (code.at(node) for node in nodes if isinstance(node.ctx, ast.Load))


def name_at(evidence: Evidence, event: Event, facts: Facts, otherwise: str) -> str:
    """What the code of an event calls a tensor, or else its first name."""
    found = operand(evidence, event.place, facts, event.time)
    return quoted(found) if found else parameter_name(facts, otherwise)
