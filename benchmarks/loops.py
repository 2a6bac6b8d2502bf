"""From an edit in a real training loop to a fresh hover, in the server's own process.

It takes one script from each repository, or else YOLOv5's. In the innermost loop that calls
`backward`, it picks assignments whose names have a hover, and for each does two things:

- It types `z = NAME * 2` below, ten keys a second. After each key it hovers on `z`, or on `NAME`
  while `z` has no value yet.
- It puts the assigned value between brackets, so that it must run again, and hovers on `NAME`.

An answer's time is all the CPU time that the server uses meanwhile, so that other load on the
machine counts little. Linux only. The unit, P, is that of `ast.parse` on 1,000 lines of these
scripts.
"""

from __future__ import annotations

import argparse
import ast
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.client import Client, Position, position
from benchmarks.measures import p95, parse_seconds, verdict
from scripts.plant import calls, scripts

TARGET, MEDIAN_TARGET = 25, 5
_KEY_SECONDS = 0.1


class _Times(NamedTuple):
    typed: list[float]
    changed: list[float]
    diagnostics: list[float]
    """From the edit that restores the text to its findings, which takes a full analysis."""
    empty: list[float]
    """Those of the first two kinds that gave no hover."""


def _assignments(tree: ast.Module) -> list[ast.Assign]:
    backward = {node for node, _ in calls(tree, "backward")}
    loops = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.For | ast.While) and not backward.isdisjoint(ast.walk(node))
    ]
    inside = ast.walk(loops[-1]) if loops else ()
    found = (node for node in inside if isinstance(node, ast.Assign))
    return [node for node in found if isinstance(_name(node), ast.Name)]


def _name(node: ast.Assign) -> ast.expr:
    """Of several, the last, as in `logits, loss = model(x, y)`."""
    target = node.targets[0]
    return target.elts[-1] if isinstance(target, ast.Tuple) and target.elts else target


def _start(node: ast.stmt | ast.expr) -> Position:
    return position(node.lineno - 1, node.col_offset)


def _keys(node: ast.Assign) -> Iterator[tuple[Position, str, Position]]:
    """Each key's place and text, and where to hover."""
    line, column, name = node.end_lineno or 0, node.col_offset, ast.unparse(_name(node))
    yield position(line, 0), " " * column + "\n", _start(_name(node))
    text, valued = f"z = {name} * 2", (f"z = {name}", f"z = {name} ", f"z = {name} * 2")
    for done, key in enumerate(text):
        on = position(line, column) if text[: done + 1] in valued else _start(_name(node))
        yield position(line, column + done), key, on


def _edit_at(client: Client, uri: str, node: ast.Assign, text: str, times: _Times) -> None:
    def hover(since: float, on: Position, kind: list[float]) -> None:
        is_empty = not client.hover(uri, on)
        kind.append(client.cpu_seconds() - since)
        times.empty.extend(kind[-1:] * is_empty)
        time.sleep(max(0, _KEY_SECONDS - kind[-1]))

    def restore() -> None:
        start = client.cpu_seconds()
        client.edit(uri, position(0, 0), position(10**6, 0), text)
        client.wait_for_diagnostics(uri)
        times.diagnostics.append(client.cpu_seconds() - start)
        time.sleep(5 * _KEY_SECONDS)

    for place, key, on in _keys(node):
        start = client.cpu_seconds()
        client.edit(uri, place, place, key)
        hover(start, on, times.typed)
    restore()
    start, value = client.cpu_seconds(), node.value
    end = position((value.end_lineno or 0) - 1, value.end_col_offset or 0)
    client.edit(uri, _start(value), end, f"({ast.get_source_segment(text, value)})")
    hover(start, _start(_name(node)), times.changed)
    restore()


def _measure(root: Path, path: Path, places: int) -> _Times:
    text, times = path.read_text(encoding="utf-8"), _Times([], [], [], [])
    with closing(Client(root)) as client:
        uri = client.open(path)
        client.wait_for_diagnostics(uri)
        nodes = _assignments(ast.parse(text))
        random.Random(path.name).shuffle(nodes)
        known = [node for node in nodes if client.hover(uri, _start(_name(node)))]
        for node in known[:places]:
            _edit_at(client, uri, node, text, times)
    return times


def _scripts(folder: Path | None, only: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    if folder is None:
        yield inputs.root_of(inputs.training_script()), inputs.training_script()
    for root in inputs.repositories(folder, only) if folder else ():
        paths = (root / path for path, _, tree in scripts(root) if _assignments(tree))
        if path := next(paths, None):
            yield root, path


def main(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: every repository")
    parser.add_argument("--places", type=int, default=2, help="assignments in each script (2)")
    inputs.add_repositories(parser)
    options = parser.parse_args(arguments)
    chosen = list(_scripts(options.repositories, options.only))
    paths = [path for _, path in chosen]
    unit = (
        median(parse_seconds(paths) for _ in range(9)) * 1000 / sum(map(inputs.line_count, paths))
    )
    print(f"\n{f'P = {unit * 1000:.1f} ms':<56} typed: median    p95  changed  diagnostics")
    pooled = _Times([], [], [], [])
    for root, path in chosen:
        seconds = _measure(root, path, options.places)
        times = _Times(*([one / unit for one in some] for some in seconds))
        if times.typed:
            print(
                f"{path.relative_to(root.parent).as_posix()[-62:]:<62} {median(times.typed):7.1f}",
                f"{p95(times.typed):6.1f} {max(times.changed):8.1f}",
                f"{median(times.diagnostics):12.0f}",
                flush=True,
            )
        for everything, some in zip(pooled, times, strict=True):
            everything.extend(some)
    hovers = pooled.typed + pooled.changed
    print(f"{len(hovers)} hovers, of which {len(pooled.empty)} were empty")
    for name, some in zip(pooled._fields[:3], pooled, strict=False):
        print(f"{name}: median {median(some):.1f}, p95 {p95(some):.1f}")
    met = [
        verdict("edit to hover, median", median(hovers), MEDIAN_TARGET),
        verdict("edit to hover, p95", p95(hovers), TARGET),
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
