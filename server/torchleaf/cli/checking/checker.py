"""Checks or fixes one file at a time, in this process or in a worker. It writes nothing."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchleaf.analysis.results import Finding, Offer, detached
from torchleaf.check.report import Report, configured, examine, unchecked_code
from torchleaf.check.settling import gaps_of
from torchleaf.cli.checking.outcomes import Outcome, Rewrite
from torchleaf.cli.errors import trouble_of
from torchleaf.cli.positions import format_place
from torchleaf.project.discovery import is_excluded_or_installed
from torchleaf.project.disk import absolute, canonical, is_inside, real_path
from torchleaf.project.files import SourceFile, read_bytes, read_file
from torchleaf.project.settings import SEVERITIES, Settings, SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.wording import say
from torchleaf.source.text import Source, Span
from torchleaf.views.actions import fix_all, fixes_for_each


class Job(NamedTuple):
    paths: list[str]
    overrides: dict[str, object]
    """Settings from the command line."""
    python: str | None
    min_severity: str
    list_fixes: bool
    fix: bool
    unsafe_fixes: bool
    piped: bytes | None = None
    """The content of the only path, if it came from standard input."""
    show_unknown: bool = False

    def shows(self, finding: Finding) -> bool:
        return SEVERITIES.index(finding.weight) <= SEVERITIES.index(self.min_severity)


class Checker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._settings = SettingsLoader(all_rules(), job.overrides)
        self._failures: list[str] = []
        self._workspace = Workspace(job.python, on_failure=self._failures.append)
        self._spellings = {real_path(path): path for path in job.paths}

    def __call__(self, path: str) -> Outcome:
        outcome = Outcome(path)
        try:
            self._check(outcome)
        except Exception as error:
            outcome.trouble = trouble_of(error, path)
        outcome.warnings = list(dict.fromkeys(self._failures))
        self._failures.clear()
        gc.collect(0)  # The analysis is one large cycle, and still young.
        return outcome

    def close(self) -> None:
        self._workspace.close()

    def _check(self, outcome: Outcome) -> None:
        settings = self._settings.for_file(outcome.path)
        # An import spells it so too, so results do not depend on which of them read it first.
        key = canonical(outcome.path)
        file = self._read(key)
        source = file.source if file else self._workspace.source(key)
        report = self._examine(source, settings)
        outcome.skipped, outcome.left_out = source.describe_skipped(), source.left_out()
        gaps = gaps_of(report.judged.results)
        outcome.unfollowed = len(gaps)
        outcome.unknown = [
            f"{format_place(outcome.path, gap.span.position)}: not followed: {say(gap.why, source)}"
            for gap in gaps
            if self._job.show_unknown
        ]
        findings = [*self._configured(report.findings), *unchecked_code(source, settings)]
        outcome.findings, outcome.checked = detached(findings, self._as_spelt), True
        # The findings are in the outcome by now, so a fix that fails does not lose them.
        if file and self._job.fix:
            outcome.rewrite = self._rewrite(file, report, source)
            cures = (cure for finding in findings for cure in report.cures_of(finding))
            others = {real_path(cure.place.span.source.path) for cure in cures} - {real_path(key)}
            outcome.cured_in = sorted(filter(None, map(self._spellings.get, others)))
        if self._job.list_fixes and outcome.rewrite is None:
            outcome.findings = detached(self._with_fixes(report, findings), self._as_spelt)

    def fix_across(self, outcomes: list[Outcome]) -> None:
        """Adds the fixes that one file's analysis has for another, each on top of all so far."""
        by_path = {outcome.path: outcome for outcome in outcomes}
        for outcome in outcomes:
            if outcome.rewrite:
                self._workspace.set_buffer(outcome.rewrite.fixed.edited(()))
        for finder in outcomes:
            for path in finder.cured_in:
                try:
                    self._fix_for(finder.path, by_path[path])
                except Exception as error:
                    finder.trouble = trouble_of(error, finder.path)

    def _fix_for(self, finder: str, target: Outcome) -> None:
        earlier = target.rewrite
        file = earlier.file if earlier else read_file(canonical(target.path))
        source = (earlier.fixed if earlier else file.source).edited(())
        self._workspace.set_buffer(source)
        script = self._workspace.source(canonical(finder))
        report = self._examine(script, self._settings.for_file(finder))
        if rewrite := self._rewrite(file, report, source):
            count = rewrite.findings + (earlier.findings if earlier else 0)
            target.rewrite = rewrite._replace(findings=count)
            self._workspace.set_buffer(rewrite.fixed.edited(()))

    def _examine(self, source: Source, settings: Settings) -> Report:
        resolver = self._workspace.resolver(source, settings.python)
        return examine(source, settings, resolver, is_excluded=self._is_excluded)

    def _rewrite(self, file: SourceFile, report: Report, source: Source) -> Rewrite | None:
        def is_wanted(finding: Finding) -> bool:
            return any(one.weight != "hint" for one in self._configured([finding]))

        fixed = fix_all(report, self._job.unsafe_fixes, source=source, only=is_wanted)
        if not fixed.count:
            return None
        # New versions carry no syntax tree, which would be slow to send and to keep.
        old, new = file.source.edited(()), fixed.source.edited(())
        return Rewrite(file._replace(source=old), new, fixed.count)

    def _read(self, path: str) -> SourceFile | None:
        """None if the workspace's copy will do, which an import may have parsed already."""
        if self._job.piped is not None:
            return read_bytes(path, self._job.piped)
        return read_file(path) if self._job.fix else None

    def _is_excluded(self, path: str) -> bool:
        is_named = real_path(path) in self._spellings
        return not is_named and is_excluded_or_installed(path, self._settings.for_folder)

    def _spelling(self, source: Source) -> str:
        real, here = real_path(source.path), absolute(os.curdir)
        nearby = os.path.relpath(source.path, here) if is_inside(source.path, here) else source.path
        return self._spellings.get(real, nearby)

    def _as_spelt(self, source: Source) -> Source:
        copy = source.edited(())
        copy.path = self._spelling(source)
        return copy

    def _configured(self, findings: list[Finding]) -> Iterator[Finding]:
        """The settings of the file that a finding lies in have the last word."""
        for finding in findings:
            settings = self._settings.for_file(self._spelling(finding.span.source))
            if settings.enabled(finding.rule):
                yield configured(finding, settings)

    def _with_fixes(self, report: Report, findings: Sequence[Finding]) -> list[Finding]:
        wanted = [finding for finding in findings if self._job.shows(finding)]
        offers = {
            finding: tuple(
                Offer(fix.title, fix.safe, Span(fix.source, 0, 0), fix.preview, fix.edits)
                for fix in fixes
            )
            for finding, fixes in zip(wanted, fixes_for_each(report, wanted), strict=True)
        }
        return [finding._replace(fixes=offers.get(finding, ())) for finding in findings]
