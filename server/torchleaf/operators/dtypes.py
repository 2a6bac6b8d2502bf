"""Dtype names, and how torch promotes the operands of one operation."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from torchleaf.operators.outcome import Argument, Constant, DtypeName, Operand, Several, Vague

_INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_COMPLEX = ("complex64", "complex128")
_RARE = (
    *("complex32", "uint16", "uint32", "uint64", "float4_e2m1fn_x2"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("qint8", "qint32", "quint8", "quint4x2", "quint2x4"),
    *("bits8", "bits16", "bits1x8", "bits2x4", "bits4x2"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in range(1, 8)),
)

NAMES: dict[str, str] = {
    **{name: name for name in ("bool", *_INTEGERS, *_FLOATS, *_COMPLEX, *_RARE)},
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "bit": "uint1",
}

KINDS = ("bool", "int", "float", "complex")
KIND: dict[str, str] = {
    "bool": "bool",
    **dict.fromkeys(_INTEGERS, "int"),
    **dict.fromkeys(_FLOATS, "float"),
    **dict.fromkeys(_COMPLEX, "complex"),
}
"""The dtypes that take part in promotion. Nothing is claimed about operations on the others."""

COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
REAL_OF = {whole: part for part, whole in COMPLEX_OF.items()}


def is_differentiable(dtype: str) -> bool:
    """Whether a tensor of this dtype can require grad."""
    return "float" in dtype or "complex" in dtype


def promote(first: str, second: str) -> str:
    """`torch.promote_types`, for the dtypes in `KIND`."""
    low, high = sorted((first, second), key=list(KIND).index)
    return {
        ("uint8", "int8"): "int16",
        ("float16", "bfloat16"): "float32",
        ("float64", "complex64"): "complex128",
    }.get((low, high), high)


def number_dtype(argument: Argument, default_dtype: str | None) -> str | None:
    """The dtype that torch gives to a Python number."""
    if isinstance(argument, Constant):
        kind: type | None = argument.kind
    else:
        kinds: dict[Argument, type] = {Vague.BOOL: bool, Vague.INT: int, Vague.FLOAT: float}
        kind = kinds.get(argument)
    if kind is complex:
        return COMPLEX_OF.get(default_dtype or "")
    return {bool: "bool", int: "int64", float: default_dtype}.get(kind) if kind else None


def result_type(operands: Iterable[Argument], default_dtype: str | None) -> str | None:
    """`torch.result_type` of any number of tensors, numbers and dtypes. A None is skipped."""
    flat = [
        item
        for operand in operands
        for item in (operand.items if isinstance(operand, Several) else (operand,))
        if not (isinstance(item, Constant) and item.value is None)
    ]
    if default_dtype is None:
        answers = {result_type(flat, default) for default in _FLOATS}
        return answers.pop() if len(answers) == 1 else None
    # Tensors with dimensions outrank 0-dim tensors, which outrank numbers.
    tiers: tuple[list[str], list[str], list[str]] = ([], [], [])
    unranked: set[str] = set()
    for item in flat:
        if isinstance(item, Operand):
            dtype, tier = item.dtype, int(item.rank == 0)
        elif isinstance(item, DtypeName):
            dtype, tier = item.name, 0
        else:
            dtype, tier = number_dtype(item, default_dtype), 2
        if dtype is None or dtype not in KIND:
            return None
        if isinstance(item, Operand) and item.rank is None:
            unranked.add(dtype)
        else:
            tiers[tier].append(dtype)
    placements = [(tiers[0], tiers[1])]
    for dtype in unranked:
        placements = [
            placed
            for sized, scalar in placements
            for placed in (([*sized, dtype], scalar), (sized, [*scalar, dtype]))
        ]
    answers = {_outrank(_join(a), _outrank(_join(b), _join(tiers[2]))) for a, b in placements}
    answer = answers.pop() if len(answers) == 1 else None
    return answer if answer in KIND else None


def _join(dtypes: list[str]) -> str | None:
    return reduce(promote, dtypes) if dtypes else None


def _outrank(higher: str | None, lower: str | None) -> str | None:
    """An operand of a lower tier counts only when it is of a wider kind."""
    if higher is None or lower is None:
        return higher or lower
    if higher not in KIND or lower not in KIND:
        return "complex32"
    if KINDS.index(KIND[lower]) <= KINDS.index(KIND[higher]):
        return higher
    if KIND[higher] == "float":
        return "complex32" if higher == "float16" else promote(higher, "complex64")
    return lower
