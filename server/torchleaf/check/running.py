"""Analyses a file, and turns the run of each of its entries into a result."""

from __future__ import annotations

from dataclasses import dataclass

from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.results import Candidate, Gap, Result
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.check.mac import found_on_mac
from torchleaf.check.unknowns import why_not_followed
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.cures import Cure
from torchleaf.rules.base.engine import judge
from torchleaf.rules.base.notes import notes_of
from torchleaf.rules.base.rule import Evidence
from torchleaf.source.text import Span


@dataclass(frozen=True)
class Judged:
    results: list[Result]
    cures: dict[Candidate, tuple[Cure, ...]]
    """They hold the live graph, so they are no part of a result."""


def judge_all(analysis: Analysis) -> Judged:
    source, judged = analysis.source, Judged([], {})
    whole = Evidence(source, analysis.events)
    evidence: dict[Entry | None, Evidence] = {}
    for entry in analysis.entries:
        unit = source.span(entry.unit) if entry.unit else Span(source, 0, 0)
        result = Result(entry.kind, unit, (), {}, ())
        if entry.kind != "typical":  # It runs only for hover, which must not change the findings.
            own = evidence[entry] = Evidence(
                source, entry.events, evidence.get(entry.parent), whole
            )
            cures: dict[Candidate, tuple[Cure, ...]] = {}
            for candidate, ways in judge(entry, own, all_rules().values()) if entry.events else ():
                cures.setdefault(candidate, ways)
                judged.cures.setdefault(candidate, ways)
            gaps = [
                Gap(source.span(at), why_not_followed(at, why)) for at, why in entry.gaps.items()
            ]
            result = Result(entry.kind, unit, tuple(cures), notes_of(entry, own), tuple(gaps))
        judged.results.append(result)
    if analysis.on_mac:
        known = {one.cause.key for result in judged.results for one in result.candidates}
        found, top = found_on_mac(analysis, known), judged.results[0]
        judged.cures.update(found)
        judged.results[0] = top._replace(candidates=(*top.candidates, *found))
    return judged
