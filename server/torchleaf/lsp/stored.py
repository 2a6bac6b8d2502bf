"""The cache, for files that are not open. An open one needs a live analysis. For the worker."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from torchleaf.analysis.results import Finding
from torchleaf.check.cache import Cache, Slot
from torchleaf.lsp.entries import Entries, Entry
from torchleaf.project.resolver import Receipt
from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace
from torchleaf.source.errors import SourceError


class StoredFindings:
    """`settings_at` gives a folder's settings, and notes in the entry that it depends on them."""

    def __init__(
        self, entries: Entries, workspace: Workspace, settings_at: Callable[[Entry, str], Settings]
    ) -> None:
        self._entries, self._settings_at = entries, settings_at
        self._cache = Cache(workspace)
        self._waiting: dict[str, tuple[Entry, Receipt]] = {}
        """By key: the analyses that went on without an answer from jedi."""

    def load(self, entry: Entry) -> list[Finding] | None:
        findings: list[Finding] | None = self._slot(entry).load()
        return findings

    def keep(self, entry: Entry, receipt: Receipt) -> None:
        self._waiting.pop(entry.key, None)
        if receipt.is_waiting:
            self._waiting[entry.key] = entry, receipt
        elif not entry.is_stale and self._entries.closed.get(entry.key) is entry:
            with suppress(SourceError):
                self._slot(entry).save(
                    entry.findings, entry.snapshot.source, receipt, entry.settings
                )

    def catch_up(self) -> None:
        """If jedi has found no type after all, an analysis that did not wait for it stands."""
        if not self._cache.workspace.awaits_types:
            for key, (entry, receipt) in list(self._waiting.items()):
                if entry.is_stale or self._entries.closed.get(key) is not entry:
                    del self._waiting[key]
                else:
                    receipt.collect()
                    self.keep(entry, receipt)
        self._cache.store.close()

    def _slot(self, entry: Entry) -> Slot:
        settings_at = partial(self._settings_at, entry)
        settings = settings_at(os.path.dirname(entry.path))
        return Slot(self._cache, entry.path, settings, "editor", settings_at)
