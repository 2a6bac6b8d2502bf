"""Tensors made from Python data."""

from __future__ import annotations

from torchleaf.operators.dtypes import KIND, number_dtype, promote
from torchleaf.operators.outcome import (
    Argument,
    DtypeName,
    Operand,
    Outcome,
    Result,
    Several,
    Vague,
)
from torchleaf.operators.signatures import NONE, Call


def tensor(call: Call, default_dtype: str | None) -> Outcome:
    return Outcome(_made(call, _dtype(call.values["data"], default_dtype)), factory="default")


def new_tensor(call: Call, default_dtype: str | None) -> Outcome:
    model = call.values["self"]
    return Outcome(_made(call, model.dtype if isinstance(model, Operand) else None), factory="like")


def _made(call: Call, dtype: str | None) -> Result:
    data, asked = call.values["data"], call.values["dtype"]
    if asked != NONE:
        dtype = asked.name if isinstance(asked, DtypeName) else None
    # A copy of a tensor or of an array keeps its strides.
    keeps_strides = isinstance(data, Operand) or data is Vague.ANYTHING
    return Result(False, dtype, _rank(data), None if keeps_strides else True)


def _dtype(data: Argument, default_dtype: str | None) -> str | None:
    if isinstance(data, Operand):
        return data.dtype
    if not isinstance(data, Several):
        return number_dtype(data, default_dtype)
    if not data.items:
        return default_dtype if data.exact else None
    dtypes = {_dtype(item, default_dtype) for item in data.items}
    if not data.exact and len(dtypes) > 1:
        return None
    joined = "bool"
    for dtype in dtypes:
        if dtype is None or dtype not in KIND:
            return None
        joined = promote(joined, dtype)
    return joined


def _rank(data: Argument) -> int | None:
    if isinstance(data, Operand):
        return data.rank
    if not isinstance(data, Several):
        return None if data is Vague.ANYTHING else 0
    if not data.items:
        return 1 if data.exact else None
    # In a list, a tensor of one element counts as a number, whatever its rank.
    inner = 0 if isinstance(data.items[0], Operand) else _rank(data.items[0])
    return None if inner is None else inner + 1
