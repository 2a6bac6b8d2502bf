"""Assignments that replace a leaf by its own update."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.analysis.core.events import Assigned
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.rule import Evidence

_MOST_LINES = 4


class Rebinding(NamedTuple):
    assignments: list[Assigned]
    """The one that takes the leaf's name, and any that go on with it, such as a projection."""
    leaf: Facts


def rebinding(evidence: Evidence, facts: Facts, more: int = _MOST_LINES) -> Rebinding | None:
    """How this tensor came to be in a leaf's place."""
    for event in evidence.bindings(facts) if more else ():
        for old in event.previous.values() if event.previous else ():
            if old.tensor is facts.tensor or old.tensor is None:
                continue
            sources = upstream(facts, limit=60)
            if not any(source.tensor is old.tensor for source in sources):
                continue
            if old.leaf and old.requires_grad:
                steps_down = any(one.step and one.step.kind == "gradient" for one in sources)
                if steps_down or (facts.cut is not None and facts.cut.reason == "not recording"):
                    return Rebinding([event], old)
            elif (earlier := rebinding(evidence, old, more - 1)) and _goes_on(earlier, event):
                return Rebinding([*earlier.assignments, event], earlier.leaf)
    return None


def _goes_on(earlier: Rebinding, event: Assigned) -> bool:
    last = earlier.assignments[-1]
    is_below = last.place.node.lineno < event.place.node.lineno
    return last.place.site is event.place.site and last.turns == event.turns and is_below
