"""Which files keep their report in memory, and what has been worked out from it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from itertools import accumulate
from typing import TypeVar, cast

from torchleaf.lsp.collector import Collector
from torchleaf.lsp.entries import Derived, Entries, Entry
from torchleaf.project.workspace import Workspace

T = TypeVar("T")

# A report holds a program's whole abstract heap, and the syntax trees of all that it imports.
# Documents used longer ago keep only their findings.
_KEPT_REPORTS = 4
_KEPT_BLOCKS = 100_000
"""For all of them but the one used last: about 10 MB."""


class KeptReports:
    def __init__(self, entries: Entries, workspace: Workspace, collector: Collector) -> None:
        self._entries, self._workspace, self._collector = entries, workspace, collector
        self._used: dict[str, None] = {}
        """The documents that were edited or asked about, the latest last."""
        self._borrowed: Entry | None = None
        """The one closed file that may hold a report."""

    def use(self, entry: Entry) -> None:
        self._used.pop(entry.snapshot.uri, None)
        self._used[entry.snapshot.uri] = None

    def close(self, entry: Entry) -> None:
        self.drop(entry)
        self._used.pop(entry.snapshot.uri, None)

    def keep_few(self, latest: Entry) -> None:
        """Drops the others' reports and syntax trees. The document in use keeps its own."""
        documents = self._entries.open
        used = list(reversed(self._used))[:_KEPT_REPORTS]
        totals = accumulate((documents[uri].blocks for uri in used[1:]), initial=0)
        kept = {uri for uri, total in zip(used, totals, strict=False) if total <= _KEPT_BLOCKS}
        kept.add(latest.snapshot.uri)
        others = [entry for uri, entry in documents.items() if uri not in kept]
        for entry in others:
            self.drop(entry)
        self._workspace.shelve({entry.key for entry in others})

    def borrow(self, entry: Entry | None) -> None:
        if self._borrowed and self._borrowed is not entry:
            self.drop(self._borrowed)
        self._borrowed = entry

    def drop(self, entry: Entry) -> None:
        self._collector.after_drop(entry.blocks)
        entry.report, entry.earlier, entry.blocks = None, None, 0
        entry.derived.clear()

    def derived(self, entry: Entry, key: Hashable, make: Callable[[], T], form: object) -> T:
        if key in entry.derived and entry.derived[key].form != form:
            blocks = entry.derived.pop(key).blocks
            entry.blocks -= blocks
            self._collector.after_drop(blocks)
            self._collector.before_work()
        if key not in entry.derived:
            before, value = sys.getallocatedblocks(), make()
            # A survey of its models may be larger than the report itself.
            blocks = max(0, sys.getallocatedblocks() - before)
            entry.derived[key] = Derived(value, form, blocks)
            entry.blocks += blocks
        return cast(T, entry.derived[key].value)
