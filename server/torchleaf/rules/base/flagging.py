"""The cures for an input whose gradient is wanted, and which had no flag in the forward pass."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Backward, FlagSet
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.cures import Append, Cure, DropStatement, SetFlag
from torchleaf.rules.base.nesting import outwards, statement_at
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.wording import owner_of, written
from torchleaf.source.syntax import are_alike

ADVICE = "call `requires_grad_()` on it before the forward pass"


def first_use(backward: Backward, facts: Facts) -> Place | None:
    """Where the forward pass first reads a tensor that has no flag at that time."""
    steps = {one.step for one in upstream(*backward.loss.values()) if one.step}
    users = [
        step
        for step in steps
        if step.kind != "detach" and not step.name.endswith("_like")
        for edge in step.inputs
        if any(one.tensor is facts.tensor and not one.requires_grad for one in leaves(edge.facts))
    ]
    return min(users, key=lambda step: step.time).place if users else None


def flags(
    evidence: Evidence, backward: Backward, facts: Facts, variable: Place | None
) -> list[Cure]:
    """`variable` names the tensor where its gradient is asked for."""
    use = first_use(backward, facts)
    if use is None or facts.parameter or facts.tensor is None:
        return []
    cures: list[Cure] = []
    if variable and isinstance(variable.node, ast.Name | ast.Attribute):
        dead = tuple(map(DropStatement, _flag_lines(evidence, variable)))
        forward = (place for place in outwards(use) if place.site is variable.site)
        cures += [SetFlag(place, written(variable), along=dead) for place in forward]
    for binding in evidence.bindings(facts)[:1] if not cures else ():
        if binding.value is not None:
            made = binding.place.at(binding.value)
            cures.append(Append(made, ".requires_grad_()", "Call `requires_grad_()` on it"))
    return cures


def _flag_lines(evidence: Evidence, variable: Place) -> list[Place]:
    """The lines that flag the variable too late, or once before a loop that rebinds it."""
    found = {}
    for event in evidence.of(FlagSet):
        if event.value and event.place.site is variable.site and event.how != "constructor":
            statement = statement_at(event.place)
            parts = (getattr(statement, "value", None), *getattr(statement, "targets", ()))
            is_alone = isinstance(statement, ast.Expr) or event.how == "attribute"
            if is_alone and event.place.node in parts:
                found[event.place.node] = event.place
    same = [one for one in found.values() if are_alike(owner_of(one).node, variable.node)]
    return same if len(same) == 1 else []
