"""What the simulated GPUs cannot do fails with a message that says so."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .labels import tensors_in
from .state import replace

_CUDA_FEATURES = {
    "CUDA graphs": ("graph_pool_handle", "make_graphed_callables"),
    "the CUDA runtime and its libraries": (
        "cudart",
        "current_blas_handle",
        "get_stream_from_external",
        "caching_allocator_alloc",
    ),
    "memory snapshots": ("memory_snapshot",),
    "hardware counters": (
        "utilization",
        "memory_usage",
        "temperature",
        "power_draw",
        "clock_rate",
    ),
}


class NotModelledError(NotImplementedError):
    """The program needs something that only a real GPU has."""


def not_modelled(what: str) -> NotModelledError:
    return NotModelledError(f"torchleaf's simulated GPUs do not model {what}")


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_modelled(what)

    return refuse


def refuse_when(owner: Any, name: str, what: str, needs_gpu: Callable[..., bool]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if needs_gpu(*args, **kwargs):
            raise not_modelled(what)
        return original(*args, **kwargs)

    setattr(owner, name, guarded)


def _missing_native(name: str) -> NoReturn:
    """Catches the rest of `torch.cuda`. It must be an AttributeError, for `hasattr`."""
    if name.startswith(("_cuda_", "_nccl_", "_cudnn_")):
        raise AttributeError(str(not_modelled(f"torch._C.{name}")))
    raise AttributeError(f"module 'torch._C' has no attribute '{name}'")


def _involves_gpu(*args: Any, **kwargs: Any) -> bool:
    values = (*args, *kwargs.values())
    named = [str(value) for value in values if isinstance(value, (str, torch.device))]
    return any(name.startswith("cuda") for name in named) or any(
        tensor.is_cuda for tensor in tensors_in(values)
    )


def _names_nccl(backend: Any = None, *args: Any, **kwargs: Any) -> bool:
    return backend is None or "nccl" in str(backend).lower()


def _has_gpu_parameters(wrapper: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> bool:
    return any(parameter.is_cuda for parameter in module.parameters())


def install() -> None:
    for what, names in _CUDA_FEATURES.items():
        replace(torch.cuda, **{name: _refusal(f"{what} (torch.cuda.{name})") for name in names})
    replace(torch.cuda.CUDAGraph, __new__=_refusal("CUDA graphs"))
    replace(torch.cuda.graph, __init__=_refusal("CUDA graphs"))
    if hasattr(torch.accelerator, "Graph"):
        replace(torch.accelerator.Graph, __new__=_refusal("CUDA graphs"))
    refuse_when(
        torch.utils.dlpack, "to_dlpack", "handing GPU memory to another library", _involves_gpu
    )
    for name in ("nested_tensor", "as_nested_tensor"):
        refuse_when(torch.nested, name, "nested tensors", _involves_gpu)
    replace(torch.cuda.ExternalStream, __new__=_refusal("external streams"))
    replace(torch._C, __getattr__=_missing_native)
    # These would be real CUDA tensors to autograd, which aborts the process.
    fake = torch._subclasses.FakeTensor
    refuse_when(fake, "__new__", "fake tensors, as in torch.export", _involves_gpu)
    refuse_when(torch.Tensor, "_make_wrapper_subclass", "wrapper tensor subclasses", _involves_gpu)
    if torch.distributed.is_available():
        refuse_when(torch.distributed, "init_process_group", "NCCL", _names_nccl)
        parallel = torch.nn.parallel.DistributedDataParallel
        refuse_when(parallel, "__init__", "DistributedDataParallel", _has_gpu_parameters)
