"""From a keystroke to fresh hover and diagnostics in a library, and hover on unchanged text.

Of the files that import torch, it takes each corpus package's nearest to 1,000 lines, and the three
nearest to 5,000 in the corpus and transformers, leaving out any that is off by over a fifth.

A statement is typed below assignments that have a hover, so many versions do not parse. Each key
follows the last answer at once. Times are measured as in `loops`, in the same unit P.
"""

from __future__ import annotations

import argparse
import ast
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.client import Client, Position, position
from benchmarks.measures import p95, parse_seconds, verdict

EDIT_TARGET, UNCHANGED_TARGET = 25, 1
_TYPED = "z = torch.ones(3) * 2"
_HOVERS = 200
_GROUPS: dict[str, Callable[[], list[Path]]] = {
    "1000": lambda: [
        path
        for one in inputs.corpus()
        for path in inputs.nearest(inputs.torch_files([one]), 1000, 1)
    ],
    "5000": lambda: inputs.nearest(inputs.torch_files([*inputs.corpus(), inputs.LARGE]), 5000, 3),
}


class _Ratios(NamedTuple):
    hover: list[float]
    diagnostics: list[float]
    unchanged: list[float]


def _keystrokes(
    client: Client, uri: str, below: ast.stmt, answer: Callable[[Position], object]
) -> Iterator[float]:
    """Types a line and deletes it again. `answer` is given a place on the statement above."""
    line, above = below.end_lineno or below.lineno, position(below.lineno - 1, below.col_offset)
    edits = [(position(line, 0), position(line, 0), " " * below.col_offset + "\n")]
    for column, character in enumerate(_TYPED, below.col_offset):
        edits.append((position(line, column), position(line, column), character))
    edits.append((position(line, 0), position(line + 1, 0), ""))
    for edit in edits:
        start = client.cpu_seconds()
        client.edit(uri, *edit)
        answer(above)
        yield client.cpu_seconds() - start


def _measure(path: Path, places: int) -> tuple[float, _Ratios]:
    chance, nodes = random.Random(0), list(ast.walk(ast.parse(path.read_bytes())))
    statements = [
        node
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    ]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    parses, seconds = [], _Ratios([], [], [])
    with closing(Client(inputs.root_of(path))) as client:
        uri = client.open(path)
        client.wait_for_diagnostics(uri)
        chance.shuffle(statements)
        known = (
            one for one in statements if client.hover(uri, position(one.lineno - 1, one.col_offset))
        )
        for below in list(islice(known, places)):
            # In turn, so that a change in load falls on all three.
            parses += [parse_seconds([path]) for _ in range(5)]
            seconds.hover.extend(_keystrokes(client, uri, below, lambda at: client.hover(uri, at)))
            seconds.diagnostics.extend(
                _keystrokes(client, uri, below, lambda _: client.wait_for_diagnostics(uri))
            )
        for name in chance.choices(names, k=_HOVERS):
            start = client.cpu_seconds()
            client.hover(uri, position(name.lineno - 1, name.col_offset))
            seconds.unchanged.append(client.cpu_seconds() - start)
    parse = median(parses or [parse_seconds([path])])
    unit = parse * 1000 / inputs.line_count(path)
    return parse, _Ratios(*([one / unit for one in some] for some in seconds))


def _run_group(title: str, paths: list[Path], places: int) -> bool:
    print(f"\n{title:<58} lines  parse   edit to hover  diagnostics    unchanged")
    print(f"{'':<58}           ms   median    p95  median  p95  median  p95")
    pooled = _Ratios([], [], [])
    for path in paths:
        parse, ratios = _measure(path, places)
        if not ratios.hover:  # It binds no tensor.
            continue
        name = path.relative_to(inputs.root_of(path)).as_posix()[-58:]
        print(
            f"{name:<58} {inputs.line_count(path):5} {parse * 1000:6.1f}",
            f"{median(ratios.hover):8.1f} {p95(ratios.hover):6.1f}",
            f"{median(ratios.diagnostics):6.1f} {p95(ratios.diagnostics):5.1f}",
            f"{median(ratios.unchanged):6.2f} {p95(ratios.unchanged):5.2f}",
            flush=True,
        )
        for everything, some in zip(pooled, ratios, strict=True):
            everything.extend(some)
    print(f"edit to diagnostics: median {median(pooled.diagnostics):.0f}")
    met = [
        verdict("edit to hover, p95 of all", p95(pooled.hover), EDIT_TARGET),
        verdict("hover on unchanged text, p95 of all", p95(pooled.unchanged), UNCHANGED_TARGET),
    ]
    return all(met)


def main(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", help=f"{', '.join(_GROUPS)} or a path; default: all")
    parser.add_argument("--places", type=int, default=4, help="how many lines to type in a file")
    options = parser.parse_args(arguments)
    met = [
        _run_group(one, _GROUPS[one](), options.places)
        if one in _GROUPS
        else _run_group("", [Path(one).resolve()], options.places)
        for one in options.what or _GROUPS
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
