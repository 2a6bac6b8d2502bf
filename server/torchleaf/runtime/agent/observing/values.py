"""Reads tensors' values, and leaves no trace in autograd, the random stream or the user's modes."""

from __future__ import annotations

import ctypes
import math
import zlib
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch

T = TypeVar("T")
_SAMPLE = 4096
_CHUNK = 1 << 24


class Measure(NamedTuple):
    kind: str | None
    """ "zero", "finite" or "non-finite". None if the values cannot be read."""
    norm: float | None = None


def _reader(read: Callable[..., T]) -> Callable[..., T | None]:
    """None for a tensor without plain values, as on `meta` or in a quantised format."""

    @wraps(read)
    def guarded(tensor: Any, *args: Any) -> T | None:
        tensor = getattr(tensor, "_local_tensor", tensor)  # This rank's part of a DTensor.
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            return None
        if torch.cuda._initialized and torch.cuda.is_current_stream_capturing():
            return None
        try:
            with torch._C._DisableTorchDispatch():
                plain = tensor.detach()
                return read(plain._values() if plain.is_sparse else plain, *args)
        except RuntimeError:
            return None

    return guarded


@_reader
def kind_of(tensor: torch.Tensor) -> str:
    """ "zero", "finite", "inf" or "nan". The sum settles nearly all cases in one pass."""
    total = abs(tensor.sum().item())
    if math.isfinite(total):
        return "finite" if total or tensor.any() else "zero"
    return "nan" if tensor.isnan().any() else "inf" if tensor.isinf().any() else "finite"


@_reader
def _norm(tensor: torch.Tensor) -> float:
    wide = tensor.float() if tensor.element_size() < 4 else tensor
    norm = float(torch.linalg.vector_norm(wide))
    if 1e-15 < norm < math.inf or not wide.numel():
        return norm
    largest = float(wide.abs().max())  # The squares have overflowed, or underflowed.
    return largest and largest * float(torch.linalg.vector_norm(wide / largest))


def measure(gradient: torch.Tensor, scale: float = 1) -> Measure:
    if gradient.is_sparse:
        gradient = gradient.detach().coalesce()
    norm = _norm(gradient)
    if norm is None:
        return Measure(None)
    if not math.isfinite(norm):
        return Measure("non-finite")
    return Measure("finite" if norm else "zero", norm / (scale or 1))


@_reader
def fingerprint(tensor: torch.Tensor, is_whole: bool = True) -> int:
    """A checksum, since a copy of each parameter could fill a GPU. Else that of a sample."""
    flat = tensor.reshape(-1)
    if not is_whole:
        flat = flat[:: flat.numel() // _SAMPLE | 1]
    total = 0
    for chunk in flat.split(_CHUNK):
        host = chunk.cpu().contiguous()
        size = host.numel() * host.element_size()
        if size and not host.data_ptr():
            raise RuntimeError("it has no memory")
        total = zlib.crc32((ctypes.c_char * size).from_address(host.data_ptr()), total)
    return total


def describe(value: Any) -> tuple[Any, ...] | None:
    """The shape, dtype and device."""
    if not isinstance(value, torch.Tensor) or value.is_nested or torch.nn.parameter.is_lazy(value):
        return None
    return tuple(value.shape), str(value.dtype).rpartition(".")[2], str(value.device)
