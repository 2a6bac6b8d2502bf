"""What each file's last analysis found, and whose diagnostics that changes. For the worker."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from torchleaf.analysis.results import Finding
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.check.merging import merge
from torchleaf.check.report import Report
from torchleaf.check.unchecked import UNCHECKED
from torchleaf.lsp.carrying import carried, moved
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.project.disk import real_path
from torchleaf.project.settings import Settings
from torchleaf.source.text import Source


class Held(NamedTuple):
    finding: Finding
    code: str
    """What it was about when it was found."""


class Derived(NamedTuple):
    value: object
    form: object
    blocks: int


@dataclass(eq=False)
class Entry:
    snapshot: Snapshot
    key: str
    """Its real path, which all its names share."""
    is_stale: bool = True
    has_failed: bool = False
    was_abandoned: bool = False
    lacks_types: bool = False
    """Otherwise an answer from jedi is one that hover asked for, and changes no analysis."""
    report: Report | None = None
    """A stale entry keeps it if all that it lacks is a type that jedi has found since."""
    blocks: int = 0
    """The memory that its report took to make."""
    settings: dict[str, Settings] = field(default_factory=dict)
    """Those that its analysis read, by folder."""
    findings: list[Finding] = field(default_factory=list)
    touches: frozenset[str] = frozenset()
    """The keys of the other files in which its findings have a place."""
    unread_before_typing: set[str] | None = None
    """While the user types in it: the texts that were reported as unchecked before."""
    held: list[Held] | None = None
    """The findings from before a line was begun, until those of the finished line are known."""
    earlier: Analysis | None = None
    """That of an earlier text, which hover answers from until the present one is analysed."""
    derived: dict[Hashable, Derived] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.snapshot.source.path

    @property
    def unread(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.rule == UNCHECKED]

    @property
    def shown(self) -> list[Finding]:
        """A line that is being typed does not parse, and the user knows that."""
        before = self.unread_before_typing
        unread = [one for one in self.unread if before is None or one.span.text in before]
        return [*self.steady, *unread]

    @property
    def steady(self) -> list[Finding]:
        """Of a held finding whose own code is being edited, only the latest analysis can tell."""
        latest = [finding for finding in self.findings if finding.rule != UNCHECKED]
        if self.held is None:
            return latest
        edited = {_start_of(one) for one, code in self.held if one.span.text != code}
        kept = [one for one, code in self.held if one.span.text == code]
        return kept + [finding for finding in latest if _start_of(finding) in edited]

    def hold(self) -> None:
        if self.held is None:
            self.held = [Held(finding, finding.span.text) for finding in self.steady]

    def follow(self, key: str, source: Source) -> None:
        """Moves the held findings along with an edit to this file or another."""
        if self.held and (key == self.key or key in self.touches):
            findings = moved([held.finding for held in self.held], key, source)
            self.held = [Held(new, old.code) for new, old in zip(findings, self.held, strict=True)]

    def successor(self, snapshot: Snapshot) -> Entry:
        """For the file opened, closed or read again. Its findings stand until it is analysed."""
        return Entry(
            snapshot, self.key, findings=self.findings, touches=self.touches, held=self.held
        )


def _start_of(finding: Finding) -> tuple[str, str, int]:
    return finding.rule, finding.span.source.path, finding.span.start


class Entries:
    def __init__(self) -> None:
        self.open: dict[str, Entry] = {}
        """By URI."""
        self.closed: dict[str, Entry] = {}
        """By key."""
        self.changed: dict[str, None] = {}
        """The URIs of the documents whose diagnostics may have changed, the most urgent last."""
        self.changed_files: set[str] = set()
        """The same for files that are not open, by key."""

    def all(self) -> list[Entry]:
        return [*self.open.values(), *self.closed.values()]

    def of(self, snapshot: Snapshot) -> Entry | None:
        """None unless the snapshot is its file's latest."""
        entries = chain(self.open.values(), self.closed.values())
        return next((entry for entry in entries if entry.snapshot is snapshot), None)

    def open_at(self, keys: Set[str]) -> list[Entry]:
        return [entry for entry in self.open.values() if entry.key in keys]

    def touching(self, key: str) -> list[Entry]:
        return [entry for entry in self.all() if key in entry.touches]

    def findings_in_closed(self, key: str) -> list[tuple[Snapshot, Finding]]:
        """Those that lie in a file that is not open, each with the file that showed it."""
        own = [self.closed[key]] if key in self.closed else []
        entries = sorted([*own, *self.touching(key)], key=lambda entry: entry.is_stale)
        sources = (finding.span.source for entry in entries for finding in entry.shown)
        newest = next((source for source in sources if real_path(source.path) == key), None)
        if newest is None:
            return []
        return [
            (entry.snapshot, finding)
            for entry in entries
            for finding in carried(entry.shown, key, newest)
            if finding.span.source is newest
        ]

    def count_findings(self) -> int:
        """The errors and warnings in all files."""
        found = merge((entry, finding) for entry in self.all() for finding in entry.shown)
        return sum(finding.severity != "hint" for _, finding in found)

    def mark(self, keys: Iterable[str]) -> None:
        """Notes that the diagnostics of these files may have changed."""
        keys = set(keys)
        documents = self.open_at(keys)
        self.changed.update(dict.fromkeys(entry.snapshot.uri for entry in documents))
        self.changed_files |= keys - {entry.key for entry in documents}

    def take_changed_file(self) -> str | None:
        """None while documents wait: one that was just opened may have to speak for this file."""
        self.changed_files -= {entry.key for entry in self.open.values()}
        return self.changed_files.pop() if self.changed_files and not self.changed else None
