"""What `nn.DataParallel` needs from CUDA. Torch's own `replicate` and autograd nodes are kept."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from .moves import send
from .state import CPU, gpu, replace


def _broadcast(tensor: torch.Tensor, devices: Sequence[int]) -> list[torch.Tensor]:
    return [send(tensor, gpu(index)) for index in devices]


def _broadcast_coalesced(
    tensors: Sequence[torch.Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[torch.Tensor]]:
    if any(tensor.device != gpu(devices[0]) for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    return [[send(tensor, gpu(index)) for tensor in tensors] for index in devices]


def _scatter(
    tensor: torch.Tensor, devices: Sequence[int], sizes: Any, dim: int, streams: Any
) -> list[torch.Tensor]:
    chunks = tensor.split_with_sizes(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
    return [send(chunk, gpu(index)) for chunk, index in zip(chunks, devices)]


def _gather(tensors: Sequence[torch.Tensor], dim: int, destination: int) -> torch.Tensor:
    device = CPU if destination == -1 else gpu(destination)
    return torch.cat([send(tensor, device) for tensor in tensors], dim)


def _parallel_apply(
    modules: Sequence[Any],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Sequence[Any] | None = None,
) -> list[Any]:
    """Runs the replicas in turn, so that results repeat and tracebacks reach the user's line."""
    outputs = []
    for index, module in enumerate(modules):
        args = inputs[index] if isinstance(inputs[index], (list, tuple)) else (inputs[index],)
        with torch.cuda.device(devices[index] if devices else None):
            try:
                outputs.append(module(*args, **(kwargs_tup[index] if kwargs_tup else {})))
            except Exception as error:
                where = f"in replica {index} on device {gpu().index}"
                error.args = (f"Caught {type(error).__name__} {where}.\n{error}",)
                raise
    return outputs


def install() -> None:
    replace(
        torch._C,
        _broadcast=_broadcast,
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _gather=_gather,
    )
    replace(torch.cuda.nccl, is_available=lambda tensors: False)
    replace(torch.nn.parallel._functions, _get_stream=lambda device: torch.cuda.Stream(device))
    # In `torch.nn.parallel`, a function of the same name hides this module.
    data_parallel = importlib.import_module("torch.nn.parallel.data_parallel")
    for module in (torch.nn.parallel, data_parallel):
        replace(module, parallel_apply=_parallel_apply)
