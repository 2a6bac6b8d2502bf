"""Makes one finding of a mistake that the analyses of several files see."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.engine import MOST_RELATED
from torchleaf.rules.base.finding import SEVERITIES

F = TypeVar("F")
R = TypeVar("R")


@dataclass(frozen=True)
class Claim(Generic[F, R]):
    """What one file's analysis says. The finding and its related places are the caller's types."""

    finding: F
    finder: Hashable
    """The file that was analysed."""
    rule: str
    severity: str
    place: Hashable
    related: Mapping[Hashable, R]
    """By place."""
    is_own: bool
    """Whether it lies in the finder."""
    is_shown: bool = True


def mistake_at(place: Hashable, rule: str) -> Hashable:
    """The same for the findings that several analyses make of one mistake."""
    # As within one file, a hint on style stands beside whatever else is at its place.
    return place, all_rules()[rule].rank < 0


def settle(claims: Iterable[Claim[F, R]]) -> list[Claim[F, R]]:
    """One file speaks for each mistake, and gains the places where the others meet it."""
    by_mistake: dict[Hashable, list[Claim[F, R]]] = defaultdict(list)
    for claim in claims:
        by_mistake[mistake_at(claim.place, claim.rule)].append(claim)
    settled = []
    for rivals in by_mistake.values():
        finder = min(rivals, key=_precedence).finder
        settled += [_joined(claim, rivals) for claim in rivals if claim.finder == finder]
    return settled


def _precedence(claim: Claim[F, R]) -> tuple[bool, bool, bool, int]:
    # Only a file's own analysis has fixes.
    gravity = SEVERITIES.index(claim.severity)
    return not claim.is_shown, claim.severity == "hint", not claim.is_own, gravity


def _joined(kept: Claim[F, R], rivals: list[Claim[F, R]]) -> Claim[F, R]:
    related = dict(kept.related)
    for rival in rivals:
        for place, one in rival.related.items():
            if rival.rule == kept.rule and len(related) < MOST_RELATED:
                related.setdefault(place, one)
    return replace(kept, related=related)
