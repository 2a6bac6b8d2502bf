"""What only memory on the host can do: be read by other libraries, and be pinned."""

from __future__ import annotations

from typing import Any

import torch

from . import no_data
from .labels import device_of, storages_of
from .moves import move
from .notes import StorageNotes
from .state import CPU, machine
from .unmodelled import not_modelled

_PINNED: StorageNotes[bool] = StorageNotes()


def numpy(tensor: torch.Tensor, *, force: bool = False) -> Any:
    device = device_of(tensor)
    if force:
        tensor = move(tensor.detach(), CPU)
    elif device.type == "cuda":
        raise TypeError(
            f"can't convert {device} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        _require_values(tensor, "`.numpy()`")
    return tensor.numpy(force=force)


def array(tensor: torch.Tensor, dtype: Any = None) -> Any:
    values = numpy(tensor)
    return values if dtype is None else values.astype(dtype, copy=False)


def tolist(tensor: torch.Tensor) -> Any:
    _require_values(tensor, "`.tolist()`")
    return tensor.tolist()


def dlpack(tensor: torch.Tensor, **options: Any) -> Any:
    if device_of(tensor).type == "cuda":
        raise not_modelled("handing GPU memory to another library")
    return tensor.__dlpack__(**options)


def cuda_array_interface(tensor: torch.Tensor) -> Any:
    if device_of(tensor).type == "cuda":
        raise not_modelled("handing GPU memory to another library")
    return tensor.__cuda_array_interface__


def on_cpu_only(method: Any, tensor: torch.Tensor, /, *args: Any) -> Any:
    if device_of(tensor).type == "cuda":
        raise TypeError(f"{method.__name__} is only implemented on CPU tensors")
    return method(tensor, *args)


def _require_values(tensor: torch.Tensor, what: str) -> None:
    if not machine.has_data and no_data.lacks_values(tensor):
        raise no_data.needs_values(what)


def pin_memory(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    return tensor if is_pinned(tensor) else mark_pinned(tensor.clone())


def mark_pinned(tensor: torch.Tensor) -> torch.Tensor:
    if device_of(tensor) != CPU:
        raise RuntimeError(
            f"cannot pin a tensor on {device_of(tensor)}: only dense CPU tensors can be pinned"
        )
    for storage in storages_of(tensor):
        _PINNED.set(storage, True)
    return tensor


def is_pinned(tensor: torch.Tensor, device: Any = None) -> bool:
    return any(map(_PINNED.get, storages_of(tensor)))
