"""A cold `torchleaf check` with one job: CPU time, children included, over `ast.parse`.

It takes the corpus, or the repositories. Each is a new process, whose start counts.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measures import TORCHLEAF, Cost, cost_of, parse_seconds, verdict

LIBRARY_TARGET, RESEARCH_TARGET = 30, 60
_CHECKED = re.compile(r"^Found .* in ([\d,]+) files?\.$", re.MULTILINE)


def check(requirement: str, jobs: int = 1) -> Cost:
    """Raises unless it has checked as many files as the yardstick parses."""
    tops = inputs.top_folders(requirement)
    command = [*TORCHLEAF, "check", "--jobs", str(jobs), *(top.name for top in tops)]
    cost = cost_of(command, tops[0].parent)
    expected = f"{len(inputs.files_of(requirement)):,}"
    if _CHECKED.findall(cost.output) != [expected]:
        raise RuntimeError(f"{requirement} has {expected} files, but: {cost.output[-300:]}")
    return cost


def check_repository(root: Path) -> Cost:
    """A file that cannot be read gives status 2, and real repositories have some."""
    return cost_of([*TORCHLEAF, "check", "--jobs", "1"], root, (0, 1, 2))


def _compare(jobs: Sequence[tuple[str, list[Path], Callable[[], Cost]]], target: float) -> bool:
    """Each job has a name, the files that the yardstick parses, and its run."""
    print(f"\n{'check':<40}      lines  parse s  check s  ratio  peak MB")
    total_parse = total_check = 0.0
    for name, files, run in jobs:
        # Before and after, so that a change in load falls on both.
        before, cost, after = parse_seconds(files), run(), parse_seconds(files)
        parse = (before + after) / 2
        total_parse, total_check = total_parse + parse, total_check + cost.cpu
        print(
            f"{name:<40} {sum(map(inputs.line_count, files)):10,}",
            f"{parse:8.2f} {cost.cpu:8.2f} {cost.cpu / parse:6.1f} {cost.megabytes:8.0f}",
            flush=True,
        )
    print(f"{'all':<51} {total_parse:8.2f} {total_check:8.2f}")
    return verdict("check over ast.parse", total_check / total_parse, target)


def compare(requirements: Sequence[str]) -> bool:
    jobs = [(one, inputs.files_of(one), partial(check, one)) for one in requirements]
    return _compare(jobs, LIBRARY_TARGET)


def compare_repositories(roots: Sequence[Path]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [
            (
                root.name,
                inputs.programs([root], Path(tempfile.mkdtemp(dir=scratch))),
                partial(check_repository, root),
            )
            for root in roots
        ]
        return _compare(jobs, RESEARCH_TARGET)


def main(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: all")
    inputs.add_repositories(parser)
    options = parser.parse_args(arguments)
    if options.repositories:
        return compare_repositories(inputs.repositories(options.repositories, options.only))
    return compare(inputs.corpus(options.only))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
