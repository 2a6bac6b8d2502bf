"""What a trace holds: each run of each statement, and the earlier runs that it needs."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchleaf.analysis.core.places import FunctionNode
from torchleaf.analysis.core.values import Obj
from torchleaf.source.text import Source


@dataclass(eq=False)
class Block:
    """One run of a list of statements. While it is open, all that it has run so far surely ran."""

    is_open: bool = True


@dataclass(eq=False)
class Run:
    node: ast.stmt | ast.expr | None
    """None for the entry into a function that nothing calls."""
    source: Source
    function: FunctionNode | None
    parent: Run | None
    """The compound statement, or the call, that it ran under."""
    block: Block
    order: int
    reached: bool
    children: list[Run] = field(default_factory=list)
    needs: list[Run] = field(default_factory=list)
    touches: list[Obj] = field(default_factory=list)
    grads: list[Obj] = field(default_factory=list)
    """The tensors whose gradients it reads."""
    backward: bool = False
    drives: str | None = None
    """The method of Lightning's trainer, such as `fit`, if it hands a model to one."""
    clears: bool = False
    """Whether it calls `zero_grad`."""
    trains: bool = False
    """Whether it, or anything under it, computes gradients or steps an optimizer."""
    unwanted: bool = False
    """Whether it is a call that must not run, as it may read or write outside the program."""
    unpacks_absent: bool = False
    """Whether it is a loop or an assignment that takes an absent value apart."""

    def chain(self) -> Iterator[Run]:
        """Itself, then all that it ran under."""
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    @property
    def entry(self) -> Run | None:
        """None if the file's top level leads here."""
        *_, root = self.chain()
        return root if root.node is None else None
