"""Compares what is said of an open program with what torch does, for each of its hidden halves."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tests.oracle_checks.compare import (
    FACTS,
    RAISING,
    Verdict,
    branches,
    recorded,
    report_on,
)
from tests.oracle_checks.open_programs import CALLER, TYPICAL
from tests.oracle_checks.programs import Draft
from torchleaf.analysis.results import Finding
from torchleaf.views.hover import Explanation, explain_bindings

Runs = dict[str, dict[str, Any]]
"""What was recorded, by the quirk of the hidden half."""


@dataclass
class OpenVerdict(Verdict):
    """Its counts, and its error, are those of the run with the typical hidden half."""

    presumed: int = 0
    """How many of the facts that are not known are presumed."""
    findings: int = 0
    """How many say that torch will raise."""


def judge_open(*drafts: Draft) -> list[OpenVerdict]:
    return list(map(open_verdict, recorded("record_open", [(draft,) for draft in drafts])))


def open_verdict(runs: Runs) -> OpenVerdict:
    text = runs[TYPICAL]["text"]
    verdict = OpenVerdict(text, runs[TYPICAL]["error"])
    report = report_on(text.partition(f"\n{CALLER}")[0] + "\n")
    source = report.source
    said = {explanation.span.start: explanation for explanation in explain_bindings(report)}
    # A warning may be about a path that no run took. Every hidden loader gives two batches.
    one_path = all(
        isinstance(node, ast.For) and ast.unparse(node.iter) == "loader"
        for node in branches(source)
    )
    alarms = [
        finding
        for finding in report.findings
        if finding.severity == "error" or (one_path and finding.rule in RAISING)
    ]
    verdict.findings = len(alarms)
    wrong: dict[str, list[str]] = {}
    for quirk, run in runs.items():
        if quirk == "caller under no_grad" and run["error"] and ".backward(" in text:
            continue  # Code that trains has no such caller.
        for line, column, passes in run["seen"]:
            explanation = said.get(source.line_starts[line - 1] + column)
            for fact, real in zip(FACTS, map(set, zip(*passes, strict=True)), strict=True):
                place = f"{line}:{column + 1} {fact}"
                for claim in _wrong_claims(explanation, fact, real, quirk == TYPICAL):
                    wrong.setdefault(f"{place} is not {claim}", []).append(quirk)
                if quirk == TYPICAL:
                    _count(verdict, explanation, fact, place)
    verdict.wrong = [f"{claim} ({', '.join(quirks)})" for claim, quirks in wrong.items()]
    for finding in alarms:
        lines = {source.line_number(at.span.start) for at in (finding, *finding.related)}
        if quirks := _refuting(finding, lines, runs):
            verdict.false_alarms.append(
                f"{source.line_number(finding.span.start)}: {finding.severity}[{finding.rule}] "
                f"{finding.message} ({', '.join(quirks)})"
            )
    return verdict


def _count(verdict: OpenVerdict, explanation: Explanation | None, fact: str, place: str) -> None:
    verdict.facts += 1
    if getattr(explanation, fact, None) is None:
        verdict.unknown.append(place)
        contexts = explanation.contexts if explanation else ()
        verdict.presumed += any(getattr(context, fact) is not None for context in contexts)


def _wrong_claims(
    explanation: Explanation | None, fact: str, real: set[object], is_typical: bool
) -> Iterator[str]:
    """What is presumed has to hold only for the typical half."""
    if explanation is None:
        return
    claimed = getattr(explanation, fact)
    if claimed is not None and real != {claimed}:
        yield str(claimed)
        return
    allowed = {
        None if context.presumed and not is_typical else getattr(context, fact)
        for context in explanation.contexts
    }
    if allowed and None not in allowed and not real <= allowed:
        is_presumed = all(context.presumed for context in explanation.contexts)
        yield f"{allowed}, as {'presumed' if is_presumed else 'a context says'}"


def _refuting(finding: Finding, lines: set[int], runs: Runs) -> list[str]:
    """The halves for which it says that torch will raise, though its lines ran and nothing did."""
    is_presumed = "presuming" in finding.message
    if is_presumed and finding.severity == "error":
        return ["an error may presume nothing"]
    return [
        quirk
        for quirk, run in runs.items()
        if quirk == TYPICAL or not is_presumed
        if run["error"] is None and lines & _statements(run) <= set(run["ran"])
    ]


def _statements(run: dict[str, Any]) -> set[int]:
    """The lines whose running is recorded: all but the heads of blocks."""
    return {n for n, line in enumerate(run["text"].splitlines(), 1) if not line.endswith(":")}
