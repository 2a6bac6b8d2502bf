"""Settles a file's findings from the results of its units."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from torchleaf.analysis.results import SEVERITIES, Candidate, Finding, Gap, Note, Related, Result
from torchleaf.source.text import Span

MOST_RELATED = 8


def note_key(note: Note) -> tuple[Hashable, ...]:
    return note.kind, *(span.key for span in note.made)


def settle(
    results: Sequence[Result],
    is_excluded: Callable[[str], bool] = lambda path: False,
    is_done_elsewhere: Callable[[Note], bool] = lambda note: False,
) -> dict[Finding, Candidate]:
    """One finding for each cause, with the candidate that speaks for it.

    A finding in an excluded file sits where the value enters the checked one.
    """
    candidates = [candidate for result in results for candidate in result.candidates]
    done: set[Hashable] = set()
    if any(candidate.unless or candidate.needs for candidate in candidates):
        keys = (note_key(note) for result in results for note in result.notes)
        done = {key[:length] for key in keys for length in range(1, len(key) + 1)}

    def is_any_done(notes: Iterable[Note]) -> bool:
        return not done.isdisjoint(map(note_key, notes))

    groups: dict[Hashable, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        stands = not is_any_done(candidate.unless) and all(map(is_any_done, candidate.needs))
        # Other files are asked last, since that means reading them.
        if stands and not any(map(is_done_elsewhere, candidate.unless)):
            # A hint on style stands beside whatever else is wrong at its place.
            groups[candidate.cause.key, candidate.rank < 0].append(candidate)
    settled = {}
    for group in groups.values():
        group.sort(key=_precedence)
        if finding := _finding(group, is_excluded):
            settled[finding.span.key, finding.rule] = finding, group[0]
    return dict(settled[key] for key in sorted(settled))


def _precedence(candidate: Candidate) -> tuple[bool, bool, int, int]:
    severity = candidate.finding.severity
    return severity == "hint", candidate.is_presumed, -candidate.rank, SEVERITIES.index(severity)


def _finding(group: list[Candidate], is_excluded: Callable[[str], bool]) -> Finding | None:
    finding, through = group[0].finding, group[0].through
    alike = [other.finding for other in group if other.finding.rule == finding.rule]
    related = [label for other in alike for label in other.related]
    is_hint = finding.severity == "hint"
    if not finding.is_own and (is_hint or is_excluded(finding.span.source.path)):
        if through is None or is_hint:
            return None
        known = (message for span, message in related if span.key == through.key)
        label = next(known, "through this call")
        related.insert(0, Related(finding.span, finding.label))
        finding = finding._replace(span=through, label=label, is_own=True)
    return with_related(finding, related)


def with_related(finding: Finding, related: Iterable[Related]) -> Finding:
    """The first label of each place counts."""
    distinct: dict[Hashable, Related] = {}
    for label in related:
        if label.span.key != finding.span.key:
            distinct.setdefault(label.span.key, label)
    return finding._replace(related=tuple(distinct.values())[:MOST_RELATED])


def gaps_of(results: Sequence[Result]) -> list[Gap]:
    """One for each call that some unit did not follow, in order."""
    gaps = {gap.span.key: gap for result in reversed(results) for gap in result.gaps}
    return [gaps[key] for key in sorted(gaps)]


def kept_gradients(results: Sequence[Result]) -> dict[Hashable, Span]:
    """Where a unit gives a gradient to a tensor that another one made, by the key of its note."""
    return {note_key(note): at for result in results for note, at in result.notes.items() if at}
