"""Device labels. They sit on the storage, so views, `.data` and `detach()` share them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch._C import _functorch

from .notes import StorageNotes
from .state import CPU, machine

LABELS: StorageNotes[torch.device] = StorageNotes()

_real_device = vars(torch._C.TensorBase)["device"].__get__
_SPARSE_PARTS = {
    torch.sparse_coo: ("_values", "_indices"),
    torch.sparse_csr: ("values", "crow_indices", "col_indices"),
    torch.sparse_bsr: ("values", "crow_indices", "col_indices"),
    torch.sparse_csc: ("values", "ccol_indices", "row_indices"),
    torch.sparse_bsc: ("values", "ccol_indices", "row_indices"),
}


def storages_of(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    """The storages behind a tensor, that of its values first."""
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        if torch._C._has_storage(tensor):
            return [tensor.untyped_storage()]
        with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch(), torch.no_grad():
            parts = _SPARSE_PARTS.get(tensor.layout, ())
            return [getattr(tensor, part)().untyped_storage() for part in parts]


def real_device(tensor: torch.Tensor) -> torch.device:
    with torch._C.DisableTorchFunction():
        device: torch.device = _real_device(tensor)
    return device


def device_of(tensor: torch.Tensor) -> torch.device:
    """The device that the program sees."""
    storages = storages_of(tensor)
    device = LABELS.get(storages[0]) if storages else None
    if device is None:
        # Without data, `meta` storage backs every device, and the program's own is labelled.
        return real_device(tensor) if machine.has_data else CPU
    return device


def label(tensor: torch.Tensor, device: torch.device) -> None:
    for storage in storages_of(tensor):
        LABELS.set(storage, device)


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    """The tensors among arguments or results, which may be nested in lists and tuples."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found.extend(tensors_in(value))
    return found


def common_device(tensors: Iterable[torch.Tensor]) -> torch.device:
    """Where an operation on these tensors runs: the first device that is not the CPU."""
    for tensor in tensors:
        device = device_of(tensor)
        if device != CPU:
            return device
    return CPU
