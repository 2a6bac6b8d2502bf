"""The queries and settings in `torch.cuda` and `torch.accelerator`.

Where it can, this replaces the native function under torch's Python one, so that torch still
checks the arguments, and names imported earlier keep working.
"""

from __future__ import annotations

import collections
import functools
from typing import Any, NamedTuple

import torch

from .state import gpu, gpu_count, machine, replace, thread

_MEMORY = 80 * 2**30


class _Properties(NamedTuple):
    name: str = "Simulated GPU"
    major: int = 8
    minor: int = 0
    total_memory: int = _MEMORY
    multi_processor_count: int = 108
    max_threads_per_multi_processor: int = 2048
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


def _current_index() -> int:
    return thread.gpu_index


def _exchange_device(index: int) -> int:
    """Select a GPU and return the previous one. A negative index selects nothing."""
    if index < 0:
        return -1
    previous, thread.gpu_index = thread.gpu_index, gpu(index).index
    return previous


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """Kernels finish before they return and nothing is cached, so there is nothing to do."""


def _memory_stats(device: Any = None) -> dict[str, int]:
    return collections.defaultdict(int)


def _memory_info(device: Any = None) -> tuple[int, int]:
    return _MEMORY, _MEMORY


def _compile_nothing() -> None:
    """`torch.compile` would trace the simulation itself, so its result runs eagerly."""
    compile_model: Any = torch.compile

    @functools.wraps(compile_model)
    def compile_eagerly(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")
        # The default backend would take seconds to import.
        return compile_model(*args, **{**kwargs, "backend": "eager", "mode": None, "options": None})

    replace(torch, compile=compile_eagerly)


def _answer_to(kind: str) -> None:
    """Code for another kind of GPU finds one, and gets the simulated ones."""
    for module in (getattr(torch, kind), getattr(torch.backends, kind, None)):
        if module is not None:
            replace(module, is_available=lambda: True, is_built=lambda: True)
    quiet = dict.fromkeys(("synchronize", "empty_cache", "manual_seed", "set_device"), _no_effect)
    replace(getattr(torch, kind), device_count=gpu_count, **quiet)


def install() -> None:
    _compile_nothing()
    for kind in machine.aliases:
        _answer_to(kind)
    replace(
        torch.cuda,
        _initialized=True,
        _is_in_bad_fork=lambda: False,
        is_available=lambda: gpu_count() > 0,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_exchange_device,
        _get_device_properties=lambda index: _Properties(),
    )
    for module in (torch.cuda, torch.cuda.random):
        replace(module, device_count=gpu_count)
    for module in (torch.cuda, torch.cuda.memory):
        replace(
            module,
            memory_stats=_memory_stats,
            mem_get_info=_memory_info,
            memory_summary=lambda *args, **kwargs: "Simulated GPUs do not track memory.",
        )
    if hasattr(torch.accelerator, "memory"):  # Older versions of torch lack it.
        for module in (torch.accelerator, torch.accelerator.memory):
            replace(module, memory_stats=_memory_stats, get_memory_info=_memory_info)
    replace(
        torch._C,
        _get_accelerator=lambda check=False: torch.device("cuda"),
        _cuda_getDevice=_current_index,
        _cuda_setDevice=_exchange_device,
        _cuda_canDeviceAccessPeer=lambda device, peer: device != peer,
        _accelerator_getAccelerator=lambda: torch.device("cuda"),
        _accelerator_deviceCount=gpu_count,
        _accelerator_getDeviceIndex=_current_index,
        _accelerator_setDeviceIndex=_exchange_device,
        _accelerator_exchangeDevice=_exchange_device,
        _accelerator_maybeExchangeDevice=_exchange_device,
        _accelerator_isAllocatorInitialized=lambda: False,
    )
    for name in (
        "_cuda_synchronize",
        "_cuda_emptyCache",
        "_cuda_ipc_collect",
        "_cuda_resetPeakMemoryStats",
        "_cuda_resetAccumulatedMemoryStats",
        "_cuda_setMemoryFraction",
        "_accelerator_synchronizeDevice",
        "_accelerator_resetPeakStats",
        "_accelerator_resetAccumulatedStats",
    ):
        setattr(torch._C, name, _no_effect)
    replace(torch.cuda.graphs, _cuda_isCurrentStreamCapturing=lambda: False)
    replace(torch.cuda.nvtx, range_push=_no_effect, range_pop=_no_effect, mark=_no_effect)
    # Otherwise recurrent layers hand their weights to cuDNN.
    replace(torch.backends.cudnn, is_acceptable=lambda tensor: False)
