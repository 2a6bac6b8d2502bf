"""Ten times the input, as one file or as many: the CPU time and peak memory of `check`.

What an empty file costs is taken off both sizes, since a fixed cost would flatter the ratio.
The output is `json`, which lists fixes, and so verifies them.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks import inputs
from benchmarks.measures import TORCHLEAF, cost_of, verdict
from scripts.corpus import ROOT

TARGET = 12
_ROUNDS = 3


def _one_file(paths: list[Path], folder: Path, copies: int) -> None:
    (folder / "all.py").write_bytes(b"".join(path.read_bytes() for path in paths) * copies)


def _many_files(package: Path, folder: Path, copies: int) -> None:
    for copy in range(copies):
        shutil.copytree(package, folder / f"copy{copy}" / package.name)


def _cost(folder: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    cost = cost_of([*TORCHLEAF, "check", "--jobs", "1", "--output-format", "json"], folder)
    return cost.cpu, cost.megabytes


def _costs(fill: Callable[[Path, int], None]) -> list[tuple[float, ...]]:
    """The means for no, one and ten copies. They take turns, so that load falls on all alike."""
    runs: dict[int, list[tuple[float, float]]] = {0: [], 1: [], 10: []}
    with tempfile.TemporaryDirectory() as name:
        for copies in runs:
            (folder := Path(name, str(copies))).mkdir()
            (folder / "empty.py").touch()
            fill(folder, copies)
        for copies in (0, 1, 0, 1, 10) * _ROUNDS:
            runs[copies].append(_cost(Path(name, str(copies))))
    return [tuple(map(fmean, zip(*costs, strict=True))) for costs in runs.values()]


def main(arguments: Sequence[str]) -> bool:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    library = inputs.nearest(inputs.torch_files(inputs.corpus(["timm"])), 1000, 1)
    cases = ROOT / "tests" / "programs" / "cases"
    scripts, bugs = (sorted(cases.glob(f"*/*.{kind}.py")) for kind in ("ok", "bug"))
    [package] = inputs.top_folders(*inputs.corpus(["stable-baselines3"]))
    shapes = {
        f"one file, timm's {library[0].name}": partial(_one_file, library),
        "one file, the tests' correct scripts joined": partial(_one_file, scripts),
        "one file, the tests' wrong scripts joined": partial(_one_file, bugs),
        f"many files, {package.name}": partial(_many_files, package),
    }
    met = []
    for title, fill in shapes.items():
        (fixed_time, fixed_memory), (time, memory), (ten_time, ten_memory) = _costs(fill)
        print(f"{title}: {time:.2f} s, {memory:.0f} MB; ten: {ten_time:.2f} s, {ten_memory:.0f} MB")
        met += [
            verdict("  time", (ten_time - fixed_time) / (time - fixed_time), TARGET),
            verdict("  memory", (ten_memory - fixed_memory) / (memory - fixed_memory), TARGET),
        ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
