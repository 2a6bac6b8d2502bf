"""Findings as the protocol's diagnostics. This runs on the worker."""

from __future__ import annotations

from lsprotocol import types

from torchleaf.analysis.results import Finding
from torchleaf.check.merging import merge
from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.faults import atop_document, in_settings_file
from torchleaf.lsp.snapshot import Snapshot, range_of
from torchleaf.source.text import Source, Span

Found = tuple[Snapshot, Finding]
"""With the file whose analysis showed it, which may be closed."""
Diagnostics = dict[str, list[types.Diagnostic]]
"""By the URI of a file or cell."""

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}


def diagnostics_of(analyst: Analyst, snapshot: Snapshot) -> Diagnostics:
    """For every part of a document."""
    here = (
        (origin, finding)
        for origin, finding in analyst.findings(snapshot, as_shown=True)
        if analyst.home(finding.span, origin) is snapshot
    )
    placed = _with_observed(analyst, analyst.require(snapshot).key, merge(here), snapshot)
    found: Diagnostics = {part.uri: [] for part in snapshot.parts}
    if snapshot.parts:
        found[snapshot.location(0, 0).uri] += atop_document(analyst.preferences, snapshot)
    for uri, item in sorted(placed, key=lambda pair: pair[1].range.start):
        found[uri].append(item)
    return found


def diagnostics_of_closed(analyst: Analyst, key: str) -> tuple[str, list[types.Diagnostic]]:
    """For a program or a settings file that is not open, with its URI."""
    placed = _with_observed(analyst, key, merge(analyst.entries.findings_in_closed(key)))
    faults = (fault for fault in analyst.preferences.faults if fault.path == key)
    items = [in_settings_file(fault, key, analyst.encoding) for fault in faults]
    items += sorted((item for _, item in placed), key=lambda item: item.range.start)
    return placed[0][0] if placed else analyst.folders.uri_of(key), items


def _with_observed(
    analyst: Analyst, key: str, found: list[Found], home: Snapshot | None = None
) -> list[tuple[str, types.Diagnostic]]:
    observed = analyst.observed.findings(key, (finding for _, finding in found))
    found = found + [(home or origin, finding) for origin, finding in observed]
    return [diagnostic(analyst, *one) for one in found]


def diagnostic(
    analyst: Analyst, origin: Snapshot, finding: Finding
) -> tuple[str, types.Diagnostic]:
    """With the URI of the file or cell that it sits in."""
    related = [
        types.DiagnosticRelatedInformation(*_placed(analyst, origin, span, text))
        for span, text in finding.related
    ]
    home, message = _placed(analyst, origin, finding.span, finding.message)
    lines = [message, finding.label, *(f"note: {note}" for note in finding.notes)]
    return home.uri, types.Diagnostic(
        home.range,
        "\n".join(filter(None, lines)),
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source="torchleaf",
        related_information=related or None,
    )


def location(analyst: Analyst, origin: Snapshot, span: Span) -> types.Location:
    if home := analyst.home(span, origin):
        return home.location(span.start, span.end)
    # A closed notebook's cells have no URIs, so its places are at its top.
    place = Span(Source("", ""), 0, 0) if span.position.cell else span
    uri = analyst.folders.uri_of(span.source.path)
    return types.Location(uri, range_of(place, origin.encoding))


def _placed(
    analyst: Analyst, origin: Snapshot, span: Span, text: str
) -> tuple[types.Location, str]:
    line, _, cell = span.position
    if cell and not analyst.home(span, origin):
        text = f"cell {cell}, line {line}: {text}"
    return location(analyst, origin, span), text
