"""The graph as a tree of text, from each backward down to the leaves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from torchleaf.views.graph.model import Edge, Flow, Graph, Node, Tone

Style: TypeAlias = Tone | Literal["plain"]

_LINKS: dict[Flow, str] = {"yes": "─", "maybe": "?", "no": "x"}
_ASSIGNS = re.compile(r"[\w.]+(\[.*\])? ?[-+*/@%]*=(?!=)")
ASCII = str.maketrans("─│├└", "-|+`")
"""For an output that cannot take the tree's lines."""


class Line(NamedTuple):
    parts: list[tuple[str, Style]]
    node: int | None = None

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.parts)


def as_lines(graph: Graph) -> list[Line]:
    lines = [Line([note]) for note in graph.heading]
    used = {edge.source for edge in graph.edges if not edge.loops}
    drawn: set[int] = set()
    for node in graph.nodes:
        if node.id not in used:
            lines += [Line([]), *_tree(graph, node, None, "", "", drawn)]
    legend = [f"{_LINKS[flow]} {text}" for flow, text in graph.legend.items() if flow != "yes"]
    return [*lines, Line([]), Line([("    ".join(legend), "faint")])] if legend else lines


def _tree(
    graph: Graph, node: Node, edge: Edge | None, lead: str, indent: str, drawn: set[int]
) -> Iterator[Line]:
    head: list[tuple[str, Style]] = [(lead, "faint"), (node.title, "strong")]
    if node.id in drawn or (edge and edge.loops):
        again = "from the pass before" if edge and edge.loops else "as above"
        yield Line([*head, (f"  ({node.where}, {again})", "faint")], node.id)
        return
    drawn.add(node.id)
    if node.name and node.code:
        is_binding = " " not in node.name.replace(", ", "") and not _ASSIGNS.match(node.code)
        head.append((f"{' = ' if is_binding else ': '}{node.code}", "plain"))
    head.append((f"  ({node.details})", "faint"))
    yield Line([*head, ("  <- this tensor", "strong")] if node.is_subject else head, node.id)
    # Short branches first, so that each stays near the node that takes it.
    inputs = [edge for edge in graph.edges if edge.target == node.id]
    inputs.sort(key=lambda edge: any(other.target == edge.source for other in graph.edges))
    for note in node.notes:
        yield Line([(f"{indent}{'│' if inputs else ' '} ", "faint"), note], node.id)
    for link in inputs:
        corner, below = ("└", " ") if link is inputs[-1] else ("├", "│")
        branch = f"{indent}{corner}{_LINKS[link.flow]} "
        yield from _tree(graph, graph.nodes[link.source], link, branch, f"{indent}{below}  ", drawn)
