"""`torchleaf explain`."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser

from torchleaf.check.report import Report
from torchleaf.cli.console import Console
from torchleaf.cli.options import add_output_format, add_python
from torchleaf.cli.positions import Address, format_place, parse_address
from torchleaf.cli.single import observed
from torchleaf.cli.wrapping import wrap
from torchleaf.views.hover import Explanation, explain_at, explain_bindings


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    parser.add_argument(
        "place",
        metavar="PATH[:cellN][:LINE[:COLUMN]]",
        help="the tensor at a column, or every tensor that a line, cell or file assigns",
    )
    add_output_format(parser, ("text", "json"))
    add_python(parser)
    options = parser.parse_args(arguments)
    target, console = parse_address(options.place), Console(sys.stdout)
    with observed(target.path, options.python) as report:
        found = _explanations(report, target)
    if options.output_format == "json":
        console.print(json.dumps([_as_json(explanation) for explanation in found], indent=2))
    elif found:
        console.print(
            "\n\n".join(_as_text(explanation, target.path, console) for explanation in found)
        )
    else:
        log = Console(sys.stderr)
        where = "at" if target.line else "in"
        log.print(f"No tensor is known {where} {log.plain(options.place)}.")
    return 0


def _explanations(report: Report, target: Address) -> list[Explanation]:
    offset = target.offset(report.source)
    if target.column is not None:
        return [there] if (there := explain_at(report, offset)) else []
    if target.line is not None:
        return explain_bindings(report, report.source.line_number(offset))
    found = explain_bindings(report)
    return [
        explanation
        for explanation in found
        if target.cell in (None, explanation.span.position.cell)
    ]


def _as_json(explanation: Explanation) -> dict[str, object]:
    position = explanation.span.position
    return {
        "cell": position.cell,
        "line": position.line,
        "column": position.column,
        "name": explanation.name,
        "is_leaf": explanation.is_leaf,
        "requires_grad": explanation.requires_grad,
        "device": explanation.device,
        "dtype": explanation.dtype,
        "reason": explanation.reason,
        "contexts": [context._asdict() for context in explanation.contexts],
    }


def _as_text(explanation: Explanation, path: str, console: Console) -> str:
    place = console.plain(format_place(path, explanation.span.position))
    verdict = console.paint(console.plain(explanation.verdict), "strong")
    lines = [f"{console.paint(f'{place}:', 'frame')} {verdict}"]
    for reason in explanation.reasons:
        lines += [f"  {line}" for line in wrap(console.plain(reason), console.columns, 2)]
    lines += [f"  - {console.plain(line)}" for line in explanation.context_lines]
    if explanation.details:
        lines.append(f"  {console.paint(console.plain(explanation.details), 'faint')}")
    return "\n".join(lines)
