"""What is known of the open documents. Its methods are for the worker thread, except `stop`."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, TypeVar, cast

from torchleaf.analysis.results import Finding, detached
from torchleaf.check.merging import claims
from torchleaf.check.report import Report, Summary, examine
from torchleaf.lsp.collector import Collector
from torchleaf.lsp.preferences import Preferences
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.lsp.worker import Postponed, Superseded
from torchleaf.project.disk import canonical
from torchleaf.project.environments.choice import BadPython
from torchleaf.project.resolver import ProjectResolver
from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Source, Span

T = TypeVar("T")

# A report holds a program's whole abstract heap, and the syntax trees of all that it imports.
# Documents used longer ago keep only their findings.
_KEPT_REPORTS = 4
_KEPT_BLOCKS = 200_000
"""For all of them but the one used last: about 20 MB."""


@dataclass
class _Entry:
    snapshot: Snapshot
    key: str
    """Its canonical path."""
    is_stale: bool = True
    has_failed: bool = False
    was_abandoned: bool = False
    lacks_types: bool = False
    """Otherwise an answer from jedi is one that hover asked for, and changes no analysis."""
    report: Report | None = None
    """A stale entry keeps it if all that it lacks is a type that jedi has found since."""
    blocks: int = 0
    """The memory that its report took to make."""
    settings: Settings | None = None
    summary: Summary = field(default_factory=Summary)
    touches: frozenset[str] = frozenset()
    """The canonical paths of the other files in which its summary has a place."""
    derived: dict[Hashable, Any] = field(default_factory=dict)
    logged: set[object] = field(default_factory=set)


class Analyst:
    """`complain` shows a line to the user, and `log` writes one to the editor's log.

    `give_way` is the worker's. Whatever analyses may therefore raise Postponed.
    """

    def __init__(
        self,
        on_answer: Callable[[set[str]], None],
        complain: Callable[[str], None],
        log: Callable[[str], None],
        give_way: Callable[[str | None], None],
    ) -> None:
        self.workspace = Workspace(on_answer=on_answer, interrupt=lambda: give_way(self._awaited))
        self.collector = Collector()
        self.preferences = Preferences(complain)
        self.knock_ons = 0
        """Counts the changes that may alter what is shown of a text that was not itself edited."""
        self._complain = complain
        self._log = log
        self._entries: dict[str, _Entry] = {}
        self._used: dict[str, None] = {}
        """The documents that were edited or asked about, the latest last."""
        self._awaited: str | None = None
        """The document being analysed, if it has no report to answer from meanwhile."""
        self._changed: dict[str, None] = {}
        """The documents whose findings may have changed, the most urgent last."""
        self._bad_pythons: set[str | None] = set()

    def update(self, snapshot: Snapshot) -> None:
        entry = self._entries.get(snapshot.uri)
        if entry is None:
            entry = self._entries[snapshot.uri] = _Entry(snapshot, canonical(snapshot.source.path))
        elif snapshot.is_notebook:
            self.knock_ons += 1
        entry.snapshot = snapshot
        self.invalidate(self._set_buffer(snapshot))
        self._outdate(entry)
        self._use(entry)
        self.collector.after_edit()

    def close(self, uri: str) -> None:
        entry = self._entries.pop(uri)
        self._drop_report(entry)
        self._used.pop(uri, None)
        self._changed.pop(uri, None)
        self.collector.after_close()
        self._mark_changed(entry.touches)
        self.invalidate(self.workspace.close_buffer(entry.snapshot.source.path))
        for twin in self._entries_at({entry.key}):  # The same file under another URI.
            self.invalidate(self._set_buffer(twin.snapshot))
            self._outdate(twin)

    def invalidate(self, paths: Iterable[str]) -> None:
        for entry in self._entries_at(set(map(canonical, paths))):
            self.knock_ons += 1
            self._outdate(entry)
        for entry in self._entries.values():
            # What an abandoned analysis would have read is not on record.
            if entry.was_abandoned:
                self._drop_report(entry)

    def refine(self, paths: Iterable[str]) -> None:
        """More types are known. Until the next analysis is done, the last one still answers."""
        for entry in self._entries_at(set(map(canonical, paths))):
            if entry.lacks_types:
                self.knock_ons += 1
                self._mark_stale(entry)

    def reload_settings(self) -> None:
        entries = self._entries.values()
        self.preferences.reload([entry.snapshot.source.path for entry in entries])
        for entry in entries:
            if self.preferences.for_file(entry.snapshot.source.path) != entry.settings:
                self._outdate(entry)
        self._bad_pythons &= {entry.settings.python for entry in entries if entry.settings}

    def poll(self) -> None:
        """Looks for changes on disk that nobody reported."""
        self.invalidate(self.workspace.poll())
        self.reload_settings()

    def stop(self) -> None:
        self.workspace.close()

    def require(self, snapshot: Snapshot) -> None:
        """Raises Superseded unless the snapshot is its document's latest."""
        entry = self._entries.get(snapshot.uri)
        if entry is None or entry.snapshot is not snapshot:
            raise Superseded

    def report(self, snapshot: Snapshot) -> Report | None:
        """None if the document cannot be analysed. Raises Superseded."""
        self.require(snapshot)
        entry = self._entries[snapshot.uri]
        self._use(entry)
        if entry.report is None and (entry.is_stale or not entry.has_failed):
            self._analyse(entry)
        return entry.report

    def derived(self, snapshot: Snapshot, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps something that was worked out from a document's report, as long as the report."""
        derived = self._entries[snapshot.uri].derived
        if key not in derived:
            derived[key] = make()
        return cast(T, derived[key])

    def findings(self, snapshot: Snapshot) -> list[tuple[Snapshot, Finding]]:
        """Those that may have a place in a document, each with the document that showed it.

        The document's own come first. Other documents that had nothing to say of it are not
        waited for: if they now have, `take_changed` gives it again. Raises Superseded.
        """
        self.require(snapshot)
        own = self._entries[snapshot.uri]
        entries = [own, *(entry for entry in self._entries.values() if own.key in entry.touches)]
        for entry in entries:
            if entry.is_stale:
                self._analyse(entry)
        return claims({entry.snapshot: entry.summary for entry in entries})

    @property
    def has_changed(self) -> bool:
        return bool(self._changed)

    def take_changed(self) -> Snapshot | None:
        """A document whose findings may differ from when it was last taken. They are up to date."""
        if not self._changed:
            return None
        snapshot = self._entries[next(reversed(self._changed))].snapshot
        self.findings(snapshot)
        del self._changed[snapshot.uri]
        return snapshot

    def home(self, span: Span, origin: Snapshot) -> Snapshot | None:
        """The open document that holds a span from the analysis of `origin`."""
        snapshots = chain([origin], (entry.snapshot for entry in self._entries.values()))
        return next(
            (snapshot for snapshot in snapshots if _is_same(snapshot.source, span.source)), None
        )

    @contextmanager
    def contained(self, snapshot: Snapshot) -> Iterator[None]:
        """Logs an error in work on a document, the first time that it happens, and goes on."""
        try:
            yield
        except Superseded:
            raise
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            cause = (type(error), last.filename, last.lineno)
            entry = self._entries.get(snapshot.uri)
            if entry is not None and cause not in entry.logged:
                entry.logged.add(cause)
                self._log(f"{snapshot.source.path}: {describe_error(error)}")

    def _analyse(self, entry: _Entry) -> None:
        self.collector.before_work()
        self._awaited = None if entry.report else entry.snapshot.uri
        report, summary, before = None, Summary(), sys.getallocatedblocks()
        own, touches = entry.snapshot.source, set[str]()

        def copy_of(source: Source) -> Source:
            if _is_same(source, own):
                return own
            touches.add(canonical(source.path))
            return source.edited(())

        try:
            with self.contained(entry.snapshot):
                report = self._examine(entry)
                summary = detached(report.summary, copy_of)
        except (Postponed, Superseded):
            entry.is_stale = entry.was_abandoned = True
            self._changed.setdefault(entry.snapshot.uri)
            raise
        finally:
            self._awaited = None
        self._mark_changed(entry.touches | touches)
        entry.touches = frozenset(touches)
        entry.is_stale, entry.has_failed, entry.was_abandoned = False, report is None, False
        blocks = max(0, sys.getallocatedblocks() - before)
        self._drop_report(entry)
        entry.report, entry.summary, entry.blocks = report, summary, blocks
        self._keep_few(entry)

    def _examine(self, entry: _Entry) -> Report:
        own = entry.snapshot.source
        source = self.workspace.source(own.path)
        if not _is_same(source, own):  # The file is also open under another URI.
            source = own.edited(())
        entry.settings = settings = self.preferences.for_file(source.path)
        resolver = self._resolver(source, settings.python)
        report = examine(source, settings, resolver, observe=True, visible=self._is_open)
        entry.lacks_types = "pending" in resolver.unanswered
        return report

    def _use(self, entry: _Entry) -> None:
        self._used.pop(entry.snapshot.uri, None)
        self._used[entry.snapshot.uri] = None

    def _keep_few(self, latest: _Entry) -> None:
        """Refreshing other documents' findings never costs the one in use its report."""
        used = list(reversed(self._used))[:_KEPT_REPORTS]
        totals = accumulate((self._entries[uri].blocks for uri in used[1:]), initial=0)
        kept = {uri for uri, total in zip(used, totals, strict=False) if total <= _KEPT_BLOCKS}
        kept.add(latest.snapshot.uri)
        others = [entry for uri, entry in self._entries.items() if uri not in kept]
        for entry in others:
            self._drop_report(entry)
        self.workspace.shelve({entry.key for entry in others})

    def _set_buffer(self, snapshot: Snapshot) -> set[str]:
        """Only a copy is ever parsed, so that the workspace can let go of the tree."""
        return self.workspace.set_buffer(snapshot.source.edited(()))

    def _resolver(self, source: Source, python: str | None) -> ProjectResolver:
        try:
            return self.workspace.resolver(source, python)
        except BadPython as error:
            if python not in self._bad_pythons:
                self._bad_pythons.add(python)
                self._complain(str(error))
            return self.workspace.resolver(source)

    def _is_open(self, path: str) -> bool:
        return bool(self._entries_at({canonical(path)}))

    def _entries_at(self, keys: Set[str]) -> list[_Entry]:
        return [entry for entry in self._entries.values() if entry.key in keys]

    def _mark_changed(self, keys: Set[str]) -> None:
        self._changed.update(dict.fromkeys(entry.snapshot.uri for entry in self._entries_at(keys)))

    def _drop_report(self, entry: _Entry) -> None:
        self.collector.after_drop(entry.blocks)
        entry.report, entry.blocks = None, 0
        entry.derived.clear()

    def _mark_stale(self, entry: _Entry) -> None:
        entry.is_stale = True
        self._changed.pop(entry.snapshot.uri, None)
        self._changed[entry.snapshot.uri] = None

    def _outdate(self, entry: _Entry) -> None:
        self._mark_stale(entry)
        self._drop_report(entry)


def _is_same(first: Source, second: Source) -> bool:
    return first.path == second.path and first.text == second.text


def describe_error(error: BaseException) -> str:
    if isinstance(error, SourceError):
        return str(error)
    # A stack that overflowed has thousands of frames.
    return "internal error\n" + "".join(traceback.format_exception(error, limit=-20))
