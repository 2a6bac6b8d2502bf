"""The graph as an SVG picture, with no script, style sheet or outside font."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from typing import NamedTuple

from torchleaf.views.graph.layout import Box, Point, lay_out
from torchleaf.views.graph.model import Edge, Flow, Graph, Node
from torchleaf.views.graph.palette import BOXES, DASHED, FLOWS, INK, PAPER, SUBJECT, TONES

USUAL_WIDTH = 800
_FONT = "Menlo, Consolas, 'DejaVu Sans Mono', monospace"
_SIZE, _CHARACTER, _LINE = 12, 7.3, 16
_PLAIN_TO_SEE = 6
"""With more nodes than this, a band marks the way from the loss."""
_MARGIN, _PADDING = 16, 9
_BOX_TEXT, _LEAST_WIDTH = 38 * _CHARACTER, 52 * _CHARACTER
# A line may end after a space or a bracket, or before a method, but not within "line 12".
_WORD = re.compile(r".{1,30}?(?:(?<!line)(?<!lines) |[(\[](?![)\]])|(?<=[)\]])(?=\.)|$)|.{1,18}")
_STROKES: dict[Flow, str] = {
    "yes": 'stroke-width="2"',
    "maybe": 'stroke-width="1.5" stroke-dasharray="6 4"',
    "no": 'stroke-width="1.5" stroke-dasharray="1.5 3.5"',
}
_COLOURS: dict[str, str] = {"code": INK} | dict(TONES.items())


class _Text(NamedTuple):
    text: str
    kind: str


def as_svg(graph: Graph, room: float = USUAL_WIDTH) -> str:
    """Each node is a group with its id in `data-node`. It is wider than `room` only if it must."""
    room -= 2 * _MARGIN
    labels = [_label(node) for node in graph.nodes]
    sizes = [
        (max(_width(line.text) for line in label) + 2 * _PADDING, len(label) * _LINE + _PADDING + 2)
        for label in labels
    ]
    links = [(min(edge.source, edge.target), max(edge.source, edge.target)) for edge in graph.edges]
    layout = lay_out(sizes, links, room)
    inner = max(layout.width, min(room, _LEAST_WIDTH))
    heading = [line for note in graph.heading for line in _wrapped(*note, inner)]
    top = _MARGIN + (len(heading) + 1) * _LINE
    way = graph.way if len(graph.nodes) > _PLAIN_TO_SEE else set()
    bottom = top + layout.height + _LINE
    width, height = inner + 2 * _MARGIN, bottom + (len(graph.legend) + bool(way)) * _LINE + _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="{_FONT}" font-size="{_SIZE}">',
        f"<title>The autograd graph through {_escaped(graph.name)}</title>",
        f'<rect class="paper" width="100%" height="100%" fill="{PAPER}"/>',
        *_texts(heading, _MARGIN, _MARGIN),
        f'<g transform="translate({_MARGIN + (inner - layout.width) / 2:.1f} {top})">',
        *(
            _edge(edge, route, edge in way)
            for edge, route in zip(graph.edges, layout.routes, strict=True)
        ),
        *map(_node, graph.nodes, labels, layout.boxes),
        "</g>",
        *_legend(graph, bottom, bool(way)),
        "</svg>",
    ]
    return "".join(f"{part}\n" for part in parts)


def _label(node: Node) -> list[_Text]:
    lines = [(node.title, "strong"), (node.code if node.name else "", "code")]
    lines += [(node.details, "faint"), *node.notes]
    return [line for text, kind in lines if text for line in _wrapped(text, kind, _BOX_TEXT)]


def _wrapped(text: str, kind: str, width: float) -> list[_Text]:
    lines: list[str] = []
    for word in _WORD.findall(text.replace("`", "")):
        if lines and _width((lines[-1] + word).rstrip()) <= width:
            lines[-1] += word
        else:
            lines.append(word)
    return [_Text(line.strip(), kind) for line in lines]


def _width(text: str) -> float:
    return (
        len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    ) * _CHARACTER


def _escaped(text: str) -> str:
    """As ASCII, so that the picture does not depend on the encoding that it is saved in."""
    return escape(text).encode("ascii", "xmlcharrefreplace").decode()


def _texts(lines: list[_Text], left: float, top: float) -> Iterator[str]:
    for n, (text, kind) in enumerate(lines):
        weight = ' font-weight="bold"' if kind in ("strong", "bad") else ""
        yield (
            f'<text class="{kind}" x="{left:.1f}" y="{top + n * _LINE + _SIZE:.1f}" '
            f'fill="{_COLOURS[kind]}"{weight}>{_escaped(text)}</text>'
        )


def _node(node: Node, label: list[_Text], box: Box) -> str:
    fill, border = BOXES[node.role]
    dashes = ' stroke-dasharray="5 4"' if node.role in DASHED else ""
    parts = [f'<g class="node {node.role}" data-node="{node.id}">']
    if node.is_subject:
        ring = Box(box.left - 4, box.top - 4, box.width + 8, box.height + 8)
        parts.append(
            _rectangle(ring, f'class="subject" rx="9" fill="none" stroke="{SUBJECT}"', 2.5)
        )
    parts.append(
        _rectangle(box, f'class="box" rx="6" fill="{fill}" stroke="{border}"{dashes}', 1.25)
    )
    return "\n".join([*parts, *_texts(label, box.left + _PADDING, box.top + 5), "</g>"])


def _rectangle(box: Box, looks: str, stroke: float) -> str:
    return (
        f'<rect {looks} stroke-width="{stroke}" x="{box.left:.1f}" y="{box.top:.1f}" '
        f'width="{box.width:.1f}" height="{box.height:.1f}"/>'
    )


def _edge(edge: Edge, route: list[Point], is_on_way: bool) -> str:
    # The arrow points the way that the values go. An edge that loops is drawn from below.
    (x, y), length = (route[0], 8) if edge.loops else (route[-1], -8)
    if edge.loops:
        route = [(at + 10, level) for at, level in route]  # Clear of the edge that it returns by.
        x += 10
    else:
        route = [*route[:-1], (x, y + length)]
    path = [f"M{route[0][0]:.1f} {route[0][1]:.1f}"]
    for (x1, y1), (x2, y2) in pairwise(route):
        middle = (y1 + y2) / 2
        path.append(f"C{x1:.1f} {middle:.1f} {x2:.1f} {middle:.1f} {x2:.1f} {y2:.1f}")
    head = f'<path class="head" d="M{x:.1f} {y:.1f}l-4 {length}h8z" fill="{FLOWS[edge.flow]}"/>'
    band = _band("".join(path)) if is_on_way else ""
    return f'<g class="edge {edge.flow}">{band}{_stroke(edge.flow, "".join(path))}{head}</g>'


def _band(path: str) -> str:
    looks = f'fill="none" stroke="{SUBJECT}" stroke-width="9" stroke-opacity="0.4"'
    return f'<path class="way" d="{path}" {looks}/>'


def _stroke(flow: Flow, path: str) -> str:
    return f'<path class="line" d="{path}" fill="none" stroke="{FLOWS[flow]}" {_STROKES[flow]}/>'


def _legend(graph: Graph, top: float, has_way: bool) -> Iterator[str]:
    if has_way:
        yield _band(f"M{_MARGIN} {top + 8:.1f}h28")
        yield from _texts(
            [_Text("the way to this tensor, and to each cut", "faint")], _MARGIN + 36, top
        )
    for n, (flow, text) in enumerate(graph.legend.items(), has_way):
        y = top + n * _LINE
        yield f'<g class="edge {flow}">{_stroke(flow, f"M{_MARGIN} {y + 8:.1f}h28")}</g>'
        yield from _texts([_Text(text, "faint")], _MARGIN + 36, y)
