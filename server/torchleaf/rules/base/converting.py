"""The cures for tensors that require grad and are handed to NumPy."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.events import Backward, Converted, Kept
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.rules.base.cures import Cure, Detach, Stack, UseTorch
from torchleaf.rules.base.displays import DISPLAYS, is_number, items_of
from torchleaf.rules.base.nesting import function_name, statement_at
from torchleaf.rules.base.retention import ARITHMETIC, held_by, summand
from torchleaf.rules.base.rule import Evidence
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import bound_names, last_name

_OF_LISTS = ("sum", "mean", "stack", "concatenate")


def in_torch(calls: list[Place]) -> list[Cure]:
    """For the calls such as `np.cos` of one statement. Their results must not be copied next."""
    first, *others = calls
    statement = statement_at(first)
    if statement is None:
        return [UseTorch(first)]
    nodes, names = {call.node for call in calls}, set(bound_names(statement))
    along: list[Cure] = [UseTorch(call) for call in others]

    def is_result(item: ast.expr) -> bool:
        is_named = names & effects_of(item).variables.keys()
        return bool(is_named) or not nodes.isdisjoint(ast.walk(item))

    for user in (statement, *index_of(first.site.source).after(statement)):
        for node in ast.walk(user) if "tensor" in effects_of(user).calls else ():
            if isinstance(node, ast.Call) and last_name(node.func) == "tensor" and node.args:
                items = [item for item in items_of(node.args[0]) if not is_number(item)]
                if isinstance(node.args[0], DISPLAYS) and items and all(map(is_result, items)):
                    along.append(Stack(first.at(node), are_scalars=False))
    return [UseTorch(first, along=tuple(along))]


def for_list(evidence: Evidence, event: Converted, item: Facts, to_cpu: bool) -> list[Cure]:
    """In a model the result is trained, and elsewhere the list is a log."""
    if function_name(event.place) == "forward":
        name = last_name(getattr(event.place.node, "func", event.place.node))
        return [UseTorch(event.place)] if name in _OF_LISTS else []
    for facts in held_by([item], ARITHMETIC):
        if facts.step and (added := summand(facts.step.place.node)):
            return [Detach(facts.step.place.at(added), to_cpu)]  # A running total.
    for kept in evidence.so_far(Kept):
        call = kept.place.node
        is_item = any(facts.tensor is item.tensor for facts in kept.tensors)
        if is_item and isinstance(call, ast.Call) and last_name(call.func) == "append":
            is_loss = item.rank == 0 and evidence.of(Backward)
            return [Detach(kept.place.at(call.args[0]), to_cpu)] if is_loss else []
    return []
