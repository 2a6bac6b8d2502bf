"""One line a finding."""

from torchleaf.analysis.results import Finding
from torchleaf.cli.console import Console
from torchleaf.cli.formats.marks import marks_of


def write(findings: list[Finding], console: Console) -> None:
    for finding in findings:
        place = console.paint(console.plain(marks_of(finding)[0].place), "strong")
        kind = console.paint(f"{finding.severity}[{finding.rule}]", finding.severity)
        console.print(f"{place}: {kind}: {console.plain(finding.message)}")
