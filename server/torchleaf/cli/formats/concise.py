"""One line a finding."""

from torchleaf.analysis.results import Finding
from torchleaf.cli.console import Console
from torchleaf.cli.formats.marks import marks_of


def write(findings: list[Finding], console: Console) -> None:
    for one in findings:
        place = console.paint(console.plain(marks_of(one)[0].place), "strong")
        kind = console.paint(f"{one.severity}[{one.rule}]", one.severity)
        console.print(f"{place}: {kind}: {console.plain(one.message)}")
