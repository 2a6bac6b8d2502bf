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
    module: str | None
    """The class of the module in whose code it is computed."""
    opens: tuple[str, ...]
    """What to ask for, in order to see what is folded into it. Empty if nothing can be opened."""

    @property
    def title(self) -> str:
        return self.name or self.code

    @property
    def details(self) -> str:
        return ", ".join(
            filter(None, (self.where, self.module and f"in {self.module}", self.device))
        )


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
    def way(self) -> set[Edge]:
        """The shortest ways from the loss to the tensor, to each cut, and to each lost leaf."""
        came_by: dict[int, Edge | None] = {n.id: None for n in self.nodes if n.role == "backward"}
        pending = list(came_by)
        for target in pending:
            for edge in self.edges:
                if edge.target == target and edge.source not in came_by:
                    came_by[edge.source] = edge
                    pending.append(edge.source)
        found = set()
        for node in self.nodes:
            step = came_by.get(node.id) if node.is_subject or node.role in ("cut", "lost") else None
            while step:
                found.add(step)
                step = came_by[step.target]
        return found

    @property
    def legend(self) -> dict[Flow, str]:
        used = {edge.flow for edge in self.edges}
        return {flow: text for flow, text in LEGEND.items() if flow in used}
