"""The simulated machine: its devices, and what each thread is doing."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

CPU = torch.device("cpu")
META = torch.device("meta")
GPUS = tuple(torch.device("cuda", index) for index in range(64))
"""All that there can be. See `gpu_count`."""
VISIBLE = "CUDA_VISIBLE_DEVICES"


class Placement(NamedTuple):
    """Where the tensors made during one Python call into torch belong."""

    device: torch.device
    # The caller named the device, so even results computed from other tensors go there.
    named: bool


class _Machine:
    installed = False
    has_data = True
    gpus = visible = 2
    # The value of `VISIBLE` that the process came with, which is about the real GPUs.
    inherited: str | None = None
    # Other kinds of GPU, such as "mps", whose names mean the simulated ones too.
    aliases: tuple[str, ...] = ()
    # Set by `torch.set_default_tensor_type(torch.cuda.FloatTensor)`.
    gpu_by_default = False
    gpu_used = False
    forked_after_use = False


class _Thread(threading.local):
    gpu_index = 0
    # None where C++ runs operators on its own: in backward and in TorchScript.
    placement: Placement | None = None
    # Kernels written in Python must see where a tensor really is.
    in_kernel = False


machine = _Machine()
thread = _Thread()


def gpu_count() -> int:
    """The script may hide GPUs until it first uses one. Each that it lists is taken to exist."""
    listed = None if machine.gpu_used else os.environ.get(VISIBLE)
    if listed is not None and listed != machine.inherited:
        entries = [entry.strip() for entry in listed.split(",")]
        ends = [n for n, entry in enumerate(entries) if not entry or entry.startswith("-")]
        machine.visible = min(machine.gpus, len(entries), *ends)
    return machine.visible


def gpu(index: int | None = None) -> torch.device:
    """The GPU with this index, or the current one."""
    if index is None:
        index = thread.gpu_index
    if not (count := gpu_count()):
        raise RuntimeError("No CUDA GPUs are available")
    if not 0 <= index < count:
        raise RuntimeError(
            f"CUDA error: invalid device ordinal {index} (there are {count} simulated GPUs)"
        )
    return GPUS[index]


def resolve(device: Any) -> torch.device:
    """The device that a `device=` argument means now, with its index filled in."""
    if isinstance(device, (str, torch.device)):
        with torch._C.DisableTorchFunction():
            parsed = torch.device(device)
        if parsed.type == "cuda" or parsed.type in machine.aliases:
            return gpu(parsed.index)
        return CPU if parsed.type == "cpu" else parsed
    if hasattr(device, "__index__"):
        return gpu(int(device))
    raise TypeError(f"expected a torch.device, a string or an index, not {type(device).__name__}")


def backing(device: torch.device) -> torch.device:
    """The real device that holds the tensors of `device`."""
    return CPU if device.type == "cuda" else device


def call_on(placement: Placement | None, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `func`, with the tensors it makes placed as given."""
    outer, thread.placement = thread.placement, placement
    try:
        return func(*args, **kwargs)
    finally:
        thread.placement = outer


def replace(owner: object, **attributes: object) -> None:
    """Patch attributes of a module or class."""
    for name, value in attributes.items():
        setattr(owner, name, value)


def front_for(native: type, create: Callable[..., object], *kinds: type) -> type:
    """A class to put in the place of a native one, whose constructor cannot be patched.

    Calling it calls `create`. Instances of `native` and of `kinds` count as its own.
    """

    class Front(type(native)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> object:
            return create(*args, **kwargs) if cls is front else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, value: object) -> bool:
            if cls is front:
                return isinstance(value, (native, *kinds))
            return type.__instancecheck__(cls, value)

    front: type = Front(native.__name__, (native,), {"__module__": "torch"})
    return front
