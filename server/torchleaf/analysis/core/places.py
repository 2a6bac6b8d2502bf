"""Where something happened, and through which calls the program got there."""

from __future__ import annotations

import ast
from typing import NamedTuple, TypeAlias

from torchleaf.source.text import Source, Span

Node: TypeAlias = ast.expr | ast.stmt | ast.arg
FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Site:
    """One run of a function's body, or of a file's top level."""

    __slots__ = ("arguments", "caller", "function", "records", "source")

    def __init__(
        self, source: Source, function: FunctionNode | None = None, caller: Place | None = None
    ) -> None:
        self.source = source
        self.function = function
        self.caller = caller
        self.arguments: dict[str, object] = {}
        self.records: bool | None = None  # Whether autograd recorded when the call was made.


class Place(NamedTuple):
    node: Node
    site: Site

    @property
    def span(self) -> Span:
        return self.site.source.span(self.node)

    def at(self, node: Node) -> Place:
        """Another node of the same run."""
        return Place(node, self.site)

    def holds(self, other: Place) -> bool:
        """Whether `other` is written inside this node."""
        if other.site.source is not self.site.source:
            return False
        outer, inner = self.span, other.span
        return outer.start <= inner.start and inner.end <= outer.end

    def seen_from(self, source: Source) -> Place | None:
        """This place, or else the innermost call in `source` that led to it."""
        place: Place | None = self
        while place is not None and place.site.source is not source:
            place = place.site.caller
        return place
