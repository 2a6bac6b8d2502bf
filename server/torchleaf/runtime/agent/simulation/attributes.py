"""`Tensor.device` and its kin.

They are patched on the class, not answered by the call mode, because that mode is off inside
torch's own Python functions and inside saved-tensor hooks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .labels import device_of, real_device
from .state import replace, thread


def _device(tensor: torch.Tensor) -> torch.device:
    return real_device(tensor) if thread.in_kernel else device_of(tensor)


def _is_on(kind: str) -> property:
    return property(lambda tensor: _device(tensor).type == kind)


def _get_device(tensor: torch.Tensor) -> int:
    device = _device(tensor)
    return device.index if device.type == "cuda" else -1


def _group_by_device_and_dtype(
    lists: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[tuple[torch.device, torch.dtype], tuple[list[list[Any]], list[int]]]:
    """Optimizers and gradient clipping learn their tensors' devices from this, natively in C++."""
    groups: dict[tuple[torch.device, torch.dtype], tuple[list[list[Any]], list[int]]] = {}
    for index, first in enumerate(lists[0]):
        members, indices = groups.setdefault((first.device, first.dtype), ([[] for _ in lists], []))
        for member, tensors in zip(members, lists):
            member.extend(tensors[index : index + 1])
        if with_indices:
            indices.append(index)
    return groups


def install() -> None:
    replace(torch._C, _group_tensors_by_device_and_dtype=_group_by_device_and_dtype)
    replace(
        torch.Tensor,
        device=property(_device),
        is_cuda=_is_on("cuda"),
        is_cpu=_is_on("cpu"),
        is_meta=_is_on("meta"),
        get_device=_get_device,
    )
