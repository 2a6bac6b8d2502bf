"""Each rule's page is its first test: the example shows the mistake, and the cure works."""

import re

import pytest

from scripts import rule_docs
from tests import oracle
from tests.support import report
from torchleaf.check.report import unchecked_code
from torchleaf.rules.base.catalogue import all_rules

RULES = all_rules()


def block(rule, heading):
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", rule.page, re.DOTALL)[1]


@pytest.mark.parametrize("name", RULES)
def test_example_gets_this_finding_alone(name):
    example = block(RULES[name], "Example")
    found = report(example)
    findings = found.findings + unchecked_code(found.source, found.settings)
    assert [finding.rule for finding in findings] == [name]
    has_cuda = name != "mps-unsupported"  # Like a Mac, the CPU alone has none.
    assert oracle.run(example, gpu=has_cuda).ok == (RULES[name].severity == "hint")


@pytest.mark.parametrize("name", RULES)
def test_cure_is_clean_and_runs(name):
    cure = block(RULES[name], "Cure")
    assert report(cure).findings == []
    assert oracle.run(cure).error is None


@pytest.mark.parametrize("name", RULES)
def test_page_says_why_and_how_safe(name):
    headings = re.findall(r"^## (.*)", RULES[name].page, re.MULTILINE)
    assert headings == ["Why it matters", "Example", "Cure", "Fix safety"]


def test_manual_is_up_to_date():
    assert rule_docs.TARGET.read_text(encoding="utf-8") == rule_docs.manual(), "run `make docs`"
