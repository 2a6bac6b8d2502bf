"""What each operating system offers for measuring, limiting and ending processes."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import subprocess
import sys
from typing import Protocol

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MAY_QUERY = 0x1000


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def kill(self) -> None: ...

    def wait(self) -> int: ...


class Fork:
    """Forks. In the child, `pid` is 0."""

    def __init__(self) -> None:
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            os.setsid()

    def poll(self, flags: int | None = None) -> int | None:
        if self._status is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG if flags is None else flags)
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        return self.poll(0) or 0


def adopt_orphans() -> None:
    """What a slice starts in a session of its own then comes back here, and can be ended."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def detach() -> None:
    """For an attempt: it dies with its worker, and leaves no core file."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def limit_memory(allowed: int) -> None:
    """Makes a large allocation fail at once, before it is filled. Only Linux counts `mmap` in."""
    if sys.platform == "linux":
        import resource

        with open("/proc/self/statm") as file:
            used = int(file.read().split()[5]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = used + (allowed << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))


def megabytes(process: int) -> int:
    """Its resident memory."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        if sys.platform == "linux":
            with open(f"/proc/{process}/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        if sys.platform == "win32":
            kernel = ctypes.windll.kernel32
            handle = ctypes.c_void_p(kernel.OpenProcess(_MAY_QUERY, False, process))
            counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS; [2] is the working set.
            kernel.K32GetProcessMemoryInfo(handle, counters, ctypes.sizeof(counters))
            kernel.CloseHandle(handle)
            return int(counters[2]) >> 20
        listing = subprocess.run(["ps", "-o", "rss=", "-p", str(process)], capture_output=True)
        return int(listing.stdout) >> 10
    return 0


def end_all(child: Process) -> None:
    """On Windows the guard lets it start nothing, so there is only the child itself."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()  # It may not have made its group yet.
    child.wait()
    while sys.platform == "linux" and (orphans := _children()):
        for orphan in orphans:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
            with contextlib.suppress(OSError):
                os.waitpid(orphan, 0)


def _children() -> list[int]:
    """On Linux. Asking first whether there are any spares a search of all processes."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return []
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.split("/")[2]))
    return found
