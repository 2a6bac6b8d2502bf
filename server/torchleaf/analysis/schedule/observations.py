"""What each expression and binding was worth, in every context in which it ran."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.choices import Choice, Tree, combine
from torchleaf.analysis.core.events import GradState
from torchleaf.analysis.core.facts import may_be_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.snapshots import Snapshot
from torchleaf.analysis.core.tensors import UNKNOWN_FACTS, UNKNOWN_GRAD, Tensor
from torchleaf.analysis.core.values import Unknown, Value
from torchleaf.analysis.pytorch.gradients import grad_state

Seen = Snapshot[GradState | None]
"""A tensor's state. None on a path where the value is no tensor."""

_ANYTHING = GradState(UNKNOWN_FACTS, UNKNOWN_GRAD)
_Kept = Seen | GradState | None
"""A state that is the same on all paths needs no snapshot."""


class Observations:
    def __init__(self, m: Machine) -> None:
        self._m = m
        self._reached: dict[Node, list[_Kept]] = {}
        self._unreached: dict[Node, list[_Kept]] = {}
        self._tensors: set[Node] = set()

    def add(self, node: Node, value: Value) -> None:
        if type(node) is ast.Constant:
            return
        m = self._m
        kept: _Kept = None
        if may_be_tensor(value):
            self._tensors.add(node)
            kept = self._snapshot(value)
        elif type(value) is Unknown and value.shadow is not None:
            kept = self._snapshot(value)
        elif type(value) is Unknown:
            kept = _ANYTHING if _is_open(value) else None
        elif type(value) is Choice and any(map(_is_open, value.leaves)):
            kept = _ANYTHING
        seen = (self._reached if m.reached else self._unreached).setdefault(node, [])
        if not seen or seen[-1] is not kept:
            seen.append(kept)

    def _snapshot(self, value: Value) -> _Kept:
        m = self._m
        state = (
            combine(self._state, [value], m.path) if type(value) is Choice else self._state(value)
        )
        return m.snapshot(state) if isinstance(state, Choice) else state

    def _state(self, value: Value) -> Tree[GradState | None]:
        if type(value) is Tensor or (type(value) is Unknown and value.kind is None):
            return grad_state(self._m, value)
        return None

    def of(self, node: Node) -> list[Seen]:
        """A branch that never runs counts only where no other context has seen the node."""
        seen = self._reached.get(node) or self._unreached.get(node, [])
        return [one if isinstance(one, Snapshot) else Snapshot(one, {}) for one in seen]

    def is_tensor(self, node: Node) -> bool:
        """Whether it is known to be a tensor in some context."""
        return node in self._tensors

    def tensors(self) -> Iterator[Node]:
        return iter(self._tensors)


def _is_open(value: Value) -> bool:
    """Whether it might be a tensor, for all that is known."""
    return type(value) is Unknown and value.kind is None and value.dotted is None
