"""A layered layout, top to bottom, for the few dozen boxes of a folded graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from statistics import fmean
from typing import NamedTuple

_ROW_GAP, _BOX_GAP, _LINE_GAP = 34, 20, 14
_SWEEPS = 12
_LINE_WEIGHT = 2.0
"""A long edge is harder to follow when it bends than a box is when it is off centre."""

Point = tuple[float, float]


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Layout(NamedTuple):
    boxes: list[Box]
    routes: list[list[Point]]
    """For each link, from its upper box down. The points alternate between gaps and rows."""
    width: float
    height: float


@dataclass(eq=False)
class _Cell:
    """A box, or the place where a long link passes a row."""

    row: int
    width: float = 0
    height: float = 0
    x: float = 0
    above: list[_Cell] = field(default_factory=list)
    below: list[_Cell] = field(default_factory=list)


def lay_out(sizes: Sequence[Point], links: Sequence[tuple[int, int]], room: float) -> Layout:
    """Each link leads from a lower index to a higher one. It grows down to stay within `room`."""
    numbers = _rows([width for width, _ in sizes], links, room)
    cells = [_Cell(row, *size) for row, size in zip(numbers, sizes, strict=True)]
    rows: list[list[_Cell]] = [[] for _ in range(max(cell.row for cell in cells) + 1)]
    chains = []
    for upper, lower in links:
        between = map(_Cell, range(cells[upper].row + 1, cells[lower].row))
        chains.append([cells[upper], *between, cells[lower]])
        for first, second in pairwise(chains[-1]):
            first.below.append(second)
            second.above.append(first)
    everything = dict.fromkeys([*cells, *(cell for chain in chains for cell in chain)])
    for cell in everything:
        rows[cell.row].append(cell)
    rows = _untangled(rows)
    room = max(room, *(_offsets(row)[-1] + (row[0].width + row[-1].width) / 2 for row in rows))
    for sweep in range(2 * _SWEEPS):
        for row in rows[::-1] if sweep % 2 else rows:
            _align(row, room)
    shift = min(cell.x - cell.width / 2 for cell in everything)
    for cell in everything:
        cell.x -= shift
    heights = [max((cell.height for cell in row), default=0) for row in rows]
    tops = [sum(heights[:n]) + n * _ROW_GAP for n in range(len(rows))]
    return Layout(
        [Box(cell.x - cell.width / 2, tops[cell.row], cell.width, cell.height) for cell in cells],
        [_route(chain, tops, heights) for chain in chains],
        max(cell.x + cell.width / 2 for cell in everything),
        tops[-1] + heights[-1],
    )


def _rows(widths: Sequence[float], links: Sequence[tuple[int, int]], room: float) -> list[int]:
    """Each box goes into the lowest row that is above all its users, and still has room."""
    users: list[list[int]] = [[] for _ in widths]
    for upper, lower in links:
        users[upper].append(lower)
    fed = {lower for _, lower in links}

    def turn(box: int) -> float:
        """A box that nothing goes into comes straight after its user, to stay near it."""
        return box if box in fed or not users[box] else min(users[box]) - 0.5

    levels, taken = [0] * len(widths), [0.0] * len(widths)
    for box in sorted(range(len(widths)), key=turn, reverse=True):
        level = max((levels[user] + 1 for user in users[box]), default=0)
        while taken[level] and taken[level] + widths[box] > room:
            level += 1
        levels[box] = level
        taken[level] += widths[box] + _BOX_GAP + _LINE_GAP
    return [max(levels) - level for level in levels]


def _untangled(rows: list[list[_Cell]]) -> list[list[_Cell]]:
    """Sorts each row by where its neighbours are, and keeps the order with fewest crossings."""
    orders = []
    for sweep in range(_SWEEPS):
        for row in rows:
            _number(row)
        for row in rows if sweep % 2 else rows[::-1]:
            wishes = {cell: (cell.above if sweep % 2 else cell.below) or [cell] for cell in row}
            row.sort(
                key={cell: fmean(at.x for at in near) for cell, near in wishes.items()}.__getitem__
            )
            _number(row)
        orders.append((sum(map(_crossings, rows)), [list(row) for row in rows]))
    return min(orders, key=lambda order: order[0])[1]


def _number(row: list[_Cell]) -> None:
    for position, cell in enumerate(row):
        cell.x = position - len(row) / 2


def _crossings(row: list[_Cell]) -> int:
    links = [(cell.x, lower.x) for cell in row for lower in cell.below]
    return sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(links, 2))


def _offsets(row: list[_Cell]) -> list[float]:
    """How far each cell's middle is from the first one's, when they are as close as can be."""
    offsets = [0.0]
    for left, right in pairwise(row):
        gap = _BOX_GAP if left.width and right.width else _LINE_GAP
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + gap)
    return offsets


def _align(row: list[_Cell], room: float) -> None:
    """Moves each cell towards its neighbours. Cells that would collide move as one block."""
    offsets = _offsets(row)
    least, most = (row[0].width - room) / 2, (room - row[-1].width) / 2 - offsets[-1]
    blocks: list[tuple[float, float, int]] = []
    for cell, offset in zip(row, offsets, strict=False):
        near = (*cell.above, *cell.below) or (cell,)
        weight, size = len(near) * (1 if cell.width else _LINE_WEIGHT), 1
        wish = fmean(other.x for other in near) - offset
        while blocks and blocks[-1][0] > wish:
            other, heavy, more = blocks.pop()
            wish = (wish * weight + other * heavy) / (weight + heavy)
            weight, size = weight + heavy, size + more
        blocks.append((wish, weight, size))
    starts = [wish for wish, _, size in blocks for _ in range(size)]
    for cell, start, offset in zip(row, starts, offsets, strict=False):
        cell.x = max(least, min(start, most)) + offset


def _route(chain: list[_Cell], tops: list[float], heights: list[float]) -> list[Point]:
    first, *between, last = chain
    x = _port(first, chain[1])
    points = [(x, tops[first.row] + first.height), (x, tops[first.row] + heights[first.row])]
    for cell in between:
        points += [(cell.x, tops[cell.row]), (cell.x, tops[cell.row] + heights[cell.row])]
    return [*points, (_port(last, chain[-2]), tops[last.row])]


def _port(box: _Cell, other: _Cell) -> float:
    """Where a link meets a box: towards its other end, so that links do not meet in one point."""
    reach = box.width * 0.4
    away = (other.x - box.x) / 2
    return box.x + reach * away / (abs(away) + reach) if away else box.x
