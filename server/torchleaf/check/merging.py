"""Makes one finding of a mistake that the analyses of several files see."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from torchleaf.analysis.results import SEVERITIES, Finding
from torchleaf.check.settling import with_related
from torchleaf.rules.base.catalogue import all_rules

K = TypeVar("K", bound=Hashable)


def mistake_of(finding: Finding) -> Hashable:
    """The same for the findings that several analyses make of one mistake."""
    # As within one file, a hint on style stands beside whatever else is at its place.
    return finding.span.key, all_rules()[finding.rule].rank < 0


def merge(
    found: Iterable[tuple[K, Finding]], is_shown: Callable[[Finding], bool] = lambda _: True
) -> list[tuple[K, Finding]]:
    """One file speaks for each mistake, and gains the places where the others meet it."""

    def precedence(claim: tuple[K, Finding]) -> tuple[bool, bool, bool, bool, int]:
        finding = claim[1]
        gravity = SEVERITIES.index(finding.severity)
        is_hint = finding.severity == "hint"
        return not is_shown(finding), is_hint, not finding.fixes, not finding.is_own, gravity

    by_mistake: dict[Hashable, list[tuple[K, Finding]]] = defaultdict(list)
    claims = list(found)
    rules_at = Counter(place for place, _ in {(one.span.key, one.rule) for _, one in claims})
    for claim in claims:
        # Most places have one rule, and then a run that used the cache need not load the rules.
        place = claim[1].span.key
        by_mistake[mistake_of(claim[1]) if rules_at[place] > 1 else place].append(claim)
    merged = []
    for rivals in by_mistake.values():
        speaker = min(rivals, key=precedence)[0]
        for finding in (finding for finder, finding in rivals if finder == speaker):
            alike = [finding, *(rival for _, rival in rivals if rival.rule == finding.rule)]
            related = (label for rival in alike for label in rival.related)
            merged.append((speaker, with_related(finding, related)))
    return merged
