"""What the analysis says of each program, with none of the packages installed."""

import pytest

from tests.frameworks.cases import CASES, hover_on
from tests.support import report


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_findings_and_hover(case):
    found = report(case.text)
    line_of = found.source.line_number
    alarms = [(line_of(finding.span.start), finding.rule) for finding in found.findings]
    assert alarms == [(line, rule) for line, (rule,) in case.marks("finds").items()]
    for line, facts in case.marks("knows").items():
        context = hover_on(found, line)
        assert [fact for fact in facts if getattr(context, fact) is None] == [], f"line {line}"
