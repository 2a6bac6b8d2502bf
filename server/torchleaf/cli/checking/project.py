"""The files, settings and stored outcomes that a job works on.

It imports nothing of the analysis, which would take longer than a run that finds all in the cache.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from torchleaf.analysis.results import Finding, detached
from torchleaf.check.cache import Cache, Slot
from torchleaf.cli.checking.job import Job
from torchleaf.cli.checking.outcomes import Outcome
from torchleaf.project.discovery import is_excluded_or_installed
from torchleaf.project.disk import canonical, is_inside, real_path
from torchleaf.project.resolver import Receipt
from torchleaf.project.settings import Settings, SettingsError, SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import rule_names
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Source


class Project:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.settings = SettingsLoader(rule_names(), job.overrides)
        self.failures: list[str] = []
        """Of jedi's process."""
        self.workspace = Workspace(job.python, on_failure=self.failures.append)
        self.spellings = {real_path(path): path for path in job.paths}
        self._cache = Cache(self.workspace) if job.uses_cache and job.piped is None else None

    def close(self) -> None:
        self.workspace.close()
        if self._cache:
            self._cache.store.close()

    def is_excluded(self, path: str) -> bool:
        is_named = real_path(path) in self.spellings
        return not is_named and is_excluded_or_installed(path, self.settings.for_folder)

    def settings_of(self, path: str) -> Settings:
        return self.settings.for_file(self._spelling(path))

    def as_spelt(self, findings: list[Finding]) -> list[Finding]:
        """Without syntax trees, and with their files named as the output should name them."""

        def copy_of(source: Source) -> Source:
            copy = source.edited(())
            copy.path = self._spelling(source.path)
            return copy

        return detached(findings, copy_of)

    def recall(self, path: str) -> Outcome | None:
        """The stored outcome, if it still holds and leaves the job nothing to work out."""
        try:
            stored = self._slot(self._cache, path).load() if self._cache else None
        except Exception:  # Checking the file will meet the same trouble, and report it.
            return None
        if stored is None:
            return None
        fields, listed = stored
        job, outcome = self.job, Outcome(**fields)
        if job.fix and any(finding.may_fix for finding in outcome.findings):
            return None
        if listed != self._listed():
            if job.list_fixes and any(f.has_cure and job.shows(f) for f in outcome.findings):
                return None
            outcome.findings = [finding._replace(fixes=()) for finding in outcome.findings]
        outcome.findings = self.as_spelt(outcome.findings)
        return outcome

    def keep(
        self, outcome: Outcome, source: Source, receipt: Receipt, others: Iterable[str]
    ) -> None:
        """`others` are the paths that the analysis asked `is_excluded` about."""
        if self._cache and outcome.rewrite is None:
            result = {**vars(outcome), "cured_in": []}, self._listed()
            with suppress(SettingsError, SourceError):
                self._slot(self._cache, outcome.path).save(result, source, receipt, others)

    def _listed(self) -> str | None:
        """The least severity whose fixes are worked out."""
        return self.job.min_severity if self.job.list_fixes else None

    def _slot(self, cache: Cache, path: str) -> Slot:
        settings, purpose = self.settings.for_file(path), [path, self.job.show_unknown]
        return Slot(cache, canonical(path), settings, purpose, self._settings_unless_excluded)

    def _settings_unless_excluded(self, path: str) -> Settings | None:
        return None if self.is_excluded(path) else self.settings_of(path)

    def _spelling(self, path: str) -> str:
        here = real_path(os.curdir)
        nearby = os.path.relpath(path, here) if is_inside(path, here) else path
        return self.spellings.get(real_path(path), nearby)
