"""Reading and writing by subscript."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.operators.dtypes import is_differentiable
from torchleaf.operators.formulas import rank_of
from torchleaf.operators.merging import agreed
from torchleaf.operators.outcome import (
    Argument,
    Constant,
    Operand,
    Outcome,
    Result,
    Several,
    Source,
    Vague,
)
from torchleaf.operators.signatures import Call

_MASKS = ("bool", "uint8")


class _Index(NamedTuple):
    """The effect of one item of a subscript."""

    advanced: bool | None
    change: int | None = 0
    """The dimensions that it adds, less those that it takes."""
    spread: int | None = 0
    """The rank that it brings to the broadcast of the advanced items."""


_UNKNOWN = _Index(None, None, None)


def get_item(call: Call, default_dtype: str | None) -> Outcome:
    tensor = _tensor(call)
    items = _items(call.values["index"])
    advanced = _is_advanced(items)
    changes = [item.change for item in items if item.change is not None]
    spreads = [item.spread for item in items if item.spread is not None]
    rank = None
    if tensor.rank is not None and len(changes) == len(spreads) == len(items):
        rank = tensor.rank + sum(changes) + max(spreads, default=0)
    differentiable = tensor.dtype is None or is_differentiable(tensor.dtype)
    return Outcome(
        Result(differentiable, tensor.dtype, None if rank is None or rank < 0 else rank),
        (Source(0, frees=advanced),),
        view=None if advanced is None else not advanced,
        same_device=(0,),
    )


def set_item(call: Call, default_dtype: str | None) -> Outcome:
    """The outcome describes the tensor after the write. The value may be on any device."""
    tensor = _tensor(call)
    differentiable = None if tensor.dtype is None else is_differentiable(tensor.dtype)
    value = call.values["value"]
    written = (Source(2),) if isinstance(value, Operand) or value is Vague.ANYTHING else ()
    if written and not (differentiable or rank_of(value)):
        differentiable = None  # Filling from a 0-dim float marks even an integer tensor.
    return Outcome(
        Result(differentiable, tensor.dtype, tensor.rank, tensor.contiguous),
        (Source(0), *written),
        in_place=True,
        same_device=(0,),
    )


def _tensor(call: Call) -> Operand:
    tensor = call.values["self"]
    return tensor if isinstance(tensor, Operand) else Operand()


def _is_advanced(items: list[_Index]) -> bool | None:
    if any(item.advanced for item in items):
        return True
    return None if any(item.advanced is None for item in items) else False


def _items(index: Argument) -> list[_Index]:
    if not isinstance(index, Several):
        return [_item(index)]
    if index.is_tuple:
        return [*map(_item, index.items)] if index.exact else [_UNKNOWN]
    # A short list that holds anything but numbers is read as a tuple.
    numbers = all(_number_kind(item) for item in index.items)
    return [_item(index) if numbers and (index.items or index.exact) else _UNKNOWN]


def _number_kind(item: Argument) -> type | None:
    if isinstance(item, Constant):
        return item.kind if item.kind in (int, bool) else None
    return int if item is Vague.INT else bool if item is Vague.BOOL else None


def _item(item: Argument) -> _Index:
    if item is Vague.SLICE or (isinstance(item, Constant) and item.value is Ellipsis):
        return _Index(False)
    if isinstance(item, Constant) and item.value is None:
        return _Index(False, 1)
    if _number_kind(item) is int:
        return _Index(False, -1)
    if isinstance(item, Several):
        flat = agreed(map(_number_kind, item.items)) is not None
        return _Index(True, -1, 1) if flat else _Index(True, None, None)
    if not isinstance(item, Operand):
        return _UNKNOWN
    if not item.rank:
        # A 0-dim integer tensor acts as the integer does, though torch may copy.
        if item.rank == 0 and item.dtype is not None and item.dtype not in _MASKS:
            return _Index(None, -1)
        return _Index(True, None, None) if item.dtype in _MASKS else _UNKNOWN
    if item.dtype in _MASKS:
        return _Index(True, -item.rank, 1)
    return _Index(True, -1, item.rank) if item.dtype or item.rank == 1 else _Index(True, None, None)
