"""The findings that a program's run as on a Mac adds to those of its usual run."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator
from dataclasses import replace

from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.events import DevicesMixed
from torchleaf.analysis.results import Candidate
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.rules.base.cures import Cure
from torchleaf.rules.base.engine import judge
from torchleaf.rules.base.finding import Mistake
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.devices import device_mismatch, mps_unsupported


def _mismatches(evidence: Evidence) -> Iterator[Mistake]:
    for mistake in device_mismatch.RULE.check(evidence):
        assert isinstance(mistake.event, DevicesMixed)
        operands = (facts for pair in mistake.event.operands.values() for facts in pair or ())
        if any(facts.device and facts.device.kind == "mps" for facts in operands):
            yield replace(mistake, message=f"on a Mac, {mistake.message}")


_RULES = replace(device_mismatch.RULE, check=_mismatches), mps_unsupported.RULE


def found_on_mac(
    analysis: Analysis, known: Container[Hashable]
) -> dict[Candidate, tuple[Cure, ...]]:
    """Without those whose cause is `known`: they are not peculiar to a Mac."""
    found: dict[Candidate, tuple[Cure, ...]] = {}
    evidence: dict[Entry | None, Evidence] = {}
    for entry in analysis.on_mac:
        own = evidence[entry] = Evidence(analysis.source, entry.events, evidence.get(entry.parent))
        for candidate, cures in judge(entry, own, _RULES):
            if candidate.cause.key not in known:
                found.setdefault(candidate, cures)
    return found
