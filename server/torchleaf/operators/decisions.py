"""Facts that depend on the arguments, such as dropout's on `training`.

The table holds such a fact as `{"on": feature, "is": {answer: fact}}`. A feature is a parameter's
name, for the sort of value that it has, or for a tensor `name.rank`, `name.kind` or
`name.contiguous`.
"""

from __future__ import annotations

from typing import Any

from torchleaf.operators.dtypes import KIND
from torchleaf.operators.outcome import Argument, Constant, DtypeName, Operand, Several, Vague

HIGHEST_RANK = 5
"""Stands for every rank from this one up."""

_NUMBERS = ("0", "1", "number")
_POSSIBLE: dict[Argument | None, tuple[str, ...]] = {
    Vague.BOOL: ("False", "True"),
    Vague.INT: _NUMBERS,
    Vague.FLOAT: _NUMBERS,
}


def answer(feature: str, values: dict[str, Argument]) -> str | None:
    """What the arguments say to a feature, or None if they are too vague."""
    name, _, aspect = feature.partition(".")
    value = values[name]
    if isinstance(value, Vague):
        return None
    if aspect and isinstance(value, Operand):
        if aspect == "contiguous":
            return None if value.contiguous is None else str(value.contiguous)
        if aspect == "rank":
            return None if value.rank is None else str(min(value.rank, HIGHEST_RANK))
        return None if value.dtype is None else KIND.get(value.dtype, "rare")
    if aspect:
        return "no tensor"
    if isinstance(value, Constant):
        if value.value is None or isinstance(value.value, (bool, str)):
            return repr(value.value)
        return "0" if value.value == 0 else "1" if value.value == 1 else "number"
    if isinstance(value, Several):
        return "list"
    return "dtype" if isinstance(value, DtypeName) else "tensor"


def leaves(fact: Any, values: dict[str, Argument]) -> list[Any]:
    """Every value that the fact may take. None is among them if torch was not seen in that case."""
    if not (isinstance(fact, dict) and "on" in fact):
        return [fact]
    feature, branches = fact["on"], fact["is"]
    given = answer(feature, values)
    if given is not None:
        return leaves(branches.get(given), values)
    value = values.get(feature)
    possible = _POSSIBLE.get(value) or branches
    reached = [branches[option] for option in possible if option in branches] or [None]
    return [leaf for branch in reached for leaf in leaves(branch, values)]
