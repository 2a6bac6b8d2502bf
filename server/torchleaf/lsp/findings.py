"""Findings as the protocol's diagnostics. This runs on the worker."""

from __future__ import annotations

from lsprotocol import types
from pygls.uris import from_fs_path

from torchleaf.analysis.results import Finding
from torchleaf.check.merging import merge
from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.snapshot import Snapshot, range_of
from torchleaf.source.text import Span

Found = tuple[Snapshot, Finding]
"""With the document whose analysis showed it."""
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
        for origin, finding in analyst.findings(snapshot)
        if analyst.home(finding.span, origin) is snapshot
    )
    placed = [diagnostic(analyst, *merged) for merged in merge(here)]
    found: Diagnostics = {part.uri: [] for part in snapshot.parts}
    for uri, item in sorted(placed, key=lambda pair: pair[1].range.start):
        found[uri].append(item)
    return found


def diagnostic(
    analyst: Analyst, origin: Snapshot, finding: Finding
) -> tuple[str, types.Diagnostic]:
    """With the URI of the file or cell that it sits in."""
    related = [
        types.DiagnosticRelatedInformation(location(analyst, origin, span), text)
        for span, text in finding.related
    ]
    home = location(analyst, origin, finding.span)
    lines = [finding.message, finding.label, *(f"note: {note}" for note in finding.notes)]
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
    return types.Location(from_fs_path(span.source.path) or "", range_of(span, origin.encoding))
