"""Makes one list of the files' findings, in which one mistake is one finding."""

from __future__ import annotations

from torchleaf.check.merging import Claim, settle
from torchleaf.cli.checking.diagnostics import Diagnostic, Mark, Outcome


def merge(outcomes: list[Outcome]) -> list[Diagnostic]:
    """In the order of the files, and by position within each."""
    used = {extent for outcome in outcomes for extent in outcome.used_comments}
    claims = settle(
        _claim(outcome.path, one)
        for outcome in outcomes
        for one in outcome.diagnostics
        if one.mark.extent not in used
    )
    order = {outcome.path: index for index, outcome in enumerate(outcomes)}

    def place(one: Diagnostic) -> tuple[int, int, int, int, str]:
        line, column, cell = one.mark.start
        return order[one.mark.path], cell or 0, line, column, one.rule

    merged = (claim.finding._replace(related=tuple(claim.related.values())) for claim in claims)
    return sorted(merged, key=place)


def _claim(finder: str, one: Diagnostic) -> Claim[Diagnostic, Mark]:
    return Claim(
        one,
        finder,
        one.rule,
        one.severity,
        one.mark.extent,
        {mark.extent: mark for mark in one.related},
        is_own=one.mark.path == finder,
        is_shown=one.shown,
    )
