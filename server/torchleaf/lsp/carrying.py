"""Carries findings over to another text of a file, until their analysis has caught up with it."""

from __future__ import annotations

from functools import cache, lru_cache
from itertools import compress, count
from operator import ne

from torchleaf.analysis.results import Finding, map_spans
from torchleaf.project.disk import real_path
from torchleaf.source.text import Source, Span


def carried(findings: list[Finding], key: str, source: Source) -> list[Finding]:
    """With their places in the file at the real path `key` moved into `source`.

    A finding whose own code was edited is left out.
    """
    is_there = cache(lambda path: path == source.path or real_path(path) == key)

    def move(span: Span) -> Span:
        if not is_there(span.source.path):
            return span
        old, new = span.source.text, source.text
        head, tail = _shared_ends(old, new)

        def shifted(offset: int) -> int:
            return offset + len(new) - len(old) if offset >= len(old) - tail else min(offset, head)

        start = shifted(span.start)
        return Span(source, start, span.end if start <= span.end <= head else shifted(span.end))

    pairs = zip(findings, map_spans(findings, move), strict=True)
    return [new for old, new in pairs if old.span.text == new.span.text]


@lru_cache(maxsize=4)
def _shared_ends(old: str, new: str) -> tuple[int, int]:
    """How many characters are the same at the start, and how many of the rest at the end."""
    head = len(old) if old == new else _shared_start(old, new)
    return head, _shared_start(old[head:][::-1], new[head:][::-1])


def _shared_start(first: str, second: str) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))
