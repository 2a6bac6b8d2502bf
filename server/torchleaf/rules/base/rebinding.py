"""Assignments that replace a leaf by its own update."""

from __future__ import annotations

from torchleaf.analysis.core.events import Assigned
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.rule import Evidence


def rebinding(evidence: Evidence, facts: Facts) -> tuple[Assigned, Facts] | None:
    """The assignment that put this tensor in a leaf's place, and that leaf."""
    for event in evidence.bindings(facts):
        for old in event.previous.values() if event.previous else ():
            if old.leaf and old.requires_grad and old.tensor is not facts.tensor:
                sources = upstream(facts, limit=60)
                steps_down = any(
                    source.step and source.step.kind == "gradient" for source in sources
                )
                unrecorded = facts.cut is not None and facts.cut.reason == "not recording"
                if (steps_down or unrecorded) and any(
                    source.tensor is old.tensor for source in sources
                ):
                    return event, old
    return None
