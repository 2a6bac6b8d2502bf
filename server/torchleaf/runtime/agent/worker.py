"""Runs each attempt in a process of its own, and holds it to its limits.

On Linux the worker keeps torch loaded, and forks. It never runs a kernel or asks for a device, as a
fork would then hang or be refused its GPU. Windows has no fork, and on macOS Metal aborts after
one, so there each attempt starts Python anew.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from . import system

MARK = "torchleaf-agent "
"""Starts each message, as a login script may print to the same stream."""
READ_PROGRAM = "import sys; exec(eval(sys.stdin.buffer.readline()))"
"""For `python -c`. It imports no file, since the working folder may hold a `json.py`."""
_TICK = 0.1
_MOST_OUTPUT = 8 << 20
_LOAD_SECONDS = 300

Message = dict[str, Any]


def serve(loader: str, first: Message | None, idle_seconds: float, may_fork: bool) -> NoReturn:
    """Answers `first` and ends; without it, answers the lines of standard input until idle.

    `loader` is source that imports this module as `worker`.
    """
    channel = _take_output()
    forks = may_fork and sys.platform == "linux"
    try:
        if refusal := forks and _load_torch():
            _send(channel, {"refused": refusal})
        else:
            system.adopt_orphans()
            _on_signals(_leave)
            _send(channel, {"python": sys.executable})
            for request in [first] if first else _requests(idle_seconds):
                _send(channel, _supervise(request, channel, None if forks else loader))
    except (OSError, KeyboardInterrupt, SystemExit):
        pass
    os._exit(0)  # Unloading torch takes half a second.


def _take_output() -> int:
    """Gives what was standard output. Whatever is printed from now on goes to standard error."""
    channel = os.dup(1)
    os.dup2(2, 1)
    return channel


def _close_input() -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _on_signals(handler: Any) -> None:
    for name in ("SIGTERM", "SIGHUP", "SIGINT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), handler)


def _leave(*_: object) -> None:
    _on_signals(signal.SIG_IGN)  # A second signal must not cut the cleaning up short.
    sys.exit(1)


def _load_torch() -> str | None:
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # No import may start CUDA before a fork.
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
    with contextlib.suppress(Exception):  # Only an attempt that needs it says that it is broken.
        from . import simulation  # noqa: F401
    return None


def _send(channel: int, message: Message) -> None:
    data = f"\n{MARK}{json.dumps(message)}\n".encode()
    while data:
        data = data[os.write(channel, data) :]


def _requests(idle_seconds: float) -> Iterator[Message]:
    while True:
        timer = threading.Timer(idle_seconds, os._exit, [0])
        timer.start()
        line = sys.stdin.buffer.readline()
        timer.cancel()
        timer.join()  # No thread may run during a fork.
        if not line:
            return
        yield json.loads(line)


def _supervise(request: Message, channel: int, loader: str | None) -> Message:
    with contextlib.ExitStack() as cleanup:
        scratch = tempfile.mkdtemp(prefix="torchleaf-")
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        (replies, reply_end), (output, output_end) = os.pipe(), os.pipe()
        child: system.Process
        if loader is None:
            child = system.Fork()
            if child.pid == 0:
                for unused in (channel, replies, output):
                    os.close(unused)
                _close_input()
                os.dup2(output_end, 1)
                os.dup2(output_end, 2)
                _become_attempt(request, scratch, reply_end, forked=True)
        else:
            child = _spawn(
                f"{loader}worker.arrive({request!a}, {scratch!a})", reply_end, output_end
            )
        chunks: queue.SimpleQueue[tuple[bool, bytes]] = queue.SimpleQueue()
        for stream in (replies, output):
            reader = threading.Thread(target=_read, args=(stream, stream == replies, chunks))
            reader.start()
            cleanup.callback(reader.join, 1)
        cleanup.callback(system.end_all, child)
        os.close(reply_end)
        os.close(output_end)
        return _wait(request, child, chunks, channel)


def _spawn(program: str, replies: int, output: int) -> system.Process:
    child = subprocess.Popen(
        [sys.executable, "-c", READ_PROGRAM],
        stdin=subprocess.PIPE,
        stdout=replies,
        stderr=output,
        start_new_session=True,
    )
    assert child.stdin is not None
    with contextlib.suppress(OSError):  # It has ended, which shows when it is waited for.
        child.stdin.write(f"{program!a}\n".encode())
        child.stdin.flush()
    return child


def arrive(request: Message, scratch: str) -> NoReturn:
    """Where an attempt starts that is no fork."""
    replies, lifeline = _take_output(), os.dup(0)
    _close_input()  # On Windows, any use of it would wait for the thread that reads the lifeline.
    os.environ.update(request["environment"])  # Torch reads some of it as it loads.
    if refusal := _load_torch():
        _send(replies, {"refused": refusal, "done": True})
        os._exit(0)

    def end_with_worker() -> None:
        os.read(lifeline, 1)
        os.chdir(os.path.dirname(scratch))
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=end_with_worker, daemon=True).start()
    _become_attempt(request, scratch, replies, forked=False)


def _become_attempt(request: Message, scratch: str, replies: int, forked: bool) -> NoReturn:
    from .attempt import attempt

    def send(message: Message) -> None:
        if os.getpid() == me or "denial" in message:  # The slice may have forked.
            _send(replies, message)

    me = os.getpid()
    try:
        _on_signals(signal.SIG_DFL)
        system.detach()
        os.chdir(scratch)
        send({"loaded": [me, system.megabytes(me)]})
        attempt(request, send, forked)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _read(stream: int, is_reply: bool, chunks: queue.SimpleQueue[tuple[bool, bytes]]) -> None:
    total = 0
    while data := os.read(stream, 1 << 16):
        if (total := total + len(data)) < 2 * _MOST_OUTPUT:
            chunks.put((is_reply, data))
    os.close(stream)


def _wait(
    request: Message,
    child: system.Process,
    chunks: queue.SimpleQueue[tuple[bool, bytes]],
    channel: int,
) -> Message:
    answer: Message = {"denials": []}
    received, printed, tail = b"", 0, b""
    status: int | None = None
    loaded: list[int] = []
    now = time.monotonic()
    deadline, next_tick = now + _LOAD_SECONDS, now + _TICK
    while True:
        try:
            is_reply, data = chunks.get(timeout=_TICK)
        except queue.Empty:
            if status is not None:  # A whole wait after its end has brought nothing more.
                last = tail.decode(errors="replace").strip().rpartition("\n")[2]
                return {**answer, "stopped": "crash", "status": status, "last_line": last}
            is_reply, data = False, b""
        if is_reply:
            received += data
        else:
            printed, tail = printed + len(data), (tail + data)[-400:]
        *lines, received = received.split(b"\n")
        for line in lines:
            message = json.loads(line[len(MARK) :]) if line.startswith(MARK.encode()) else {}
            if "loaded" in message:
                loaded, deadline = message["loaded"], time.monotonic() + request["seconds"]
            elif denial := message.get("denial"):
                if denial not in answer["denials"]:
                    answer["denials"].append(denial)
                # Packages try all sorts of things as they load, and most can do without.
                if not denial["importing"]:
                    return {**answer, "stopped": "guard"}
            else:
                answer.update(message)
                if "done" in message:
                    return answer
        if status is None:
            status = child.poll()
        if printed > _MOST_OUTPUT:
            return {**answer, "stopped": "output"}
        if (now := time.monotonic()) > deadline:
            return {**answer, "stopped": "time" if loaded else "loading"}
        if now > next_tick:
            next_tick = now + _TICK
            _send(channel, {})  # It fails once nobody listens, also through ssh.
            if loaded and system.megabytes(loaded[0]) - loaded[1] > request["memory"]:
                return {**answer, "stopped": "memory"}
