"""One analysis of one version of a file, with the user's settings and ignore comments applied."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.results import Finding, Result, Severity
from torchleaf.analysis.schedule.entry import Analysis, analyse
from torchleaf.check.rows import Rows
from torchleaf.check.running import Judged, judge_all
from torchleaf.check.settling import kept_gradients, settle
from torchleaf.check.suppressing import unsuppressed, unused_suppressions, used_comments
from torchleaf.check.unchecked import UNCHECKED, find_unchecked
from torchleaf.project.settings import Settings
from torchleaf.rules.base.cures import Cure
from torchleaf.source.text import Source, Span


class Summary(NamedTuple):
    """All that is needed of a report to show its findings."""

    findings: Sequence[Finding] = ()
    used_comments: Sequence[Span] = ()
    """The ignore comments in other files that silenced one of its findings."""


@dataclass(frozen=True)
class Report:
    source: Source
    settings: Settings
    resolver: Resolver
    visible: Callable[[str], bool] | None
    analysis: Analysis
    judged: Judged
    findings: list[Finding]
    """Of every severity. Some may lie in other files, if `visible` allows it."""
    unfiltered: list[Finding]
    """Also those that settings or comments turn off. A fix must not add to these either."""
    cures: dict[Hashable, tuple[Cure, ...]]

    def cures_of(self, finding: Finding) -> tuple[Cure, ...]:
        return self.cures.get((finding.rule, finding.span.key), ())

    @property
    def summary(self) -> Summary:
        return Summary(self.findings, list(used_comments(self.unfiltered)))

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.analysis)

    @cached_property
    def kept_gradients(self) -> dict[Hashable, Span]:
        return kept_gradients(self.judged.results)


def examine(
    source: Source,
    settings: Settings,
    resolver: Resolver,
    *,
    observe: bool = False,
    visible: Callable[[str], bool] | None = None,
    kept: Iterable[Result] = (),
) -> Report:
    """Hover, hints and `explain` need `observe`. Raises `SourceError` for text past the limits.

    `visible` tells, by path, the other files that are being checked or are open. A finding whose
    cause lies in one of them sits there; otherwise it sits where the value enters this file.
    """
    analysis = analyse(source, resolver, observe, kept)
    judged = judge_all(analysis)
    settled = settle(judged.results, visible)
    unfiltered = list(settled)
    unused = unused_suppressions(source, [*unfiltered, *find_unchecked(source)])
    findings = [
        configured(finding, settings)
        for finding in (*unsuppressed(unfiltered), *unused)
        if settings.enabled(finding.rule)
    ]
    findings.sort(key=lambda finding: (not finding.is_own, finding.span.start))
    cures: dict[Hashable, tuple[Cure, ...]] = {
        (finding.rule, finding.span.key): judged.cures.get(candidate, ())
        for finding, candidate in settled.items()
    }
    return Report(
        source, settings, resolver, visible, analysis, judged, findings, unfiltered, cures
    )


def unchecked_code(source: Source, settings: Settings) -> list[Finding]:
    """The findings on what was not read, with settings and ignore comments applied.

    They are not among a report's findings, because an editor must hold them back during typing,
    and because a file past a limit has no report. This needs no analysis, and never raises.
    """
    findings = find_unchecked(source) if settings.enabled(UNCHECKED) else []
    return [configured(finding, settings) for finding in unsuppressed(findings)]


def configured(finding: Finding, settings: Settings) -> Finding:
    severity = cast(Severity, settings.severity_of(finding.rule, finding.severity))
    return finding._replace(severity=severity, is_selected=settings.selected(finding.rule))
