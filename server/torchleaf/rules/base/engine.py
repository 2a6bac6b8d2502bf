"""Runs the rules on the events of one entry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchleaf.analysis.core.choices import Path
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.machine import expects
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.snapshots import occurs
from torchleaf.analysis.results import Candidate, Finding, Related
from torchleaf.rules.base.cures import Cure
from torchleaf.rules.base.finding import Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import condition_note
from torchleaf.source.text import Source

_DEEPEST = 4


def judge(
    entry: Entry, evidence: Evidence, rules: Iterable[Rule]
) -> Iterator[tuple[Candidate, tuple[Cure, ...]]]:
    """In the order in which the mistakes happen."""
    found = [
        (rule, mistake) for rule in rules for mistake in _justified(list(rule.check(evidence)))
    ]
    failing: dict[Node, set[Node]] = defaultdict(set)
    for _, mistake in found:
        failing[mistake.event.place.node].update(
            call.node for _, call in _calls(mistake.event.place)
        )
    for rule, mistake in sorted(found, key=lambda pair: pair[1].event.time):
        is_expected = mistake.raises and expects(mistake.event.handled, mistake.raises)
        # A guard around leftover code may rule out just the device on which this would fail.
        is_guarded = entry.is_guarded and mistake.severity != "error" and rule.rank >= 0
        if not (is_expected or is_guarded or mistake.event.doubted):
            if mistake.severity == "error" and (
                entry.kind == "leftover"
                or mistake.presumes
                or _spares_a_caller(entry, mistake, failing)
            ):
                mistake = replace(mistake, severity="warning")
            yield _candidate(evidence.source, rule, mistake), tuple(mistake.cures)


def _calls(place: Place) -> Iterator[tuple[Node, Place]]:
    """The functions that are running at a place, innermost first, each with its call."""
    while place.site.function and place.site.caller:
        yield place.site.function, place.site.caller
        place = place.site.caller


def _spares_a_caller(entry: Entry, mistake: Mistake, failing: dict[Node, set[Node]]) -> bool:
    """Whether the code at fault also runs for a call that does not make it fail."""
    at, symptom = mistake.at.place or mistake.event.place, mistake.event.place
    own = {function for function, _ in _calls(at)}
    return any(
        not entry.callers.get(function, set()) <= failing[symptom.node]
        for function, _ in _calls(symptom)
        if function in own
    )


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


def _call_at_fault(mistake: Mistake, at: Place, related: list[Place]) -> Place | None:
    """Where a file has only the symptom, and nothing to change: the call from the file that gave
    it the values. That does not depend on which file's analysis has come to it."""
    home = at.site.source
    if at != mistake.event.place or any(cure.place.site.source is home for cure in mistake.cures):
        return None
    calls = (at.seen_from(place.site.source) for place in related if place.site.source is not home)
    return next(filter(None, calls), None)


def _candidate(source: Source, rule: Rule, mistake: Mistake) -> Candidate:
    at = mistake.at.place or mistake.event.place
    labels = [(place, message) for place, message in mistake.related if place is not None]
    label = mistake.at.message
    if call := _call_at_fault(mistake, at, [place for place, _ in labels]):
        labels.insert(0, (at, label))
        at, label = (
            call,
            next((text for place, text in labels if place == call), "through this call"),
        )
    places = at, mistake.event.place, *(place for place, _ in labels)
    through = next(filter(None, (place.seen_from(source) for place in places)), None)
    finding = Finding(
        rule.name,
        mistake.severity,
        mistake.message + (f" (presuming that {mistake.presumes})" if mistake.presumes else ""),
        at.span,
        label,
        tuple(Related(place.span, message) for place, message in labels),
        (*mistake.notes, *filter(None, [mistake.advice])),
        has_cure=bool(mistake.cures),
        is_own=at.site.source is source,
    )
    return Candidate(
        finding,
        (mistake.cause or mistake.at.place or mistake.event.place).span,
        rule.rank,
        through.span if through else None,
        tuple(mistake.unless),
        tuple(map(tuple, mistake.needs)),
        bool(mistake.presumes),
    )
