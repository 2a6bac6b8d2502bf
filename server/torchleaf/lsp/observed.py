"""What the last `observe` saw, for as long as the code that it ran stays the same."""

from __future__ import annotations

from collections.abc import Iterable

from torchleaf.analysis.results import Finding
from torchleaf.lsp.entries import Entries
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.project.disk import real_path
from torchleaf.project.workspace import Workspace
from torchleaf.runtime.observe.result import Observation
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Source, Span


class Observed:
    """For the worker."""

    def __init__(self, entries: Entries, workspace: Workspace) -> None:
        self._entries, self._workspace = entries, workspace
        self._run: tuple[Snapshot, Observation] | None = None
        self._sources: dict[str, Source] = {}

    def remember(self, origin: Snapshot, seen: Observation) -> None:
        self._forget()
        self._run = origin, seen
        self._sources = {real_path(source.path): source for source in seen.sources}
        self._entries.mark(self._sources)
        self.check()

    def check(self) -> None:
        """After any change to a document or a file."""
        if not all(map(self._is_current, self._sources.values())):
            self._forget()

    def _is_current(self, source: Source) -> bool:
        try:
            return self._workspace.source(source.path).text == source.text
        except SourceError:
            return False

    def _forget(self) -> None:
        self._entries.mark(self._sources)
        self._run, self._sources = None, {}

    def findings(self, key: str, shown: Iterable[Finding]) -> list[tuple[Snapshot, Finding]]:
        """Those in one file, but for what the analysis already shows there."""
        if self._run is None or key not in self._sources:
            return []
        origin, seen = self._run
        found = list(seen.findings)
        if seen.raised and not any(finding.severity == "error" for finding in found):
            found.append(Finding("raised", "error", seen.raised.message, seen.raised.span))
        known = {(finding.rule, _line(finding.span)) for finding in shown}
        return [
            (origin, finding._replace(notes=(*finding.notes, "observed in a run")))
            for finding in found
            if finding.span.source is self._sources[key]
            and (finding.rule, _line(finding.span)) not in known
        ]

    def shape_at(self, snapshot: Snapshot, offset: int) -> tuple[Span, str] | None:
        source = self._sources.get(real_path(snapshot.source.path)) if self._run else None
        return self._run[1].shapes.at(source, offset) if self._run and source else None


def _line(span: Span) -> int:
    return span.source.line_number(span.start)
