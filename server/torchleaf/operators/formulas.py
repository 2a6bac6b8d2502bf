"""The formulas by which the table gives a result's dtype and rank.

A formula is a line of words: what to compute, then from which parameters. The generator tries
these same functions against runs of torch, and keeps the formulas that are never wrong.
"""

from __future__ import annotations

from torchleaf.operators.dtypes import COMPLEX_OF, KIND, NAMES, REAL_OF, result_type
from torchleaf.operators.outcome import Argument, Constant, Operand, Several, Vague
from torchleaf.operators.signatures import NONE, possible_tensors, truth

CONVERSIONS = ("same", "float", "long", "count", "real", "realfloat", "complex", "double", "mask")
FALLBACKS = {"labelled": ("int64", "bool"), "plain": ()}
"""These answer only for tensors of one float dtype, beside which those listed may be given."""


def dtype_by(formula: str, values: dict[str, Argument], default_dtype: str | None) -> str | None:
    """`int64`, `default`, or a conversion of the promoted operands, as in `float input other`."""
    conversion, *names = formula.split()
    if not names:
        return default_dtype if conversion == "default" else NAMES[conversion]
    if conversion in FALLBACKS:
        return _plain_dtype([values[name] for name in names], FALLBACKS[conversion])
    dtype = result_type([values[name] for name in names], default_dtype)
    if dtype is None or conversion == "same":
        return dtype
    whole = KIND[dtype] in ("bool", "int")
    if conversion == "long":
        return "int64" if whole else dtype
    if conversion == "count":
        return "int64" if dtype == "bool" else dtype
    if conversion == "double":
        return "complex128" if dtype in REAL_OF else "float64"
    if conversion == "mask":
        return "uint8" if dtype == "uint8" else "bool"
    if whole and conversion != "real":
        dtype = default_dtype
    if dtype is None or conversion == "float":
        return dtype
    if conversion == "complex":
        return dtype if dtype in REAL_OF else COMPLEX_OF.get(dtype)
    return REAL_OF.get(dtype, dtype)


def _plain_dtype(arguments: list[Argument], ignored: tuple[str, ...]) -> str | None:
    """The one real float dtype of all the tensors given, for operators that mix dtypes oddly."""
    found = [each for argument in arguments for each in possible_tensors(argument)]
    dtypes = {each.dtype if isinstance(each, Operand) else None for each in found}
    dtypes.difference_update(ignored)
    return dtypes.pop() if dtypes in ({"float32"}, {"float64"}) else None


def rank_by(formula: str, values: dict[str, Argument]) -> int | None:
    """A function, a number to add to it, and its parameters, as in `max -1 input other`."""
    function, number, *names = formula.split()
    offset = int(number)
    given = [values[name] for name in names]
    if function == "is":
        return offset
    if function == "reduce":
        rank = _reduced(*given)
    elif function == "length":
        rank = length(given[0])
    else:
        ranks = [rank for rank in map(rank_of, given) if rank is not None]
        if len(ranks) < len(given):
            return None
        if function == "least":
            return max(*ranks, offset)
        rank = sum(ranks) if function == "sum" else max(ranks)
    return None if rank is None else max(rank + offset, 0)


def rank_of(argument: Argument) -> int | None:
    """A tensor's rank, or the highest in a list. A number counts as 0-dim."""
    if isinstance(argument, Operand):
        return argument.rank
    if isinstance(argument, Several):
        ranks = [rank_of(item) for item in argument.items]
        if None in ranks or not (argument.exact or len(set(ranks)) == 1):
            return None
        return max((rank or 0 for rank in ranks), default=0)
    return None if argument is Vague.ANYTHING else 0


def length(argument: Argument) -> int | None:
    """How many integers a size, or a list of dimensions, has."""
    if isinstance(argument, Several):
        return len(argument.items) if argument.exact else None
    is_int = argument is Vague.INT or (isinstance(argument, Constant) and argument.kind is int)
    return 1 if is_int else None


def _reduced(tensor: Argument, dim: Argument, keepdim: Argument | None = None) -> int | None:
    rank = rank_of(tensor)
    keeps = False if keepdim is None else truth(keepdim)
    if keeps is not False:
        return rank if keeps else None
    if dim == NONE:
        return 0
    # Operators disagree on whether an empty list means every dimension or none.
    count = length(dim)
    return None if rank is None or not count else max(rank - count, 0)
