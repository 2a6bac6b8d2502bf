"""Offers a fix only if analysing the fixed text shows that it cures, and breaks nothing."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import FlagSet
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.tensors import UNKNOWN_FACTS, Facts, Tensor
from torchleaf.analysis.core.values import Unknown
from torchleaf.analysis.results import Finding
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.analysis.training.naming import full_name
from torchleaf.analysis.training.record import Reach, Training
from torchleaf.fixes.anchors import Anchor, Anchors
from torchleaf.fixes.fix import Fix, apart
from torchleaf.fixes.needs import Test
from torchleaf.rules.base.cures import Cure
from torchleaf.source.effects import effects_of
from torchleaf.source.errors import SourceError
from torchleaf.source.index import index_of
from torchleaf.source.syntax import FUNCTIONS
from torchleaf.source.text import Edit, Source, Span

_MOST_TRIED_ALONE = 6
_MOST_SPLITS = 4
"""Each may double the analyses of a batch. Fixes that are still in doubt are not offered."""
_Reach = dict[Tensor, Reach]


@dataclass(eq=False)
class _Trial:
    fix: Fix
    finding: Finding
    passed: list[Fix]
    """Those of the finding's fixes that have passed so far."""
    is_sure: bool = True
    """Whether every caller was seen to give the new code what it needs."""


class Program(NamedTuple):
    """A file whose analysis may run the code that a fix edits."""

    before: Callable[[], list[Finding]]
    """All that the rules find as it is. It may cost an analysis."""
    run: Callable[[Source, bool], tuple[Analysis, list[Finding]]]
    """Analyses it with another version of any file, and perhaps keeps the values in that."""


@dataclass(frozen=True)
class Verifier:
    finder: Program
    cures_of: Callable[[Finding], Sequence[Cure]]
    callers_of: Callable[[Span], list[Program] | None]
    """The other programs that may run the code at a place. None if they are not all known."""
    has_hidden_callers: Callable[[Span], bool]
    analysis: Analysis
    """The finder's, before any fix."""

    def fixes(self, findings: Sequence[Finding]) -> list[list[Fix]]:
        """For each finding, the best first."""
        return self._verified([self._candidates(finding) for finding in findings], findings, False)

    def best(self, findings: Sequence[Finding], unsafe: bool) -> list[Fix]:
        """Each finding's first safe fix; with `unsafe`, its first of any kind where none is."""
        ranked = [sorted(self._candidates(finding), key=_is_unsafe) for finding in findings]
        allowed = [(fix for fix in fixes if fix.safe or unsafe) for fixes in ranked]
        best = (
            min(fixes, key=_is_unsafe) for fixes in self._verified(allowed, findings, True) if fixes
        )
        return [fix for fix in best if fix.safe or unsafe]

    @cached_property
    def _reach(self) -> _Reach:
        return _reach_of(self.analysis)

    def _verified(
        self, candidates: Sequence[Iterator[Fix]], findings: Sequence[Finding], only_best: bool
    ) -> list[list[Fix]]:
        """Tries every finding's first candidate, then every second one, and so on."""
        found: list[list[Fix]] = [[] for _ in findings]
        while trials := [
            _Trial(fix, finding, passed)
            for fixes, finding, passed in zip(candidates, findings, found, strict=True)
            if (fix := next(fixes, None))
            if not (only_best and any(other.safe >= fix.safe for other in passed))
        ]:
            for source in dict.fromkeys(trial.fix.source for trial in trials):
                for batch in _batches([trial for trial in trials if trial.fix.source is source]):
                    for trial in self._passing(batch):
                        trial.passed.append(
                            replace(trial.fix, safe=trial.fix.safe and trial.is_sure)
                        )
        return found

    def _candidates(self, finding: Finding) -> Iterator[Fix]:
        if not (cures := self.cures_of(finding)):
            return
        # libcst is slow to import, and most runs never need it.
        from torchleaf.fixes.rewrites import rewrite

        tried: set[tuple[Edit, ...]] = set()
        for fix in (fix for cure in cures for fix in rewrite(cure)):
            if fix.edits not in tried:
                yield fix
            tried.add(fix.edits)

    def _passing(self, batch: list[_Trial], splits: int = _MOST_SPLITS) -> list[_Trial]:
        """A fault is put down to the nearest fix. Those and the others are then tried apart."""
        faults = self._faults(batch)
        if not faults:
            return batch
        blamed = _nearest(batch, faults)
        others = [trial for trial in batch if trial not in blamed]
        if not others or not splits:
            return []
        suspects = [trial for trial in batch if trial in blamed]
        return self._passing(others, splits - 1) + self._passing(suspects, splits - 1)

    def _faults(self, batch: list[_Trial]) -> list[Anchor]:
        """Where, with all these fixes made, a finding stays or appears, or a need is not met."""
        source, edits = batch[0].fix.source, sorted(e for trial in batch for e in trial.fix.edits)
        path, fixed = source.path, source.edited(edits)
        old, new = Anchors(path, edits, edited=False), Anchors(path, edits, edited=True)
        try:
            if len(fixed.parsed.skipped) > len(source.parsed.skipped):
                return [new.of(fixed.span(node)) for node in fixed.parsed.skipped]
        except SourceError:
            return [(path, edit.start) for edit in edits]
        programs = {id(self.finder): self.finder}
        for trial in batch:
            at = Span(source, start := trial.fix.edits[-1].start, start)
            callers = [] if trial.fix.suits_any_caller else self.callers_of(at)
            is_choosy = trial.fix.safe and any(_is_choosy(need.test) for need in trial.fix.needs)
            trial.is_sure = callers is not None and not (is_choosy and self.has_hidden_callers(at))
            programs.update((id(caller), caller) for caller in callers or ())
        wanted = _wanted(batch, fixed, new)
        cured = {(trial.finding.rule, trial.finding.span) for trial in batch}
        leafless = batch
        for program in programs.values():
            analysis, after = program.run(fixed, bool(wanted))
            faults = _unmet(wanted, analysis)
            faults += [_start(trial) for trial in batch if trial.fix.clashes(analysis.source)]
            if program is self.finder:
                faults += _starved(self._reach, old, _reach_of(analysis), new)
            leafless = _without_leaf(leafless, analysis, new)
            # Findings are matched by their rule, and by where they start once the edits are made.
            allowed = Counter(
                (finding.rule, old.of(finding.span))
                for finding in (program.before() if after else ())
                if program is not self.finder or (finding.rule, finding.span) not in cured
            )
            left = Counter((finding.rule, new.of(finding.span)) for finding in after) - allowed
            edited = {(path, edit.start) for edit in edits}
            for finding in (one for one in after if (one.rule, new.of(one.span)) in left):
                # A place in the new code says best which fix has caused it.
                places = list(map(new.of, finding.places))
                faults.append(next((at for at in places if at in edited), places[0]))
            if faults:
                return faults
        return list(map(_start, leafless))


def _start(trial: _Trial) -> Anchor:
    return trial.fix.source.path, trial.fix.edits[-1].start


def _is_unsafe(fix: Fix) -> bool:
    return not fix.safe


def _is_choosy(test: Test) -> bool:
    """Whether a value that is not known may fail it."""
    return test(Unknown(0), UNKNOWN_FACTS) is None


class _Wanted(NamedTuple):
    trial: _Trial
    test: Test
    nodes: list[ast.expr]
    functions: set[str]
    """The names of those around it."""


def _wanted(batch: list[_Trial], fixed: Source, anchors: Anchors) -> list[_Wanted]:
    """Finds the expressions of the new code on which the fixes' needs rest."""
    if not any(trial.fix.needs for trial in batch):
        return []
    starting: dict[Anchor, list[ast.expr]] = defaultdict(list)
    for node in ast.walk(fixed.parsed.tree):
        if isinstance(node, ast.expr):
            starting[anchors.of(fixed.span(node))].append(node)
    wanted = []
    for trial in batch:
        new = [node for edit in trial.fix.edits for node in starting[fixed.path, edit.start]]
        for code, test in trial.fix.needs:
            bare = ast.unparse(ast.parse(f"({code}\n)"))
            nodes = [node for node in new if ast.unparse(node) == bare]
            around = index_of(fixed).ancestors(nodes[0]) if nodes else ()
            wanted.append(
                _Wanted(trial, test, nodes, {n.name for n in around if isinstance(n, FUNCTIONS)})
            )
    return wanted


def _unmet(wanted: list[_Wanted], analysis: Analysis) -> list[Anchor]:
    """The fixes that would fail. Those that might are marked as not sure."""
    gaps = (node for entry in analysis.entries for node in entry.gaps) if wanted else ()
    unfollowed = set().union(*(effects_of(node).words for node in gaps))
    faults = []
    for trial, test, nodes, functions in wanted:
        answers = {
            test(value, state.facts.shown if state else UNKNOWN_FACTS)
            for node in nodes
            for record in analysis.observations.records.get(node, ())
            if not record.is_glance
            for value in leaves(record.value)
            for state in (record.seen.values() if as_tensor(value) else [None])
            if state or not as_tensor(value)
        }
        if False in answers:
            faults.append(_start(trial))
        # A call that was not followed may give the function anything.
        elif None in answers or (functions & unfollowed and _is_choosy(test)):
            trial.is_sure = False
    return faults


def _without_leaf(batch: list[_Trial], analysis: Analysis, anchors: Anchors) -> list[_Trial]:
    """The leaves of a file's top level show only in that file's own analysis."""
    made = _leaves_made(analysis, anchors)
    return [
        trial
        for trial in batch
        if (fix := trial.fix).leaf is not None
        if all(((fix.source.path, e.start), _placement(fix.leaf)) not in made for e in fix.edits)
    ]


def _reach_of(analysis: Analysis) -> _Reach:
    training = Training(analysis.events)
    return {tensor: training.reach(tensor) for tensor in training.holdings}


def _starved(before: _Reach, old: Anchors, after: _Reach, new: Anchors) -> list[Anchor]:
    """Where the fixes cut off a tensor that an optimizer holds, and that backward could reach."""

    def key(tensor: Tensor, anchors: Anchors) -> tuple[Anchor, str]:
        return anchors.of(tensor.place.span), full_name(tensor)

    fed = {key(tensor, old) for tensor, reach in before.items() if reach.answer is not False}
    fed -= {key(tensor, new) for tensor, reach in after.items() if reach.answer is not False}
    return [
        new.of(reach.cut.step.place.span)
        for tensor, reach in after.items()
        if reach.cut and key(tensor, new) in fed
    ]


def _batches(trials: list[_Trial]) -> Iterator[list[_Trial]]:
    """One analysis for each fix would take time in the square of a file's length."""
    if len(trials) <= _MOST_TRIED_ALONE:
        yield from ([trial] for trial in trials)
        return
    while trials:
        taken = apart([trial.fix for trial in trials])
        yield [trial for trial, is_taken in zip(trials, taken, strict=True) if is_taken]
        trials = [trial for trial, is_taken in zip(trials, taken, strict=True) if not is_taken]


def _nearest(batch: list[_Trial], faults: list[Anchor]) -> set[_Trial]:
    owners = {trial.finding.span.start: trial for trial in batch}
    owners |= {edit.start: trial for trial in batch for edit in trial.fix.edits}
    starts, found = sorted(owners), set()
    for _, offset in faults:
        at = bisect_left(starts, offset)
        near = starts[max(at - 1, 0) : at + 1]
        found.add(owners[min((abs(start - offset), start) for start in near)[1]])
    return found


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
