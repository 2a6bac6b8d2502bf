"""Runs the rules, and makes one finding of each mistake."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torchleaf.analysis.core.choices import Path
from torchleaf.analysis.core.machine import expects
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.snapshots import occurs
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.rules.base.finding import SEVERITIES, Finding, Label, Mistake, Related
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import condition_note
from torchleaf.source.text import Source, Span

MOST_RELATED = 8
_DEEPEST = 4


def find(
    analysis: Analysis, rules: Iterable[Rule], visible: Callable[[str], bool] | None = None
) -> list[Finding]:
    """`visible` tells the other files in which the user would see a finding."""
    evidence = Evidence(analysis)
    groups: dict[tuple[Node, bool], list[tuple[Rule, Mistake]]] = {}
    for rule in rules:
        for mistake in _justified(list(rule.check(evidence))):
            cause = mistake.cause or mistake.at.place or mistake.event.place
            is_expected = mistake.raises and expects(mistake.event.handled, mistake.raises)
            if not is_expected and not mistake.event.doubted:
                # A hint on style stands beside whatever else is wrong at its place.
                groups.setdefault((cause.node, rule.rank < 0), []).append((rule, mistake))
    findings = (_finding(analysis.source, group, visible) for group in groups.values())
    distinct = {(one.rule, one.span): one for one in findings if one is not None}
    return sorted(distinct.values(), key=lambda one: (one.span.source.path, one.span[1:], one.rule))


def _justified(mistakes: list[Mistake]) -> Iterator[Mistake]:
    """A mistake in one alternative of a value counts if that really occurs, or if all have it."""
    ways: dict[Node, list[Path]] = defaultdict(list)
    for mistake in mistakes:
        ways[mistake.event.place.node].append(mistake.event.supposed)
    for mistake in mistakes:
        needed = dict(mistake.event.supposed)
        for atom in reversed(list(needed)):
            if _covers(ways[mistake.event.place.node], {**needed, atom: not needed[atom]}):
                del needed[atom]
        if not needed:
            yield mistake
        elif all(occurs(atom, outcome, {}) for atom, outcome in needed.items()):
            severity = "warning" if mistake.severity == "error" else mistake.severity
            yield replace(
                mistake, severity=severity, notes=[*condition_note(needed), *mistake.notes]
            )


def _covers(ways: list[Path], given: Path, depth: int = 0) -> bool:
    """Whether, wherever `given` holds, one of the ways does."""
    open_ways = [way for way in ways if all(given.get(atom, on) is on for atom, on in way.items())]
    undecided = [[atom for atom in way if atom not in given] for way in open_ways]
    if not all(undecided) or not undecided or depth > _DEEPEST:
        return not all(undecided)
    atom = undecided[0][0]
    return all(_covers(open_ways, {**given, atom: on}, depth + 1) for on in (True, False))


def _precedence(entry: tuple[Rule, Mistake]) -> tuple[bool, int, int, int]:
    rule, mistake = entry
    grave = SEVERITIES.index(mistake.severity)
    return mistake.severity == "hint", -rule.rank, grave, mistake.event.time


def _finding(
    source: Source, group: list[tuple[Rule, Mistake]], visible: Callable[[str], bool] | None
) -> Finding | None:
    group.sort(key=_precedence)
    rule, mistake = group[0]
    at = mistake.at
    labels = [*mistake.related]
    labels += [label for other, one in group[1:] if other is rule for label in one.related]
    home = (at.place or mistake.event.place).site.source
    if home is not source and (mistake.severity == "hint" or not (visible and visible(home.path))):
        entry = _entry(source, [at.place, mistake.event.place, *(one.place for one in labels)])
        if entry is None or mistake.severity == "hint":
            return None
        known = next((one.message for one in labels if one.place == entry), "through this call")
        at, labels = Label(entry, known), [at, *labels]
    span = (at.place or mistake.event.place).span
    related: dict[Span, str] = {}
    for place, message in labels:
        if place is not None and place.span != span:
            related.setdefault(place.span, message)
    return Finding(
        rule.name,
        mistake.severity,
        mistake.message,
        span,
        at.message,
        tuple(Related(*item) for item in related.items())[:MOST_RELATED],
        tuple(mistake.notes),
        tuple(mistake.cures),
    )


def _entry(source: Source, places: list[Place | None]) -> Place | None:
    """Where, in the file being checked, the trouble of another file comes in."""
    entries = (place.seen_from(source) for place in places if place is not None)
    return next((entry for entry in entries if entry is not None), None)
