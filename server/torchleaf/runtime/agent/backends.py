"""Chooses where the user's code runs, and tells a fault of the machine from one of the code."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

KINDS = ("cuda", "mps", "xpu")
_MACHINE_FAULT = re.compile(
    r"out of memory|ALLOC_FAILED|STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|ECC error"
    r"|invalid device ordinal|Invalid device id|device index is out of range|busy or unavailable"
    r"|NVIDIA driver|driver version|No \w+ (GPUs|devices) are available|no kernel image"
    r"|not compiled with \w+ enabled|not linked with support for"
)


class Unusable(Exception):
    """The backend cannot be had. The message is one line, fit to show as it is."""


class Choice(NamedTuple):
    backend: str
    why: str | None = None
    """Why it is not this machine's GPU, if there is one."""


def _module(kind: str) -> Any:
    return getattr(torch, kind)


def _is_present(kind: str) -> bool:
    return bool((torch.backends.mps if kind == "mps" else _module(kind)).is_available())


def _fault(kind: str) -> str | None:
    """Runs one kernel, as a GPU can be listed and yet be full, or too old for this torch."""
    try:
        torch.ones(1, device=kind).add(1).item()
    except Exception as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0]
    return None


def is_machine_fault(error: BaseException) -> bool:
    return bool(_MACHINE_FAULT.search(str(error)))


def choose(named: Sequence[str] = (), gpus: int = 1) -> Choice:
    """A real GPU that works, unless the code names only other kinds, or needs more of them."""
    # That check is true even where the driver is too old.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    kind = next(filter(_is_present, KINDS), None)
    if kind is None:
        # NVML lists the GPUs that CUDA cannot start.
        fault = _fault("cuda") if torch.cuda.device_count() else None
        return Choice("simulated", fault and f"the GPU cannot be used: {fault}")
    if named and kind not in named:
        return Choice("simulated", f"the code names `{named[0]}`, and this machine has `{kind}`")
    if (count := _module(kind).device_count()) < gpus:
        return Choice("simulated", f"the code uses {gpus} GPUs, and this machine has {count}")
    if fault := _fault(kind):
        return Choice("simulated", f"the GPU cannot be used: {fault}")
    return Choice(kind)


def enter(backend: str, named: Sequence[str] = (), gpus: int = 2) -> None:
    """Makes `backend` the one that this process sees. Raises Unusable."""
    torch_here = f"torch {torch.__version__} in {sys.executable}"
    if backend in KINDS:
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
        if not (_is_present(backend) or _module(backend).device_count()):
            raise Unusable(f"{torch_here} has no {backend} device")
        if fault := _fault(backend):
            raise Unusable(f"{torch_here} cannot use its {backend} device: {fault}")
    elif backend == "cpu":
        for module in (torch.cuda, torch.backends.mps, torch.xpu, torch.accelerator):
            vars(module).update(is_available=lambda: False, device_count=lambda: 0)
    else:
        try:
            from . import simulation

            # Transformers would download kernels that only a real GPU can run.
            os.environ.setdefault("USE_HUB_KERNELS", "NO")

            others = () if "cuda" in named else named
            simulation.install(data=backend == "simulated", gpus=gpus, aliases=others)
            # What a new torch breaks mostly shows at once, and is then not blamed on the user.
            simulation.try_out()
        except Exception as error:
            raise Unusable(
                f"the simulated GPUs do not work with {torch_here} ({error}); "
                "they are tested with torch 2.6 to 2.14"
            ) from error


def synchronize(backend: str) -> None:
    """A kernel that has failed may not raise until this."""
    if backend in KINDS:
        _module(backend).synchronize()
