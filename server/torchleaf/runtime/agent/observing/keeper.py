"""A small process between torchleaf and the script. Whatever ends it, it ends all the others first.

It writes an empty line at each tick, which fails once torchleaf has gone or has stopped listening.
Its last line is the script's exit status.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys

from .. import system

_TICK = 0.05


def main(start: str, folder: str) -> None:
    """`start` is the program that becomes the script."""
    signals: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))
    system.adopt_orphans()
    # Away from the terminal's Ctrl-C, since many scripts answer that by saving.
    child = subprocess.Popen(
        [sys.executable, "-c", start, *sys.argv[1:]],
        stdout=2,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    try:
        while not signals and child.poll() is None:
            os.write(1, b"\n")
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_TICK)
        os.write(1, f"{'' if signals else child.returncode}\n".encode())
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True)
        system.end_all(child)
