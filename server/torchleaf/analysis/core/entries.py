"""One entry into a file's code from outside it, and all that its run records."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.unknowns import Why
from torchleaf.analysis.core.values import Class, Function, Instance
from torchleaf.analysis.results import EntryKind, Surroundings, Visit

Coverage: TypeAlias = dict[tuple[Visit, Node], Surroundings]


@dataclass(eq=False)
class Entry:
    kind: EntryKind
    unit: Node | None = None
    """The function, the class, or the first of some leftover statements."""
    parent: Entry | None = None
    """The entry whose final state it starts from."""
    started: int = 0
    is_guarded: bool = False
    """Whether its code is under a test of the device, which it does not know the answer to."""

    events: list[Event] = field(default_factory=list)
    eventful: set[tuple[type, Node]] = field(default_factory=set)
    notes: dict[tuple[str, Tensor | Instance], Place | None] = field(default_factory=dict)
    gaps: dict[Node, Why] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=dict)
    defined: list[Function | Class] = field(default_factory=list)

    detour: int = 0
    """The steps left for calls into other files."""
    parked: int | None = None
    """During such a call: the steps left for the file's own code."""
    met: dict[Node, None] = field(default_factory=dict)
    """The functions that it has come to."""
    callers: dict[Node, set[Node]] = field(default_factory=dict)
    """The calls that have run each function."""
    costs: dict[Node, int] = field(default_factory=dict)
    """The most steps that each call into another file has taken."""
