"""Short programs, each judged by running it under torch.

A file holds programs under `## titles`, with whole statements on each line. Every binding's facts
must be right, and known unless its line ends in `# unknown: why`. A line that torch raises on ends
in `# raises`, or in `# raises: rule` if a rule must find the mistake. No rule may flag a program
that works.
"""

from __future__ import annotations

import re
from functools import cache

import pytest

from tests.oracle_checks.compare import Verdict, as_draft, judge, report_on, titled_programs
from tests.oracle_checks.programs import ARGUMENTS, IMPORTS

_TENSORS = "w = torch.ones(3, requires_grad=True); h = w * 2; t = torch.ones(3)\n"


@cache
def _programs(table: str) -> dict[str, str]:
    return {
        title: IMPORTS + ARGUMENTS * ("args." in code) + _TENSORS + code
        for title, code in titled_programs(table).items()
    }


@cache
def _verdicts(table: str) -> dict[str, Verdict]:
    programs = _programs(table)
    return dict(zip(programs, judge(*map(as_draft, programs.values())), strict=True))


def _rows(*tables: str) -> list[tuple[str, str]]:
    return [(table, title) for table in tables for title in _programs(table)]


@pytest.mark.parametrize(("table", "title"), _rows("truth_table.txt", "returns_self.txt"))
def test_row(table: str, title: str) -> None:
    verdict = _verdicts(table)[title]
    lines = verdict.text.splitlines()
    assert not verdict.wrong
    silent = {int(fact.partition(":")[0]) for fact in verdict.unknown}
    assert silent == {n for n, line in enumerate(lines, 1) if "# unknown: " in line}, (
        verdict.unknown
    )

    raises = re.search(r"# raises(?:: (.*))?", verdict.text)
    assert bool(raises) == bool(verdict.error), verdict.error
    found = {one.rule for one in report_on(verdict.text).findings if one.severity != "hint"}
    if raises is None:
        assert not found
    elif raises[1]:
        assert found == {raises[1]}


@pytest.mark.parametrize(("table", "title"), _rows("regressions.txt"))
def test_fact_that_is_easy_to_get_wrong(table: str, title: str) -> None:
    verdict = _verdicts(table)[title]
    assert verdict.error is None
    assert not verdict.wrong
