"""Applies ignore comments, and reports those that ignore nothing."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from difflib import get_close_matches

from torchleaf.analysis.results import Finding
from torchleaf.project.settings import RUN_ONLY_RULES, describe_unknown
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.wording import code
from torchleaf.source.suppressions import Suppression, find_suppressions
from torchleaf.source.text import Source, Span

UNUSED = "unused-suppression"


class _Comments:
    """A file's ignore comments."""

    def __init__(self, source: Source) -> None:
        self.all = find_suppressions(source, _means_rule)
        self._on_file = [comment for comment in self.all if comment.whole_file]
        self._on_line: dict[int, list[Suppression]] = defaultdict(list)
        for comment in self.all:
            if not comment.whole_file:
                self._on_line[comment.scope.start].append(comment)
        self._starts = [0, *self._on_line]

    def silencing(self, finding: Finding) -> list[Suppression]:
        start = finding.span.start
        line = self._starts[bisect_right(self._starts, start) - 1]
        near = [*self._on_file, *self._on_line.get(line, ())]
        return [comment for comment in near if comment.covers(finding.rule, start)]


def _means_rule(word: str) -> bool:
    """A misspelt name counts too: taken for a reason, it would silence every rule."""
    names = [*all_rules(), *RUN_ONLY_RULES]
    return bool(get_close_matches(word.lower().replace("_", "-"), names, cutoff=0.85))


def _with_comments(findings: list[Finding]) -> Iterator[tuple[Finding, list[Suppression]]]:
    comments = {source: _Comments(source) for source in {one.span.source for one in findings}}
    return ((finding, comments[finding.span.source].silencing(finding)) for finding in findings)


def unsuppressed(findings: list[Finding]) -> Iterator[Finding]:
    return (finding for finding, comments in _with_comments(findings) if not comments)


def unused_suppressions(
    source: Source, findings: list[Finding], found_by_users: Callable[[Span], list[Finding] | None]
) -> Iterator[Finding]:
    """A comment may be there for a finding that only another file's analysis makes."""
    comments = _Comments(source)
    used: dict[Suppression, set[str]] = defaultdict(set)

    def note(findings: list[Finding]) -> None:
        for finding in findings:
            for comment in (
                comments.silencing(finding) if finding.span.source.path == source.path else ()
            ):
                used[comment].add(finding.rule)

    note(findings)
    for comment in comments.all:
        named = {name.text for name in comment.names or ()}
        if not used[comment] or named - used[comment]:
            others = found_by_users(comment.scope if comment.whole_file else comment.span)
            used[comment].update(all_rules() if others is None else ())
            note(others or [])
    for comment in comments.all:
        if comment.names == ():
            message = "this comment names no rule, so it ignores nothing"
            yield Finding(UNUSED, "hint", message, comment.span)
        elif comment.names is None and not comment.whole_file and not used[comment]:
            yield Finding(UNUSED, "hint", "there is nothing to ignore here", comment.span)
        for name in comment.names or ():
            if name.text in RUN_ONLY_RULES:
                continue
            if name.text not in all_rules():
                yield Finding(
                    UNUSED, "hint", describe_unknown("rule", name.text, all_rules()), name
                )
            elif name.text not in used[comment]:
                yield Finding(UNUSED, "hint", f"there is no {code(name.text)} to ignore here", name)
