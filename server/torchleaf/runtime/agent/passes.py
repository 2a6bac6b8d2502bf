"""Cuts a loop short once it has come to the lines that matter. Shown slices copy this."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar


class Passes:
    patience = 10.0
    """For how many seconds loops go on, in all, once they have made their two passes."""
    seen: ClassVar[set[str]] = set()
    missed: ClassVar[set[str]] = set()
    """The places that a loop was still waiting for when the time was up."""
    _deadline: float | None = None

    @classmethod
    def come_to(cls, place: str) -> None:
        cls.seen.add(place)
        cls.missed.discard(place)

    @classmethod
    def until(cls, items: Iterable[Any], *places: str) -> Iterator[Any]:
        """At least two passes, and one more after the pass that comes to the last of the places."""
        for count, item in enumerate(items, 1):
            is_last = cls.seen.issuperset(places)
            yield item
            if count < 2:
                continue
            if is_last:
                return
            cls._deadline = cls._deadline or time.monotonic() + cls.patience
            if time.monotonic() > cls._deadline:
                cls.missed.update(set(places) - cls.seen)
                return
