"""`torchleaf graph`."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser

from torchleaf.cli.console import Console
from torchleaf.cli.errors import Refusal
from torchleaf.cli.options import add_output_format, add_python
from torchleaf.cli.positions import parse_address
from torchleaf.cli.single import observed
from torchleaf.cli.styles import painted
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.views.graph.building import graph_of
from torchleaf.views.graph.json import as_json
from torchleaf.views.graph.mermaid import as_mermaid
from torchleaf.views.graph.model import Graph
from torchleaf.views.graph.svg import as_svg
from torchleaf.views.graph.text import ASCII, as_lines


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    parser.add_argument(
        "place",
        metavar="PATH[:cellN]:LINE[:COLUMN]",
        help="the tensor at a column, or the one that a line assigns or uses",
    )
    add_output_format(parser, ("text", "svg", "mermaid", "json"))
    add_python(parser)
    options = parser.parse_args(arguments)
    place, console = parse_address(options.place), Console(sys.stdout)
    if place.line is None:
        parser.error(f"name a line too, as in {options.place}:12")
    with observed(place.path, options.python) as report:
        target = target_at(report, place.offset(report.source), whole_line=place.column is None)
        graph = graph_of(report, target.sighting) if target else None
    if graph is None:
        hint = f"`torchleaf explain {place.path}` lists those that are"
        raise Refusal(f"no tensor is known at {options.place}; {hint}")
    if options.output_format == "text":
        _print_tree(graph, console)
    elif options.output_format == "json":
        console.print(json.dumps(as_json(graph), indent=2))
    else:
        console.write(as_svg(graph) if options.output_format == "svg" else as_mermaid(graph))
    return 0


def _print_tree(graph: Graph, console: Console) -> None:
    has_lines = console.plain("└") == "└"
    for line in as_lines(graph):
        parts = [
            (text if has_lines else text.translate(ASCII), style) for text, style in line.parts
        ]
        console.print(painted(console, parts))
