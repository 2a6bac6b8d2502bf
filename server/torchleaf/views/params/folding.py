"""Fewer lines for the eye: rows that say the same are shown as one."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from torchleaf.views.params.model import STATUSES, Row

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_MOST_LINES = 14


def folded(rows: Sequence[Row]) -> list[Row]:
    """Problems first. The deepest names are cut short until the table fits on a screen."""
    lines = _fold(_fold(list(rows), _by_layer), _by_index)
    for depth in range(max(row.name.count(".") for row in rows), 0, -1):
        if len(lines) > _MOST_LINES:
            lines = _fold(lines, partial(_start, depth=depth))
    return sorted(_with_ranges(lines), key=lambda row: STATUSES.index(row.status))


def _says(row: Row) -> Hashable:
    cause = row.cause and (row.cause.span.key, row.cause.message)
    seen = row.seen and row.seen._replace(shape=None, norm=None)
    return row._replace(name="", cause=None, seen=seen), cause


def _as_one(group: list[Row], name: str) -> Row:
    """Its norm is that of all their gradients together."""
    seen = group[0].seen
    if seen and seen.norm is not None:
        seen = seen._replace(norm=math.hypot(*(row.seen.norm or 0 for row in group if row.seen)))
    return group[0]._replace(name=name, seen=seen)


def _by_layer(name: str) -> str:
    return re.sub(r"\.(weight|bias)(_\w+)?$", "", name)


def _by_index(name: str) -> str:
    return _INDEX.sub("*", name)


def _start(name: str, depth: int) -> str:
    return ".".join(name.split(".")[:depth])


def _fold(rows: list[Row], shorten: Callable[[str], str]) -> list[Row]:
    """A shorter name is used only if all that it covers say the same."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[shorten(row.name)].append(row)
    found = []
    for name, group in groups.items():
        inner = [row for row in rows if row.name.startswith(f"{name}.")]
        is_one = len({_says(row) for row in group + inner}) == 1
        is_worth = len(group) > 1 or shorten is _by_layer
        found += [_as_one(group, name)] if is_one and is_worth else group
    return found


def _with_ranges(rows: list[Row]) -> list[Row]:
    """Where only some layers of a stack are alike: `blocks.0-5.attn`."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        groups[_INDEX.sub("*", row.name, count=1), _says(row)].append(row)
    found = []
    for group in groups.values():
        numbers = [int(match[0]) for row in group if (match := _INDEX.search(row.name))]
        name = _INDEX.sub(_spans(sorted(numbers)), group[0].name, count=1)
        found.append(_as_one(group, name))
    return found


def _spans(numbers: list[int]) -> str:
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
