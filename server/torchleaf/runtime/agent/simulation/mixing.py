"""Which operators may take tensors from different devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .labels import common_device, device_of, tensors_in
from .state import CPU

_ANY_DEVICES = frozenset(
    {
        "copy_",
        "set_",
        "resize_as_",
        "is_same_size",
        "is_set_to",
        "_foreach_copy_",
        "_assert_tensor_metadata",
    }
)
_INDEXING = frozenset(
    {"index", "_unsafe_index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index_put"}
)
_NO_CPU_SCALARS = frozenset({"stack", "cat"})
_PER_ELEMENT = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_foreach_")


def works_per_element(name: str) -> bool:
    """Whether the operator is many operations, one for each position in its lists."""
    return name.startswith(_PER_ELEMENT)


def rows(args: Sequence[Any]) -> list[tuple[torch.Tensor, ...]]:
    """The operands of each operation in such an operator."""
    return list(zip(*filter(None, (tensors_in(arg) for arg in args if isinstance(arg, list)))))


def check(
    name: str, args: Sequence[Any], operands: list[torch.Tensor], written: list[torch.Tensor]
) -> None:
    """Raise what CUDA raises if operator `name` cannot take these tensors together."""
    if name in _ANY_DEVICES:
        return
    if name == "_pack_padded_sequence":
        _check_lengths(args[1])
    elif name in _INDEXING:
        _check_indices(device_of(args[0]), tensors_in(args[1]))
        _check_same(tensors_in([args[0], *args[2:]]), strict=[args[0]])
    elif works_per_element(name):
        for row in rows(args):
            _check_same(row, strict=row[:1] if written else ())
    else:
        _check_same(operands, strict=operands if name in _NO_CPU_SCALARS else written)


def _check_same(operands: Sequence[torch.Tensor], strict: Sequence[torch.Tensor]) -> None:
    """A 0-dim CPU tensor goes with any device, unless it is one of `strict`."""
    expected = common_device(operands)
    for operand in operands:
        device = device_of(operand)
        if device == expected:
            continue
        if device == CPU and operand.dim() == 0 and not any(operand is t for t in strict):
            continue
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{expected} and {device}!"
        )


def _check_indices(indexed: torch.device, indices: list[torch.Tensor]) -> None:
    if any(device_of(index) not in (CPU, indexed) for index in indices):
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor "
            f"({indexed})"
        )


def _check_lengths(lengths: torch.Tensor) -> None:
    if device_of(lengths) != CPU:
        raise RuntimeError(
            "'lengths' argument should be a 1D CPU int64 tensor, "
            f"but got {lengths.dim()}D {device_of(lengths)} Long tensor"
        )
