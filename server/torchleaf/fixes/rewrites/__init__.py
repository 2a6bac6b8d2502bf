"""One rewrite for each kind of cure."""

from __future__ import annotations

from collections.abc import Iterator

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
    for attempt in REWRITES[type(cure)]:
        try:
            fix = attempt(cure, Editor(cure.place))
        except NotApplicable:
            continue
        if fix is not None:
            yield fix
