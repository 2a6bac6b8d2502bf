"""Facts that differ between paths, as decision trees over the program's conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, Generic, TypeAlias, TypeVar

from torchleaf.analysis.core.values import Unknown, Value

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


_serials = count()
_WHOLE = object()


class Atom:
    """A condition whose outcome is not known. Equal conditions share one atom."""

    __slots__ = ("forked", "formula", "gpu", "parts", "plausible", "serial", "subject", "text")

    def __init__(
        self,
        text: str = "",
        plausible: tuple[bool, ...] = (),
        subject: Unknown | None = None,
        gpu: bool = False,
        formula: Choice[bool] | None = None,
    ) -> None:
        self.text = text
        self.plausible = plausible  # The outcomes that surely occur, so can justify a warning.
        self.subject = subject
        self.gpu = gpu  # It says that a symbolic device is not the CPU.
        self.formula = formula  # Set when it combines other atoms.
        self.parts: tuple[Atom, ...] = tuple(set(formula.atoms)) if formula else ()
        self.serial = next(_serials)
        self.forked: list[Any] | None = None  # See `assume`.


class Choice(Value, Generic[T_co]):
    """`yes` where the atom holds, and `no` elsewhere."""

    __slots__ = ("atom", "atoms", "leaves", "no", "pruned", "pruned_by", "size", "yes")

    def __init__(self, atom: Atom, yes: Tree[T_co], no: Tree[T_co]) -> None:
        self.atom = atom
        self.yes: Any = yes
        self.no: Any = no
        # All that could decide any of it.
        self.atoms: tuple[Atom, ...] = (atom, *atom.parts) if atom.parts else (atom,)
        self.leaves: tuple[Any, ...] = (yes, no)
        self.size = 2
        if type(yes) is Choice or type(no) is Choice:
            first, second = (yes,), (no,)
            if type(yes) is Choice:
                self.atoms, first = self.atoms + yes.atoms, yes.leaves
            if type(no) is Choice:
                self.atoms, second = self.atoms + no.atoms, no.leaves
            self.leaves = first + second
            self.size = len(self.leaves)
        # A tree is mostly read again and again on one path, so the last answer is kept.
        self.pruned_by: Path | None = None
        self.pruned: Any = None

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Choice
            and self.atom is other.atom
            and self.yes == other.yes
            and self.no == other.no
        )

    def __hash__(self) -> int:
        return hash(self.atom)


Tree: TypeAlias = T | Choice[T]
Path: TypeAlias = dict[Atom, bool]
"""The conditions that hold at a point of the run. A path is replaced, never changed."""


def size(tree: object) -> int:
    return tree.size if type(tree) is Choice else 1


def choose(atom: Atom, yes: Any, no: Any) -> Any:
    return yes if yes is no or yes == no else Choice(atom, yes, no)


def leaves(tree: Tree[T]) -> list[T]:
    return [*tree.leaves] if isinstance(tree, Choice) else [tree]


def decide(atom: Atom, path: Path) -> bool | None:
    outcome = path.get(atom)
    if outcome is None and atom.formula is not None:
        rest = prune(atom.formula, path)
        return rest if type(rest) is bool else None
    return outcome


def prune(tree: Any, path: Path) -> Any:
    """The tree without the alternatives that the path rules out."""
    if type(tree) is not Choice:
        return tree
    atom, pruned = tree.atom, tree
    if tree.size == 2 and atom.formula is None:
        return tree if atom not in path else tree.yes if path[atom] else tree.no
    if tree.pruned_by is path:
        return tree if tree.pruned is _WHOLE else tree.pruned
    if path.keys().isdisjoint(tree.atoms):
        return tree
    outcome = path.get(atom) if atom.formula is None else decide(atom, path)
    if outcome is not None:
        pruned = prune(tree.yes if outcome else tree.no, path)
    elif tree.size > 2:
        yes, no = prune(tree.yes, path), prune(tree.no, path)
        if yes is not tree.yes or no is not tree.no:
            pruned = choose(atom, yes, no)
    tree.pruned_by, tree.pruned = path, _WHOLE if pruned is tree else pruned
    return pruned


def assume(path: Path, atom: Atom, outcome: bool) -> Path:
    """The path on which the atom has this outcome, with all that follows from it.

    The atom keeps the last path that it forked, and both sides, so that `prune` meets them again.
    """
    forked = atom.forked
    if forked is None or forked[2] is not path:
        forked = atom.forked = [None, None, path]
    elif forked[outcome] is not None:
        known: Path = forked[outcome]
        return known
    side = path.copy()
    side[atom] = outcome
    if atom.formula is not None:
        side.update(_implied(prune(atom.formula, path), outcome) or ())
        for inner in atom.parts:
            if inner.formula is not None and inner in side and inner not in path:
                side = assume(side, inner, side[inner])
    forked[outcome] = side
    return side


def _implied(formula: Any, outcome: bool) -> Path | None:
    """The conditions on every way to this outcome. None if there is no way."""
    if type(formula) is not Choice:
        return {} if formula is outcome else None
    yes, no = _implied(formula.yes, outcome), _implied(formula.no, outcome)
    if yes is None:
        return None if no is None else {formula.atom: False, **no}
    if no is None:
        return {formula.atom: True, **yes}
    return {atom: value for atom, value in yes.items() if no.get(atom) is value}


def routes(tree: Any) -> Iterator[tuple[Path, Any]]:
    """Each alternative, with the conditions that lead to it."""
    if not isinstance(tree, Choice):
        yield {}, tree
        return
    for outcome, side in ((True, tree.yes), (False, tree.no)):
        for way, leaf in routes(side):
            yield {tree.atom: outcome, **way}, leaf


def combine(function: Callable[..., Any], trees: Sequence[Any], path: Path) -> Any:
    """Applies the function to each combination of alternatives that can occur together."""
    choice = None
    for tree in trees:
        if type(tree) is Choice:
            if choice is not None:
                return _combine_several(function, trees, path)
            choice = tree
    if choice is None:
        result = function(*trees)
        return prune(result, path) if type(result) is Choice else result
    at = 0 if trees[0] is choice else [*map(type, trees)].index(Choice)
    return _combine_one(function, [*trees], at, prune(choice, path), path)


def _combine_several(function: Callable[..., Any], trees: Sequence[Any], path: Path) -> Any:
    trees = [prune(tree, path) for tree in trees]
    for tree in trees:
        if type(tree) is Choice:
            yes = combine(function, trees, assume(path, tree.atom, True))
            no = combine(function, trees, assume(path, tree.atom, False))
            return choose(tree.atom, yes, no)
    return combine(function, trees, path)


def _combine_one(
    function: Callable[..., Any], arguments: list[Any], at: int, tree: Any, path: Path
) -> Any:
    """For a single choice, which is the usual case. Paths are made only where they are needed."""
    if type(tree) is not Choice:
        arguments[at] = tree
        return prune(function(*arguments), path)
    sides = []
    for outcome, side in ((True, tree.yes), (False, tree.no)):
        if type(side) is Choice:
            inner = assume(path, tree.atom, outcome)
            result = _combine_one(function, arguments, at, prune(side, inner), inner)
        else:
            arguments[at] = side
            if type(result := function(*arguments)) is Choice:
                result = prune(result, assume(path, tree.atom, outcome))
        sides.append(result)
    yes, no = sides
    return tree if yes is tree.yes and no is tree.no else choose(tree.atom, yes, no)


def relabel(tree: Any, labels: dict[Any, Any]) -> Any:
    """The tree with other leaves. Unlike `combine`, it neither prunes nor merges."""
    if type(tree) is not Choice:
        return labels[tree]
    if tree.size == 2:
        return Choice(tree.atom, labels[tree.yes], labels[tree.no])
    return Choice(tree.atom, relabel(tree.yes, labels), relabel(tree.no, labels))


def any_of(options: Sequence[Any]) -> Any:
    """One of the options, for reasons that are not known."""
    tree = options[-1]
    for option in reversed(options[:-1]):
        tree = choose(Atom(), option, tree)
    return tree


def either(answer: bool | None) -> Tree[bool]:
    """A three-valued answer as a condition."""
    return Choice(Atom(), True, False) if answer is None else answer


def agreed(values: Sequence[T]) -> T | None:
    """The value that all have, if there is one."""
    return values[0] if values.count(values[0]) == len(values) else None
