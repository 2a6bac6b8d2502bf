"""Analyses the files, and knows what makes that stale. It is for the worker, except `stop`."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar, cast

from torchleaf.analysis.results import Finding, detached
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.analysis.schedule.focus import is_worth_focusing
from torchleaf.check.report import Report, configured, examine, unchecked_code
from torchleaf.check.unchecked import UNCHECKED
from torchleaf.lsp.carrying import carried
from torchleaf.lsp.closed import ClosedFiles
from torchleaf.lsp.collector import Collector
from torchleaf.lsp.entries import Entries, Entry
from torchleaf.lsp.folders import Folders
from torchleaf.lsp.keystrokes import OpenLine, after_edit
from torchleaf.lsp.observed import Observed
from torchleaf.lsp.preferences import Preferences
from torchleaf.lsp.reports import KeptReports
from torchleaf.lsp.snapshot import Part, Snapshot
from torchleaf.lsp.stored import StoredFindings
from torchleaf.lsp.worker import Postponed, Superseded
from torchleaf.project.discovery import is_excluded_or_installed
from torchleaf.project.disk import real_path
from torchleaf.project.files import read_file
from torchleaf.project.resolver import ProjectResolver
from torchleaf.project.settings import Fault, Settings
from torchleaf.project.workspace import Workspace
from torchleaf.source.errors import SourceError
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Source, Span

T = TypeVar("T")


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
        self.workspace = Workspace(
            on_answer=on_answer, on_failure=complain, interrupt=lambda: give_way(self._awaited)
        )
        self.collector = Collector()
        self.preferences = Preferences(complain, self._fault_changed)
        self.entries = Entries()
        self._reports = KeptReports(self.entries, self.workspace, self.collector)
        self.closed = ClosedFiles(self.entries, self.workspace)
        self._stored = StoredFindings(self.entries, self.workspace, self._settings)
        self.observed = Observed(self.entries, self.workspace)
        self.folders = Folders()
        self.encoding = "utf-16"
        self.knock_ons = 0
        """Counts the changes that may alter what is shown of a text that was not itself edited."""
        self._log = log
        self._logged: set[object] = set()
        self._awaited: str | None = None
        """The document being analysed, if it has no report to answer from meanwhile."""
        self._line: OpenLine | None = None
        """The one that is being typed. Until it is finished, the findings that are shown stay."""

    def update(self, snapshot: Snapshot, is_typed: bool = False) -> None:
        entry = self.entries.open.get(snapshot.uri)
        key = real_path(snapshot.source.path)
        if entry is None or entry.key != key:
            if entry is not None:  # A link on its path was pointed elsewhere.
                self.close(snapshot.uri)
            was = self.closed.hand_over(key)
            entry = was.successor(snapshot) if was else Entry(snapshot, key)
            self.entries.open[snapshot.uri] = entry
        elif snapshot.is_notebook:
            self.knock_ons += 1
        if is_typed and entry.unread_before_typing is None:
            entry.unread_before_typing = {finding.span.text for finding in entry.unread}
        old, entry.snapshot = entry.snapshot.source, snapshot
        earlier = entry.report.analysis if entry.report else entry.earlier
        self.invalidate(self._set_buffer(snapshot))
        self._outdate(entry)
        self._reports.use(entry)
        if is_typed:
            self._note_typing(entry, old)
        if earlier and is_worth_focusing(earlier):
            entry.earlier = earlier
        else:
            self.collector.after_edit()

    def earlier(self, snapshot: Snapshot) -> tuple[Analysis, Source] | None:
        """For the focused run: an earlier text's analysis, and this text. Raises Superseded."""
        analysis = self.require(snapshot).earlier
        return (analysis, self.workspace.parseable(snapshot.source)) if analysis else None

    def settle(self) -> None:
        """The user has paused, perhaps in the middle of a line."""
        line = self._line
        if line is None or (line.looks_finished and not self._is_broken(line)):
            self.end_typing()

    def saved(self) -> None:
        """Some editors save in every pause, so a line that does not parse is still being typed."""
        if self._line and not self._is_broken(self._line):
            self.end_typing()

    def end_typing(self) -> None:
        """From now on, the findings of the text as it is are shown."""
        self._finish_line()
        for entry in self.entries.open.values():
            if entry.unread_before_typing is not None and entry.unread:
                self.entries.mark([entry.key])
            entry.unread_before_typing = None

    def close(self, uri: str) -> None:
        entry = self.entries.open.pop(uri)
        self._reports.close(entry)
        self.entries.changed.pop(uri, None)
        self.collector.after_close()
        if self._line and self._line.uri == uri:
            self._finish_line()
        self.closed.take_in(entry)
        self.entries.mark([entry.key, real_path(entry.path), *entry.touches])
        self.invalidate(self.workspace.close_buffer(entry.path))
        for twin in self.entries.open_at({entry.key}):  # The same file under another URI.
            self.invalidate(self._set_buffer(twin.snapshot))
            self._outdate(twin)

    def invalidate(self, paths: Set[str]) -> None:
        self.observed.check()
        keys = self._keys_of(paths)
        self.closed.outdate(keys)
        for entry in self.entries.open_at(keys):
            self.knock_ons += 1
            self._outdate(entry)
        for entry in self.entries.open.values():
            # What an abandoned analysis would have read is not on record.
            if entry.was_abandoned:
                self._reports.drop(entry)
        self._reports.borrow(None)

    def refine(self, paths: Set[str]) -> None:
        """More types are known. Until the next analysis is done, the last one still answers."""
        keys = self._keys_of(paths)
        self.closed.outdate(keys)
        for entry in self.entries.open_at(keys):
            if entry.lacks_types:
                self.knock_ons += 1
                self._mark_stale(entry)

    def reload_settings(self) -> None:
        entries = self.entries.all()
        now = self.preferences.reload({folder for entry in entries for folder in entry.settings})
        keys = {entry.key for entry in entries if not entry.settings.items() <= now.items()}
        self.closed.outdate(keys)
        for entry in self.entries.open_at(keys):
            self._outdate(entry)

    def follow_links(self) -> None:
        """A document whose path leads to another file by now takes the place of that one."""
        for entry in list(self.entries.open.values()):
            if real_path(entry.path) != entry.key:
                self.update(entry.snapshot)

    def poll(self) -> None:
        """Looks for changes on disk that nobody reported."""
        self.invalidate(self.workspace.poll())
        self.follow_links()
        self.reload_settings()
        self._stored.catch_up()

    def stop(self) -> None:
        self.workspace.close()

    def check_closed(self) -> bool:
        """Analyses one closed file that is due, if there is one."""
        key = next(iter(self.closed.due), None)
        if key is None:
            self._stored.catch_up()
            return False
        path, unread = self.closed.paths[key], ""
        try:
            source = self.workspace.source(path).edited(())
        except SourceError as error:
            source, unread = Source(path, ""), str(error) if os.path.exists(path) else ""
        uri, was = self.folders.uri_of(path), self.entries.closed.get(key)
        snapshot = Snapshot(uri, source, (Part(uri, 0),), self.encoding)
        entry = self.entries.closed[key] = was.successor(snapshot) if was else Entry(snapshot, key)
        self._analyse(entry, may_recall=not unread)
        if entry.report and not unread:
            with self.contained(snapshot):
                self._stored.keep(entry, cast(ProjectResolver, entry.report.resolver).receipt)
        if unread:
            message = f"this file was not checked: {unread}"
            finding = Finding(UNCHECKED, "warning", message, Span(source, 0, 0))
            entry.findings = self._configured(entry, [finding])
        self._reports.borrow(None)
        self.collector.after_edit()
        self.closed.finish(key)
        return True

    def require(self, snapshot: Snapshot) -> Entry:
        """Raises Superseded unless the snapshot is its file's latest."""
        if (entry := self.entries.of(snapshot)) is None:
            raise Superseded
        return entry

    def report(self, snapshot: Snapshot) -> Report | None:
        """For an open document, or a closed file that `findings` gave. Raises Superseded.

        None if it cannot be analysed.
        """
        entry = self.require(snapshot)
        if self._is_open(entry):
            self._reports.use(entry)
        elif entry.is_stale:  # Its text may be an old one.
            return None
        if entry.report is None and (entry.is_stale or not entry.has_failed):
            self._analyse(entry)
        return entry.report

    def derived(
        self, snapshot: Snapshot, key: Hashable, make: Callable[[], T], form: object = None
    ) -> T:
        """Keeps something that was worked out from a file's report, as long as the report.

        Of each key, only the `form` that was asked for last is kept.
        """
        return self._reports.derived(self.require(snapshot), key, make, form)

    def findings(
        self, snapshot: Snapshot, as_shown: bool = False
    ) -> list[tuple[Snapshot, Finding]]:
        """Those that may have a place in a document, each with the file that showed it.

        The document's own come first. Closed files, and documents that had nothing to say of it,
        are not waited for: if they have news, `take_changed` gives it again. Raises Superseded.

        Those `as_shown` leave out what only a half-typed line has changed.
        """
        own = self.require(snapshot)
        others = [entry for entry in self.entries.touching(own.key) if entry is not own]
        for entry in (own, *others):
            if entry.is_stale and self._is_open(entry):
                self._analyse(entry)
        found = [(snapshot, finding) for finding in (own.shown if as_shown else own.findings)]
        for other in others:
            theirs = carried(other.shown if as_shown else other.findings, own.key, snapshot.source)
            found += ((other.snapshot, finding) for finding in theirs)
        return found

    @property
    def has_changed(self) -> bool:
        return bool(self.entries.changed or self.entries.changed_files)

    @property
    def is_busy(self) -> bool:
        """Whether more diagnostics may come without another change."""
        return self.has_changed or self.workspace.awaits_types

    def take_changed(self) -> Snapshot | None:
        """A document whose findings may differ from when it was last taken. They are up to date."""
        if not self.entries.changed:
            return None
        snapshot = self.entries.open[next(reversed(self.entries.changed))].snapshot
        self.findings(snapshot)
        del self.entries.changed[snapshot.uri]
        return snapshot

    def home(self, span: Span, origin: Snapshot) -> Snapshot | None:
        """The open document that holds a span from the analysis of `origin`, if there is one."""
        source = span.source
        same = [
            one for one in self.entries.open.values() if one.snapshot.source.text == source.text
        ]
        found = [entry for entry in same if entry.path == source.path] or [
            entry for entry in same if entry.key == real_path(source.path)
        ]
        snapshots = [entry.snapshot for entry in found]
        return origin if origin in snapshots else next(iter(snapshots), None)

    def editable(self, source: Source, origin: Snapshot) -> Snapshot | None:
        """The open document, or the closed file, that still has a text which `origin` has read."""
        if home := self.home(Span(source, 0, 0), origin):
            return home
        if self.entries.open_at({real_path(source.path)}) or isinstance(source, Notebook):
            return None
        try:
            is_current = read_file(source.path).source.text == source.text
        except SourceError:
            return None
        uri = self.folders.uri_of(source.path)
        return Snapshot(uri, source, (Part(uri, None),), self.encoding) if is_current else None

    @contextmanager
    def contained(self, subject: Snapshot | str) -> Iterator[None]:
        """Logs an error in work on a document or a path, the first time, and goes on."""
        try:
            yield
        except Superseded:
            raise
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            path = subject if isinstance(subject, str) else subject.source.path
            if (cause := (path, type(error), last.filename, last.lineno)) not in self._logged:
                self._logged.add(cause)
                self._log(f"{path}: {describe_error(error)}")

    def _analyse(self, entry: Entry, may_recall: bool = False) -> None:
        if is_open := self._is_open(entry):
            self._reports.keep_few(entry)
        self.collector.before_work(is_urgent=entry.earlier is not None)
        self._awaited = entry.snapshot.uri if is_open and not entry.report else None
        report, findings, before = None, list[Finding](), sys.getallocatedblocks()
        own, touches, stored = entry.snapshot.source, set[str](), None

        def copy_of(source: Source) -> Source:
            if _is_same(source, own):
                return own
            touches.add(real_path(source.path))
            return source.edited(())

        try:
            with self.contained(entry.snapshot):
                entry.settings = {}
                if may_recall and (stored := self._stored.load(entry)) is not None:
                    findings = stored
                else:
                    source = self.workspace.parseable(own)
                    settings = self._settings(entry, os.path.dirname(own.path))
                    findings = unchecked_code(source, settings)
                    report = self._examine(entry, source, settings)
                    findings = [*self._configured(entry, report.findings), *findings]
        except (Postponed, Superseded):
            entry.is_stale = entry.was_abandoned = True
            if is_open:
                self.entries.changed.setdefault(entry.snapshot.uri)
            else:
                self.closed.put_off(entry.key)
            raise
        finally:
            self._awaited = None
        findings = detached(findings, copy_of)
        self.entries.mark([*entry.touches, *touches, *([] if is_open else [entry.key])])
        entry.held = entry.held if self._line else None
        entry.touches = frozenset(touches - {entry.key}).union(entry.touches if entry.held else ())
        entry.is_stale = entry.was_abandoned = False
        entry.has_failed = report is None and stored is None
        blocks = max(0, sys.getallocatedblocks() - before)
        self._reports.drop(entry)
        entry.report, entry.findings, entry.blocks = report, findings, blocks
        if is_open:
            self.collector.is_due |= report is not None and is_worth_focusing(report.analysis)
            self._reports.keep_few(entry)
        else:
            self._reports.borrow(entry)

    def _note_typing(self, entry: Entry, old: Source) -> None:
        new = entry.snapshot.source
        line = after_edit(self._line, entry.snapshot.uri, old, new)
        if line is None or (line.is_left and not self._is_broken(line)):
            self._finish_line()
        else:
            self._line = line
        for each in self.entries.all():
            if self._line:
                each.hold()
            each.follow(entry.key, new)

    def _is_broken(self, line: OpenLine) -> bool:
        """Whether the statement that is being typed is still incomplete, by its syntax."""
        before = self.entries.open[line.uri].unread_before_typing or ()
        with suppress(SourceError):
            source = self.workspace.parseable(line.source)
            is_new = any(run.text not in before for run in source.skipped_runs())
            return is_new or (line.is_left and line.is_inside_statement(source))
        return False

    def _finish_line(self) -> None:
        """A stale entry goes on holding until it is analysed: its findings are half a line's."""
        self._line = None
        for entry in self.entries.all():
            if entry.held is not None and not entry.is_stale:
                was, entry.held = entry.shown, None
                if entry.shown != was:
                    self.entries.mark([entry.key, *entry.touches])

    def _examine(self, entry: Entry, source: Source, settings: Settings) -> Report:
        is_off_limits = partial(
            is_excluded_or_installed, settings_for=partial(self._settings, entry)
        )
        resolver = self.workspace.resolver(source, settings.python)
        observe = self._is_open(entry)
        report = examine(source, settings, resolver, observe=observe, is_excluded=is_off_limits)
        entry.lacks_types = "pending" in resolver.unanswered
        return report

    def _settings(self, entry: Entry, folder: str) -> Settings:
        settings = entry.settings[folder] = self.preferences.for_folder(folder)
        return settings

    def _configured(self, entry: Entry, findings: Iterable[Finding]) -> list[Finding]:
        """The settings of the file that a finding lies in have the last word."""
        return [
            configured(finding, settings)
            for finding in findings
            for settings in [self._settings(entry, os.path.dirname(finding.span.source.path))]
            if settings.enabled(finding.rule)
        ]

    def _fault_changed(self, fault: Fault) -> None:
        documents = (entry.key for entry in self.entries.open.values())
        self.entries.mark([fault.path] if fault.path else documents)

    def _is_open(self, entry: Entry) -> bool:
        return self.entries.open.get(entry.snapshot.uri) is entry

    def _keys_of(self, paths: Set[str]) -> set[str]:
        closed = {self.closed.keys[path] for path in paths if path in self.closed.keys}
        return closed | {entry.key for entry in self.entries.open.values() if entry.path in paths}

    def _set_buffer(self, snapshot: Snapshot) -> set[str]:
        """Only a copy is ever parsed, so that the workspace can let go of the tree."""
        return self.workspace.set_buffer(snapshot.source.edited(()))

    def _mark_stale(self, entry: Entry) -> None:
        entry.is_stale = True
        self.entries.changed.pop(entry.snapshot.uri, None)
        self.entries.changed[entry.snapshot.uri] = None

    def _outdate(self, entry: Entry) -> None:
        self._mark_stale(entry)
        self._reports.drop(entry)


def _is_same(first: Source, second: Source) -> bool:
    return first.path == second.path and first.text == second.text


def describe_error(error: BaseException) -> str:
    if isinstance(error, SourceError):
        return str(error)
    # A stack that overflowed has thousands of frames.
    return "internal error\n" + "".join(traceback.format_exception(error, limit=-20))
