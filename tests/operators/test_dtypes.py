"""Dtype names and promotion against torch."""

from __future__ import annotations

import itertools

import torch

from scripts.operator_table.observe import default_dtype, describe, dtype_name
from torchleaf.operators import dtypes
from torchleaf.operators.outcome import Operand, Vague


def test_names_are_all_of_torchs() -> None:
    real = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
    assert {name: dtype_name(value) for name, value in real.items()} == dtypes.NAMES
    for name, value in real.items():
        differentiable = value.is_floating_point or value.is_complex
        assert dtypes.is_differentiable(dtypes.NAMES[name]) == differentiable, name


def test_promotion_agrees_with_torch() -> None:
    tensors = [
        torch.ones(shape, dtype=getattr(torch, name))
        for name in dtypes.KIND
        for shape in ((), (1,))
    ]
    for default in ("float32", "float64"):
        for first, second in itertools.product(tensors, [*tensors, True, 1, 1.5, 1j]):
            with default_dtype(default):
                real = dtype_name(torch.result_type(first, second))
            claimed = dtypes.result_type([describe(first), describe(second)], default)
            assert claimed == (real if real in dtypes.KIND else None), (first, second, default)


def test_an_unknown_rank_matters_only_between_dtypes_of_one_kind() -> None:
    single = Operand("float32", 1)
    assert dtypes.result_type([single, Operand("int64")], "float32") == "float32"
    assert dtypes.result_type([single, Operand("float64")], "float32") is None


def test_an_unknown_default_matters_only_where_it_is_used() -> None:
    assert dtypes.result_type([Operand("float16", 1), Vague.FLOAT], None) == "float16"
    assert dtypes.result_type([Operand("int64", 1), Vague.FLOAT], None) is None
