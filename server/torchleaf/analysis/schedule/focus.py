"""The focused run: what one statement does the first time it is reached, soon after an edit.

All that ran before the edited code was first reached is as it was. So a statement that had run by
then needs no run at all, and one that comes after the edit is run from the state stored there.
Either way it is a part of the full analysis of the new text, which can only add to it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from torchleaf.analysis import limits
from torchleaf.analysis.core.places import Node, Site
from torchleaf.analysis.core.stack import with_deep_stack
from torchleaf.analysis.core.timeline import Moment, Timeline
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.schedule.budgets import earn
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.analysis.schedule.observations import Observations
from torchleaf.source.index import statements_at
from torchleaf.source.skipped import Skipped
from torchleaf.source.syntax import DEFINITIONS, FUNCTIONS, blocks_of, children, code_in, header
from torchleaf.source.text import Source


class _Level(NamedTuple):
    """A block that holds the edit, in both versions."""

    old: list[ast.stmt]
    new: list[ast.stmt]
    start: int
    """How many of its first statements are the same."""


class _Passed(Exception):
    """The run has gone past the statement that it was for."""


def is_worth_focusing(analysis: Analysis) -> bool:
    """Otherwise the next full analysis will be as good as instant, and says more."""
    timeline = analysis.observations.timeline
    return timeline is not None and timeline.m.time > limits.QUICK_ANALYSIS


def focus(last: Analysis, source: Source, offset: int) -> Analysis | None:
    """An analysis of a new version of the file, with only the first values of one statement.

    None if the full analysis must be waited for. After this, `last` serves nothing else.
    """
    timeline, holders = last.observations.timeline, statements_at(source, offset)
    if timeline is None or not holders:
        return None
    levels = _Comparison(last.source, source).levels()
    observations = _unchanged(last, levels, source, holders) or _rerun(
        timeline, levels, source, holders
    )
    return Analysis(source, [], observations) if observations else None


def _unchanged(
    last: Analysis, levels: list[_Level], source: Source, holders: list[ast.stmt]
) -> Observations | None:
    """The statement's old values, if it had them all before the edited code first ran."""
    timeline, old = last.observations.timeline, _Comparison(last.source, source).twin(holders)
    assert timeline is not None
    if old is None:
        return None
    twins = dict(zip(header(old), header(holders[-1]), strict=True))
    if not levels:
        return last.observations.first(twins)
    edited = levels[-1]
    moment = timeline.moments.get(edited.old[min(edited.start, len(edited.old) - 1)])
    return last.observations.first(twins, before=moment) if moment else None


def _rerun(
    timeline: Timeline, levels: list[_Level], source: Source, holders: list[ast.stmt]
) -> Observations | None:
    """Runs from the edit to the statement, in the innermost block that holds both."""
    shared = [pair for pair in zip(levels, holders, strict=False) if pair[1] in pair[0].new]
    if not shared:
        return None
    depth, (level, holder) = len(shared) - 1, shared[-1]
    edited = [outer.old[outer.start] for outer in levels[:-1]]
    if any(isinstance(node, DEFINITIONS) for node in (*holders[depth:], *edited[depth:])):
        return None  # There is no telling when that is called.
    end = level.new.index(holder)
    start = min(level.start, end, len(level.old) - 1)
    moment = timeline.moments.get(level.old[start])
    if moment is None or moment.entry.kind == "leftover":
        return None
    function = next((n for n in reversed(holders[:depth]) if isinstance(n, FUNCTIONS)), None)
    site = Site(source, function)
    observations = _run(timeline, moment, site, level.new[start : end + 1], holders[-1])
    # A function that calls itself has run its old text.
    if not timeline.m.entry.callers.keys().isdisjoint(edited):
        return None
    return observations.first({node: node for node in header(holders[-1])})


def _run(
    timeline: Timeline, moment: Moment, site: Site, block: list[ast.stmt], wanted: ast.stmt
) -> Observations:
    m, own = timeline.m, set(header(wanted))
    observations = Observations(m)

    def observe(node: Node, value: Value) -> None:
        if node in own:
            observations.add(node, value)
        elif observations.records:
            raise _Passed

    with timeline.at(moment), suppress(_Passed):
        was = m.frame.site
        site.caller, site.arguments, site.records = was.caller, was.arguments, was.records
        m.watched, m.observer, m.node, m.frame.site = site.source, observe, block[0], site
        m.on_statement = None
        earn(m, ast.Module(block, []))
        with_deep_stack(lambda: m.run(block))
    return observations


class _Comparison(NamedTuple):
    before: Source
    after: Source

    def levels(self) -> list[_Level]:
        """The blocks that hold all the changed statements, outermost first."""
        found: list[_Level] = []
        old: ast.AST = self.before.parsed.tree
        new: ast.AST = self.after.parsed.tree
        while changed := list(self._changed_blocks(old, new)):
            level = changed[0]
            if len(changed) > 1 or not level.old:
                return found
            found.append(level)
            olds, news = level.old[level.start :], level.new[level.start :]
            if not olds or len(olds) != len(news) or not _has_same_header(olds[0], news[0]):
                return found
            if self._same_start(olds[1:], news[1:]) < len(olds) - 1:
                return found
            old, new = olds[0], news[0]
        return []

    def twin(self, holders: Sequence[ast.stmt]) -> ast.stmt | None:
        """The last of some nested new statements in the old text, unless its own part changed."""
        old: ast.AST = self.before.parsed.tree
        new: ast.AST = self.after.parsed.tree
        for holder in holders:
            pairs = zip(blocks_of(old), blocks_of(new), strict=True)
            olds, news = next((code_in(a), code_in(b)) for a, b in pairs if holder in b)
            if holder not in news:
                return None
            at, behind = news.index(holder), len(news) - news.index(holder)
            same = self._same_start(olds, news)
            if at >= same and behind <= self._same_start(olds[::-1], news[::-1]):
                at = len(olds) - behind
            elif at > same or at == len(olds):
                return None
            if not _has_same_header(olds[at], holder):
                return None
            old, new = olds[at], holder
        return old if isinstance(old, ast.stmt) else None

    def _changed_blocks(self, old: ast.AST, new: ast.AST) -> Iterator[_Level]:
        for olds, news in zip(blocks_of(old), blocks_of(new), strict=False):
            olds, news = code_in(olds), code_in(news)
            start = self._same_start(olds, news)
            if start < max(len(olds), len(news)):
                yield _Level(olds, news, start)

    def _same_start(self, olds: Sequence[ast.stmt], news: Sequence[ast.stmt]) -> int:
        pairs = zip(olds, news, strict=False)
        return len(list(takewhile(lambda pair: self._is_same(*pair), pairs)))

    def _is_same(self, old: ast.stmt, new: ast.stmt) -> bool:
        return type(old) is type(new) and _text(self.before, old) == _text(self.after, new)


def _text(source: Source, node: ast.stmt) -> list[str]:
    return [source.span(part).text for part in (*getattr(node, "decorator_list", ()), node)]


def _has_same_header(old: ast.stmt, new: ast.stmt) -> bool:
    if any(blocks_of(old)):
        return _outline(old) == _outline(new)
    return not isinstance(old, Skipped) and ast.dump(old) == ast.dump(new)


def _outline(node: ast.AST) -> object:
    """All of a statement or a clause but the statements inside it."""
    parts = [
        _outline(part) if isinstance(part, ast.ExceptHandler | ast.match_case) else ast.dump(part)
        for part in children(node)
        if not isinstance(part, ast.stmt)
    ]
    clauses = [bool(getattr(node, field, None)) for field in ("orelse", "finalbody")]
    return type(node), getattr(node, "name", None), clauses, parts
