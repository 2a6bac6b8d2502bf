"""Tensors that are on the wrong device."""

from __future__ import annotations

from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import Facts

_LONGEST = 8


def ancestry(facts: Facts) -> list[Facts]:
    """A tensor, and those that it took its device from, back to where that was chosen."""
    found = [facts]
    while (step := found[-1].step) and step.kind != "move" and len(found) < _LONGEST:
        inputs = [common(edge.facts) for edge in step.inputs]
        same = [other for other in inputs if other.tensor and other.placed == facts.placed]
        if not same:
            break
        found.append(same[0])
    return found


def held_plainly(facts: Facts) -> Facts | None:
    """The plain attribute of a module that a tensor is, or takes its device from."""
    return next((other for other in ancestry(facts) if other.tensor and other.tensor.home), None)
