"""One run of one slice, in a process of its own."""

from __future__ import annotations

import os
import re
import resource
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch

from . import guard, simulation
from .stand_ins import StandIn
from .watching import Watch

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")
_NEEDS_TWO_GPUS = re.compile(r"DataParallel|cuda:1|cuda\(1\)")
_LONGEST_MESSAGE = 2000


def _is_present(backend: str) -> bool:
    module = getattr(torch.backends if backend == "mps" else torch, backend, None)
    return module is not None and bool(module.is_available())


def _choose(body: str) -> str:
    """A real device, unless the code asks for one that this machine lacks."""
    if _is_present("cuda"):
        lacks_second = _NEEDS_TWO_GPUS.search(body) and torch.cuda.device_count() < 2
        return "simulated" if lacks_second else "cuda"
    for backend in ("mps", "xpu"):
        if _is_present(backend) and (backend in body or "cuda" not in body):
            return backend
    return "simulated"


def _hide_devices() -> None:
    for module in (torch.cuda, torch.backends.mps, torch.xpu, torch.accelerator):
        vars(module).update(is_available=lambda: False, device_count=lambda: 0)


def _limit_memory(megabytes: int) -> None:
    """Makes a large allocation fail at once, before it is filled. Only Linux counts `mmap` in."""
    if sys.platform == "linux":
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[5]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = used + (megabytes << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))


def attempt(request: dict[str, Any], send: Callable[[dict[str, Any]], None]) -> None:
    """Sends the backend as soon as it is known, then what the guard denies, and the outcome."""
    guard.install(os.getcwd(), lambda denial: send({"denial": denial}))
    torch.set_num_threads(1)
    backend = request["backend"]
    if backend == "auto":
        backend = _choose(request["body"])
    send({"backend": backend})
    if backend.startswith("simulated"):
        simulation.install(data=backend == "simulated")
    elif backend == "cpu":
        _hide_devices()
    elif not _is_present(backend):
        send({"refused": f"torch {torch.__version__} in {sys.executable} has no {backend} device"})
        return
    if backend.startswith(("simulated", "cpu")):  # A GPU's driver maps more than it uses.
        _limit_memory(request["first_memory"] if backend == "simulated" else request["memory"])
    StandIn.gpu = "cuda" if backend.startswith("simulated") else backend
    StandIn.place = StandIn.gpu if request["on_gpu"] else "cpu"
    StandIn.input_place = StandIn.gpu if request["on_gpu"] == "all" else "cpu"
    if request["varied"]:
        StandIn.varied, StandIn.batch, StandIn.size = request["varied"] == "all", 4, 16
    send(_run(request))


def _run(request: dict[str, Any]) -> dict[str, Any]:
    watch = Watch(request["through_grad"])
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update({"__file__": request["path"], "StandIn": StandIn, request["watch"]: watch})
    sys.argv = [request["path"]]
    torch.manual_seed(0)
    error = None
    try:
        exec(compile(request["body"], guard.SLICE, "exec", dont_inherit=True), vars(main))
    except BaseException as raised:
        error = _described(raised)
    guard.await_threads()
    if error and error["out_of_memory"]:
        return {"stopped": "memory"}
    try:
        return {**watch.result(request["has_backward"], error is None), "error": error}
    except Exception as raised:
        return {"error": error or {**_described(raised), "ours": True}}


def _described(error: BaseException) -> dict[str, Any]:
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == guard.SLICE
    ]
    message = str(error)[:_LONGEST_MESSAGE]
    return {
        "type": type(error).__name__,
        "message": message,
        "line": lines[-1] if lines else None,
        "out_of_memory": isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(message)),
        "ours": isinstance(error, simulation.NotModelledError),
    }
