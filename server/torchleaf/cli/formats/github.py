"""Workflow commands, which GitHub Actions shows as annotations."""

import os

from torchleaf.analysis.results import Finding
from torchleaf.cli.console import Console
from torchleaf.cli.formats.marks import Mark, marks_of
from torchleaf.project.disk import canonical, is_inside, real_path

_COMMANDS = {"error": "error", "warning": "warning", "hint": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def write(findings: list[Finding], console: Console) -> None:
    for finding in findings:
        marks = marks_of(finding)
        properties = {"title": f"torchleaf ({finding.rule})", **_location(marks[0])}
        listed = ",".join(
            f"{name}={console.plain(str(value).translate(_IN_PROPERTY))}"
            for name, value in properties.items()
        )
        lines = [
            f"{marks[0].place}: {finding.message}",
            *(f"{mark.place}: {mark.message}" for mark in marks if mark.message),
            *(f"note: {note}" for note in finding.notes),
        ]
        message = "\n".join(map(console.plain, lines)).translate(_IN_MESSAGE)
        console.print(f"::{_COMMANDS[finding.severity]} {listed}::{message}")


def _location(mark: Mark) -> dict[str, object]:
    # GitHub looks for the file from the repository's root, wherever the step runs.
    root, path = real_path(os.environ.get("GITHUB_WORKSPACE") or os.curdir), canonical(mark.path)
    path = os.path.relpath(path, root) if is_inside(path, root) else mark.path
    location: dict[str, object] = {"file": path.replace(os.sep, "/")}
    start, end = mark.start, mark.end
    if start.cell is None:  # A cell's lines are not those of the notebook's JSON.
        location |= {"line": start.line, "endLine": end.line}
        if start.line == end.line:  # GitHub takes columns only within one line.
            location |= {"col": start.column, "endColumn": end.column}
    return location
