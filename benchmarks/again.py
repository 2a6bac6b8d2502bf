"""The same `torchleaf check` again, from the cache: CPU time, start included, over `ast.parse`.

A first run fills an empty cache. The figure is the median of five more, whose output must be the
same. Each is set beside a parse of the same files and of the notebooks' cells.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks import inputs
from benchmarks.measures import TORCHLEAF, cost_of, parse_seconds, verdict

TARGET = 1.5
_RUNS = 5
_Job = tuple[str, Path, list[Path]]
"""A name, the working folder, and the folders to check."""


def compare(title: str, jobs: Sequence[_Job]) -> bool:
    print(f"\n{title:<40}      lines  parse s   cold s  again s  ratio")
    total_parse = total_again = 0.0
    for name, folder, tops in jobs:
        names = [str(top.relative_to(folder)) for top in tops]
        command = [*TORCHLEAF, "check", "--jobs", "1", *names]
        with tempfile.TemporaryDirectory() as cache:
            files = inputs.programs(tops, Path(cache))
            cold = cost_of(command, folder, (0, 1, 2), cache)
            runs = [
                (parse_seconds(files), cost_of(command, folder, (0, 1, 2), cache))
                for _ in range(_RUNS)
            ]
            lines = sum(map(inputs.line_count, files))
        if any(cost.output != cold.output for _, cost in runs):
            raise RuntimeError(f"{name}: the cache has changed the output")
        parse, again = median(run[0] for run in runs), median(run[1].cpu for run in runs)
        total_parse, total_again = total_parse + parse, total_again + again
        figures = f"{lines:10,} {parse:8.2f} {cold.cpu:8.2f} {again:8.2f} {again / parse:6.1f}"
        print(f"{name:<40} {figures}", flush=True)
    return verdict(f"{title} over ast.parse", total_again / total_parse, TARGET)


def main(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: all")
    inputs.add_repositories(parser)
    options = parser.parse_args(arguments)
    if options.repositories:
        found = inputs.repositories(options.repositories, options.only)
        return compare("check again, repositories", [(one.name, one, [one]) for one in found])
    tops = {one: inputs.top_folders(one) for one in inputs.corpus(options.only)}
    return compare("check again", [(one, tops[one][0].parent, tops[one]) for one in tops])


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
