"""Applies ignore comments, and reports those that ignore nothing."""

from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.results import Finding
from torchleaf.project.settings import describe_unknown
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.wording import code
from torchleaf.source.suppressions import find_suppressions
from torchleaf.source.text import Source, Span

_UNUSED = "unused-suppression"


def used_comments(findings: list[Finding]) -> Iterator[Span]:
    """The ignore comments of other files, and the names in them, that silence a finding here."""
    for finding in findings:
        if not finding.is_own:
            for comment in find_suppressions(finding.span.source):
                if comment.covers(finding.rule, finding.span.start):
                    yield comment.span
                    yield from (name for name in comment.names or () if name.text == finding.rule)


def unsuppressed(findings: list[Finding]) -> Iterator[Finding]:
    comments = {
        source: find_suppressions(source)
        for source in {finding.span.source for finding in findings}
    }
    for finding in findings:
        if not any(
            comment.covers(finding.rule, finding.span.start)
            for comment in comments[finding.span.source]
        ):
            yield finding


def unused_suppressions(source: Source, findings: list[Finding]) -> Iterator[Finding]:
    here = [finding for finding in findings if finding.is_own]
    for comment in find_suppressions(source):
        if comment.whole_file and comment.rules is None:
            continue
        used = {
            finding.rule for finding in here if comment.covers(finding.rule, finding.span.start)
        }
        if comment.rules is None and not used:
            yield Finding(_UNUSED, "hint", "there is nothing to ignore here", comment.span)
        for name in comment.names or ():
            if name.text not in all_rules():
                yield Finding(
                    _UNUSED, "hint", describe_unknown("rule", name.text, all_rules()), name
                )
            elif name.text not in used:
                yield Finding(
                    _UNUSED, "hint", f"there is no {code(name.text)} to ignore here", name
                )
