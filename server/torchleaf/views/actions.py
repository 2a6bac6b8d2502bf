"""The fixes on offer for a finding, and fixing a whole file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

from torchleaf.analysis.results import Finding
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.check.elsewhere import users_of
from torchleaf.check.hidden import has_hidden_callers
from torchleaf.check.report import Report
from torchleaf.fixes.fix import Fix, apart
from torchleaf.fixes.verify import Program, Verifier
from torchleaf.rules.base.cures import Cure
from torchleaf.source.suppressions import add_suppression
from torchleaf.source.text import Edit, Source, Span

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

    Each edits one file, which may be another than the report's. Given one of the finding's
    cures, only that is tried.
    """
    return _verifier(report, cure).fixes([finding])[0]


def fixes_for_each(report: Report, findings: Sequence[Finding]) -> list[list[Fix]]:
    """Much quicker than asking for one finding's at a time."""
    return _verifier(report).fixes(findings)


def _verifier(report: Report, cure: Cure | None = None, path: str | None = None) -> Verifier:
    """Given a path, it tries only the cures in that file."""

    def cures_of(finding: Finding) -> list[Cure]:
        return [
            one
            for one in ([cure] if cure else report.cures_of(finding))
            if (at := one.place.site.source.path) == (path or at)
            if at == report.source.path or not report.is_excluded(at)
        ]

    def callers_of(span: Span) -> list[Program] | None:
        if (users := users_of(report.resolver, span)) is None:
            return None
        sources = [user for user in (span.source, *users) if user.path != report.source.path]
        for source in sources:
            if source.path not in programs:
                programs[source.path] = _program(report, source)
        return [programs[source.path] for source in sources]

    programs: dict[str, Program] = {}
    is_hidden = partial(has_hidden_callers, report.resolver)
    return Verifier(
        _program(report, report.source), cures_of, callers_of, is_hidden, report.analysis
    )


def _program(report: Report, source: Source) -> Program:
    def run(edited: Source, watches: bool) -> tuple[Analysis, list[Finding]]:
        after = report.again(source, edited, edited if watches else None)
        return after.analysis, after.unfiltered

    return Program(partial(report.found_by, source), run)


def ignore_fix(finding: Finding) -> Fix | None:
    """Adds an ignore comment, in the file of the finding's span."""
    source = finding.span.source
    edit = add_suppression(source, finding.span.start, finding.rule)
    if edit is None or finding.rule == "unused-suppression":
        return None
    return Fix(f"Ignore {finding.rule} here", False, source, (edit,))


@dataclass(frozen=True)
class Fixed:
    source: Source
    count: int
    rounds: tuple[tuple[Edit, ...], ...]
    """The edits of each round, against the text that the round before left."""


def fix_all(
    report: Report,
    unsafe: bool = False,
    cancelled: Callable[[], bool] = lambda: False,
    source: Source | None = None,
    only: Callable[[Finding], bool] = lambda finding: True,
    most_rounds: int = _MOST_ROUNDS,
) -> Fixed:
    """Applies each finding's first safe fix; with `unsafe`, its first of any kind where none is.

    It edits one file: the report's own, or else `source`, which must be as the report saw it.
    Hints are fixed only when their rule is selected by name.
    """
    source, count, rounds = source or report.source, 0, []
    for _ in range(most_rounds):
        fixes = [] if cancelled() else _one_round(report, unsafe, source.path, only)
        if not fixes:
            break
        after = report.again(report.source, fixed := source.edited(_edits(fixes)))
        if len(fixes) > 1 and len(after.unfiltered) > len(report.unfiltered) - len(fixes):
            # Fixes that are right one by one may still get in each other's way.
            fixes = fixes[:1]
            after = report.again(report.source, fixed := source.edited(_edits(fixes)))
        rounds.append(_edits(fixes))
        report, source, count = after, fixed, count + len(fixes)
    return Fixed(source, count, tuple(rounds))


def _one_round(
    report: Report, unsafe: bool, path: str, only: Callable[[Finding], bool]
) -> list[Fix]:
    wanted = [
        finding
        for finding in sorted(report.findings, key=lambda finding: finding.severity == "hint")
        if finding.weight != "hint" and only(finding)
    ]
    fixes = _verifier(report, path=path).best(wanted, unsafe)
    return list(compress(fixes, apart(fixes)))


def _edits(fixes: list[Fix]) -> tuple[Edit, ...]:
    return tuple(sorted(edit for fix in fixes for edit in fix.edits))
