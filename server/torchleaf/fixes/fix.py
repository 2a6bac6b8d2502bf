"""A fix: a cure made into edits."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from torchleaf.analysis.core.tensors import Facts
from torchleaf.fixes.needs import Need
from torchleaf.source.text import Edit, Source


@dataclass(frozen=True)
class Fix:
    title: str
    safe: bool
    """Whether it keeps values, dtype, device and the random stream, and all else but the fault."""
    source: Source
    edits: tuple[Edit, ...]
    preview: str = ""
    """The new code, on one line, where that says more than the title."""
    leaf: Facts | None = None
    """The device and dtype of the leaf that the new code must be seen to make."""
    needs: tuple[Need, ...] = ()
    suits_any_caller: bool = False
    """Whether it changes nothing that worked, whatever values reach it."""
    clashes: Callable[[Source], bool] = field(default=lambda source: False, compare=False)
    """Whether a file that uses the edited code does something that the new code cannot take."""


def apart(fixes: Iterable[Fix]) -> list[bool]:
    """Which of the fixes can be made together: those that touch no earlier one of them."""
    taken: list[tuple[int, int]] = []  # The end and the start of each edit, in order.

    def is_free(edit: Edit) -> bool:
        at = bisect_left(taken, (edit.start,))
        return at == len(taken) or edit.end < taken[at][1]

    answers = []
    for fix in fixes:
        answers.append(all(map(is_free, fix.edits)))
        for edit in fix.edits if answers[-1] else ():
            insort(taken, (edit.end, edit.start))
    return answers
