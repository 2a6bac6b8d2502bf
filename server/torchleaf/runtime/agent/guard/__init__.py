"""Keeps a slice from changing anything outside its folder. It stops accidents, not attacks.

`policy` judges Python's audit events, `announcing` raises such events for the calls that have
none, and `kernel` stops the writes of other native code, where the system can.
"""

from __future__ import annotations

import contextlib
import copy
import errno
import getpass
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from . import announcing, kernel
from .policy import Policy

SLICE = "<slice>"
"""The file name under which the slice is compiled."""
_CACHES = "XDG_CACHE_HOME MPLCONFIGDIR NUMBA_CACHE_DIR CUDA_CACHE_PATH".split()
_THREAD_SECONDS = 0.5


def install(folder: str, report: Callable[[dict[str, Any]], None], may_fork: bool) -> None:
    """Guards this process and its forks for good. `report` hears of each refusal at once."""
    folders = [os.path.realpath(path) for path in (folder, _keep_compiler_cache())]
    _move_caches(folder)
    _fork_by_default() if may_fork else _load_data_here()
    _note_where_threads_start()
    announcing.install()
    kernel.confine(folders)
    checks = Policy(folders).checks

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in checks and (deed := checks[event](*args)):
            report({"deed": deed, "lines": _lines(), "importing": _is_importing()})
            raise PermissionError(errno.EACCES, f"a probe may not {deed}")

    sys.addaudithook(hook)


def await_threads() -> None:
    """Gives a thread that saves in the background a moment to come to its write."""
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in threading.enumerate():
        if hasattr(thread, "slice_lines") and thread.is_alive() and not thread.daemon:
            thread.join(max(0, deadline - time.monotonic()))


def _keep_compiler_cache() -> str:
    """Torch's usual one, as `torch.compile` would otherwise take half a minute on every run."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container may have no name for its user.
        user = f"uid_{os.getuid()}" if sys.platform != "win32" else "unknown_user"
    cache = os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")
    with contextlib.suppress(OSError):
        os.makedirs(cache, exist_ok=True)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    os.environ["TRITON_CACHE_DIR"] = os.path.join(cache, "triton")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    return cache


def _move_caches(folder: str) -> None:
    """What libraries write for themselves goes to the folder, so that they need no exception."""
    sys.dont_write_bytecode = True
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    os.environ["HF_HUB_OFFLINE"] = "1"  # A model is read from the cache, or not at all.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for name, part in (("TORCH_HOME", "torch"), ("HF_HOME", "huggingface")):
        os.environ.setdefault(name, os.path.join(cache, part))  # Downloaded models stay readable.
    os.environ.update({name: os.path.join(folder, ".cache", name.lower()) for name in _CACHES})


def _fork_by_default() -> None:
    """Only a fork inherits the guard. `set_start_method` would stop the slice from calling it."""
    default: Any = multiprocessing.context._default_context
    default._default_context = multiprocessing.get_context("fork")


def _load_data_here() -> None:
    """A `DataLoader` gets no workers: one that is spawned would run the whole script, unguarded."""
    loader: Any = torch.utils.data.DataLoader
    loader._get_iterator = lambda self: single(_without_workers(self))
    single: Any = torch.utils.data.dataloader._SingleProcessDataLoaderIter


def _without_workers(loader: Any) -> Any:
    loader = copy.copy(loader)
    vars(loader).update(num_workers=0, timeout=0)
    return loader


def _note_where_threads_start() -> None:
    start = threading.Thread.start

    def noting_start(thread: threading.Thread) -> None:
        vars(thread)["slice_lines"] = _lines()
        start(thread)

    threading.Thread.start = noting_start  # type: ignore[method-assign, assignment]


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _lines() -> list[int]:
    """The lines of the slice that lead here, innermost first."""

    def behind(top: FrameType | None) -> list[int]:
        return [frame.f_lineno for frame in _outwards(top) if frame.f_code.co_filename == SLICE]

    return (
        behind(sys._getframe())
        or getattr(threading.current_thread(), "slice_lines", [])
        # On a GPU, hooks run in a thread of torch's, while the main one waits in `backward`.
        or behind(sys._current_frames().get(threading.main_thread().ident or 0))
    )


def _is_importing() -> bool:
    for frame in _outwards(sys._getframe()):
        if frame.f_code.co_filename == SLICE:
            return False
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return True
    return False
