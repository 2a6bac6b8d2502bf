"""Which audit events a slice may not cause. A check gives the deed in words, or None to allow."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_STREAM = re.compile(r"/dev/(null|zero|stdout|stderr|tty|fd/[12])|nul")
_LEAVES_NO_DATABASE = re.compile(r"|:memory:|file:(:memory:.*|.*[?&]mode=(ro|memory)\b.*)")
_MAY_START = re.compile(
    r"multiprocessing\.popen_fork"  # A DataLoader's workers, which inherit the guard.
    r"|platform|ctypes\.util"  # These only ask the system about itself.
    r"|(torch\._inductor|triton)\..*"  # The compilers behind `torch.compile`.
)
_GPU_QUERY = re.compile(r"nvidia-smi( (--query-[\w=,.-]+|--format=[\w,]+|-L))*")  # As Accelerate's.
_PLUMBING = re.compile(rf"os|subprocess|tempfile|{re.escape(__package__ or '')}(\..*)?")
_OWN_HOSTS = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::", socket.gethostname())


class Policy:
    def __init__(self, folders: list[str]) -> None:
        self._folders = tuple(os.path.normcase(folder) + os.sep for folder in folders)
        entry, change = self._entry, partial(self._file, "change")
        self.checks: dict[str, Callable[..., str | None]] = {
            "open": self._open,
            "sqlite3.connect": self._database,
            "os.truncate": lambda path, _: self._file("truncate", path),
            "os.mkdir": self._make_folder,
            "os.remove": partial(entry, "remove"),
            "os.rmdir": partial(entry, "remove"),
            "shutil.rmtree": partial(entry, "remove"),
            "os.rename": lambda old, new, old_at, new_at: (
                entry("rename", old, old_at) or entry("write", new, new_at)
            ),
            # A write to a hard link would change the file outside.
            "os.link": lambda old, new, old_at, new_at: (
                self._file("link to", old, old_at) or entry("create", new, new_at)
            ),
            "os.symlink": lambda _, new, at: entry("create", new, at),
            **dict.fromkeys(
                ("os.chmod", "os.chown", "os.utime"), lambda path, *rest: change(path, rest[-1])
            ),
            **dict.fromkeys(
                ("os.chflags", "os.setxattr", "os.removexattr"), lambda path, *_: change(path)
            ),
            "subprocess.Popen": _start,
            "os.exec": _start,
            "os.posix_spawn": _start,
            "os.system": _start,
            "os.fork": _start,
            "os.forkpty": _start,
            "os.startfile": _start,
            "_winapi.CreateProcess": lambda program, line, _: _start(program or line),
            "os.kill": _signal,
            "os.killpg": _signal,
            "socket.connect": self._connect,
            "socket.sendto": self._connect,
            "socket.sendmsg": self._connect,
            "socket.bind": self._bind,
            "socket.getaddrinfo": _look_up,
            "socket.gethostbyname": _look_up,
            "socket.gethostbyaddr": _look_up,
            "socket.getnameinfo": lambda address: _look_up(address[0]),
        }

    def _outside(self, verb: str, real: str) -> str | None:
        is_inside = (os.path.normcase(real) + os.sep).startswith(self._folders)
        return None if is_inside else f"{verb} {_quoted(real)}"

    def _file(self, verb: str, path: Any, at: int | None = None) -> str | None:
        """For a call that acts on what a link points to."""
        return self._outside(verb, os.path.realpath(located(path, at)))

    def _entry(self, verb: str, path: Any, at: int | None = None) -> str | None:
        """For a call that acts on a link itself."""
        parent, name = os.path.split(located(path, at).rstrip(os.sep))
        return self._outside(verb, os.path.normpath(os.path.join(os.path.realpath(parent), name)))

    def _open(self, path: Any, mode: str | None, flags: int) -> str | None:
        if isinstance(path, int) or not flags & WRITING or _STREAM.fullmatch(os.fsdecode(path)):
            return None
        return self._file("write", path)

    def _database(self, path: Any) -> str | None:
        name = os.fsdecode(path)
        if _LEAVES_NO_DATABASE.fullmatch(name):
            return None
        return self._file("write", re.sub(r"^file:([^?]*).*", r"\1", name))

    def _make_folder(self, path: Any, mode: int, at: int) -> str | None:
        # One that exists is left to fail by itself, which `exist_ok=True` relies on.
        return None if os.path.lexists(located(path, at)) else self._entry("create", path, at)

    def _connect(self, _: object, address: Any) -> str | None:
        if address is None:  # It sends on a socket that is already connected.
            return None
        if isinstance(address, tuple):
            return f"connect to {_quoted(':'.join(map(str, address[:2])))}"
        name = os.fsdecode(address)
        if name.startswith("\0"):  # Older Pythons name the sockets of multiprocessing so.
            return None if name.startswith("\0listener-") else f"connect to {_quoted(name[1:])}"
        return self._file("connect to", name)

    def _bind(self, _: object, address: Any) -> str | None:
        is_file = not isinstance(address, tuple) and os.fsdecode(address)[:1] not in ("", "\0")
        return self._entry("create", address) if is_file else None


def located(path: Any, at: int | None = None) -> str:
    """The full path of a descriptor, or of a name under the folder that is open as `at`."""
    if not isinstance(path, int):
        name = os.fsdecode(path)
        if os.path.isabs(name):
            return name
        return os.path.join(os.getcwd() if at is None or at < 0 else located(at), name)
    if sys.platform == "win32":  # It cannot say, and to open a file for writing was judged before.
        return os.path.join(tempfile.gettempdir(), str(path))
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(path, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{path}")


def is_own_host(host: object) -> bool:
    return (host.decode() if isinstance(host, bytes) else host) in _OWN_HOSTS


def _look_up(host: object, *_: object) -> str | None:
    return None if is_own_host(host) else f"look up the host {_quoted(str(host))}"


def _start(program: Any = None, arguments: Any = (), *_: object) -> str | None:
    words = " ".join(map(str, arguments)) if isinstance(arguments, (list, tuple)) else arguments
    if _MAY_START.fullmatch(_asker()) or _GPU_QUERY.fullmatch(str(words)):
        return None
    program = program or arguments or None  # On Windows, `subprocess` gives only a command line.
    if program is None:
        return "fork its process"
    is_shell = isinstance(arguments, list) and arguments[:2] == ["/bin/sh", "-c"]
    command = arguments[-1] if is_shell else located(program) if type(program) is int else program
    # Only the program is named, as its arguments may hold a secret.
    return f"start {_quoted(os.fsdecode(command).strip().partition(' ')[0])}"


def _signal(process: int, number: int) -> str | None:
    if sys.platform == "win32":
        return None if process == os.getpid() else f"signal the process {process}"
    with contextlib.suppress(ProcessLookupError):
        if number and (process < 0 or os.getsid(process) != os.getsid(0)):
            return f"signal the process {process}"
    return None


def _asker() -> str:
    """The module that is behind the present event."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and _PLUMBING.fullmatch(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


def _quoted(text: str) -> str:
    return "`{}`".format(text[:300].partition("\n")[0].replace("`", "'"))
