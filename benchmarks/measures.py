"""The yardstick, `ast.parse`, and what a process costs."""

from __future__ import annotations

import ast
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

# -I: the working folder may hold fetched code, which must not be imported.
TORCHLEAF = [sys.executable, "-I", "-m", "torchleaf"]


class Cost(NamedTuple):
    cpu: float
    """Seconds of user and system time, with those of the children that it waited for."""
    wall: float
    megabytes: float
    """The peak of the largest one process."""
    output: str


def parse_seconds(paths: Iterable[Path]) -> float:
    """The CPU time of `ast.parse` alone: not of starting, reading files or freeing trees."""
    total = 0.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path in paths:
            data = path.read_bytes()
            start = time.process_time()
            try:
                tree = ast.parse(data)
            except SyntaxError:
                tree = None
            total += time.process_time() - start
            del tree
    return total


def cost_of(
    command: Sequence[str | Path], folder: Path, statuses: Sequence[int] = (0, 1), cache: str = ""
) -> Cost:
    """Runs a command to its end. A run that failed would be a false figure, so it raises.

    Unless `cache` names a folder, torchleaf starts with an empty cache.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryDirectory() as empty:
        variables = os.environ | {"TORCHLEAF_CACHE_DIR": cache or empty}
        start = time.perf_counter()
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read().decode(errors="replace")
    if child.returncode not in statuses:
        raise RuntimeError(f"{command[0]} exited with {child.returncode}:\n{text[-2000:]}")
    megabytes = usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    return Cost(usage.ru_utime + usage.ru_stime, wall, megabytes, text)


def p95(samples: Iterable[float]) -> float:
    ordered = sorted(samples)
    return ordered[math.ceil(0.95 * len(ordered)) - 1]


def verdict(what: str, figure: float, most: float) -> bool:
    """Prints how a figure stands to its target, and gives whether it meets it."""
    is_met = figure <= most
    print(f"{what}: {figure:.2f}, target at most {most:g}: {'met' if is_met else 'MISSED'}")
    return is_met
