"""Strings, as far as they name devices and attributes."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import expression, getter, item_getter, iterator, native
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import Pattern, name_or_pattern
from torchleaf.analysis.core.values import (
    Absent,
    Bound,
    Const,
    Items,
    List,
    Native,
    Slice,
    Stream,
    Tuple,
    Unknown,
    Value,
)

_FOLDED = frozenset(
    "lower upper strip lstrip rstrip split rsplit partition rpartition startswith endswith "
    "replace removeprefix removesuffix isdigit find count".split()
)
_ONE_PERCENT = re.compile(r"([^%]*)%[sdi]([^%]*)")
_ONE_BRACE = re.compile(r"([^{}]*)\{0?(?::d)?\}([^{}]*)")


def shown(m: Machine, value: Value) -> None:
    """Notes that the value is printed, or handed on, as if it were worth something."""
    for option in leaves(value):
        if isinstance(option, Absent) and m.reached and option.use.passed is None:
            option.use.passed = m.here


def formatted(m: Machine, parts: Sequence[Value]) -> Value:
    """The parts as one string."""

    def join(*options: Value) -> Value:
        known = ""
        for part in options:
            if type(part) is Pattern:
                return m.unknown("str")
            if not isinstance(part, Const) or len(known) > limits.LONGEST_STRING:
                text = m.unknown("str")
                text.prefix = known, _unformatted(part)
                return text
            known += str(part.value)
        return Const(known)

    # Lifting over many parts would multiply their alternatives, and only device names matter.
    text: Value = m.lift(join, *parts) if len(parts) <= 3 else join(*parts)
    return text


def _unformatted(value: Value) -> Value:
    """The `rank` in `str(rank)`."""
    prefix = value.prefix if isinstance(value, Unknown) else None
    return prefix[1] if prefix is not None and not prefix[0] else value


@expression(ast.JoinedStr)
def _f_string(m: Machine, node: ast.JoinedStr) -> Value:
    parts = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = m.eval(part.value)
            m.node = node
            shown(m, value)
            plain = part.format_spec is None and part.conversion == -1
            parts.append(value if plain else m.unknown("str"))
        elif isinstance(part, ast.Constant):
            parts.append(Const(part.value))
    return formatted(m, parts)


def _filled(m: Machine, pattern: re.Pattern[str], template: Value, values: list[Value]) -> Value:
    for value in values:
        shown(m, value)
    match = pattern.fullmatch(template.value) if isinstance(template, Const) else None
    if match is None or len(values) != 1 or kind_of(values[0]) == "float":
        return m.unknown("str")
    return formatted(m, [Const(match[1]), values[0], Const(match[2])])


def percent(m: Machine, template: Value, values: Value) -> Value:
    filling = list(values.items.values) if isinstance(values, Tuple) else [values]
    return _filled(m, _ONE_PERCENT, template, filling)


@native("builtins.str")
def _str(call: Call) -> Value:
    shown(call.m, call.arg(0))
    return formatted(call.m, call.args[:1])


def constant(m: Machine, value: object) -> Value:
    if isinstance(value, list):
        return m.new_list(Items.of(map(Const, value)))
    return Tuple(Items.of(map(Const, value))) if isinstance(value, tuple) else Const(value)


def _has_any(m: Machine, text: Const, check: Callable[[str, str], bool], parts: list[str]) -> Value:
    answers = {
        text.test(check, part) if type(text) is Pattern else check(text.value, part)
        for part in parts
    }
    return m.unknown("bool") if None in answers and True not in answers else Const(True in answers)


def _part_of_name(m: Machine, name: Pattern, method: str, args: list[Value]) -> Value:
    if method == "lower":
        return Pattern(name.value.lower())
    if method == "split" and args == [Const(".")]:
        return m.new_list(Items.of(map(name_or_pattern, name.value.split("."))))
    return m.unknown("plain")


def _string_method(call: Call) -> Value:
    m, (text, *args) = call.m, call.args
    assert isinstance(text, Const)
    if call.name == "format":
        return _filled(m, _ONE_BRACE, text, [*args, *call.keywords.values()])
    if call.name == "join" and args and isinstance(args[0], (List, Tuple)) and args[0].items.exact:
        parts = [part for item in args[0].items.values for part in (text, item)]
        return formatted(m, parts[1:])
    if call.name in ("startswith", "endswith") and len(args) == 1:
        options = args[0].items if isinstance(args[0], Tuple) else Items.of(args)
        texts = [one.value for one in options.values if type(one) is Const]
        if options.exact and list(map(type, texts)) == [str] * len(options.values):
            return _has_any(m, text, getattr(str, call.name), texts)
    if type(text) is Pattern:
        return _part_of_name(m, text, call.name, args)
    values = [arg.value for arg in args if isinstance(arg, Const)]
    complete = len(values) == len(args) and not (call.keywords or call.more_args)
    if call.name in _FOLDED and complete and len(text.value) <= limits.LONGEST_STRING:
        try:
            return constant(m, getattr(text.value, call.name)(*values))
        except (TypeError, ValueError):
            pass
    return m.unknown("plain")


@getter(Const, Absent, Pattern)
def _member(m: Machine, value: Const, name: str) -> Value:
    if isinstance(value.value, str):
        return Bound(Native(name, _string_method), value)
    m.misuse(value)
    return m.unknown(None if value.value is None else "plain")


def python_slice(index: Slice) -> slice | None:
    bounds = [
        part.value for part in (index.start, index.stop, index.step) if isinstance(part, Const)
    ]
    known = len(bounds) == 3 and all(bound is None or type(bound) is int for bound in bounds)
    return slice(*bounds) if known and bounds[2] != 0 else None


@item_getter(Const)
def _characters(m: Machine, value: Const, index: Value) -> Value:
    if isinstance(value.value, str) and isinstance(index, Slice) and (cut := python_slice(index)):
        return Const(value.value[cut])
    return m.unknown(None if value.value is None else "plain")


@iterator(Const)
def _each_character(m: Machine, value: Const) -> Stream:
    return Stream(lambda _: m.unknown(None if value.value is None else "plain"))
