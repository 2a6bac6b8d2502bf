"""The finished graph, which every format draws."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from torchleaf.analysis.results import Finding
from torchleaf.source.text import Span

Role: TypeAlias = Literal[
    "leaf", "starved", "result", "constant", "lost", "cut", "unknown", "backward", "omitted"
]
Tone: TypeAlias = Literal["strong", "good", "bad", "caution", "faint"]
Flow: TypeAlias = Literal["yes", "maybe", "no"]

LEGEND: dict[Flow, str] = {
    "yes": "the gradient flows back",
    "maybe": "it may: not known, or only on some paths",
    "no": "no gradient",
}


class Note(NamedTuple):
    text: str
    """The user's text is between backticks."""
    tone: Tone


@dataclass(frozen=True)
class Node:
    """Its texts are single lines of printable characters. A fact that is not known is None."""

    id: int
    role: Role
    name: str | None
    code: str
    span: Span
    where: str
    device: str | None
    is_leaf: bool | None
    requires_grad: bool | None
    gets_grad: bool | None
    """Whether a backward in the graph fills its `.grad`."""
    is_subject: bool
    folded: int
    """How many other operations it stands for."""
    notes: tuple[Note, ...]

    @property
    def title(self) -> str:
        return self.name or self.code

    @property
    def details(self) -> str:
        return ", ".join(filter(None, (self.where, self.device)))


class Edge(NamedTuple):
    """`source` goes into `target`, and the gradient goes the other way."""

    source: int
    target: int
    flow: Flow
    loops: bool
    """Whether it leads back to an earlier node, as into the next pass of a loop."""


@dataclass(frozen=True)
class Graph:
    name: str
    span: Span
    verdict: str
    """What hover says of the tensor."""
    heading: tuple[Note, ...]
    findings: tuple[Finding, ...]
    nodes: tuple[Node, ...]
    """By id. An edge leads to a higher id unless it loops."""
    edges: tuple[Edge, ...]

    @property
    def legend(self) -> dict[Flow, str]:
        used = {edge.flow for edge in self.edges}
        return {flow: text for flow, text in LEGEND.items() if flow in used}
