"""Runs the benchmarks in turn. Exits 1 if a target is missed."""

import argparse
import platform
import sys

from benchmarks import (
    again,
    check,
    edits,
    growth,
    inputs,
    jobs,
    large,
    loops,
    memory,
    peers,
    startup,
)
from torchleaf.cli.checking.batch import available_cores

_PARTS = {
    part.__name__.removeprefix("benchmarks."): part
    for part in (check, again, loops, edits, startup, growth, memory, jobs, peers, large)
}

parser = argparse.ArgumentParser(
    "python -m benchmarks",
    description=__doc__,
    epilog="`python -m benchmarks.PART --help` says what a part measures, and lists its options.",
)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(_PARTS)}; default: all")
inputs.add_repositories(parser)
options = parser.parse_args()
names = options.parts or _PARTS
if unknown := set(names) - set(_PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
print(f"Python {platform.python_version()}, {platform.platform()}, {available_cores()} cores")
missed = [name for name in names if not _PARTS[name].main([])]
if options.repositories:
    real, more = ("check", "again", "loops"), ["--repositories", str(options.repositories)]
    missed += [f"{n} (repositories)" for n in names if n in real and not _PARTS[n].main(more)]
sys.exit(f"\nmissed: {', '.join(missed)}" if missed else 0)
