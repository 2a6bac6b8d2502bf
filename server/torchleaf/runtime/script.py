"""Runs a whole script on the simulated GPUs, in a child of the user's interpreter."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchleaf.runtime.errors import ProbeError

_AGENT = Path(__file__).parent / "agent" / "__init__.py"

# Loads the agent by its path, so that nothing installed beside torchleaf becomes importable.
# It is run again in each process that `multiprocessing` spawns.
_LOAD_PACKAGE = f"""\
import importlib.util, sys
spec = importlib.util.spec_from_file_location("_torchleaf_agent", {str(_AGENT)!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
"""
# `-c` puts the working folder on the path, where `python script` does not.
_DROP_WORKING_FOLDER = "import sys\nif sys.path[0] == '': del sys.path[0]\n"
MOST_GPUS = 64

# Finds torch without importing it, which would take seconds.
_INSPECT = f"""{_DROP_WORKING_FOLDER}
if sys.version_info < (3, 9):
    print("old")
else:
    import importlib.util
    print("ready" if importlib.util.find_spec("torch") else "no-torch")
"""
_INSPECT_SECONDS = 60


def loader_of(module: str) -> str:
    """Source that imports a module of the agent."""
    package, _, name = f"_torchleaf_agent.{module}".rpartition(".")
    return f"{_LOAD_PACKAGE}from {package} import {name}\n"


def program(module: str, function: str, *args: object) -> str:
    """For `python -c`: calls a function of the agent."""
    name = module.rpartition(".")[2]
    return f"{_DROP_WORKING_FOLDER}{loader_of(module)}{name}.{function}(*{args!r})"


def run_script(python: str, script: str, args: Sequence[str], gpus: int = 2) -> int:
    """Do what `python script args...` does, with simulated GPUs. Returns its exit status.

    As in a shell, a script that a signal kills gives 128 plus the signal's number.
    """
    check_script(script)
    check_interpreter(python)
    start = program("script", "main", loader_of("script"), gpus)
    with subprocess.Popen([python, "-c", start, script, *args]) as child, _signals_for(child):
        status = child.wait()
    return status if status >= 0 else 128 - status


def check_script(script: str) -> None:
    if not os.path.exists(script):
        raise ProbeError(f"cannot run {script}: no such file")
    if os.path.isdir(script):
        raise ProbeError(f"cannot run {script}: it is a folder, not a script")
    if not os.access(script, os.R_OK):
        raise ProbeError(f"cannot run {script}: permission denied")


def check_interpreter(python: str) -> None:
    try:
        output = subprocess.run(
            [python, "-c", _INSPECT],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_INSPECT_SECONDS,
        ).stdout
    except OSError as error:
        raise ProbeError(f"cannot start the interpreter {python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ProbeError(f"{python} did not start within {_INSPECT_SECONDS} s") from None
    match output.split()[-1:]:
        case [b"ready"]:
            return
        case [b"no-torch"]:
            raise ProbeError(f"torch is not installed for {python}; choose another with --python")
        case [b"old"]:
            raise ProbeError(f"{python} is too old: the simulated GPUs need Python 3.9 or later")
        case _:
            raise ProbeError(f"{python} is not a working Python interpreter")


@contextmanager
def _signals_for(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Leave it to the script what a signal means."""

    def handle(number: int, frame: object) -> None:
        # The terminal sends Ctrl-C to the child too, and a second one would cut its cleanup short.
        if number != signal.SIGINT:
            child.send_signal(number)

    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread may set handlers.
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
