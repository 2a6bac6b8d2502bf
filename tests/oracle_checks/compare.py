"""Compares what `explain` and the rules say of a program with what torch does."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests import oracle
from tests.oracle_checks.programs import COMMAND_LINES, Draft
from torchleaf.analysis.resolver import Isolated
from torchleaf.check.report import Report, examine
from torchleaf.project.settings import Settings
from torchleaf.source.text import Source
from torchleaf.views.hover import explain_bindings

FACTS = ("is_leaf", "requires_grad", "device", "dtype")
_ROOT = str(Path(__file__).parents[2])
_BRANCHES = (ast.If, ast.IfExp, ast.While, ast.For, ast.Try)
RAISING = frozenset(
    """non-leaf-optimizer leaf-inplace non-leaf-flag non-leaf-deepcopy integer-requires-grad
    backward-twice saved-tensor-modified device-mismatch numpy-conversion""".split()
)
"""The rules whose warnings say that torch will raise."""


@dataclass
class Verdict:
    text: str
    error: str | None
    """What the program raised, if it did not run to its end."""
    facts: int = 0
    """Four for each binding that torch gave a tensor."""
    wrong: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    false_alarms: list[str] = field(default_factory=list)


def report_on(text: str) -> Report:
    return examine(Source("program.py", text), Settings(), Isolated(), observe=True)


def command_lines(draft: Draft) -> list[list[str]]:
    return COMMAND_LINES if any("parse_args" in forms[0] for forms in draft) else [[]]


def titled_programs(table: str) -> dict[str, str]:
    """The programs of a file in this folder, by their `## titles`."""
    parts = re.split(r"^## (.*)\n", Path(__file__).with_name(table).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def as_draft(text: str) -> Draft:
    return [[line] for line in text.splitlines()]


def recorded(recorder: str, jobs: list[tuple[object, ...]]) -> list[Any]:
    """What a function of `recording` gives for each job, in the process that has torch."""
    ran = oracle.run(
        f"import sys; sys.path.insert(0, {_ROOT!r})\n"
        f"from tests.oracle_checks.recording import {recorder}\n"
        f"RESULT = [{recorder}(*job) for job in {jobs!r}]"
    )
    assert ran.ok, ran.error
    return ran.result


def judge(*drafts: Draft) -> list[Verdict]:
    jobs = [(draft, command_lines(draft)) for draft in drafts]
    return [verdict_on(**run) for run in recorded("record", jobs)]


def verdict_on(text: str, error: str | None, seen: list, ran: list[int]) -> Verdict:
    verdict, report = Verdict(text, error), report_on(text)
    said = {one.span.start: one for one in explain_bindings(report)}
    for line, column, passes in seen:
        explanation = said.get(report.source.line_starts[line - 1] + column)
        for fact, real in zip(FACTS, map(set, zip(*passes, strict=True)), strict=True):
            claimed = getattr(explanation, fact, None)
            verdict.facts += 1
            if claimed is None:
                verdict.unknown.append(f"{line}:{column + 1} {fact}")
            elif real != {claimed}:
                verdict.wrong.append(f"{line}:{column + 1} {fact} is {real}, not {claimed}")
    if error is None:
        verdict.false_alarms = _false_alarms(report, set(ran))
    return verdict


def branches(source: Source) -> list[ast.AST]:
    return [node for node in ast.walk(source.parsed.tree) if isinstance(node, _BRANCHES)]


def _false_alarms(report: Report, ran: set[int]) -> list[str]:
    """The findings that say that a program which ran to its end will raise."""
    source = report.source
    # A warning may be about a path that no run took. An error holds for every path.
    one_path = not branches(source)
    # A function's line may have run, but not for the call that a finding is about.
    functions = [node for node in ast.walk(source.parsed.tree) if isinstance(node, ast.FunctionDef)]
    called = {line for node in functions for line in range(node.lineno, node.end_lineno + 1)}
    return [
        f"{source.line_number(one.span.start)}: {one.severity}[{one.rule}] {one.message}"
        for one in report.findings
        if one.severity == "error" or (one_path and one.rule in RAISING)
        if all(source.line_number(at.span.start) in ran for at in (one, *one.related))
        if one_path or source.line_number(one.span.start) not in called
    ]
