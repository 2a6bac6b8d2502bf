"""The state before each statement's first run, so that an edited statement can be run from there.

No heap is copied. Each moment keeps what the slots that changed after it held before, and going to
a moment swaps those values in.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.state import Slot
from torchleaf.analysis.core.values import MISSING

if TYPE_CHECKING:
    from torchleaf.analysis.core.machine import Machine

_REGISTERS = (
    "frame path budget nesting entered reached general turns gpu_branch handled supposed "
    "unseen_backward unseen_retain has_frozen last_backward replica"
).split()
_read_registers = attrgetter(*_REGISTERS)


class Moment(NamedTuple):
    number: int
    earliest: int
    """The number of the statement's first moment, which may be a more remote one."""
    remoteness: int
    entry: Entry
    registers: tuple[Any, ...]
    doubted: frozenset[str]
    detour: int
    sizes: tuple[int, int, int]
    """Of the machine's coverage, the entry's, and the functions met. All three only grow."""


class Timeline:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self.moments: dict[ast.stmt, Moment] = {}
        self._periods: list[dict[Slot, Any]] = []
        """What changed between each moment and the next."""
        self._undone = 0
        """How many of the last periods are swapped out."""

    @property
    def count(self) -> int:
        return len(self._periods)

    def note(self, node: ast.stmt) -> None:
        """The statement is about to run."""
        m, entry, known = self.m, self.m.entry, self.moments.get(node)
        if not m.birth or (known and known.remoteness <= m.remoteness):
            return
        self.moments[node] = Moment(
            self.count,
            known.earliest if known else self.count,
            m.remoteness,
            entry,
            _read_registers(m),
            m.frame.doubted,
            entry.detour,
            (len(m.coverage), len(entry.coverage), len(entry.met)),
        )
        self._periods.append(m.start_journal())

    @contextmanager
    def at(self, moment: Moment) -> Iterator[None]:
        """Code that runs in the block starts from a moment, in an entry of its own, and is undone.

        The heap stays at that moment, so the analysis that it belongs to can no longer be shown.
        """
        m, coverage = self.m, self.m.coverage
        self._go_to(moment.number)
        for name, value in zip(_REGISTERS, moment.registers, strict=True):
            setattr(m, name, value)
        (covered, covered_here, met), entry = moment.sizes, moment.entry
        # A glance is only for hover on its own lines, so none is taken again.
        m.coverage = {
            key: around
            for position, (key, around) in enumerate(coverage.items())
            if position < covered or key[0] == "glanced"
        }
        m.entry = Entry(entry.kind, entry.unit, entry.parent, entry.started, detour=moment.detour)
        m.entry.coverage = dict(islice(entry.coverage.items(), covered_here))
        m.entry.met = dict.fromkeys(islice(entry.met, met))
        m.frame = copy(m.frame)
        m.frame.slots, m.frame.doubted = dict(m.frame.slots), moment.doubted
        m.start_afresh()
        changes = m.start_journal()
        try:
            yield
        finally:
            _swap(changes)
            m.coverage = coverage

    def _go_to(self, number: int) -> None:
        now = self.count - self._undone
        for period in [*reversed(self._periods[number:now]), *self._periods[now:number]]:
            _swap(period)
        self._undone = self.count - number


def _swap(changes: dict[Slot, Any]) -> None:
    for slot, value in changes.items():
        obj, key = slot
        changes[slot] = obj.slots.get(key, MISSING)
        if value is MISSING:
            obj.slots.pop(key, None)
        else:
            obj.slots[key] = value
