"""One rewrite for each kind of cure."""

from __future__ import annotations

from collections.abc import Iterator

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
    modules,
    training,
    updates,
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
    "modules",
    "rewrite",
    "training",
    "updates",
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
        if fix is not None:
            yield fix
