"""What each expression and binding was worth, in every context in which it ran."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Choice, Tree, combine, leaves
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.events import GradState
from torchleaf.analysis.core.facts import as_tensor, may_be_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Node, Place, Site
from torchleaf.analysis.core.snapshots import Snapshot
from torchleaf.analysis.core.tensors import FACTS, UNKNOWN_FACTS, UNKNOWN_GRAD, Presumed, Tensor
from torchleaf.analysis.core.timeline import Moment, Timeline
from torchleaf.analysis.core.unknowns import Why
from torchleaf.analysis.core.values import Unknown, Value
from torchleaf.analysis.pytorch.gradients import grad_state

Seen = Snapshot[GradState | None]
"""A tensor's state. None on a path where the value is no tensor."""

_ANYTHING = GradState(UNKNOWN_FACTS, UNKNOWN_GRAD)
_Kept = Seen | GradState | None
"""A state that is the same on all paths needs no snapshot."""


class Record(NamedTuple):
    entry: Entry
    site: Site
    remoteness: int
    """0 in a run that the program makes, 1 in a glance, and more in leftover code."""
    value: Value
    kept: _Kept
    moments: int
    """How many the timeline had by then."""

    def precedes(self, moment: Moment) -> bool:
        """Another entry's does not count: an edit may give its function a real caller."""
        is_related = self.entry is moment.entry or self.entry.kind == "top level"
        return is_related and self.moments <= moment.earliest

    @property
    def is_glance(self) -> bool:
        return self.remoteness % 2 == 1

    @property
    def seen(self) -> Seen:
        return self.kept if isinstance(self.kept, Snapshot) else Snapshot(self.kept, {})


class Observations:
    def __init__(self, m: Machine) -> None:
        self._m = m
        self.timeline: Timeline | None = None
        self.records: dict[Node, list[Record]] = {}
        self._tensors: set[Node] = set()
        self._perhaps: dict[Node, set[Unknown]] = {}
        """Unknown values, which count as tensors if the program goes on to use them as such."""
        self._origins: dict[Value, Place] = {}
        """Where each unknown value that does not say why was first seen."""
        self._unknowns: dict[ast.AST, dict[Site, Value]] = {}

    def add(self, node: Node, value: Value) -> None:
        if type(node) is ast.Constant:
            return
        m = self._m
        kept: _Kept = None
        if may_be_tensor(value):
            self._tensors.add(node)
            kept = self._snapshot(value)
        elif type(value) is Unknown and (value.shadow or value.likely) and not value.kind:
            kept = self._snapshot(value)
            self._perhaps.setdefault(node, set()).add(value)
        elif type(value) is Unknown:
            kept = _ANYTHING if _is_open(value) else None
            if kept and value.why is None and value not in self._origins:
                self._origins[value] = Place(node, m.frame.site)
        elif type(value) is Choice and any(map(_is_open, value.leaves)):
            symbols = {one for one in value.leaves if _is_open(one) and (one.shadow or one.likely)}
            kept = self._snapshot(value) if symbols else _ANYTHING
            self._perhaps.setdefault(node, set()).update(symbols)
        site, records = m.frame.site, self.records.setdefault(node, [])
        remoteness = m.remoteness
        last = records[-1] if records else None
        is_repeat = last and last.kept is kept and last.remoteness == remoteness
        if not (last and is_repeat and (last.site is site or (not kept and last.entry is m.entry))):
            moments = self.timeline.count if self.timeline else 0
            records.append(Record(m.entry, site, remoteness, value, kept, moments))

    def first(
        self, twins: Mapping[ast.AST, ast.AST], before: Moment | None = None
    ) -> Observations | None:
        """Only the first values of some nodes, each filed under its twin in a newer tree.

        None if there are none, or if one is not from `before` a moment.
        """
        found = Observations(self._m)
        for node, twin in twins.items():
            if isinstance(node, Node) and isinstance(twin, Node) and node in self.records:
                record = self.nearest(node)[0]
                if before and not record.precedes(before):
                    return None
                found.records[twin] = [record]
                if may_be_tensor(record.value):
                    found._tensors.add(twin)
                found._perhaps[twin] = self._perhaps.get(node, set()) & {*leaves(record.value)}
        return found if found.records else None

    def _snapshot(self, value: Value) -> _Kept:
        m = self._m
        state = (
            combine(self._state, [value], m.path) if type(value) is Choice else self._state(value)
        )
        return m.snapshot(state) if isinstance(state, Choice) else state

    def _state(self, value: Value) -> Tree[GradState | None]:
        # Only the program's own use may give it a shadow, or hover would change the findings.
        if type(value) is Unknown and value.kind is None and value.shadow is None:
            return GradState(value.likely or UNKNOWN_FACTS, UNKNOWN_GRAD)
        if type(value) is Tensor or (type(value) is Unknown and value.kind is None):
            return grad_state(self._m, value)
        return None

    def nearest(self, node: Node) -> list[Record]:
        """A branch that never runs counts only where no other context has seen the node."""
        records = self.records.get(node, [])
        least = min((record.remoteness for record in records), default=0)
        return [record for record in records if record.remoteness == least]

    def of(self, node: Node) -> list[Seen]:
        return [record.seen for record in self.nearest(node)]

    def why(self, node: Node, record: Record) -> Why:
        """What the nearest unknown value behind this one says of itself."""
        pending, last = [record.value], Place(node, record.site)
        for value in pending:
            for option in leaves(value):
                if why := getattr(option, "why", None):
                    found: Why = why
                    return found
                tensor = as_tensor(option)
                made = self._origins.get(option) if type(option) is Unknown else None
                made = made or (tensor.place if tensor else None)
                if made := made and made.seen_from(self._m.source):
                    last, more = made, self._unknowns_in(made)
                    pending += [other for other in more if other not in pending]
            del pending[limits.LONGEST_TRAIL :]
        return Why("untracked", last)

    def _unknowns_in(self, place: Place) -> Iterator[Value]:
        for node in ast.walk(place.node):
            if isinstance(node, ast.expr) and node not in self._unknowns:
                self._unknowns[node] = {
                    record.site: record.value
                    for record in self.records.get(node, ())
                    if record.kept and any(map(_is_vague, record.seen.values()))
                }
            if value := self._unknowns.get(node, {}).get(place.site):
                yield value

    def is_tensor(self, node: Node) -> bool:
        """Whether it is known or presumed to be a tensor in some context."""
        return node in self._tensors or any(map(_seems_tensor, self._perhaps.get(node, ())))

    def tensors(self) -> Iterator[Node]:
        return filter(self.is_tensor, self._tensors | self._perhaps.keys())


def _seems_tensor(symbol: Unknown) -> bool:
    if symbol.shadow is None or symbol.role == "module":
        step = symbol.likely.step if symbol.likely else None
        return symbol.role == "output" or bool(step and step.presumed is not Presumed.CALL)
    return any(facts.requires_grad is not None for facts in leaves(symbol.shadow.slots[FACTS]))


def _is_open(value: Value) -> bool:
    """Whether it might be a tensor, for all that is known."""
    return type(value) is Unknown and value.kind is None and value.dotted is None


def _is_vague(state: GradState | None) -> bool:
    return state is not None and state.facts.shown.requires_grad is None
