"""One analysis of one version of a file, with the user's settings and ignore comments applied."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.schedule.entry import Analysis, analyse
from torchleaf.project.settings import Settings, describe_unknown
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.engine import find
from torchleaf.rules.base.finding import Finding, Severity
from torchleaf.rules.base.wording import code
from torchleaf.source.suppressions import find_suppressions
from torchleaf.source.text import Source, Span

_UNUSED = "unused-suppression"


@dataclass(frozen=True)
class Report:
    source: Source
    settings: Settings
    resolver: Resolver
    visible: Callable[[str], bool] | None
    analysis: Analysis
    findings: list[Finding]
    """Of every severity. Some may lie in other files, if `visible` allows it."""
    unfiltered: list[Finding]
    """Also those that settings or comments turn off. A fix must not add to these either."""


def examine(
    source: Source,
    settings: Settings,
    resolver: Resolver,
    *,
    observe: bool = False,
    visible: Callable[[str], bool] | None = None,
) -> Report:
    """Hover, hints and `explain` need `observe`. Raises `SourceError` for text past the limits.

    `visible` tells, by path, the other files that are being checked or are open. A finding whose
    cause lies in one of them sits there; otherwise it sits where the value enters this file.
    """
    analysis = analyse(source, resolver, observe)
    unfiltered = find(analysis, all_rules().values(), visible)
    findings = [
        replace(one, severity=cast(Severity, settings.severity_of(one.rule, one.severity)))
        for one in (*_unsuppressed(unfiltered), *_unused_suppressions(source, unfiltered))
        if settings.enabled(one.rule)
    ]
    findings.sort(key=lambda one: (one.span.source is not source, one.span.start))
    return Report(source, settings, resolver, visible, analysis, findings, unfiltered)


def used_comments(report: Report) -> Iterator[Span]:
    """The ignore comments of other files, and the names in them, that silence a finding here."""
    for finding in report.unfiltered:
        if finding.span.source is not report.source:
            for comment in find_suppressions(finding.span.source):
                if comment.covers(finding.rule, finding.span.start):
                    yield comment.span
                    yield from (name for name in comment.names or () if name.text == finding.rule)


def _unsuppressed(findings: list[Finding]) -> Iterator[Finding]:
    comments = {
        source: find_suppressions(source) for source in {one.span.source for one in findings}
    }
    for finding in findings:
        if not any(
            one.covers(finding.rule, finding.span.start) for one in comments[finding.span.source]
        ):
            yield finding


def _unused_suppressions(source: Source, findings: list[Finding]) -> Iterator[Finding]:
    here = [one for one in findings if one.span.source is source]
    for comment in find_suppressions(source):
        if comment.whole_file and comment.rules is None:
            continue
        used = {one.rule for one in here if comment.covers(one.rule, one.span.start)}
        if comment.rules is None and not used:
            yield Finding(_UNUSED, "hint", "there is nothing to ignore here", comment.span)
        for name in comment.names or ():
            if name.text not in all_rules():
                yield Finding(
                    _UNUSED, "hint", describe_unknown("rule", name.text, all_rules()), name
                )
            elif name.text not in used:
                yield Finding(
                    _UNUSED, "hint", f"there is no {code(name.text)} to ignore here", name
                )
