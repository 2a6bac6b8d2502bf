"""Whether the result of an operation is part of the autograd graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Choice, Tree, combine, leaves, size
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Cut, Facts, Input, Modes, Presumed, Step, weakest
from torchleaf.operators.dtypes import is_differentiable

_LEVELS = (None, *Presumed, None)
_SURE = len(_LEVELS) - 1


class Flow(NamedTuple):
    """What an operation's inputs and torch's modes add up to."""

    wanted: bool | None
    """Whether some input requires grad."""
    recording: bool | None
    cut: Cut | None
    switched: Place | None
    inference: Place | Literal["perhaps"] | None
    presumed: Presumed | None


def manageable(trees: Sequence[Tree[Facts]]) -> Sequence[Tree[Facts]]:
    """The trees, without their conditions if there are too many ways to combine them."""
    ways = 1
    for tree in trees:
        if type(tree) is Choice:
            ways *= size(tree)
    return trees if ways <= limits.MOST_COMBINATIONS else [common(tree) for tree in trees]


def flow_of(m: Machine, inputs: Sequence[Input]) -> Tree[Flow]:
    def flow(modes: Modes, *each: Facts) -> Flow:
        wanted: bool | None = False
        cut, support, doubt = None, 0, None
        for edge, facts in zip(inputs, each, strict=True):
            if modes.transformed and facts.requires_grad and _is_older(facts, modes.transformed):
                wanted = wanted or None
            # An inference tensor may have the flag, but alone it records nothing.
            elif facts.requires_grad and edge.sure and facts.inference is None:
                wanted, support = True, max(support, facts.presumed or _SURE)
            elif facts.requires_grad is False:
                cut = cut or facts.cut
                doubt = weakest(doubt, facts.presumed) if facts.presumed else doubt
            elif wanted is False:
                wanted = None
        # One input that requires grad is enough, so the best founded one counts.
        most = Presumed.MODE if modes.presumed == "typical" else _SURE
        presumed = _LEVELS[min(support, most)] if wanted else doubt if wanted is False else None
        return Flow(wanted, modes.records, cut, modes.switched, modes.inferring, presumed)

    for edge in inputs:
        for facts in leaves(edge.facts):
            if facts.tensor is not None:
                facts.tensor.used = True
    trees = manageable([edge.facts for edge in inputs])
    result: Tree[Flow] = combine(flow, [m.modes, *trees], m.path)
    return result


def _is_older(facts: Facts, time: int) -> bool:
    return facts.tensor is not None and facts.tensor.time < time


def both(first: bool | None, second: bool | None) -> bool | None:
    return False if first is False or second is False else first and second


def can_require_grad(dtype: object) -> bool | None:
    return is_differentiable(dtype) if isinstance(dtype, str) else None


def computed(base: Facts, step: Step, flow: Flow, differentiable: bool | None) -> Facts:
    """The facts of a new result. `base` gives its identity, device, dtype and shape."""
    requires_grad = both(both(flow.wanted, flow.recording), differentiable)
    cut = None
    if requires_grad is False:
        cut = flow.cut
        if flow.wanted and differentiable is False:
            cut = Cut(step, "not differentiable", None, flow.presumed)
        elif flow.wanted:
            cut = Cut(step, "not recording", flow.switched, flow.presumed)
    is_ruled_out = differentiable is False or flow.recording is False
    return Facts(
        tensor=base.tensor,
        leaf=None if requires_grad is None else not requires_grad,
        requires_grad=requires_grad,
        retains=False,
        parameter=False,
        device=base.device,
        dtype=base.dtype,
        rank=base.rank,
        contiguous=base.contiguous,
        step=step,
        placed=base.placed,
        cut=cut,
        inference=flow.inference,
        gpu_only=base.gpu_only,
        presumed=None if is_ruled_out or requires_grad is None else flow.presumed,
    )
