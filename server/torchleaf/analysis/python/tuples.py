"""Tuples of gradients that are taken for tensors."""

from __future__ import annotations

from torchleaf.analysis.core.events import GradientsMisused
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import Tuple, Value

RETURNED = "<returned>"
"""The slot of a gradient's step that holds the tuple in which `autograd.grad` returned it."""


def used_as_tensor(m: Machine, value: Value) -> None:
    if type(value) is Tuple and value.items.values:
        step = common(facts_of(m, value.items.values[0])).step
        if step is not None and step.slots.get(RETURNED) is value:
            is_single = value.items.exact and len(value.items.values) == 1
            m.record(GradientsMisused(m.here, step.place, is_single))


def mark_returned(m: Machine, gradients: Tuple) -> Tuple:
    for gradient in gradients.items.values[:1]:
        if (step := common(facts_of(m, gradient)).step) is not None:
            step.slots[RETURNED] = gradients
    return gradients
