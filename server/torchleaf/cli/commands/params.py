"""`torchleaf params`."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser

from torchleaf.cli.console import Console
from torchleaf.cli.errors import Refusal
from torchleaf.cli.options import add_output_format, add_python
from torchleaf.cli.positions import parse_address
from torchleaf.cli.single import observed, warn_of_skipped
from torchleaf.cli.styles import painted
from torchleaf.views.params.choosing import for_file, for_line, tables_of
from torchleaf.views.params.json import as_json
from torchleaf.views.params.text import as_lines


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    parser.add_argument(
        "place",
        metavar="PATH[:cellN][:LINE]",
        help="a file, or a line that names a model or an optimizer or lies in a model's class",
    )
    add_output_format(parser, ("text", "json"))
    add_python(parser)
    options = parser.parse_args(arguments)
    place, console = parse_address(options.place), Console(sys.stdout)
    with observed(place.path, options.python, warns=False) as report:
        source = report.source
        offset, tables = place.offset(source), tables_of(report)
        found = for_file(tables) if place.line is None else for_line(tables, offset)
        is_elsewhere = not found and place.line is not None and bool(for_file(tables))
    skipped = source.describe_skipped()
    if is_elsewhere:
        hint = f"`torchleaf params {place.path}` lists those of the file"
        raise Refusal(f"no model or optimizer is known at {options.place}; {hint}")
    if not found:
        why = f", of which some does not parse: {skipped}" if skipped else ""
        raise Refusal(f"no model or optimised tensor is known in {place.path}{why}")
    warn_of_skipped(place.path, source)
    if options.output_format == "json":
        console.print(json.dumps([as_json(table) for table in found], indent=2))
    else:
        console.print(*(painted(console, line.parts) for line in as_lines(found, source)))
    return 0
