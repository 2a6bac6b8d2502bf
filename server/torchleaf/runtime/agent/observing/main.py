"""Becomes the script or the notebook, and starts to watch as soon as that imports torch."""

from __future__ import annotations

import ast
import atexit
import builtins
import importlib.util
import json
import linecache
import os
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from .. import frames, script
from . import sites
from .reporting import Reporter

_LONGEST_TRACEBACK = 50_000


def main(load: str, folder: str) -> None:
    """`load` is source that imports this module as `main`."""
    reporter = start(load, folder, is_main=True)
    cells = reporter.request["cells"]
    try:
        if cells is None:
            script.become(script.prepare())
        else:
            _run_cells(reporter.request["path"], cells)
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code in (None, 0):
            raise
        # Hydra and others print an error, and then exit.
        is_handled = isinstance(error, SystemExit) and isinstance(error.__context__, Exception)
        raised: Any = error.__context__ if is_handled and error.code == 1 else error  # type: ignore[attr-defined]
        reporter.stop("raised", error=_described(raised, reporter))


def start(load: str, folder: str, is_main: bool = False) -> Reporter:
    """Here, and in the processes that `multiprocessing` starts."""
    with open(os.path.join(folder, "request"), encoding="ascii") as file:
        reporter = Reporter(folder, json.load(file), is_main)
    # Compiled code would hide its operations.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    atexit.register(reporter.write, "end")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(reporter, "is_main", False))
    script.cover_spawned_processes(lambda: f"{load}main.start({load!r}, {folder!r})")
    if "torch" in sys.modules:
        reporter.watch()
    else:
        sys.meta_path.insert(0, _AfterTorch(reporter.watch))
    return reporter


class _AfterTorch:
    """A script may set variables that torch reads as it loads, so it must import torch itself."""

    def __init__(self, act: Callable[[], None]) -> None:
        self._act = act
        self._is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def exec_module(module: types.ModuleType) -> None:
                load(module)
                sys.meta_path.remove(self)
                self._act()

            spec.loader.exec_module = exec_module
        return spec


def _run_cells(path: str, cells: list[tuple[int, str, bool]]) -> None:
    """As Jupyter's Run All does. Each has its number, its code and whether it may raise."""
    del sys.argv[0]
    os.chdir(os.path.dirname(path))
    sys.path.insert(0, os.getcwd())
    os.environ["MPLBACKEND"] = "agg"  # Or `plt.show()` would wait for its window to be closed.
    vars(builtins)["display"] = lambda *things, **_: print(*things)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    for number, text, may_raise in cells:
        name = f"{path}:cell{number}"
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        try:
            code = compile(text, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            if (waiting := eval(code, vars(module))) is not None:
                importlib.import_module("asyncio").run(waiting)
        except Exception:
            if not may_raise:
                raise
            traceback.print_exc()


def _described(error: BaseException, reporter: Reporter) -> dict[str, Any]:
    site, entry = None, error.__traceback__
    while entry is not None:
        if sites.is_users(entry.tb_frame.f_code.co_filename):
            site = sites.site_of(entry.tb_frame, entry.tb_lasti)
        entry = entry.tb_next
    frames.clean(error, set())
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    found: dict[str, Any] = {
        "type": type(error).__name__,
        "message": str(error)[:2000],
        "traceback": text[-_LONGEST_TRACEBACK:],
        "site": site,
    }
    if reporter.backend:
        from .. import backends
        from .calls import state

        is_real = reporter.backend in backends.KINDS
        found["is_machines"] = is_real and backends.is_machine_fault(error)
        found["missing"], found["missing_made"] = state.missing, state.missing_made
    return found
