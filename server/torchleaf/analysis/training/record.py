"""The training record: whether backward reaches a tensor, and which optimizers hold it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from torchleaf.analysis.core.events import Backward, Event, OptimizerBuilt, OptimizerStepped
from torchleaf.analysis.core.tensors import Cut, Facts, Tensor
from torchleaf.analysis.core.updates import GradTouched, Leaked
from torchleaf.analysis.core.values import Instance, Value
from torchleaf.analysis.training.graphs import behind, likeliest_first, upstream


class Reach(NamedTuple):
    """Whether some backward pass gives a tensor a gradient. None means "maybe"."""

    answer: bool | None
    backward: Backward | None = None
    cut: Cut | None = None
    """For a no: where the way to it ends, if there is a way."""


class Holding(NamedTuple):
    built: OptimizerBuilt
    facts: Facts
    """As they were when the optimizer was given the tensor."""


class Training:
    def __init__(self, events: Iterable[Event]) -> None:
        """The events are those of one run, with the runs from whose state it starts."""
        self.events = [event for event in events if event.reached]
        passes = [event for event in self.events if isinstance(event, Backward)]
        self.passes = [event for event in passes if event.fills]
        """The calls of `backward()`, which fill `.grad` as `autograd.grad` does not."""
        self.presumed_passes = [event for event in passes if event.is_presumed]
        self.built = [event for event in self.events if isinstance(event, OptimizerBuilt)]
        self.steps = [event for event in self.events if isinstance(event, OptimizerStepped)]
        self._cuts: dict[Cut, set[Tensor | None]] = {}

    @cached_property
    def holdings(self) -> dict[Tensor, dict[Value, Holding]]:
        found: dict[Tensor, dict[Value, Holding]] = {}
        for event in self.built:
            for facts in (facts for snapshot in event.tensors for facts in snapshot.values()):
                for tensor in (facts.tensor, *facts.tensor.may_be) if facts.tensor else ():
                    found.setdefault(tensor, {}).setdefault(event.optimizer, Holding(event, facts))
        return found

    @cached_property
    def has_open_optimizer(self) -> bool:
        """Whether some optimizer may hold more than is known."""
        is_unseen = any(not isinstance(event.optimizer, Instance) for event in self.steps)
        return is_unseen or not all(event.complete for event in self.built)

    @cached_property
    def leaked(self) -> set[Tensor | None]:
        """The tensors from which code that is not followed may have computed something."""
        events = (event for event in self.events if isinstance(event, Leaked))
        start = {(one.tensor, one.step): one for event in events for one in event.tensors}
        return {facts.tensor for facts in upstream(*start.values(), limit=sys.maxsize)}

    @cached_property
    def given_grad(self) -> set[Tensor | None]:
        """The tensors whose `.grad` is assigned. None stands for one that is not known."""
        touched = (event for event in self.events if isinstance(event, GradTouched))
        tensors = {event.tensor for event in touched if event.is_stored}
        others = {other for tensor in tensors if tensor for other in tensor.doubles()}
        return tensors | others

    def reach(self, tensor: Tensor, passes: list[Backward] | None = None) -> Reach:
        """For some passes, or else for all. Without any there is no telling."""
        passes = self.passes if passes is None else passes
        same = (tensor, *tensor.doubles())
        if sure := next((event for event in passes if tensor in event.surely), None):
            return Reach(True, sure)
        if maybe := next((event for event in passes if not event.through.isdisjoint(same)), None):
            return Reach(None, maybe)
        if not passes or not self.given_grad.isdisjoint((None, tensor)):
            return Reach(None)
        if any(self._may_hide(event, tensor) for event in passes):
            return Reach(None)
        cuts = ((event, cut) for event in passes for cut in likeliest_first(event.cuts))
        found = next((pair for pair in cuts if tensor in self._behind(pair[1])), (passes[0], None))
        return Reach(False, *found)

    def _may_hide(self, event: Backward, tensor: Tensor) -> bool:
        if event.complete or not tensor.used:
            return False
        # One tensor stands for all the weights of a model that is not seen.
        if event.is_blurred or tensor.model is not None:
            return True
        return event.is_blind and not self.leaked.isdisjoint((tensor, *tensor.doubles()))

    def _behind(self, cut: Cut) -> set[Tensor | None]:
        if cut not in self._cuts:
            self._cuts[cut] = {facts.tensor for facts in behind(cut)}
        return self._cuts[cut]
