"""Offers a fix only if analysing the fixed text shows that it cures, and breaks nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from torchleaf.analysis.core.events import FlagSet
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.results import Finding
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.fixes.anchors import Anchor, Anchors
from torchleaf.fixes.fix import Fix, apart
from torchleaf.rules.base.cures import Cure
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Edit, Source

_MOST_TRIED_ALONE = 6


@dataclass(eq=False)
class _Trial:
    fix: Fix
    finding: Finding
    passed: list[Fix]
    """Those of the finding's fixes that have passed so far."""


@dataclass(frozen=True)
class Verifier:
    source: Source
    before: list[Finding]
    """All that the rules find in the source as it is."""
    cures_of: Callable[[Finding], Sequence[Cure]]
    run: Callable[[Source], tuple[Analysis, list[Finding]]]
    """Analyses another version of it."""

    def fixes(self, findings: Sequence[Finding]) -> list[list[Fix]]:
        """For each finding, the best first."""
        return self._verified([self._candidates(finding) for finding in findings], findings, None)

    def best(self, findings: Sequence[Finding], unsafe: bool) -> list[Fix]:
        """Each finding's first safe fix; with `unsafe`, its first of any kind where none is."""
        ranked = [
            sorted(self._candidates(finding), key=lambda fix: not fix.safe) for finding in findings
        ]
        allowed = [(fix for fix in fixes if fix.safe or unsafe) for fixes in ranked]
        return [fix for fixes in self._verified(allowed, findings, 1) for fix in fixes]

    def _verified(
        self, candidates: Sequence[Iterator[Fix]], findings: Sequence[Finding], most: int | None
    ) -> list[list[Fix]]:
        """Tries every finding's first candidate, then every second one, and so on."""
        found: list[list[Fix]] = [[] for _ in findings]
        while trials := [
            _Trial(fix, finding, passed)
            for fixes, finding, passed in zip(candidates, findings, found, strict=True)
            if len(passed) != most and (fix := next(fixes, None))
        ]:
            for batch in _batches(trials):
                for trial in self._passing(batch):
                    trial.passed.append(trial.fix)
        return found

    def _candidates(self, finding: Finding) -> Iterator[Fix]:
        cures = [cure for cure in self.cures_of(finding) if cure.place.site.source is self.source]
        if not cures:
            return
        # libcst is slow to import, and most runs never need it.
        from torchleaf.fixes.rewrites import rewrite

        tried: set[tuple[Edit, ...]] = set()
        for fix in (fix for cure in cures for fix in rewrite(cure)):
            if fix.edits not in tried:
                yield fix
            tried.add(fix.edits)

    def _passing(self, batch: list[_Trial]) -> list[_Trial]:
        """A fault is put down to the nearest fix. Those and the others are then tried apart."""
        faults = self._faults(batch)
        if not faults:
            return batch
        blamed = {min(batch, key=partial(_distance, fault)) for fault in faults}
        others = [trial for trial in batch if trial not in blamed]
        if not others:
            return []
        return self._passing(others) + self._passing([trial for trial in batch if trial in blamed])

    def _faults(self, batch: list[_Trial]) -> list[Anchor]:
        """Where, with all these fixes made, a finding stays or appears, or a leaf is missing."""
        edits = sorted(edit for trial in batch for edit in trial.fix.edits)
        path, fixed = self.source.path, self.source.edited(edits)
        old, new = Anchors(path, edits, edited=False), Anchors(path, edits, edited=True)
        try:
            if len(fixed.parsed.skipped) > len(self.source.parsed.skipped):
                return [new.of(fixed.span(node)) for node in fixed.parsed.skipped]
        except SourceError:
            return [(path, edit.start) for edit in edits]
        analysis, after = self.run(fixed)
        made = _leaves_made(analysis, new)
        faults = [
            (path, fix.edits[0].start)
            for fix in (trial.fix for trial in batch)
            if fix.leaf is not None
            if not any(((path, edit.start), _placement(fix.leaf)) in made for edit in fix.edits)
        ]
        # Findings are matched by their rule, and by where they start once the edits are made.
        cured = {(trial.finding.rule, trial.finding.span) for trial in batch}
        allowed = Counter(
            (finding.rule, old.of(finding.span))
            for finding in self.before
            if (finding.rule, finding.span) not in cured
        )
        left = Counter((finding.rule, new.of(finding.span)) for finding in after) - allowed
        return faults + [anchor for _, anchor in left]


def _batches(trials: list[_Trial]) -> Iterator[list[_Trial]]:
    """One analysis for each fix would take time in the square of a file's length."""
    if len(trials) <= _MOST_TRIED_ALONE:
        yield from ([trial] for trial in trials)
        return
    while trials:
        taken = apart([trial.fix for trial in trials])
        yield [trial for trial, is_taken in zip(trials, taken, strict=True) if is_taken]
        trials = [trial for trial, is_taken in zip(trials, taken, strict=True) if not is_taken]


def _distance(fault: Anchor, trial: _Trial) -> int:
    starts = (trial.finding.span.start, *(edit.start for edit in trial.fix.edits))
    return min(abs(fault[1] - start) for start in starts)


def _leaves_made(analysis: Analysis, anchors: Anchors) -> set[tuple[Anchor, tuple[object, ...]]]:
    """A fix's new code must make a leaf with the device and dtype that the old result had."""
    return {
        (anchors.of(event.place.span), _placement(facts))
        for event in analysis.events
        if isinstance(event, FlagSet)
        for facts in event.tensor.values()
        if facts.leaf
    }


def _placement(facts: Facts) -> tuple[object, ...]:
    """Symbols are compared by name, since each analysis makes its own."""
    device = facts.device
    parts = (device.kind, device.index, device.symbol, facts.dtype) if device else (facts.dtype,)
    return tuple(getattr(part, "name", part) for part in parts)
