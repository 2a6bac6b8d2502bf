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
from torchleaf.project.disk import absolute, canonical, is_inside, real_path
from torchleaf.project.files import SourceFile, read_bytes, read_file
from torchleaf.project.settings import SEVERITIES, SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.wording import say
from torchleaf.source.text import Source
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
        resolver = self._workspace.resolver(source, settings.python)
        report = examine(source, settings, resolver, visible=self._is_checked)
        outcome.skipped = source.describe_skipped()
        gaps = gaps_of(report.judged.results)
        outcome.unfollowed = len(gaps)
        outcome.unknown = [
            f"{format_place(outcome.path, gap.span.position)}: not followed: {say(gap.why, source)}"
            for gap in gaps
            if self._job.show_unknown
        ]
        findings = [*self._configured(report.findings), *unchecked_code(source, settings)]
        summary = report.summary._replace(findings=findings)
        outcome.summary, outcome.checked = detached(summary, self._as_spelt), True
        # The findings are in the outcome by now, so a fix that fails does not lose them.
        if file and self._job.fix:
            outcome.rewrite = _rewrite(file, report, self._job.unsafe_fixes)
        if self._job.list_fixes and outcome.rewrite is None:
            summary = summary._replace(findings=self._with_fixes(report, summary.findings))
            outcome.summary = detached(summary, self._as_spelt)

    def _read(self, path: str) -> SourceFile | None:
        """None if the workspace's copy will do, which an import may have parsed already."""
        if self._job.piped is not None:
            return read_bytes(path, self._job.piped)
        return read_file(path) if self._job.fix else None

    def _is_checked(self, path: str) -> bool:
        return real_path(path) in self._spellings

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
        wanted = [finding for finding in findings if finding.is_own and self._job.shows(finding)]
        offers = {
            finding: tuple(Offer(fix.title, fix.safe, fix.preview, fix.edits) for fix in fixes)
            for finding, fixes in zip(wanted, fixes_for_each(report, wanted), strict=True)
        }
        return [finding._replace(fixes=offers.get(finding, ())) for finding in findings]


def _rewrite(file: SourceFile, report: Report, unsafe: bool) -> Rewrite | None:
    fixed = fix_all(report, unsafe)
    if not fixed.count:
        return None
    # New versions carry no syntax tree, which would be slow to send and to keep.
    old, new = file.source.edited(()), fixed.report.source.edited(())
    return Rewrite(file._replace(source=old), new, fixed.count)
