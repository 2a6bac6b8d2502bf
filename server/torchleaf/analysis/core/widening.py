"""Making a loop's state settle: what still changes from pass to pass becomes unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Atom, Choice, Path, leaves
from torchleaf.analysis.core.joins import blur, blur_facts, kind_of, one_of
from torchleaf.analysis.core.state import Slot, State
from torchleaf.analysis.core.tensors import FACTS, UNKNOWN_FACTS, Facts, Grad, Modes, Tensor, traits
from torchleaf.analysis.core.values import (
    ITEMS,
    MISSING,
    Bound,
    Const,
    Dict,
    Function,
    Instance,
    Items,
    List,
    Tuple,
    Unknown,
)

_NOW: Mapping[Slot, Any] = {}


def covers(old: Any, new: Any, then: Mapping[Slot, Any] = _NOW, depth: int = 0) -> bool:
    """Whether all that is known of `old` also holds of `new`, identity aside.

    `then` has what the slots of `old` held at the time, where they have changed since.
    """
    if old is new or depth > limits.DEEPEST_CONTAINER:
        return True
    kind = type(old)
    if kind is Choice or type(new) is Choice:
        olds = leaves(old)
        return all(_any_covers(olds, option, then, depth) for option in leaves(new))
    if kind is Unknown:
        if old.shadow is not None:
            other = new.shadow if type(new) is Unknown else new
            facts = then.get((old.shadow, FACTS)) or old.shadow.slots[FACTS]
            return covers(old.shadow, other, then, depth) or covers(facts, UNKNOWN_FACTS)
        if old.kind is None:
            return True
        return old.kind == kind_of(new) or (old.kind == "plain" and kind_of(new) is not None)
    if kind is not type(new):
        return False
    if kind is Facts:
        before, after = traits(old), traits(new)
        return before == after or all(map(_covers_fact, before, after))
    if kind is Tensor:
        return covers(then.get((old, FACTS)) or old.slots[FACTS], new.slots[FACTS], then, depth)
    if kind is Grad:
        return old.state in ("unknown", new.state)
    if kind is Modes:
        return all(
            a is None or a == b for a, b in zip(old._replace(switched=None), new, strict=True)
        )
    if kind is Items:
        return _covers_items(old, new, then, depth + 1)
    if kind is Tuple:
        return _covers_items(old.items, new.items, then, depth + 1)
    if kind is List:
        return _covers_items(then.get((old, ITEMS), old.items), new.items, then, depth + 1)
    if kind is Instance and old.cls.node is not new.cls.node:
        return False
    if kind is Dict or kind is Instance:
        return depth == limits.DEEPEST_CONTAINER or all(
            covers(then.get((old, key), value), new.slots[key], then, depth + 1)
            for key, value in old.slots.items()
            if key in new.slots
        )
    if kind is Function:
        return old.node is new.node
    if kind is Bound:
        return covers(old.receiver, new.receiver, then, depth + 1)
    return kind not in (Const, str) or bool(old == new)


def _any_covers(olds: Sequence[Any], new: Any, then: Mapping[Slot, Any], depth: int) -> bool:
    # Most items of a long list are still there, and need no closer look.
    return new in olds or any(covers(old, new, then, depth) for old in olds)


def acts_alike(old: Any, new: Any, path: Path, is_exact: bool) -> bool:
    """Whether code does just the same with either. It is stricter than `covers` both ways.

    Unless `is_exact`, tensors may differ in identity and in their links to the graph.
    """
    first, *others = *leaves(old), *leaves(new)
    if type(first) is Unknown and any(_is_about(atom, first) for atom in path):
        return False
    conduct = _conduct(first, is_exact)
    return conduct is not None and all(_conduct(other, is_exact) == conduct for other in others)


def _is_about(atom: Atom, symbol: Unknown) -> bool:
    subject = atom.subject
    while subject is not None and subject is not symbol:
        subject = subject.owner
    return subject is symbol


def _conduct(value: Any, is_exact: bool) -> object:
    """All that decides what code does with a value. None if that cannot be told."""
    if type(value) is Const:
        return value
    if type(value) is Facts:
        return traits(value)
    if type(value) is Unknown:
        if value.slots or value.dotted or value.free or value.cut:
            return None
        inner = _conduct(value.shadow, is_exact) if value.shadow else ()
        return None if inner is None else (value.kind, value.type_name, value.rank, inner)
    if type(value) is not Tensor or is_exact:
        return None
    facts = {(*traits(option), option.cut is None) for option in leaves(value.slots[FACTS])}
    return facts if len(facts) == 1 else None


def is_blank(old: Any) -> bool:
    """Whether these are facts of which nothing but symbols is known."""
    return type(old) is Facts and all(fact is None or _is_symbol(fact) for fact in traits(old))


def outline_of(tree: Any) -> frozenset[Any]:
    """What a tensor's slot says, without the symbols and places that each pass makes anew."""
    return frozenset(
        tuple("symbol" if _is_symbol(fact) else fact for fact in traits(facts))
        if type(facts) is Facts
        else getattr(facts, "state", type(facts))
        for facts in leaves(tree)
    )


def _covers_fact(old: object, new: object) -> bool:
    # Each pass makes its own symbols, which say nothing that could be wrong in the next.
    return old is None or old == new or (_is_symbol(old) and _is_symbol(new))


def _is_symbol(fact: object) -> bool:
    return isinstance(fact, Unknown) or getattr(fact, "symbol", None) is not None


def _covers_items(old: Items, new: Items, then: Mapping[Slot, Any], depth: int) -> bool:
    if new.sure < old.sure or (old.exact and not (new.exact and new.sure == old.sure)):
        return False
    samples = old.values[old.sure :]
    known = set(map(id, samples))
    return all(covers(old.values[n], new.values[n], then, depth) for n in range(old.sure)) and all(
        id(value) in known or any(covers(sample, value, then, depth) for sample in samples)
        for value in new.values[old.sure :]
    )


def widen(state: State, old: Any, new: Any) -> Any:
    """Something that holds for both, and is vague enough that widening soon ends."""
    if isinstance(old, Items):
        shared = min(old.sure, new.sure)
        start = tuple(settle(state, old.values[n], new.values[n]) for n in range(shared))
        rest = [_vague_number(state, value) for value in old.values[shared:] + new.values[shared:]]
        exact = old.exact and new.exact and not rest
        return Items(start + tuple(dict.fromkeys(rest)), shared, exact)
    if isinstance(old, Tuple) and isinstance(new, Tuple):
        return Tuple(widen(state, old.items, new.items), old.fields)
    options = leaves(old) + leaves(new)
    if isinstance(options[0], Facts):
        return blur_facts(options)
    if all(isinstance(option, Instance) or option is MISSING for option in options):
        return one_of(state, options)
    return blur(state, options)


def settle(state: State, old: Any, new: Any) -> Any:
    """What a slot holds after any number of passes, given what it held after two in a row."""
    if covers(old, new) and covers(new, old):
        return new
    if isinstance(old, Items) and covers(old, new):
        return Items(new.values, old.sure, old.exact)
    return widen(state, old, new)


def _vague_number(state: State, value: Any) -> Any:
    is_number = type(value) is Const and type(value.value) in (int, float, str)
    return Unknown(state.birth, kind_of(value)) if is_number else value
