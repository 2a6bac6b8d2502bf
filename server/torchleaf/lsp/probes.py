"""What probes have found, for as long as the code that they ran stays the same."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torchleaf.check.report import Report
from torchleaf.lsp.analyst import Analyst
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.project.environments.choice import Environment
from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.result import Result
from torchleaf.runtime.probe.slicing.slicer import Slice, installed_in, make_slice
from torchleaf.runtime.probe.slicing.substitutes import Input
from torchleaf.runtime.probe.slicing.target import Target, target_at
from torchleaf.source.text import Span
from torchleaf.views.tensors import Sighting, tensor_at

_KEPT_RESULTS = 20
_MOST_EQUAL_LINES = 5


class Question(NamedTuple):
    """A position that survives edits to other lines."""

    line: str
    column: int
    inputs: Mapping[str, Input]


@dataclass(frozen=True, eq=False)
class _Answered:
    question: Question
    result: Result


def environment_of(analyst: Analyst, report: Report) -> Environment:
    return analyst.workspace.environment(report.source.path, report.settings.python)


def slice_of(
    analyst: Analyst, report: Report, target: Target, inputs: Mapping[str, Input]
) -> Slice:
    return make_slice(report, target, installed_in(environment_of(analyst, report)), inputs)


def question_at(report: Report, offset: int, inputs: Mapping[str, Input]) -> Question:
    number = report.source.line_number(offset)
    column = offset - report.source.line_starts[number - 1]
    return Question(report.source.line(number).rstrip(), column, inputs)


class Probes:
    """For the worker thread. It slices again to see whether a result holds, and runs nothing."""

    def __init__(self, analyst: Analyst) -> None:
        self._analyst = analyst
        self._answers: dict[str, deque[_Answered]] = {}

    def remember(self, uri: str, question: Question, result: Result) -> None:
        answers = self._answers.setdefault(uri, deque(maxlen=_KEPT_RESULTS))
        answers.appendleft(_Answered(question, result))

    def forget(self, uri: str) -> None:
        self._answers.pop(uri, None)

    def at(self, snapshot: Snapshot, report: Report, offset: int) -> tuple[Span, Result] | None:
        """The latest result for the tensor at a position, wherever that tensor was probed."""
        answers = self._answers.get(snapshot.uri, ())
        hovered = tensor_at(report.analysis, offset) if answers else None
        for answered in answers:
            word = answered.result.slice.name
            if word not in report.source.line(report.source.line_number(offset)):
                continue
            probed = self._analyst.derived(
                snapshot, answered, partial(self._find, report, answered)
            )
            if probed is not None and probed.span.start <= offset < probed.span.end:
                return probed.span, answered.result
            if probed and hovered and _tensors(hovered) == _tensors(probed) != {None}:
                return hovered.span, answered.result
        return None

    def _find(self, report: Report, answered: _Answered) -> Sighting | None:
        source, (line, column, inputs) = report.source, answered.question
        starts = [
            start
            for number, start in enumerate(source.line_starts, 1)
            if source.line(number).rstrip() == line
        ]
        for start in starts[:_MOST_EQUAL_LINES]:
            target = target_at(report, start + column)
            if target is None:
                continue
            try:
                piece = slice_of(self._analyst, report, target, inputs)
            except ProbeError:  # An input no longer names a stand-in.
                continue
            if answered.result.slice.body in (piece.body, (piece.fallback or piece).body):
                return target.sighting
        return None


def _tensors(sighting: Sighting) -> set[object]:
    return {state.facts.tensor for state in sighting.states}
