"""The cures that move a tensor which is on the wrong device."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import FACTS, Facts
from torchleaf.rules.base.cures import Cure, MoveTo
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.operands import given_as, gives, held, operand, variables_in
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.strays import ancestry
from torchleaf.rules.base.wording import written
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name, start_of

_SCOPED = (ast.comprehension, ast.Lambda, ast.IfExp, ast.BoolOp, ast.NamedExpr)


def moves(evidence: Evidence, event: Event, stray: Facts, other: Facts) -> list[Cure]:
    """Where it is used. What comes from a function's argument is better moved by the caller."""
    if stray.parameter:
        return []  # It is the whole module that must move.
    uses: list[tuple[Place, Place]] = []
    call: Place | None = event.place
    given: Facts | None = stray
    while call and given and (use := operand(evidence, call, given, event.time)):
        uses.insert(0, (call, use))
        arguments = {one for name in call.site.arguments for one in given_as(call.site, name)}
        given = next((facts for facts in ancestry(given) if facts.tensor in arguments), None)
        call = call.site.caller
    if not uses and stray.step and _is_keyword(stray.step.place):
        uses = [(stray.step.place, stray.step.place)]  # Such as the weights of a loss.
    if any(_is_written(call, use) for call, use in uses):
        return []
    cures = (_move(evidence, event, call, use, other) for call, use in uses)
    found = [cure for cure in cures if cure]
    return found[:1] + found[1:][-1:]  # Several callers may each give it a tensor on the CPU.


def _is_keyword(place: Place) -> bool:
    return isinstance(index_of(place.site.source).holder(place.node), ast.keyword)


def _is_written(call: Place, use: Place) -> bool:
    """A write would then go to the copy."""
    node = call.node
    if isinstance(node, ast.Call):
        is_out = any(one.arg == "out" and one.value is use.node for one in node.keywords)
        is_receiver = getattr(node.func, "value", None) is use.node
        return is_out or (is_receiver and last_name(node.func).endswith("_"))
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return node.value is use.node
    return isinstance(node, ast.AugAssign) and node.target is use.node


def _move(evidence: Evidence, event: Event, call: Place, use: Place, other: Facts) -> Cure | None:
    variables = list(variables_in(call))
    statement = statement_at(call)
    # Only the operation's own operands are sure to have a value in a comprehension.
    if statement and effects_of(statement).kinds.isdisjoint(_SCOPED):
        variables += [] if hasattr(statement, "body") else variables_in(call.at(statement))
    for variable in (one for one in variables if not use.holds(one)):
        tensors = held(evidence, variable, event.time)
        devices = {facts.device for one in tensors if one for facts in leaves(one.slots[FACTS])}
        if devices == {other.device} or gives(evidence, variable, other, event.time):
            return MoveTo(use, f"{written(variable)}.device", written(variable))
    device = _chosen(other.placed) if other.placed else None
    return MoveTo(use, written(device)) if device and _is_visible(device, use) else None


def _chosen(placed: Place) -> Place | None:
    """`d` in `x.to(d)` and in `torch.ones(3, device=d)`."""
    call = placed.node
    if not isinstance(call, ast.Call):
        return None
    given = [keyword.value for keyword in call.keywords if keyword.arg == "device"]
    given += call.args[:1] if last_name(call.func) == "to" else []
    return placed.at(given[0]) if given else None


def _is_visible(device: Place, use: Place) -> bool:
    """Whether the same words mean the same device at another place."""
    root = device.node
    while isinstance(root, ast.Attribute):
        root = root.value
    here, there = statement_at(use), statement_at(device)
    if not isinstance(root, ast.Name) or here is None or there is None:
        return isinstance(root, ast.Constant)
    if use.site.source is not device.site.source:
        return False
    if root.id == "self":
        return use.site.arguments.get("self", 0) is device.site.arguments.get("self", 1)
    index = index_of(use.site.source)
    scope = index.scope_of(here, root.id)
    binders = index.binders(scope, root.id)
    is_later = scope is use.site.function and any(start_of(one) > start_of(here) for one in binders)
    return scope is index.scope_of(there, root.id) and not is_later
