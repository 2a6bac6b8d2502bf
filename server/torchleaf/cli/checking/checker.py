"""Checks or fixes one file at a time, in this process or in a worker. It writes no program."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence

from torchleaf.analysis.results import Finding, Offer
from torchleaf.check.report import Report, configured, examine, unchecked_code
from torchleaf.check.settling import gaps_of
from torchleaf.cli.checking.outcomes import Outcome, Rewrite
from torchleaf.cli.checking.project import Project
from torchleaf.cli.errors import trouble_of
from torchleaf.cli.positions import format_place
from torchleaf.project.disk import canonical, real_path
from torchleaf.project.files import SourceFile, read_bytes, read_file
from torchleaf.rules.base.wording import say
from torchleaf.source.text import Source, Span
from torchleaf.views.actions import fix_all, fixes_for_each


class Checker:
    def __init__(self, project: Project) -> None:
        self._project, self._job = project, project.job
        self._settings, self._workspace = project.settings, project.workspace
        self._asked: set[str] = set()
        """The other files whose settings have had a say in the current file's outcome."""

    def __call__(self, path: str) -> Outcome:
        # The last analysis is one large cycle, and still young. The final one need not be freed.
        gc.collect(0)
        outcome, has_run_out = Outcome(path), False
        try:
            self._check(outcome)
        except MemoryError:  # Its traceback holds the analysis, so nothing can be done in here.
            has_run_out = True
        except Exception as error:
            outcome.trouble = trouble_of(error, path)
        if has_run_out:
            gc.collect()
            self._workspace.forget(self._project.spellings)
            gc.collect()
            outcome.trouble = trouble_of(MemoryError(), path)
        outcome.findings = self._project.as_spelt(outcome.findings)
        outcome.warnings = list(dict.fromkeys(self._project.failures))
        self._project.failures.clear()
        self._asked.clear()
        return outcome

    def _check(self, outcome: Outcome) -> None:
        settings = self._settings.for_file(outcome.path)
        # An import spells it so too, so results do not depend on which of them read it first.
        key = canonical(outcome.path)
        file = self._read(key)
        source = file.source if file else self._workspace.source(key)
        resolver = self._workspace.resolver(source, settings.python)
        report = examine(source, settings, resolver, is_excluded=self._is_excluded)
        outcome.skipped, outcome.left_out = source.describe_skipped(), source.left_out()
        gaps = gaps_of(report.judged.results)
        outcome.unfollowed = len(gaps)
        outcome.unknown = [
            f"{format_place(outcome.path, gap.span.position)}: not followed: {say(gap.why, source)}"
            for gap in gaps
            if self._job.show_unknown
        ]
        findings = [*self._configured(report.findings), *unchecked_code(source, settings)]
        outcome.findings, outcome.checked = findings, True
        # The findings are in the outcome by now, so a fix that fails does not lose them.
        if file and self._job.fix:
            outcome.rewrite = self._rewrite(file, report, source)
            cures = (cure for finding in findings for cure in report.cures_of(finding))
            others = {real_path(cure.place.span.source.path) for cure in cures} - {real_path(key)}
            outcome.cured_in = sorted(filter(None, map(self._project.spellings.get, others)))
        if self._job.list_fixes and outcome.rewrite is None:
            outcome.findings = self._with_fixes(report, findings)
        self._project.keep(outcome, source, resolver.receipt, self._asked)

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
        settings = self._settings.for_file(finder)
        resolver = self._workspace.resolver(script, settings.python)
        report = examine(script, settings, resolver, is_excluded=self._is_excluded)
        if rewrite := self._rewrite(file, report, source):
            count = rewrite.findings + (earlier.findings if earlier else 0)
            target.rewrite = rewrite._replace(findings=count)
            self._workspace.set_buffer(rewrite.fixed.edited(()))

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
        self._asked.add(path)
        return self._project.is_excluded(path)

    def _configured(self, findings: list[Finding]) -> Iterator[Finding]:
        """The settings of the file that a finding lies in have the last word."""
        for finding in findings:
            settings = self._project.settings_of(finding.span.source.path)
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
