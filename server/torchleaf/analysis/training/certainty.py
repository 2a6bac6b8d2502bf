"""What holds of a tensor whichever way the program's open conditions go."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, or_
from typing import TypeVar

from torchleaf.analysis.core.choices import Path, leaves, prune
from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.tensors import Facts, Input, Step, Tensor
from torchleaf.analysis.training.graphs import upstream

T = TypeVar("T")


def are_exclusive(first: Path, second: Path) -> bool:
    return any(second.get(atom, outcome) is not outcome for atom, outcome in first.items())


def on_every_path(ways: Sequence[tuple[Path, T]], holds: Callable[[T], bool]) -> bool:
    """Whether it holds for one of the ways, and for all those that may run in place of that."""
    return any(
        holds(way) and all(holds(other) for rival, other in ways if are_exclusive(path, rival))
        for path, way in ways
    )


def always_reached(backward: Backward, given: Path) -> set[Tensor]:
    """The leaves that every alternative of the graph leads to, as both sides of an `if` may."""
    path = {**backward.loss.path, **given}
    bits: dict[Tensor, int] = {}
    behind: dict[Step | None, int] = {}

    def of_one(facts: Facts) -> int:
        if not facts.requires_grad or facts.leaf is None:
            return 0
        if facts.leaf and facts.tensor is not None:
            return bits.setdefault(facts.tensor, 1 << len(bits))
        return behind.get(facts.step, 0)

    def of_any(inputs: Sequence[Input]) -> int:
        """For a result that has a graph. If only one input can give it that, that one has too."""
        options = [(leaves(prune(edge.facts, path)), edge.sure) for edge in inputs]
        live = [([f for f in each if f.requires_grad is not False], sure) for each, sure in options]
        live = [(each, sure) for each, sure in live if each]
        chosen = live if len(live) == 1 else options
        return reduce(or_, (reduce(and_, map(of_one, each)) for each, sure in chosen if sure), 0)

    ends = (facts for tree in backward.roots for facts in leaves(tree))
    steps = {facts.step for facts in upstream(*ends, limit=sys.maxsize) if facts.step}
    for step in sorted(steps, key=lambda step: step.time):
        behind[step] = of_any(step.inputs)
    # Backward raises on a loss with no graph, so training does not go that way.
    reached = of_any(list(map(Input, backward.roots)))
    return {tensor for tensor, bit in bits.items() if bit & reached}
