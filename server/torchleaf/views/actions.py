"""The fixes on offer for a finding, and fixing a whole file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

from torchleaf.analysis.results import Finding
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.check.report import Report, examine
from torchleaf.fixes.fix import Fix, apart
from torchleaf.fixes.verify import Verifier
from torchleaf.rules.base.cures import Cure
from torchleaf.source.suppressions import add_suppression
from torchleaf.source.text import Edit, Source

_MOST_ROUNDS = 50


def findings_at(report: Report, start: int, end: int) -> list[Finding]:
    """The findings with any of their places in a range of this file. Fixes show at all of them."""
    return [
        finding
        for finding in report.findings
        if any(
            span.source is report.source and span.start <= end and start <= span.end
            for span in finding.places
        )
    ]


def fixes_for(report: Report, finding: Finding, cure: Cure | None = None) -> list[Fix]:
    """The best first. Each has been checked by analysing the fixed text, so this is slow.

    They edit only the report's own file. Given one of the finding's cures, only that is tried.
    """
    return _verifier(report, cure).fixes([finding])[0]


def fixes_for_each(report: Report, findings: Sequence[Finding]) -> list[list[Fix]]:
    """Much quicker than asking for one finding's at a time."""
    return _verifier(report).fixes(findings)


def _verifier(report: Report, cure: Cure | None = None) -> Verifier:
    def run(source: Source) -> tuple[Analysis, list[Finding]]:
        after = examine(source, report.settings, report.resolver, visible=report.visible)
        return after.analysis, after.unfiltered

    cures_of = report.cures_of if cure is None else lambda _: [cure]
    return Verifier(report.source, report.unfiltered, cures_of, run)


def ignore_fix(finding: Finding) -> Fix | None:
    """Adds an ignore comment, in the file of the finding's span."""
    source = finding.span.source
    edit = add_suppression(source, finding.span.start, finding.rule)
    if edit is None or finding.rule == "unused-suppression":
        return None
    return Fix(f"Ignore {finding.rule} here", False, source, (edit,))


@dataclass(frozen=True)
class Fixed:
    report: Report
    """On the fixed text."""
    count: int
    rounds: tuple[tuple[Edit, ...], ...]
    """The edits of each round, against the text that the round before left."""


def fix_all(
    report: Report, unsafe: bool = False, cancelled: Callable[[], bool] = lambda: False
) -> Fixed:
    """Applies each finding's first safe fix; with `unsafe`, its first of any kind where none is.

    Hints are fixed only when their rule is selected by name.
    """
    count, rounds = 0, []
    for _ in range(_MOST_ROUNDS):
        fixes = [] if cancelled() else _one_round(report, unsafe)
        if not fixes:
            break
        after = _after(report, fixes)
        if len(fixes) > 1 and len(after.unfiltered) > len(report.unfiltered) - len(fixes):
            # Fixes that are right one by one may still get in each other's way.
            fixes = fixes[:1]
            after = _after(report, fixes)
        rounds.append(_edits(fixes))
        report, count = after, count + len(fixes)
    return Fixed(report, count, tuple(rounds))


def _one_round(report: Report, unsafe: bool) -> list[Fix]:
    wanted = [
        finding
        for finding in sorted(report.findings, key=lambda finding: finding.severity == "hint")
        if finding.weight != "hint"
    ]
    fixes = _verifier(report).best(wanted, unsafe)
    return list(compress(fixes, apart(fixes)))


def _edits(fixes: list[Fix]) -> tuple[Edit, ...]:
    return tuple(sorted(edit for fix in fixes for edit in fix.edits))


def _after(report: Report, fixes: list[Fix]) -> Report:
    source = report.source.edited(_edits(fixes))
    return examine(source, report.settings, report.resolver, visible=report.visible)
