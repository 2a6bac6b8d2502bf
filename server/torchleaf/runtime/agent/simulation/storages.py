"""Carries labels through `torch.save`, `torch.load`, pickling and `deepcopy`."""

from __future__ import annotations

from typing import Any

import torch

from .labels import LABELS
from .no_data import needs_values
from .state import CPU, META, gpu, machine, replace, resolve

_clone: Any = torch.UntypedStorage.clone
_jit_load: Any = torch.jit.load


def _copy_to(storage: torch.UntypedStorage, device: torch.device) -> Any:
    copy = _clone(storage)
    LABELS.set(copy, device)
    return copy


def _clone_with_label(storage: torch.UntypedStorage) -> Any:
    device = LABELS.get(storage)
    return _clone(storage) if device is None else _copy_to(storage, device)


def _move(storage: torch.UntypedStorage, device: torch.device) -> Any:
    return storage if (LABELS.get(storage) or CPU) == device else _copy_to(storage, device)


def _cuda(storage: torch.UntypedStorage, device: Any = None, non_blocking: bool = False) -> Any:
    return _move(storage, gpu() if device is None else resolve(device))


def _tag(storage: Any) -> str | None:
    if not machine.has_data and storage.device == META:
        raise needs_values("saving a tensor")
    device = LABELS.get(storage) or CPU
    return str(device) if device.type == "cuda" else None


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    # Labelled in place: the old file format fills the storage after this.
    LABELS.set(storage, resolve(location))
    return storage


def _load_script(file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    """TorchScript archives are read in C++, so move the module afterwards."""
    device = CPU if map_location is None else resolve(map_location)
    if device.type != "cuda":
        return _jit_load(file, map_location, *args, **kwargs)
    return _jit_load(file, CPU, *args, **kwargs).to(device)


def install() -> None:
    replace(torch.jit, load=_load_script)
    replace(
        torch.UntypedStorage,
        clone=_clone_with_label,
        cuda=_cuda,
        cpu=lambda storage: _move(storage, CPU),
    )
    # Ahead of torch's own handlers, whose priorities start at 10.
    torch.serialization.register_package(0, _tag, _restore)
