"""The process behind `tests.oracle`: one JSON request a line in, one reply a line out.

It never runs backward or touches a GPU itself, since either would spoil it for forking.
"""

from __future__ import annotations

import gc
import hashlib
import json
import linecache
import os
import random
import select
import signal
import sys
import tempfile
import traceback
import types
import warnings
from pathlib import Path
from typing import Any

import numpy
import torch
import torch._dynamo  # Every optimizer imports it.

from torchleaf.runtime.agent import simulation

FILENAME = "<program>"
MAX_VALUES = 1024


def serve() -> None:
    del sys.path[0]
    torch.set_num_threads(1)
    # The first optimizer step imports more.
    torch.optim.Adam([torch.ones(1, requires_grad=True)]).step()
    gc.freeze()  # Collections in a child would copy every page.
    for line in sys.stdin:
        with tempfile.TemporaryDirectory(prefix="oracle-") as folder:
            reply = answer(json.loads(line), Path(folder))
        print(json.dumps(reply), flush=True)
    os._exit(0)  # Tearing torch down takes half a second.


def answer(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    timeout = request.pop("timeout")
    finished, finishing = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            isolate(folder)
            (folder / "reply").write_text(json.dumps(execute(**request)))
            os.write(finishing, b".")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.setpgid(pid, pid)
    os.close(finishing)
    # No request comes during a run, so readable input means that the test process is gone.
    ready = select.select([finished, sys.stdin], [], [], timeout)[0]
    replied = finished in ready and os.read(finished, 1)
    os.close(finished)
    os.killpg(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    reply: dict[str, Any]
    if replied:
        reply = json.loads((folder / "reply").read_text())
    elif ready:
        reply = {"error": f"Crash: the process ended with status {status}"}
    else:
        reply = {"error": f"TimeoutError: still running after {timeout} s"}
    for name in ("stdout", "stderr"):
        if (folder / name).exists():
            reply[name] = (folder / name).read_text("utf-8", errors="replace")
    return reply


def isolate(folder: Path) -> None:
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), descriptor)
    (folder / "work").mkdir()
    os.chdir(folder / "work")


def execute(program: str, gpu: bool, seed: int, data: bool) -> dict[str, Any]:
    if gpu:
        simulation.install(data=data)
    # `torch.manual_seed` would spend milliseconds recording stacks for absent accelerators.
    for generator in generators(gpu):
        generator.manual_seed(seed)
    numpy.random.seed(seed)
    random.seed(seed)

    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = FILENAME
    sys.argv = [FILENAME]
    # Lets `inspect`, and so TorchScript, find the source.
    linecache.cache[FILENAME] = (len(program), None, program.splitlines(True), FILENAME)
    reply: dict[str, Any] = {}
    try:
        exec(compile(program, FILENAME, "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        if not (isinstance(error, SystemExit) and error.code in (None, 0)):
            reply = {"error": f"{type(error).__name__}: {error}", "error_line": line_of(error)}
    sys.stdout.flush()
    sys.stderr.flush()

    states = b"".join(bytes(g.get_state().numpy()) for g in generators(gpu))
    reply["rng"] = hashlib.sha256(states).hexdigest()[:16]
    reply["result"] = json.loads(json.dumps(vars(main).get("RESULT"), default=repr))
    warnings.simplefilter("ignore")  # Reading `.grad` of a non-leaf warns.
    reply["tensors"] = {name: describe(t) for name, t in tensors_of(vars(main)).items()}
    return reply


def generators(gpu: bool) -> list[torch.Generator]:
    return [torch.default_generator, *(torch.cuda.default_generators if gpu else ())]


def line_of(error: BaseException) -> int | None:
    if isinstance(error, SyntaxError) and error.filename == FILENAME:
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == FILENAME]
    return lines[-1] if lines else None


def tensors_of(names: dict[str, Any]) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for name, value in list(names.items()):
        if isinstance(value, torch.Tensor):
            found[name] = value
        elif isinstance(value, torch.nn.Module):
            found.update(value.named_parameters(prefix=name))
    return {name: t for name, t in found.items() if not torch.nn.parameter.is_lazy(t)}


def describe(tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "is_leaf": tensor.is_leaf,
        "requires_grad": tensor.requires_grad,
        "retains_grad": tensor.retains_grad,
        "has_grad": tensor.grad is not None,
        "device": str(tensor.device),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": [] if tensor.is_nested else list(tensor.shape),
        "values": values_of(tensor),
    }


def values_of(tensor: torch.Tensor) -> list[Any] | None:
    if tensor.numel() > MAX_VALUES:
        return None
    try:
        values = tensor.detach().to_dense().flatten().tolist()
    except RuntimeError:  # It is on `meta`, or of a kind that has no plain values.
        return None
    return [
        "nan" if value != value else [value.real, value.imag] if tensor.is_complex() else value
        for value in values
    ]


if __name__ == "__main__":
    serve()
