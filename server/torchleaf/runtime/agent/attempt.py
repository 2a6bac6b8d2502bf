"""One run of one slice, in a process of its own."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch

from . import arguments, backends, guard, system
from .hydra_settings import with_hydra_settings
from .passes import Passes
from .stand_ins import StandIn
from .watching import Watch

Message = dict[str, Any]

_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|bad_alloc|Cannot allocate")
_LONGEST_MESSAGE = 2000


def attempt(request: Message, send: Callable[[Message], None], forked: bool) -> None:
    """Sends the backend as soon as it is known, then what the guard denies, and the outcome."""
    guard.install(os.getcwd(), lambda denial: send({"denial": denial}), may_fork=forked)
    torch.set_num_threads(1)
    # Otherwise a kernel's error is raised at some later line.
    os.environ.update(request["environment"], CUDA_LAUNCH_BLOCKING="1")
    backend, why = request["backend"], None
    if backend == "auto":
        backend, why = backends.choose(request["named"], request["gpus"])
    send({"backend": backend, "why": why})
    if backend not in backends.KINDS:
        for name in request["environment"]:
            del os.environ[name]  # The simulation must see the slice set it.
    try:
        backends.enter(backend, request["named"], max(2, request["gpus"]))
    except backends.Unusable as error:
        other = "" if backend in backends.KINDS else ". `--backend cpu` runs without them"
        send({"refused": f"{error}{other}", "done": True})
        return
    if backend not in backends.KINDS:  # A GPU's driver maps more than it uses.
        system.limit_memory(request["first_memory" if backend == "simulated" else "memory"])
    StandIn.gpu = "cuda" if backend.startswith("simulated") else backend
    StandIn.place = StandIn.gpu if request["on_gpu"] else "cpu"
    StandIn.input_place = StandIn.gpu if request["on_gpu"] == "all" else "cpu"
    if request["varied"]:
        StandIn.varied, StandIn.batch, StandIn.size = request["varied"] == "all", 4, 16
    if request["rehearse"]:
        _rehearse(request, send)
    else:
        send({**_run(request, backend), "done": True})


def _rehearse(request: Message, send: Callable[[Message], None]) -> None:
    """Finds out which GPUs the slice asks for, by running it up to its first use of one."""
    from .simulation import processes

    def finish() -> None:
        names = os.environ.keys() & request["rehearse"]
        send({"environment": {name: os.environ[name] for name in names}, "done": True})
        os._exit(0)

    processes.use_gpu = finish
    answer = _run(request, "simulated")
    if answer.get("error") or "stopped" in answer:
        send({"done": True})
    else:
        finish()


def _run(request: Message, backend: str) -> Message:
    watch = Watch(request["through_grad"])
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update({"__file__": request["path"], request["watch"]: watch})
    vars(main).update(StandIn=StandIn, Passes=Passes, with_hydra_settings=with_hydra_settings)
    sys.argv = [request["path"], *request["args"]]
    invented = arguments.stand_in_for_required(bool(request["varied"]))
    Passes.patience = request["seconds"] / 6
    if request["folder"]:
        with contextlib.suppress(OSError):  # A launcher's machine may not have it.
            os.chdir(request["folder"])
    torch.manual_seed(0)
    error = None
    try:
        exec(compile(request["body"], guard.SLICE, "exec", dont_inherit=True), vars(main))
        backends.synchronize(backend)
    except BaseException as raised:
        error = _described(raised, backend)
    guard.await_threads()
    if error and error["out_of_memory"]:
        return {"stopped": "memory"}
    answer = {"error": error, "invented": invented, "missed_places": sorted(Passes.missed)}
    try:
        answer.update(watch.result(request["adds_backward"] and error is None))
        if error is None:
            backends.synchronize(backend)
    except Exception as raised:
        answer["error"] = error or {**_described(raised, backend), "ours": True}
    return answer


def _described(error: BaseException, backend: str) -> Message:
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
        "of_machine": backend in backends.KINDS and backends.is_machine_fault(error),
        "ours": type(error).__name__ == "NotModelledError",
    }
