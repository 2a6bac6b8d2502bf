"""What is kept of every open document's analysis. It holds no heap and no syntax tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torchleaf.check.report import Report, used_comments
from torchleaf.project.disk import canonical
from torchleaf.rules.base.finding import Finding, Related
from torchleaf.source.text import Source, Span


class Summary(NamedTuple):
    findings: Sequence[Finding] = ()
    """Without their cures."""
    used_comments: Sequence[Span] = ()
    """The ignore comments in other files that silenced one of its findings."""
    touches: frozenset[str] = frozenset()
    """The canonical paths of the other files in which any of these has a place."""


def summarise(report: Report, own: Source) -> Summary:
    """`own` has the report's text, and takes the place of its source."""
    copies = {report.source: own}

    def detach(span: Span) -> Span:
        if span.source not in copies:
            copies[span.source] = span.source.edited(())
        return span._replace(source=copies[span.source])

    findings = [
        replace(
            one,
            span=detach(one.span),
            related=tuple(Related(detach(span), message) for span, message in one.related),
            cures=(),
        )
        for one in report.findings
    ]
    comments = [*map(detach, used_comments(report))]
    touches = frozenset(canonical(one.path) for one in copies.values() if one is not own)
    return Summary(findings, comments, touches)


def places(finding: Finding) -> list[Span]:
    return [finding.span, *(related.span for related in finding.related)]


def where(span: Span) -> tuple[str, int, int]:
    """The same for one place, whichever document's analysis names it."""
    return span.source.path, span.start, span.end
