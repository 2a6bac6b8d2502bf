"""Why a value is not known."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from torchleaf.analysis.core.places import Place

Reason: TypeAlias = Literal[
    # A call was not followed.
    "package",
    "unknown callee",
    "abstract",
    "recursive",
    "too deep",
    "out of steps",
    "no tensors",
    "variant",
    # A name or attribute has no known value.
    "argument",
    "may change",
    "not run",
    "leftover",
    # Nothing more particular is known.
    "untracked",
]


class Why(NamedTuple):
    reason: Reason
    place: Place
    name: str = ""
    """What is unknown, if that is not the code at the place."""
    cause: Why | None = None
    """Why the callee is unknown."""
    got_tensor: bool = False
    """Whether the call was given a tensor, and so is likely to give one."""

    @property
    def root(self) -> Why:
        return self.cause or self
