"""An ignore comment that names a rule never silences the others."""

import pytest

from tests.support import program, report
from torchleaf.views.actions import ignore_fix

LOOSE = [
    "ignore({})",
    "ignore ({})",
    "ignore {}",
    "ignore={}",
    "ignore = ['{}']",
    "ignore: {} because it is frozen",
    "ignore:[{}]",
    "ignore{{{}}}",
    "ignore <{}>",
    'ignore "{}"',
    "ignore -- `{}`",
    "ignore rule {}",
    "ignore-file({})",
    "ignore-file {}",
]


def examined(comment):
    return report(
        program(f"""
            w = torch.ones(3, requires_grad=True).to(device)  # torchleaf: {comment}
            (w * w).sum().backward()
            w.data -= w.grad
        """)
    )


def rules(comment):
    return [finding.rule for finding in examined(comment).findings]


@pytest.mark.parametrize("form", LOOSE)
def test_only_the_named_rule_is_ignored(form):
    assert rules(form.format("non-leaf-grad")) == []
    assert rules(form.format("graph-cut")) == ["non-leaf-grad", "unused-suppression"]


@pytest.mark.parametrize("form", ["ignore({}, {})", "ignore {} {}", "ignore={},{} on purpose"])
def test_a_list_of_rules(form):
    [unused] = examined(form.format("graph-cut", "non-leaf-grad")).findings
    assert unused.span.text == "graph-cut"


@pytest.mark.parametrize(
    "comment", ["ignore graph_cut", "ignore Graph-Cutt", "ignore(E501)", "ignore=", "ignore[]"]
)
def test_a_comment_that_names_no_real_rule_is_reported(comment):
    assert rules(comment) == ["non-leaf-grad", "unused-suppression"]


@pytest.mark.parametrize(
    "reason",
    [
        "",
        " on purpose",
        ": false-positive",
        " (see the paper)",
        " - like graph-cut",
        "  # graph-cut",
    ],
)
def test_a_reason_is_not_a_rule(reason):
    assert rules(f"ignore{reason}") == rules(f"ignore-file{reason}") == []


def test_the_action_that_ignores_a_finding_works_beside_such_a_comment():
    found = examined("ignore(graph-cut)")
    text = found.source.edited(ignore_fix(found.findings[0]).edits).text
    assert [finding.rule for finding in report(text).findings] == ["unused-suppression"]
