"""Operators that return their input, a view of it or a copy, depending on its shape and strides."""

from __future__ import annotations

from torchleaf.operators.dtypes import is_differentiable
from torchleaf.operators.formulas import length
from torchleaf.operators.merging import map_results
from torchleaf.operators.outcome import Operand, Outcome, Result, Several, Source, Vague
from torchleaf.operators.signatures import NONE, Call, integer, truth


def subject(call: Call) -> Operand:
    """The tensor that a function or its method works on."""
    value = call.values.get("self", call.values.get("input"))
    return value if isinstance(value, Operand) else Operand()


def with_rank(outcome: Outcome, rank: int | None) -> Outcome:
    rank = None if rank is None or rank < 0 else rank
    returns = map_results(outcome.returns, lambda result: result._replace(rank=rank))
    return outcome._replace(returns=returns)


def with_layout(outcome: Outcome, contiguous: bool | None) -> Outcome:
    returns = map_results(outcome.returns, lambda result: result._replace(contiguous=contiguous))
    return outcome._replace(returns=returns)


def reshape(outcome: Outcome, call: Call) -> Outcome:
    plain = subject(call).contiguous or None
    return with_layout(outcome, plain)._replace(view=plain, returns_self=False)


def view(outcome: Outcome, call: Call) -> Outcome:
    if "dtype" in call.values:
        return outcome
    return with_layout(outcome, subject(call).contiguous or None)


def cartesian_prod(outcome: Outcome, call: Call) -> Outcome:
    tensors = call.values["tensors"]
    count = (
        length(tensors)
        if isinstance(tensors, Several) and Vague.ANYTHING not in tensors.items
        else None
    )
    return outcome._replace(returns_self=None if count is None else count == 1)


def flatten(outcome: Outcome, call: Call) -> Outcome:
    rank = subject(call).rank
    start, end = integer(call.values["start_dim"]), integer(call.values["end_dim"])
    outcome = reshape(outcome, call)
    if rank == 0:
        return with_rank(outcome, 1)
    if start is None or end is None or rank is None:
        new_rank = start + 1 if start is not None and start >= 0 and end == -1 else None
        return with_rank(outcome, new_rank)._replace(view=None, returns_self=None)
    merged = end % rank - start % rank
    if merged == 0:
        outcome = outcome._replace(view=False, returns_self=True)
    return with_rank(outcome, rank - merged)


def unflatten(outcome: Outcome, call: Call) -> Outcome:
    rank, count = subject(call).rank, length(call.values["sizes"])
    return with_rank(outcome, None if rank is None or count is None else rank + count - 1)


def squeeze(outcome: Outcome, call: Call) -> Outcome:
    """Only dimensions of size one go, and sizes are not tracked."""
    outcome = with_rank(outcome, 0 if subject(call).rank == 0 else None)
    return with_layout(outcome, subject(call).contiguous or None)


def contiguous(outcome: Outcome, call: Call) -> Outcome:
    if call.values["memory_format"] != NONE:
        return with_layout(outcome, None)._replace(returns_self=None)
    tensor = subject(call)
    return with_layout(outcome, True)._replace(returns_self=tensor.rank == 0 or tensor.contiguous)


def at_least(least: int, call: Call, default_dtype: str | None) -> Outcome | None:
    """`torch.atleast_1d` and its kin, for one tensor."""
    tensor = call.values["input"]
    if not isinstance(tensor, Operand):
        return None
    enough = None if tensor.rank is None else tensor.rank >= least
    differentiable = tensor.dtype is None or is_differentiable(tensor.dtype)
    rank = None if tensor.rank is None else max(tensor.rank, least)
    return Outcome(
        Result(differentiable, tensor.dtype, rank, tensor.contiguous),
        (Source(0, frees=False),),
        view=None if enough is None else not enough,
        returns_self=enough,
        same_device=(0,),
    )


def adjoint(outcome: Outcome, call: Call) -> Outcome:
    """A 0-dim tensor comes back itself only if it is real."""
    return outcome if subject(call).rank else outcome._replace(view=None, returns_self=None)


def channel_dropout(outcome: Outcome, call: Call) -> Outcome:
    """In place, an input with no batch is reshaped and restored even when nothing is dropped."""
    if truth(call.values["inplace"]) is False or outcome.in_place:
        return outcome
    return outcome._replace(view=None, in_place=None, returns_self=None)


def sum_to_size(outcome: Outcome, call: Call) -> Outcome:
    """Integers are widened only if there is something to sum."""
    dtype = subject(call).dtype
    kept = dtype if dtype and dtype.startswith(("float", "bfloat", "complex", "int64")) else None
    returns = map_results(outcome.returns, lambda result: result._replace(dtype=kept))
    return outcome._replace(returns=returns, returns_self=None)
