"""Raises audit events for the calls of torch and Python that write or connect without one."""

from __future__ import annotations

import functools
import multiprocessing.heap
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .policy import WRITING, is_own_host, located

# For each writer under `torch._C`: the position of the path, and its keyword.
_WRITERS = {
    "PyTorchFileWriter.__init__": (1, "file_name"),  # `torch.save`, `torch.export`, `torch.package`
    "ScriptModule.save": (1, "filename"),
    "ScriptModule._save_for_mobile": (1, "filename"),
    "ScriptFunction.save": (1, "filename"),
    "_save_jit_module": (1, ""),
    "_save_mobile_module": (1, ""),
    "_save_parameters": (1, ""),
    "_backport_for_mobile": (1, ""),
    "_backport_for_mobile_from_buffer": (1, ""),
    "_autograd._ProfilerResult.save": (1, ""),
    "_profiler._add_execution_trace_observer": (0, "output_file_name"),
    "_distributed_c10d.FileStore.__init__": (1, "file_name"),
}


def install() -> None:
    for name, (position, keyword) in _WRITERS.items():
        _before(torch._C, name, functools.partial(_writes, position, keyword))
    _before(torch._C, "_distributed_c10d.TCPStore.__init__", _joins)
    _before(torch, "from_file", _maps)
    _before(torch.UntypedStorage, "from_file", _maps, staticmethod)
    _before(os, "mkfifo", _makes_node)
    _before(os, "mknod", _makes_node)
    _before(os, "open", _opens)
    os.supports_dir_fd.add(os.open)
    _before(multiprocessing.util, "spawnv_passfds", _spawns)
    # Shared values then live in the folder, and not in /dev/shm.
    multiprocessing.heap.Arena._dir_candidates = []  # type: ignore[attr-defined]


def _before(
    owner: Any, dotted: str, announce: Callable[..., None], kind: Any = lambda function: function
) -> None:
    *parents, name = dotted.split(".")
    try:
        owner = functools.reduce(getattr, parents, owner)
        original = getattr(owner, name)
    except AttributeError:  # This build of torch lacks it.
        return

    @functools.wraps(original)
    def announced(*args: Any, **kwargs: Any) -> Any:
        announce(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, kind(announced))


def _write(path: object) -> None:
    if isinstance(path, (str, bytes, os.PathLike)):  # It may also be an open file.
        sys.audit("open", path, "w", os.O_WRONLY)


def _writes(position: int, keyword: str, /, *args: Any, **kwargs: Any) -> None:
    _write(args[position] if len(args) > position else kwargs.get(keyword))


def _maps(filename: object = None, shared: object = False, *_: Any, **__: Any) -> None:
    if shared:
        _write(filename)


def _makes_node(path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
    _write(located(path, dir_fd))


def _opens(path: Any, flags: int, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
    """Python's own event does not tell the folder that the name is under."""
    if dir_fd is not None and flags & WRITING:
        _write(located(path, dir_fd))


def _spawns(path: Any, args: Any, passfds: Any) -> None:
    sys.audit("os.posix_spawn", path, args, None)


def _joins(
    store: object,
    host_name: str = "",
    port: int = 0,
    world_size: object = None,
    is_master: bool = False,
    *_: Any,
    **__: Any,
) -> None:
    """The master of a process group connects only to itself."""
    if not (is_master and is_own_host(host_name)):
        sys.audit("socket.connect", store, (host_name, port))
