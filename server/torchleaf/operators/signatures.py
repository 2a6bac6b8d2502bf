"""Signatures as the table writes them, and the binding of abstract arguments to them.

A signature reads `input:tensor dim:ints?=None keepdim:bool=False * dtype:dtype?=None`.
A `?` admits None, and `*name:any` collects the remaining positional arguments.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from torchleaf.operators.outcome import (
    Argument,
    Constant,
    DtypeName,
    Key,
    Keywords,
    Operand,
    Several,
    Vague,
)

NONE = Constant(None, type(None))

# The NumPy spellings that torch's argument parser accepts.
_SPELLINGS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}
_VAGUE_TYPES = {Vague.BOOL: bool, Vague.INT: int, Vague.FLOAT: float}
_ACCEPTED: dict[str, tuple[type, ...]] = {
    "number": (bool, int, float, complex),
    "float": (bool, int, float),
    "floats": (int, float),
    "int": (int,),
    "ints": (int,),
    "bool": (bool,),
    "str": (str,),
}


class Parameter(NamedTuple):
    name: str
    kind: str
    optional: bool
    default: Argument | None
    positional: bool
    collects: bool


class Call(NamedTuple):
    """Arguments by parameter name, defaults included, and how each was passed."""

    values: dict[str, Argument]
    keys: dict[str, tuple[Key, ...]]


def constant(value: object) -> Argument:
    """Describes a Python literal."""
    if isinstance(value, (list, tuple)):
        return Several(tuple(map(constant, value)), is_tuple=isinstance(value, tuple))
    return Constant(value, type(value))


def truth(argument: Argument) -> bool | None:
    return bool(argument.value) if isinstance(argument, Constant) else None


def integer(argument: Argument) -> int | None:
    if isinstance(argument, Constant) and type(argument.value) is int:
        return argument.value
    return None


def possible_tensors(argument: Argument) -> Iterator[Operand | Vague]:
    """The tensors in an argument, and the unknown values that may be tensors."""
    if isinstance(argument, Several):
        for item in argument.items:
            yield from possible_tensors(item)
    elif isinstance(argument, Operand) or argument is Vague.ANYTHING:
        yield argument


@cache
def parse(signature: str) -> tuple[Parameter, ...]:
    parameters = []
    positional = True
    for word in signature.split():
        if word != "*":
            head, _, default = word.partition("=")
            name, kind = head.split(":")
            parameters.append(
                Parameter(
                    name.lstrip("*"),
                    kind.rstrip("?"),
                    kind.endswith("?"),
                    _default(default),
                    positional,
                    name.startswith("*"),
                )
            )
        positional = positional and not word.startswith("*")
    return tuple(parameters)


def _default(text: str) -> Argument | None:
    if text == "?":
        return Vague.ANYTHING
    if text.startswith("torch."):
        return DtypeName(text.removeprefix("torch."))
    return constant(ast.literal_eval(text)) if text else None


def bind(
    signature: str, args: tuple[Argument, ...], keywords: Keywords, lenient: bool = False
) -> Call | None:
    """None if the arguments cannot fit. When lenient, a tensor may stand for a number."""
    parameters = parse(signature)
    by_name = {parameter.name: parameter for parameter in parameters}
    slots = [parameter for parameter in parameters if parameter.positional]
    values: dict[str, Argument] = {}
    keys: dict[str, tuple[Key, ...]] = {}
    # `x.view(2, 3)` and `torch.zeros(2, 3)`: a lone list of integers may be spread.
    lone = [slot for slot in slots if slot.name != "self"]
    spreads = len(lone) == 1 and lone[0].kind == "ints" and len(args) > len(slots)
    if slots and (spreads or slots[-1].collects):
        name, start = slots.pop().name, len(slots)
        rest = args[start:]
        whole = len(rest) == 1 and (isinstance(rest[0], Several) or rest[0] is Vague.ANYTHING)
        values[name] = rest[0] if whole else Several(rest, is_tuple=True)
        keys[name] = tuple(range(start, len(args)))
        args = args[:start]
    if len(args) > len(slots):
        return None
    for position, (slot, argument) in enumerate(zip(slots, args, strict=False)):
        values[slot.name], keys[slot.name] = argument, (position,)
    for keyword, argument in keywords:
        name = keyword if keyword in by_name else _SPELLINGS.get(keyword, "")
        if name not in by_name or name in values:
            return None
        values[name], keys[name] = argument, (keyword,)
    for parameter in parameters:
        if parameter.name in values:
            given = values[parameter.name]
            if not (
                _fits(parameter.kind, given, lenient) or (parameter.optional and given == NONE)
            ):
                return None
        elif parameter.default is None:
            return None
        else:
            values[parameter.name] = parameter.default
    return Call(values, keys)


def _fits(kind: str, argument: Argument, lenient: bool) -> bool:
    if kind == "any" or argument is Vague.ANYTHING:
        return True
    if isinstance(argument, Several):
        if kind == "tensors":
            return all(item == NONE or _fits("tensor", item, lenient) for item in argument.items)
        return kind in ("ints", "floats", "numbers") and all(
            _fits(kind[:-1], item, lenient) for item in argument.items
        )
    if isinstance(argument, Operand):
        return kind == "tensor" or (lenient and kind in _ACCEPTED and not argument.rank)
    if isinstance(argument, DtypeName):
        return kind == "dtype"
    given = argument.kind if isinstance(argument, Constant) else _VAGUE_TYPES.get(argument)
    return given in _ACCEPTED.get(kind, ())
