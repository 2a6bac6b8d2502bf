"""Whether a value is true, and the conditions that stand for the answer where it is not known."""

from __future__ import annotations

from collections.abc import Hashable

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import (
    Atom,
    Choice,
    Tree,
    combine,
    either,
    leaves,
    prune,
    relabel,
    size,
)
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    CHILDREN,
    FALSE,
    NONE,
    OPEN,
    TRUE,
    TRUTH,
    Absent,
    Const,
    Dict,
    Instance,
    List,
    Stream,
    Tuple,
    Unknown,
    Value,
)

_PLAIN_TESTS = (TRUE, FALSE), (FALSE, TRUE)
_VALUES, _OPPOSITES = {True: TRUE, False: FALSE}, {True: False, False: True}
IS_NONE = ("==", NONE)
_DEVICE_TESTS = frozenset(("==", Const(name)) for name in ("cpu", "cuda", "gpu"))


def condition(symbol: Unknown, key: Hashable, text: str) -> Choice[bool]:
    """The same question about the same symbol always gets the same condition."""
    found: Choice[bool] | None = symbol.derived.get(key)
    if found is None:
        name = symbol.name.lower()
        both = (
            symbol.free
            or symbol.role == "setting"
            or "cuda" in name
            or "gpu" in name
            or key in _DEVICE_TESTS
        )
        atom = Atom(text if symbol.name else "", (True, False) if both else (), symbol)
        found = symbol.derived[key] = Choice(atom, True, False)
        if isinstance(key, tuple) and key[0] == "==" and isinstance(key[1], Const):
            symbol.guesses += ((atom, key[1]),)
    return found


def narrowed(m: Machine, value: Value) -> Value:
    """The constant that a symbol is known to equal on this path, or else the value itself."""
    if isinstance(value, Unknown):
        for atom, constant in value.guesses:
            if m.path.get(atom):
                return constant
    return value


def truth(m: Machine, value: Value) -> Tree[bool]:
    answer: Tree[bool]
    if type(value) is not Choice:
        answer = prune(_truth(m, value), m.path)
    elif value.leaves in _PLAIN_TESTS:
        answer = prune(Choice(value.atom, value.yes.value, value.no.value), m.path)
    else:
        answer = combine(lambda option: _truth(m, option), [value], m.path)
        answer = answer if size(answer) <= limits.LARGEST_CONDITION else either(None)
    return answer


def _truth(m: Machine, value: Value) -> Tree[bool]:
    value = narrowed(m, value)
    if isinstance(value, Const):
        if isinstance(value, Absent):
            value.use.tested = True
        m.numbers_tested += type(value.value) is int
        return bool(value.value)
    if isinstance(value, Unknown):
        return condition(value, TRUTH, value.name)
    if isinstance(value, (List, Tuple)):
        items = value.items
        return either(items.sure > 0 or (False if items.exact else None))
    if isinstance(value, Dict):
        sure = any(key != OPEN and type(item) is not Choice for key, item in value.slots.items())
        return either(sure or (None if value.slots else False))
    if isinstance(value, Instance):
        plain = all(
            "__len__" not in cls.slots and "__bool__" not in cls.slots for cls in value.cls.lineage
        )
        sized = value.cls.partly_known or CHILDREN in value.slots
        return either(True if plain and not sized else None)
    return either(None if isinstance(value, (Tensor, Stream)) else True)


def known_truth(m: Machine, value: Value | None, default: bool = False) -> bool | None:
    """The truth of an optional argument, if it is the same on every path."""
    answer = default if value is None else truth(m, value)
    return answer if isinstance(answer, bool) else None


def as_value(m: Machine, answer: Tree[bool | None], assumed: bool = False) -> Value:
    def convert(option: bool | None) -> Value:
        if option is None:
            return m.unknown("bool")
        return Const(option, True) if assumed else _VALUES[option]

    is_plain = not assumed and None not in leaves(answer)
    value: Value = (
        relabel(prune(answer, m.path), _VALUES) if is_plain else combine(convert, [answer], m.path)
    )
    return value


def negated(m: Machine, answer: Tree[bool]) -> Tree[bool]:
    opposite: Tree[bool] = relabel(answer, _OPPOSITES)
    return opposite


def is_assumed(*values: Value) -> bool:
    return any(isinstance(value, Const) and value.assumed for value in values)
