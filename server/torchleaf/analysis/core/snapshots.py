"""What was true at one moment, and whether that justifies a warning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, TypeVar

from torchleaf.analysis.core.choices import (
    Atom,
    Choice,
    Path,
    Tree,
    assume,
    decide,
    prune,
    routes,
)

T = TypeVar("T")

_FORMULA = attrgetter("formula")


@dataclass(slots=True, unsafe_hash=True)
class Hit(Generic[T]):
    """An alternative that passed a test."""

    value: T
    conditions: Path
    """What must hold for it. Empty when every alternative passed."""


@dataclass(slots=True, unsafe_hash=True)
class Snapshot(Generic[T]):
    tree: Tree[T]
    path: Path

    def cases(self) -> list[tuple[Path, T]]:
        """The alternatives that can occur here, each with its conditions."""
        found = list(routes(prune(self.tree, self.path)))
        if len(found) == 1:
            return found
        return [case for case in found if _feasible({**self.path, **case[0]})] or found

    def values(self) -> list[T]:
        return [value for _, value in self.cases()]

    def find(self, test: Callable[[T], object]) -> Hit[T] | None:
        """An alternative that passes the test on a path that really occurs."""
        hit = _find(self.tree, test, self.path, self.path)
        return hit if hit and _feasible(self.path) else None


def _find(tree: Tree[T], test: Callable[[T], object], path: Path, given: Path) -> Hit[T] | None:
    if not isinstance(tree, Choice):
        return Hit(tree, {}) if test(tree) else None
    atom, known = tree.atom, decide(tree.atom, path)
    found = {}
    for outcome, side in ((True, tree.yes), (False, tree.no)):
        inner = assume(path, atom, outcome)
        if known in (None, outcome) and _feasible(inner):
            found[outcome] = _find(side, test, inner, given)
    hits = {outcome: hit for outcome, hit in found.items() if hit is not None}
    if hits and len(hits) == len(found):
        return max(hits.values(), key=lambda hit: len(hit.conditions))
    for outcome, hit in hits.items():
        if occurs(atom, outcome, given, {**path, **hit.conditions}):
            return Hit(hit.value, {atom: outcome, **hit.conditions})
    return None


def _feasible(path: Path) -> bool:
    formulas = filter(_FORMULA, path)
    return all(prune(atom.formula, path) is not (not path[atom]) for atom in formulas)


def occurs(atom: Atom, outcome: bool, given: Path, together: Path | None = None) -> bool:
    """Whether this outcome really occurs, so that a warning may rest on it.

    `together` has all the conditions that must hold at the same time.
    """
    if atom.formula is not None:
        return _leads_to(prune(atom.formula, together or given), outcome, given)
    return outcome in atom.plausible and not any(_may_imply(other, atom) for other in given)


def _leads_to(formula: Tree[bool], outcome: bool, given: Path) -> bool:
    """Whether there is a way to this outcome on which every condition really occurs."""
    if not isinstance(formula, Choice):
        return formula is outcome
    sides = (True, formula.yes), (False, formula.no)
    return any(
        occurs(formula.atom, on, given) and _leads_to(side, outcome, given) for on, side in sides
    )


def _may_imply(guard: Atom, atom: Atom) -> bool:
    """Whether a condition around the symptom might be another way to write the cause's."""
    if guard.subject is not None and guard.subject is atom.subject:
        return True
    later = guard.serial > atom.serial
    is_device = atom.gpu or "device" in atom.text
    return later and not is_device and not guard.plausible and guard.formula is None
