"""Carries findings over to another text of a file, until their analysis has caught up with it."""

from __future__ import annotations

from functools import cache

from torchleaf.analysis.results import Finding, map_spans
from torchleaf.project.disk import real_path
from torchleaf.source.changes import change_between
from torchleaf.source.text import Source, Span


def moved(findings: list[Finding], key: str, source: Source) -> list[Finding]:
    """With their places in the file at the real path `key` moved into `source`."""
    is_there = cache(lambda path: path == source.path or real_path(path) == key)

    def move(span: Span) -> Span:
        if not is_there(span.source.path):
            return span
        return change_between(span.source.text, source.text).moved(span, source)

    return map_spans(findings, move)


def carried(findings: list[Finding], key: str, source: Source) -> list[Finding]:
    """Like `moved`, but a finding whose own code was edited is left out."""
    pairs = zip(findings, moved(findings, key, source), strict=True)
    return [new for old, new in pairs if old.span.text == new.span.text]
