"""One rewrite for each kind of cure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from libcst import ParserSyntaxError

from torchleaf.fixes.editor import Editor, NotApplicable
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites import (
    calls,
    devices,
    flags,
    gradients,
    graph,
    leaves,
    modes,
    modules,
    stacking,
    training,
    updates,
    variables,
)
from torchleaf.fixes.rewrites.table import REWRITES
from torchleaf.rules.base.cures import Cure
from torchleaf.source.exports import is_quoted

__all__ = [
    "calls",
    "devices",
    "flags",
    "gradients",
    "graph",
    "leaves",
    "modes",
    "modules",
    "rewrite",
    "stacking",
    "training",
    "updates",
    "variables",
]


def rewrite(cure: Cure) -> Iterator[Fix]:
    """The fixes that a cure may become, best first. They are not yet verified."""
    if is_quoted(cure.place.node):
        return
    for attempt in REWRITES[type(cure)]:
        try:
            fix = attempt(cure, Editor(cure.place))
        except (NotApplicable, ParserSyntaxError):  # Code from a string has escapes in it.
            continue
        if fix is not None and (whole := _with_others(fix, cure.along)) is not None:
            yield whole


def _with_others(fix: Fix, cures: Iterable[Cure]) -> Fix | None:
    """One fix that makes further cures too. Its own edits stay last."""
    for cure in cures:
        other = next(rewrite(cure), None)
        if other is None or other.source is not fix.source:
            return None
        # Both may add the same import.
        added = [edit for edit in other.edits if edit not in fix.edits]
        ordered = sorted([*added, *fix.edits])
        if any(first.end > second.start for first, second in pairwise(ordered)):
            return None
        fix = replace(
            fix,
            edits=(*added, *fix.edits),
            safe=fix.safe and other.safe,
            needs=fix.needs + other.needs,
            suits_any_caller=False,
        )
    return fix
