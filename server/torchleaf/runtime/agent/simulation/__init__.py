"""Simulated GPUs: tensors stay on the CPU, and their storage carries a device label.

`calls` sees each Python call into torch and decides where its new tensors belong. `operators`
sees the kernels that the call runs, labels their results and refuses mixed devices. The other
modules replace one part of torch each.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence

import torch

from . import (
    attributes,
    autocast,
    gradients,
    legacy,
    no_data,
    parallel,
    processes,
    randomness,
    runtime,
    storages,
    streams,
    unmodelled,
)
from .calls import CallMode
from .operators import OperatorMode
from .state import VISIBLE, gpu_count, machine, replace
from .unmodelled import NotModelledError

__all__ = ["NotModelledError", "gpu_count", "install", "try_out"]

_PARTS = (
    attributes,
    autocast,
    legacy,
    parallel,
    processes,
    randomness,
    runtime,
    storages,
    streams,
    unmodelled,
)
# Kept here because older versions of torch free a mode as they pop it.
_OPERATOR_MODE = OperatorMode()  # type: ignore[no-untyped-call]
_CALL_MODE = CallMode()


def install(*, data: bool = True, gpus: int = 2, aliases: Sequence[str] = ()) -> None:
    """Give this process simulated GPUs, for good, in this thread and in those started later.

    With `data=False`, floating-point tensors take no memory and have no values. `aliases` are
    other kinds of GPU, such as "mps", whose names then mean the simulated ones too.
    """
    if machine.installed:
        if data != machine.has_data:
            raise RuntimeError(f"the simulated GPUs are already installed with data={not data}")
        return
    machine.installed = True
    machine.has_data, machine.aliases = data, tuple(aliases)
    machine.gpus = machine.visible = gpus
    machine.inherited = os.environ.get(VISIBLE)
    for part in _PARTS:
        part.install()
    gradients.install(CallMode)
    if not data:
        no_data.install()
    _cover_new_threads()
    _enter_modes()


def try_out() -> None:
    """Raises if a move goes wrong. It leaves no trace."""
    if not gpu_count():
        return
    was_used = machine.gpu_used
    leaf = torch.ones(1, requires_grad=True)
    moved = leaf.cuda()
    if moved.is_leaf or not (moved * 2).is_cuda:
        raise RuntimeError("a move has no effect")
    machine.gpu_used = was_used


def _enter_modes() -> None:
    torch._C._push_on_torch_dispatch_stack(_OPERATOR_MODE)
    torch._C._push_on_torch_function_stack(_CALL_MODE)
    # Otherwise `torch.tensor(data, device=...)` hides its move from the operator mode.
    torch._C._set_only_lift_cpu_tensors(True)
    autocast.enter_thread()


def _cover_new_threads() -> None:
    """Modes are per thread. `run` may be overridden, so wrap what calls it."""
    bootstrap = vars(threading.Thread)["_bootstrap_inner"]

    def bootstrap_with_modes(thread: threading.Thread) -> None:
        _enter_modes()
        try:
            bootstrap(thread)
        finally:
            # Left to the thread's C++ destructors, this could race with interpreter shutdown.
            while torch._C._len_torch_function_stack():
                torch._C._pop_torch_function_stack()
            while torch._C._len_torch_dispatch_stack():
                torch._C._pop_torch_dispatch_stack(None)

    replace(threading.Thread, _bootstrap_inner=bootstrap_with_modes)
