"""Checks or fixes one file at a time, in this process or in a worker. It writes nothing."""

from __future__ import annotations

import gc
import os
from typing import NamedTuple

from torchleaf.check.report import Report, examine, used_comments
from torchleaf.cli.checking.diagnostics import (
    Diagnostic,
    Mark,
    Offer,
    Outcome,
    Replacement,
    Rewrite,
    mark_of,
)
from torchleaf.cli.errors import trouble_of
from torchleaf.fixes.fix import Fix
from torchleaf.project.disk import canonical, is_inside, real_path
from torchleaf.project.files import SourceFile, read_bytes, read_file
from torchleaf.project.settings import SEVERITIES, SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.finding import Finding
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


class Checker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._settings = SettingsLoader(all_rules(), job.overrides)
        self._workspace = Workspace(job.python)
        self._spellings = {real_path(path): path for path in job.paths}

    def __call__(self, path: str) -> Outcome:
        outcome = Outcome(path)
        try:
            self._check(outcome)
        except Exception as error:
            outcome.trouble = trouble_of(error, path)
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
        outcome.used_comments = {self._mark(span).extent for span in used_comments(report)}
        pairs = [(one, seen) for one in report.findings if (seen := self._describe(report, one))]
        outcome.diagnostics = [diagnostic for _, diagnostic in pairs]
        outcome.checked = True
        # The findings are in the outcome by now, so a fix that fails does not lose them.
        if file and self._job.fix:
            outcome.rewrite = _rewrite(file, report, self._job.unsafe_fixes)
        if self._job.list_fixes and outcome.rewrite is None:
            outcome.diagnostics = _with_fixes(report, pairs)

    def _read(self, path: str) -> SourceFile | None:
        """None if the workspace's copy will do, which an import may have parsed already."""
        if self._job.piped is not None:
            return read_bytes(path, self._job.piped)
        return read_file(path) if self._job.fix else None

    def _is_checked(self, path: str) -> bool:
        return real_path(path) in self._spellings

    def _spelling(self, source: Source) -> str:
        real, here = real_path(source.path), os.getcwd()
        nearby = os.path.relpath(source.path) if is_inside(source.path, here) else source.path
        return self._spellings.get(real, nearby)

    def _mark(self, span: Span, message: str = "") -> Mark:
        return mark_of(self._spelling(span.source), span, message)

    def _describe(self, report: Report, finding: Finding) -> Diagnostic | None:
        """None if the settings of the file that it lies in leave it out."""
        mark = self._mark(finding.span, finding.label)
        settings = self._settings.for_file(mark.path)
        if not settings.enabled(finding.rule):
            return None
        severity = settings.severity_of(finding.rule, finding.severity)
        # A hint that was asked for by name counts as much as a warning.
        weight = "warning" if severity == "hint" and settings.selected(finding.rule) else severity
        is_own = finding.span.source is report.source
        return Diagnostic(
            finding.rule,
            severity,
            finding.message,
            mark,
            tuple(self._mark(*related) for related in finding.related),
            finding.notes,
            shown=SEVERITIES.index(weight) <= SEVERITIES.index(self._job.min_severity),
            may_fix=is_own and weight != "hint" and bool(finding.cures),
        )


def _rewrite(file: SourceFile, report: Report, unsafe: bool) -> Rewrite | None:
    fixed = fix_all(report, unsafe)
    if not fixed.count:
        return None
    # New versions carry no syntax tree, which would be slow to send and to keep.
    old, new = file.source.edited(()), fixed.report.source.edited(())
    return Rewrite(file._replace(source=old), new, fixed.count)


def _with_fixes(report: Report, pairs: list[tuple[Finding, Diagnostic]]) -> list[Diagnostic]:
    wanted = {
        number: finding
        for number, (finding, diagnostic) in enumerate(pairs)
        if diagnostic.shown and finding.span.source is report.source
    }
    fixes = dict(zip(wanted, fixes_for_each(report, list(wanted.values())), strict=True))
    return [
        diagnostic._replace(fixes=tuple(map(_offer, fixes.get(number, ()))))
        for number, (_, diagnostic) in enumerate(pairs)
    ]


def _offer(fix: Fix) -> Offer:
    at = fix.source.position
    edits = tuple(Replacement(at(start), at(end), text) for start, end, text in sorted(fix.edits))
    return Offer(fix.title, fix.safe, fix.preview, edits)
