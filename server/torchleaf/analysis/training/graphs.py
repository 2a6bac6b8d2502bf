"""Walking back through the steps of a graph, across its cuts too."""

from __future__ import annotations

from collections.abc import Iterable

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.tensors import Cut, Facts, Step


def upstream(*start: Facts, limit: int = 2000) -> list[Facts]:
    """The tensors and what they were computed from, nearest first."""
    found, seen = list(start), set[Step]()
    for other in found:
        if other.step is not None and other.step not in seen and len(found) < limit:
            seen.add(other.step)
            found += [source for edge in other.step.inputs for source in leaves(edge.facts)]
    return found


def likeliest_first(cuts: Iterable[Cut]) -> list[Cut]:
    """Several cuts may lie before one tensor, and some belong there, as a sampled action's does."""

    def usualness(cut: Cut) -> int:
        if cut.step.name in ("sample", "multinomial"):
            return 3
        return {"copied": 0, "left torch": 0, "not differentiable": 1}.get(cut.reason, 2)

    return sorted(dict.fromkeys(cuts), key=usualness)


def behind(cut: Cut) -> list[Facts]:
    """What the gradient would have reached but for the cut."""
    return upstream(*(facts for edge in cut.step.inputs for facts in leaves(edge.facts)))
