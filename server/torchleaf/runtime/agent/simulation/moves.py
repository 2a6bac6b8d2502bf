"""`.to()`, `.cuda()` and the other ways to put an existing tensor on a device."""

from __future__ import annotations

from typing import Any

import torch

from .labels import device_of, label
from .state import CPU, Placement, backing, call_on, gpu, resolve


def move(
    tensor: torch.Tensor,
    device: torch.device,
    dtype: torch.dtype | None = None,
    *,
    copy: bool = False,
    memory_format: torch.memory_format | None = None,
) -> torch.Tensor:
    """A move is a native copy, so autograd records the same node as it does for a real one."""
    source = device_of(tensor)
    options: dict[str, Any] = {"dtype": dtype, "copy": copy or source != device}
    if memory_format is not None:
        options["memory_format"] = memory_format
    if backing(source) != backing(device):
        options["device"] = backing(device)
    moved: torch.Tensor = call_on(Placement(device, named=True), torch.Tensor.to, tensor, **options)
    if source != device and moved.grad_fn is not None:
        moved.grad_fn.register_hook(lambda grads, _: (send(grads[0], source),))
    return moved


def send(value: Any, device: torch.device) -> Any:
    """`move` for code that the call mode is watching. What is not a tensor passes through."""
    if not isinstance(value, torch.Tensor):
        return value
    with torch._C.DisableTorchFunction():
        return move(value, device)


def parse_to(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The device, dtype, non_blocking and memory format that the arguments of `.to()` name."""
    first = args[0] if args else kwargs.get("tensor", kwargs.get("device"))
    if isinstance(first, int) and not isinstance(first, bool):
        if args:
            args = (gpu(first), *args[1:])
        else:
            kwargs["device"] = gpu(first)
    with torch._C.DisableTorchFunction():
        device, *rest = torch._C._nn._parse_to(*args, **kwargs)
    return (device_of(first) if isinstance(first, torch.Tensor) else device, *rest)


def to(tensor: torch.Tensor, /, *args: Any, copy: bool = False, **kwargs: Any) -> torch.Tensor:
    if len(args) > 2 and isinstance(args[-1], bool) and isinstance(args[-2], bool):
        args, copy = args[:-1], args[-1]
    if "other" in kwargs:
        kwargs["tensor"] = kwargs.pop("other")
    device, dtype, _, memory_format = parse_to(*args, **kwargs)
    if device is None:
        device = device_of(tensor)
    elif device.type == "cpu" and device.index is not None:
        copy = True  # To torch, "cpu:0" is another device than "cpu".
    return move(tensor, resolve(device), dtype, copy=copy, memory_format=memory_format)


def cuda(
    tensor: torch.Tensor,
    device: Any = None,
    non_blocking: bool = False,
    *,
    memory_format: torch.memory_format | None = None,
) -> torch.Tensor:
    target = gpu() if device is None else resolve(device)
    if target.type != "cuda":
        raise RuntimeError("Invalid device, must be cuda device")
    return move(tensor, target, memory_format=memory_format)


def cpu(tensor: torch.Tensor, *, memory_format: torch.memory_format | None = None) -> torch.Tensor:
    return move(tensor, CPU, memory_format=memory_format)


def type_as(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return move(tensor, device_of(other), other.dtype)


def pad_packed_sequence(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The one composite operator that returns a CPU tensor, the lengths, beside a GPU one."""
    placement = Placement(device_of(args[0]), named=False)
    padded, lengths = call_on(placement, torch._pad_packed_sequence, *args, **kwargs)
    label(lengths, CPU)
    return padded, lengths
