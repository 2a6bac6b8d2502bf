"""One analysis of one version of a file, with the user's settings and ignore comments applied."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import cast

from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.results import Finding, Severity
from torchleaf.analysis.schedule.entry import Analysis, analyse
from torchleaf.check.elsewhere import is_done_elsewhere, users_of
from torchleaf.check.rows import Rows
from torchleaf.check.running import Judged, judge_all
from torchleaf.check.settling import kept_gradients, settle
from torchleaf.check.suppressing import UNUSED, unsuppressed, unused_suppressions
from torchleaf.check.unchecked import UNCHECKED, find_unchecked
from torchleaf.project.settings import Settings
from torchleaf.rules.base.cures import Cure
from torchleaf.source.text import Source, Span


@dataclass(frozen=True)
class Report:
    source: Source
    settings: Settings
    resolver: Resolver
    is_excluded: Callable[[str], bool]
    analysis: Analysis
    judged: Judged
    unfiltered: list[Finding]
    """Also those that settings or comments turn off. A fix must not add to these either."""
    cures: dict[Hashable, tuple[Cure, ...]]
    _found_by: dict[str, list[Finding]] = field(default_factory=dict)

    @cached_property
    def findings(self) -> list[Finding]:
        """Of every severity. Some may lie in other files."""
        found = list(unsuppressed(self.unfiltered))
        if self.settings.enabled(UNUSED):
            own = [*self.unfiltered, *find_unchecked(self.source)]
            found += unused_suppressions(self.source, own, self._found_by_users)
        findings = [configured(f, self.settings) for f in found if self.settings.enabled(f.rule)]
        return sorted(findings, key=lambda finding: (not finding.is_own, finding.span.start))

    def cures_of(self, finding: Finding) -> tuple[Cure, ...]:
        return self.cures.get((finding.rule, finding.span.key), ())

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.analysis)

    @cached_property
    def kept_gradients(self) -> dict[Hashable, Span]:
        return kept_gradients(self.judged.results)

    def again(self, source: Source, edited: Source, watched: Source | None = None) -> Report:
        """On this or another file of the project, with a new version of that or of any other."""
        source = edited if source.path == edited.path else source
        resolver = self.resolver.for_file(source, edited)
        analysis = analyse(source, resolver, watched=watched)
        return _report(analysis, self.settings, resolver, self.is_excluded)

    def found_by(self, source: Source) -> list[Finding]:
        """All that the analysis of this or another file of the project finds."""
        if source is not self.source and source.path not in self._found_by:
            self._found_by[source.path] = self.again(source, source).unfiltered
        return self._found_by.get(source.path, self.unfiltered)

    def _found_by_users(self, span: Span) -> list[Finding] | None:
        users = users_of(self.resolver, span)
        return None if users is None else [one for user in users for one in self.found_by(user)]


def examine(
    source: Source,
    settings: Settings,
    resolver: Resolver,
    *,
    observe: bool = False,
    is_excluded: Callable[[str], bool] = lambda path: False,
) -> Report:
    """Hover, hints and `explain` need `observe`. Raises `SourceError` for text past the limits.

    `is_excluded` tells, by path, the other files in which the user wants no finding and no fix.
    """
    return _report(analyse(source, resolver, observe), settings, resolver, is_excluded)


def _report(
    analysis: Analysis, settings: Settings, resolver: Resolver, is_excluded: Callable[[str], bool]
) -> Report:
    source, judged = analysis.source, judge_all(analysis)
    elsewhere = cache(partial(is_done_elsewhere, resolver, source))
    settled = settle(judged.results, is_excluded, elsewhere)
    cures: dict[Hashable, tuple[Cure, ...]] = {
        (finding.rule, finding.span.key): judged.cures.get(candidate, ())
        for finding, candidate in settled.items()
    }
    return Report(source, settings, resolver, is_excluded, analysis, judged, list(settled), cures)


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
