"""Findings as the protocol's diagnostics. This runs on the worker."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from lsprotocol import types
from pygls.uris import from_fs_path

from torchleaf.check.merging import Claim, mistake_at, settle
from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.snapshot import Snapshot, range_of
from torchleaf.lsp.summary import where
from torchleaf.rules.base.finding import Finding
from torchleaf.source.text import Span

Found = tuple[Snapshot, Finding]
"""With the document whose analysis showed it."""
Merged = Claim[Found, types.DiagnosticRelatedInformation]
Diagnostics = dict[str, list[types.Diagnostic]]
"""By the URI of a file or cell."""

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}


def mistake_of(finding: Finding) -> Hashable:
    return mistake_at(where(finding.span), finding.rule)


def merge(analyst: Analyst, found: Iterable[Found]) -> list[Merged]:
    """One for each mistake, however many documents show it."""
    return settle(_claim(analyst, origin, finding) for origin, finding in found)


def diagnostics_of(analyst: Analyst, snapshot: Snapshot) -> Diagnostics:
    """For every part of a document."""
    here = (
        (origin, finding)
        for origin, finding in analyst.findings(snapshot)
        if analyst.home(finding.span, origin) is snapshot
    )
    placed = [diagnostic(analyst, merged) for merged in merge(analyst, here)]
    found: Diagnostics = {part.uri: [] for part in snapshot.parts}
    for uri, one in sorted(placed, key=lambda pair: pair[1].range.start):
        found[uri].append(one)
    return found


def diagnostic(analyst: Analyst, merged: Merged) -> tuple[str, types.Diagnostic]:
    """With the URI of the file or cell that it sits in."""
    origin, finding = merged.finding
    home = location(analyst, origin, finding.span)
    lines = [finding.message, finding.label, *(f"note: {note}" for note in finding.notes)]
    return home.uri, types.Diagnostic(
        home.range,
        "\n".join(filter(None, lines)),
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source="torchleaf",
        related_information=list(merged.related.values()) or None,
    )


def _claim(analyst: Analyst, origin: Snapshot, finding: Finding) -> Merged:
    return Claim(
        (origin, finding),
        origin,
        finding.rule,
        finding.severity,
        where(finding.span),
        {
            where(span): types.DiagnosticRelatedInformation(location(analyst, origin, span), text)
            for span, text in finding.related
        },
        is_own=finding.span.source is origin.source,
    )


def location(analyst: Analyst, origin: Snapshot, span: Span) -> types.Location:
    if home := analyst.home(span, origin):
        return home.location(span.start, span.end)
    return types.Location(from_fs_path(span.source.path) or "", range_of(span, origin.encoding))
