"""A list of findings, for programs."""

import json

from torchleaf.analysis.results import Finding
from torchleaf.cli.console import Console
from torchleaf.cli.formats.marks import Mark, marks_of


def write(findings: list[Finding], console: Console) -> None:
    # All but printable ASCII is escaped, so it suits any terminal and any encoding.
    console.print(json.dumps([as_json(finding) for finding in findings], indent=2))


def as_json(finding: Finding) -> dict[str, object]:
    at, *related = marks_of(finding)
    return {
        **_start(at),
        "end_line": at.end.line,
        "end_column": at.end.column,
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        "label": at.message,
        "notes": finding.notes,
        "related": [{**_start(mark), "message": mark.message} for mark in related],
        "fixes": [
            {"title": fix.title, "safe": fix.safe, "path": fix.file.source.path}
            for fix in finding.fixes
        ],
    }


def _start(mark: Mark) -> dict[str, object]:
    line, column, cell = mark.start
    return {"path": mark.path, "cell": cell, "line": line, "column": column}
