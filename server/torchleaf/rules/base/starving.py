"""The tensors of an optimizer that no gradient reaches."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import OptimizerStepped
from torchleaf.analysis.core.tensors import Cut, Facts, Tensor
from torchleaf.analysis.training.record import Holding, Reach
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.stepping import distinct_steps
from torchleaf.source.effects import effects_of


def unreached(evidence: Evidence) -> Iterator[tuple[OptimizerStepped, Facts, Reach]]:
    """Where backward works, and surely leaves out a leaf that an optimizer then steps."""
    training = evidence.training
    if any(event.loss.find(_has_no_graph) for event in training.passes):
        return
    for step in distinct_steps(evidence):
        for facts in step.tensors if step.backward else ():
            # A stand-in may be any of several, of which the loss may reach the right one.
            tensor = facts.tensor if facts.step and facts.leaf else None
            if tensor is None or tensor.may_be or facts.requires_grad is None:
                continue
            if (reach := training.reach(tensor)).answer is False:
                yield step, facts, reach


def _has_no_graph(facts: Facts) -> bool:
    return facts.requires_grad is False


def is_listed(tensor: Tensor, holding: Holding) -> bool:
    """Whether the optimizer is given it by name, which shows that it is meant to learn."""
    call = holding.built.place.node
    if tensor.parent is None:
        return tensor.layer is None and bool(tensor.name)
    is_named = isinstance(call, ast.Call) and tensor.parent[1] in effects_of(call).words
    return is_named and tensor.layer is None


def is_accidental(cut: Cut, is_named: bool) -> bool:
    """`detach()` and `no_grad` are the usual ways to hold a part of a model still."""
    is_data = cut.step.name == "data"
    return is_named or is_data or cut.reason in ("not differentiable", "left torch", "copied")
