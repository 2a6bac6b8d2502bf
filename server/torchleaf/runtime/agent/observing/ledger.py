"""All that has been seen so far."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from .sites import Site
from .values import Measure, fingerprint

T = TypeVar("T")


class Notes(Generic[T]):
    """A note for each object, for as long as it lives. An attribute would end up in checkpoints."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, owner: object) -> T | None:
        entry = self._entries.get(id(owner))
        return None if entry is None else entry[1]

    def set(self, owner: object, note: T) -> None:
        key, entries = id(owner), self._entries
        entries[key] = weakref.ref(owner, lambda _: entries.pop(key, None)), note

    def pop(self, owner: object) -> T | None:
        entry = self._entries.pop(id(owner), None)
        return None if entry is None else entry[1]

    def notes(self) -> list[T]:
        return [note for _, note in self._entries.copy().values()]

    def items(self) -> Iterator[tuple[Any, T]]:
        for reference, note in self._entries.copy().values():
            if (owner := reference()) is not None:
                if hasattr(owner, "_fix_weakref"):  # Only C++ may have been holding this tensor.
                    owner._fix_weakref()
                yield owner, note


class Cause(NamedTuple):
    """Something that an operation did."""

    site: Site | None
    reason: str
    operation: str = ""
    """Its name, if the site is only the user's call that led to it."""


@dataclass(eq=False)
class Leaf:
    """A tensor that might be trained."""

    made: Site | None
    is_parameter: bool
    is_early: bool
    """Whether it was made before any optimizer."""
    born: int
    bit: int = 0
    """Stands for it in a flow. They are given out in the order of first use."""
    attribute: str | None = None
    """Its name in its layer."""
    flagged: Site | None = None
    was_trainable: bool = False
    before: int | None = None
    """The fingerprint of its values, before training."""
    is_whole: bool | None = None
    """Whether that covers all of them. None until it is taken."""
    has_changed: bool = False
    is_written: bool = False
    """Whether the script itself stores something computed in it."""
    is_wanted: bool = False
    """Whether `autograd.grad` was asked for its gradient, or for that of a part of it."""
    differentiated: int | None = None
    """A fingerprint from the last time that it was."""
    holders: list[Holder] = field(default_factory=list)
    reached: int = 0
    last_reached: int = 0
    """The number of the last backward pass that reached it."""
    latest: Measure | None = None
    """Its gradient after that pass."""
    used: list[Measure | None] = field(default_factory=list)
    """Its gradient at each update."""
    last_update: int = 0
    passes_at_update: int = 0
    is_read: bool = False
    glance: int | None = None
    """A fingerprint from when the script read `.grad`, to tell whether it then updates by hand."""
    is_spent: bool = False
    """Whether `.grad` still holds what the last update used."""
    is_mixed: bool = False
    """Whether a backward pass has added to that."""
    mixed: int = 0
    cleared: Site | None = None
    tracks: Site | None = None
    """For a batch norm's weight: where the layer updates its running statistics."""
    last_pass: Site | None = None
    last_step: Site | None = None
    cut: Cause | None = None
    zero: Cause | None = None
    spoilt: Cause | None = None
    stale: Cause | None = None


@dataclass(eq=False)
class Holder:
    """An optimizer."""

    reference: weakref.ref[Any]
    made: Site | None
    born: int
    steps: int = 0
    skipped: int = 0
    clears: int = 0
    """How often gradients were cleared that it had not used."""
    site: Site | None = None
    has_closure: bool = False
    rates: set[float] = field(default_factory=set)
    idle_rates: set[float] = field(default_factory=set)
    """Its learning rates before its first step."""
    leaves: list[Leaf] = field(default_factory=list)

    @property
    def optimizer(self) -> Any:
        return self.reference()


class Ledger:
    def __init__(self) -> None:
        self.leaves: Notes[Leaf] = Notes()
        self.modules: Notes[tuple[Site | None, int]] = Notes()
        """Where and when each was made."""
        self.clock = count()
        self.holders: dict[int, Holder] = {}
        self.kept: dict[int, Any] = {}
        """What is being trained must outlive the script's `main()`, to be reported."""
        self.next_bit = 1
        self.parameter_bits = 0
        self.passes = 0
        """Calls of `backward`."""
        self.rounds = 0
        """Those that have ended, and calls of `autograd.grad` for parameters."""
        self.turns = 0
        """The same, but of the latter only those that follow an update."""
        self.idle = 0
        """Calls of either since the last step."""
        self.updates = 0
        self.is_updating = False
        self.scale = 1.0
        self.has_scaler = False
        self.last_cut: Cause | None = None
        """What lies between the last pass's start and all that it asks about."""
        self.signs: dict[tuple[str, Site | None], dict[str, Any]] = {}
        """Of mistakes that are about no one parameter."""
        self.flags: Notes[tuple[str, Site]] = Notes()
        """Attributes that were set to False, and that only look like `requires_grad`."""
        self.lookalikes: Notes[tuple[Cause, Leaf | None]] = Notes()
        """Plain tensors that were treated as Parameters are, or copied from the one given."""
        self.shapes: dict[Site, list[Any]] = {}
        self.fault: str | None = None
        self.on_progress: Callable[[], None] = lambda: None

    def leaf(self, tensor: torch.Tensor, made: Site | None = None) -> Leaf:
        leaf = self.leaves.get(tensor)
        if leaf is None:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            leaf = Leaf(made, is_parameter, not self.holders, next(self.clock))
            self.leaves.set(tensor, leaf)
        return leaf

    def watch(self, tensor: torch.Tensor) -> Leaf:
        """Notes its values, unless that has been done."""
        leaf = self.leaf(tensor)
        leaf.was_trainable |= tensor.requires_grad
        if leaf.is_whole is None and not torch.nn.parameter.is_lazy(tensor):
            leaf.is_whole = tensor.requires_grad
            leaf.before = fingerprint(tensor, leaf.is_whole)
        return leaf

    def keep(self, thing: object) -> None:
        self.kept[id(thing)] = thing

    def sign(self, kind: str, site: Site | None, **details: Any) -> dict[str, Any]:
        return self.signs.setdefault((kind, site), {"kind": kind, "site": site, **details})

    def note_fault(self) -> None:
        self.fault = self.fault or traceback.format_exc()


ledger = Ledger()


@contextmanager
def aside() -> Iterator[None]:
    """For our own work: no mode sees it, and no fault of it reaches the script."""
    try:
        with torch._C.DisableTorchFunction():
            yield
    except Exception:
        ledger.note_fault()
