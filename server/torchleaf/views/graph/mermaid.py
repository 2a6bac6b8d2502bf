"""The graph as a Mermaid flowchart, which GitHub and many notebooks draw."""

from __future__ import annotations

from torchleaf.views.graph.model import Edge, Graph, Node
from torchleaf.views.graph.palette import BOXES, DASHED, INK, SUBJECT

_ARROWS = {"yes": "==>", "maybe": "-.->", "no": "--x"}


def as_mermaid(graph: Graph) -> str:
    lines = [f'n{node.id}["{_label(node)}"]:::{node.role}' for node in graph.nodes]
    lines += map(_link, graph.edges)
    for role in dict.fromkeys(node.role for node in graph.nodes):
        fill, border = BOXES[role]
        dashes = ",stroke-dasharray:5 4" if role in DASHED else ""
        lines.append(f"classDef {role} fill:{fill},stroke:{border},color:{INK}{dashes}")
    lines += [
        f"style n{node.id} stroke:{SUBJECT},stroke-width:3px"
        for node in graph.nodes
        if node.is_subject
    ]
    return "".join(["flowchart TD\n", *(f"    {line}\n" for line in lines)])


def _label(node: Node) -> str:
    rest = [node.code if node.name else "", node.details]
    rest += [note.text.replace("`", "") for note in node.notes]
    return "<br>".join([f"<b>{_escaped(node.title)}</b>", *map(_escaped, filter(None, rest))])


def _link(edge: Edge) -> str:
    label = "|next pass|" if edge.loops else ""
    return f"n{edge.source} {_ARROWS[edge.flow]}{label} n{edge.target}"


def _escaped(text: str) -> str:
    """A label may hold HTML, Markdown, formulas and icons, so all but the plainest is an entity."""
    text = text.replace("$", "$\u200b")  # Formulas are looked for after entities are decoded.
    return "".join(
        char if char.isascii() and (char.isalnum() or char in " .,()='") else f"#{ord(char)};"
        for char in text
    )
