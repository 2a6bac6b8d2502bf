"""The events of a training loop, besides backward and the optimizer's own."""

from __future__ import annotations

from dataclasses import dataclass

from torchleaf.analysis.core.choices import Path
from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.core.values import Instance, Value


class Relief(Event):
    """It may be what a rule finds missing."""

    __slots__ = ()
    is_always_kept = True


@dataclass(slots=True)
class Cleared(Relief):
    """`zero_grad` is called on an optimizer or a module, known or not."""

    owner: Value
    tensors: set[Tensor] | None
    """None if it may clear any."""
    path: Path


@dataclass(slots=True)
class GradTouched(Relief):
    """`.grad` is assigned, or is read from a value that is not known."""

    is_stored: bool
    tensor: Tensor | None = None


@dataclass(slots=True)
class DataSet(Relief):
    """A tensor's `.data` is assigned."""

    tensor: Tensor


@dataclass(slots=True)
class UnseenCall(Relief):
    callee: Value
    given: list[Value]


@dataclass(slots=True)
class Leaked(Relief):
    """These get to code that is not followed, or the analysis loses sight of them."""

    tensors: list[Facts]
    objects: list[Instance]


@dataclass(slots=True)
class NotCalled(Event):
    """A statement names `backward`, `step` or `zero_grad`, and lacks the brackets."""

    name: str


@dataclass(slots=True)
class NoLoss(Event):
    """Lightning calls a `training_step` that returns nothing."""
