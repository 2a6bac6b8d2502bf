"""How one version of a text differs from the next."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from torchleaf.source.text import Source, Span


class Change(NamedTuple):
    """One stretch that holds all the differences. It starts at the same offset in both texts."""

    start: int
    old_end: int
    new_end: int

    def moved(self, span: Span, new: Source) -> Span:
        """A span of the old text in the new one. An end inside the stretch goes to its start."""
        start = self._shifted(span.start)
        return Span(
            new, start, span.end if start <= span.end <= self.start else self._shifted(span.end)
        )

    def _shifted(self, offset: int) -> int:
        is_behind = offset >= self.old_end
        return offset + self.new_end - self.old_end if is_behind else min(offset, self.start)


@lru_cache(maxsize=4)
def change_between(old: str, new: str) -> Change:
    """Where it could lie in several places, as a letter that is doubled can, it is the last."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    return Change(head, len(old) - tail, len(new) - tail)


def _shared_start(first: str, second: str) -> int:
    """It halves the rest each time, so that the comparing is done at the speed of C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low
