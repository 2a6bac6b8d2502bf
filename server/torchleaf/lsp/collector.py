"""When Python's collector runs.

An analysis is one large cycle that lives until the next edit. Left to itself, the collector would
walk it several times as it grows, and then walk every syntax tree in order to free it.
"""

from __future__ import annotations

import gc
import sys

# Reached only within one huge analysis.
_MOST_YOUNG_OBJECTS = 1_000_000
_GROWTH, _GROWTH_IN_A_PAUSE = 1.15, 1.1
# About 10 MB.
_MOST_DROPPED_BLOCKS = 100_000
# While a quick answer may be asked for: those of abandoned analyses, and of finished ones.
_MOST_YOUNG_BLOCKS, _MOST_DROPPED_IN_HASTE = 50_000, 300_000


def take_over() -> None:
    """For the end of start-up: what exists by then stays, and is never walked again."""
    gc.freeze()
    gc.set_threshold(_MOST_YOUNG_OBJECTS)


class Collector:
    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()
        """In use after the last full collection."""
        self._dropped = 0
        """The blocks of analyses that have been let go, and are not yet freed."""
        self._has_closed = False
        self._old_blocks = self._blocks
        """In use after the last collection of any kind."""
        self.is_due = False
        """Whether a large analysis has ended, which the next edit should not have to walk."""

    def after_drop(self, blocks: int) -> None:
        self._dropped += blocks

    def after_edit(self) -> None:
        """The analysis that an edit replaces is still young, so this walks little else."""
        before = sys.getallocatedblocks()
        self._collect_young()
        self._dropped = max(0, self._dropped - (before - self._old_blocks))

    def after_close(self) -> None:
        self._has_closed = True

    def before_work(self, is_urgent: bool = False) -> None:
        if not is_urgent or self._dropped > _MOST_DROPPED_IN_HASTE:
            self._collect_beyond(_GROWTH)
        elif sys.getallocatedblocks() > self._old_blocks + _MOST_YOUNG_BLOCKS:
            self._collect_young()

    def after_answers(self) -> None:
        self.is_due = False
        self._collect_beyond(_GROWTH)
        self._collect_young()

    def in_a_pause(self) -> None:
        self._collect_beyond(0 if self._has_closed else _GROWTH_IN_A_PAUSE)

    def _collect_young(self) -> None:
        gc.collect(0)
        self._old_blocks = sys.getallocatedblocks()

    def _collect_beyond(self, growth: float) -> None:
        if self._dropped > _MOST_DROPPED_BLOCKS or sys.getallocatedblocks() > growth * self._blocks:
            gc.collect()
            self._blocks, self._dropped, self._has_closed = sys.getallocatedblocks(), 0, False
            self._old_blocks = self._blocks
