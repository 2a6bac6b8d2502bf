"""What a rule is, and what it is given."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from torchleaf.analysis.core.choices import Path
from torchleaf.analysis.core.events import (
    Assigned,
    Backward,
    Event,
    FlagSet,
    GradRead,
    OptimizerBuilt,
    Overwritten,
)
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.results import Severity
from torchleaf.analysis.training.graphs import upstream
from torchleaf.analysis.training.record import Training
from torchleaf.rules.base.finding import Mistake
from torchleaf.source.syntax import last_name
from torchleaf.source.text import Source

E = TypeVar("E", bound=Event)


class Evidence:
    """The events of one entry, in the order in which they happened."""

    def __init__(
        self,
        source: Source,
        events: list[Event],
        parent: Evidence | None = None,
        whole: Evidence | None = None,
    ) -> None:
        self.source = source
        self.parent = parent
        """That of the entry whose state this one starts from."""
        self.whole = whole or self
        """That of all entries. Only cures may rest on it: findings use `unless` and `needs`."""
        self._events = events
        self._all: dict[type, list[Any]] = defaultdict(list)
        self._reached: dict[type, list[Any]] = defaultdict(list)
        for event in events:
            self._all[type(event)].append(event)
            if event.reached:
                self._reached[type(event)].append(event)

    def of(self, kind: type[E], unreached_too: bool = False) -> list[E]:
        return (self._all if unreached_too else self._reached)[kind]

    def in_loop(self, kind: type[E], loop: Place | None) -> list[E]:
        """Also those in a branch that its passes do not take. Without a loop, all count."""
        return self._all[kind] if loop is None else self._by_loop.get((kind, loop), [])

    def reached_in(self, kind: type[E], loop: Place | None) -> list[E]:
        return [event for event in self.in_loop(kind, loop) if event.reached]

    @cached_property
    def _by_loop(self) -> dict[tuple[type, Place], list[Any]]:
        found: dict[tuple[type, Place], list[Any]] = defaultdict(list)
        for event in self._events:
            for loop in {turn.loop for turn in event.turns}:
                found[type(event), loop].append(event)
        return found

    def so_far(self, kind: type[E]) -> list[E]:
        """With those that led to the state from which this entry starts."""
        return self.parent.so_far(kind) + self.of(kind) if self.parent else self.of(kind)

    @property
    def history(self) -> list[Event]:
        return self.parent.history + self._events if self.parent else self._events

    @cached_property
    def training(self) -> Training:
        return Training(self.history)

    @cached_property
    def _bindings(self) -> dict[Tensor | None, list[Assigned]]:
        found: dict[Tensor | None, list[Assigned]] = defaultdict(list)
        for event in self.of(Assigned):
            for tensor in {facts.tensor for facts in event.tensor.values()} - {None}:
                found[tensor].append(event)
        return found

    def bindings(self, facts: Facts) -> list[Assigned]:
        """The assignments that gave a tensor a name."""
        earlier = self.parent.bindings(facts) if self.parent else []
        return earlier + self._bindings.get(facts.tensor, [])

    @cached_property
    def _by_name(self) -> dict[str, list[Assigned]]:
        found: dict[str, list[Assigned]] = defaultdict(list)
        for event in self.so_far(Assigned):
            found[last_name(event.place.node)].append(event)
        return found

    def assignments(self, name: str, before: int) -> Iterator[Assigned]:
        """Those to any variable or attribute of this name, the latest first."""
        events = self._by_name.get(name, [])
        count = bisect_right(events, before, key=lambda event: event.time)
        return (events[position] for position in reversed(range(count)))

    @cached_property
    def optimised(self) -> set[Tensor | None]:
        """The tensors that some optimizer is given."""
        built = self.so_far(OptimizerBuilt)
        return {
            f.tensor for event in built for tensor in event.tensors for f in tensor.values()
        } - {None}

    @cached_property
    def flattened(self) -> set[Tensor | None]:
        """The tensors that LBFGS is given, which must be contiguous."""
        built = (one for one in self.so_far(OptimizerBuilt) if "LBFGS" in one.optimizer.cls.name)
        return {f.tensor for event in built for tensor in event.tensors for f in tensor.values()}

    @cached_property
    def writes(self) -> dict[Tensor | None, list[Overwritten]]:
        """The changes in place to each tensor."""
        found: dict[Tensor | None, list[Overwritten]] = defaultdict(list)
        for event in self.of(Overwritten):
            for tensor in {state.target.tensor for state in event.state.values()} - {None}:
                found[tensor].append(event)
        return found

    @cached_property
    def runs(self) -> dict[Node, list[Assigned]]:
        """Each time that an assignment gives a tensor to a target."""
        found: dict[Node, list[Assigned]] = defaultdict(list)
        for event in self.of(Assigned):
            found[event.place.node].append(event)
        return found

    @cached_property
    def in_a_loss(self) -> set[Tensor]:
        """The tensors that some backward passes."""
        return {tensor for event in self.of(Backward) for tensor in event.through}

    @cached_property
    def grad_read(self) -> set[Tensor | None]:
        """The tensors whose `.grad` is read."""
        return {state.facts.tensor for event in self.of(GradRead) for state in event.state.values()}

    @cached_property
    def asked_for_grad(self) -> set[Tensor | None]:
        """The tensors on which `requires_grad` is turned on, whether or not that has an effect."""
        events = [event for event in self.of(FlagSet) if event.value]
        return {facts.tensor for event in events for facts in event.tensor.values()}


@dataclass(frozen=True)
class Rule:
    name: str
    page: str
    """Markdown. The first paragraph is the summary."""
    severity: Severity
    """The gravest that it reports."""
    check: Callable[[Evidence], Iterable[Mistake]]
    rank: int = 0
    """Of two equally grave findings with one cause, the rule of higher rank speaks."""

    @property
    def summary(self) -> str:
        return " ".join(self.page.strip().partition("\n\n")[0].split())


def rests_on_caller(event: Event, facts: Facts) -> bool:
    """Whether a caller that is not seen could avert the trouble by running under `no_grad`."""
    return event.entered > 0 and any(
        other.leaf and other.requires_grad and other.tensor and other.tensor.time < event.entered
        for other in upstream(facts)
    )


def certainty(event: Event, conditions: Path, partly: bool = False) -> Severity:
    """The severity of something that raises: an error only if it does so on any machine."""
    return "warning" if conditions or partly or event.gpu_branch else "error"
