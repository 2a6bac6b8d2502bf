"""Keeps torch loaded, and forks for each attempt. It never runs a kernel or asks for a device.

After either, a fork would hang or be refused its GPU.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NoReturn

MARK = "torchleaf-agent "
"""Starts each message, as a login script may print to the same stream."""
_TICK = 0.1
_MOST_OUTPUT = 8 << 20
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def serve(first: dict[str, Any] | None, idle_seconds: float) -> NoReturn:
    """Answers `first` and ends; without it, answers the lines of standard input until idle."""
    channel = os.dup(1)
    os.dup2(2, 1)
    try:
        if refusal := _prepare():
            _send(channel, {"refused": refusal})
        else:
            _on_signals(_leave)
            _send(channel, {"python": sys.executable})
            for request in [first] if first else _requests(idle_seconds):
                _send(channel, _supervise(request, channel))
    except (BrokenPipeError, KeyboardInterrupt, SystemExit):
        pass
    os._exit(0)  # Unloading torch takes half a second.


def _on_signals(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, handler)


def _leave(*_: object) -> None:
    _on_signals(signal.SIG_IGN)  # A second signal must not cut the cleaning up short.
    sys.exit(1)


def _prepare() -> str | None:
    if not hasattr(os, "fork"):
        return f"{sys.executable} cannot fork; on Windows, use --launcher 'wsl python3'"
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    try:
        import torch
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            return f"torch is not installed for {sys.executable}; choose another with --python"
        return f"torch does not load in {sys.executable}: {error}"
    try:
        import torch._dynamo  # Every optimizer imports it, which takes as long as torch itself.

        from . import attempt  # noqa: F401
    except (AttributeError, ImportError) as error:
        return f"cannot probe with torch {torch.__version__} in {sys.executable}: {error}"
    if sys.platform == "linux":
        # What a slice starts in a session of its own then comes back here, and can be ended.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return None


def _send(channel: int, message: dict[str, Any]) -> None:
    data = f"\n{MARK}{json.dumps(message)}\n".encode()
    while data:
        data = data[os.write(channel, data) :]


def _requests(idle_seconds: float) -> Iterator[dict[str, Any]]:
    # A request is sent only when the worker is ready, so none can hide in the buffer.
    while select.select([0], [], [], idle_seconds)[0] and (line := sys.stdin.buffer.readline()):
        yield json.loads(line)


def _supervise(request: dict[str, Any], channel: int) -> dict[str, Any]:
    scratch = tempfile.mkdtemp(prefix="torchleaf-")
    (replies, reply_end), (output, output_end) = os.pipe(), os.pipe()
    child = os.fork()
    if child == 0:
        for unused in (channel, replies, output):
            os.close(unused)
        _become_attempt(request, scratch, reply_end, output_end)
    try:
        os.close(reply_end)
        os.close(output_end)
        return _wait(request, child, replies, output, channel)
    finally:
        _end_all(child)
        os.close(replies)
        os.close(output)
        shutil.rmtree(scratch, ignore_errors=True)


def _become_attempt(request: dict[str, Any], scratch: str, replies: int, output: int) -> NoReturn:
    import resource  # Windows has none, and the server imports this module too.
    import traceback

    from .attempt import attempt

    def send(message: dict[str, Any]) -> None:
        if os.getpid() == me or "denial" in message:  # The slice may have forked.
            os.write(replies, json.dumps(message).encode() + b"\n")

    me = os.getpid()
    try:
        os.setsid()
        _on_signals(signal.SIG_DFL)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.chdir(scratch)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        attempt(request, send)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _wait(
    request: dict[str, Any], child: int, replies: int, output: int, channel: int
) -> dict[str, Any]:
    answer: dict[str, Any] = {"denials": []}
    received, printed, tail = b"", 0, b""
    status: int | None = None
    now = time.monotonic()
    deadline, next_tick = now + request["seconds"], now + _TICK
    base, streams = _megabytes(os.getpid()), [replies, output]
    while True:
        ready = select.select(streams, [], [], _TICK if streams else 0.005)[0]
        for stream in ready:
            data = os.read(stream, 1 << 16)
            if not data:
                streams.remove(stream)
            elif stream == replies:
                received += data
            else:
                printed, tail = printed + len(data), (tail + data)[-400:]
        *lines, received = received.split(b"\n")
        for line in lines:
            message = json.loads(line)
            if denial := message.get("denial"):
                if denial not in answer["denials"]:
                    answer["denials"].append(denial)
                # Packages try all sorts of things as they load, and most can do without.
                if denial["importing"]:
                    continue
                return {**answer, "stopped": "guard"}
            answer.update(message)
            if "backend" not in message:
                return answer
        if status is not None and replies not in ready:
            last = tail.decode(errors="replace").strip().rpartition("\n")[2]
            return {**answer, "stopped": "crash", "status": status, "last_line": last}
        # One more round follows its end, for what it wrote just before.
        if status is None and (ended := os.waitpid(child, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
        if printed > _MOST_OUTPUT:
            return {**answer, "stopped": "output"}
        if (now := time.monotonic()) > deadline:
            return {**answer, "stopped": "time"}
        if now > next_tick:
            next_tick = now + _TICK
            _send(channel, {})  # It fails once nobody listens, also through ssh.
            if _megabytes(child) - base > request["memory"]:
                return {**answer, "stopped": "memory"}


def _megabytes(process: int) -> int:
    with contextlib.suppress(OSError, ValueError, IndexError):
        if sys.platform == "linux":
            with open(f"/proc/{process}/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        listing = subprocess.run(["ps", "-o", "rss=", "-p", str(process)], capture_output=True)
        return int(listing.stdout) >> 10
    return 0


def _end_all(child: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        if not os.waitpid(child, os.WNOHANG)[0]:
            os.kill(child, signal.SIGKILL)  # It may not have made its group yet.
            os.waitpid(child, 0)
    while orphans := _children():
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
