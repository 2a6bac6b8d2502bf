"""Other checkers beside torchleaf, on one package: CPU time with one job, over `ast.parse`.

They are installed in `.venv-peers`, without torch. They look for other things than torchleaf does.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import inputs
from benchmarks.check import check
from benchmarks.measures import Cost, cost_of, parse_seconds
from scripts.corpus import ROOT

_PINS = Path(__file__).with_suffix(".txt")
_HOME = ROOT / ".venv-peers"
_OPTIONS = {
    "torch-preflight": ["check", "--jobs", "1"],
    "torchfix": ["--jobs", "1"],
    "ruff": ["check", "--isolated", "--no-cache", "--no-respect-gitignore"],
    # It has no option for jobs. Git ignores the corpus, and so would ty.
    "ty": ["check", "--no-respect-ignore-files", "--python", str(_HOME)],
}


def _install() -> None:
    if not _HOME.exists():
        subprocess.run([sys.executable, "-m", "venv", _HOME], check=True)
    subprocess.run([_HOME / "bin" / "pip", "install", "--quiet", "-r", _PINS], check=True)


def main(arguments: Sequence[str]) -> bool:
    """There is no target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?", default="captum", help="default: captum")
    [requirement] = inputs.corpus([parser.parse_args(arguments).package])
    _install()
    files, tops = inputs.files_of(requirement), inputs.top_folders(requirement)

    def show(name: str, cost: Cost) -> None:
        ratio = cost.cpu / parse_seconds(files)
        print(f"{name:<34} {cost.cpu:7.2f} {ratio:6.1f} {cost.megabytes:8.0f}", flush=True)

    print(f"\n{requirement:<34}   CPU s  ratio  peak MB")
    show("torchleaf", check(requirement))
    for pin in _PINS.read_text(encoding="utf-8").split():
        name = inputs.name_of(pin)
        command = [str(_HOME / "bin" / name), *_OPTIONS[name], *(top.name for top in tops)]
        show(pin, cost_of(command, tops[0].parent))
    return True


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
