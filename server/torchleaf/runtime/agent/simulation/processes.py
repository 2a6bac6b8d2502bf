"""What happens to the GPUs in other processes."""

from __future__ import annotations

import os
from typing import Any

import torch

from .labels import LABELS
from .state import CPU, machine
from .unmodelled import refuse_when


def use_gpu() -> None:
    """CUDA cannot be used in a fork of a process that used it, such as a DataLoader worker."""
    if machine.forked_after_use:
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
            "you must use the 'spawn' start method"
        )
    machine.gpu_used = True


def share_memory(tensor: torch.Tensor) -> Any:
    return tensor if tensor.is_cuda else tensor.share_memory_()


def _after_fork() -> None:
    machine.forked_after_use = machine.gpu_used


def _is_on_gpu(storage: torch.UntypedStorage, *args: Any) -> bool:
    return (LABELS.get(storage) or CPU).type == "cuda"


def install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    # The label would not travel, so the tensor would arrive on the CPU.
    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        refuse_when(torch.UntypedStorage, name, "sending GPU tensors to a process", _is_on_gpu)
