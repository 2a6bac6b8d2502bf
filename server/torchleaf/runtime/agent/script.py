"""The child's side of `torchleaf run`: turns the simulated GPUs on, then becomes the script."""

from __future__ import annotations

import builtins
import os
import sys
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from . import frames


def main(load_agent: str, gpus: int = 2) -> None:
    """Run `sys.argv[1]`. `load_agent` is source that imports this module as `script`."""
    frames.hide_from_tracebacks()
    code = prepare()
    simulate(load_agent, gpus)
    become(code)


def prepare() -> types.CodeType:
    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def become(code: types.CodeType) -> None:
    path = code.co_filename
    module = types.ModuleType("__main__")
    vars(module).update(
        __file__=path,
        __cached__=None,
        __loader__=SourceFileLoader("__main__", path),
        __builtins__=builtins,
    )
    sys.modules["__main__"] = module
    exec(code, vars(module))


def simulate(load_agent: str, gpus: int = 2) -> None:
    """Turn the simulated GPUs on here, and in the processes that `multiprocessing` spawns."""
    from . import backends

    try:
        backends.enter("simulated", gpus=gpus)
    except backends.Unusable as error:
        print(f"torchleaf: {error}", file=sys.stderr)
        sys.exit(2)
    frames.hide_from_warnings()
    from .simulation import gpu_count

    cover_spawned_processes(lambda: f"{load_agent}script.simulate({load_agent!r}, {gpu_count()})")


def cover_spawned_processes(source: Callable[[], str]) -> None:
    """A spawned process first unpickles its preparation data, so that can carry code to run."""
    from multiprocessing import spawn

    class RunOnArrival:
        def __reduce__(self) -> tuple[Any, ...]:
            return exec, (source(), {})

    prepare = spawn.get_preparation_data

    def prepare_with_gpus(name: str) -> dict[str, Any]:
        return {**prepare(name), "simulated_gpus": RunOnArrival()}

    spawn.get_preparation_data = prepare_with_gpus
