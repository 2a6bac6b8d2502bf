"""The fixes of a file with many findings are verified together."""

import pytest

from tests.support import program, report
from torchleaf.check import report as pipeline
from torchleaf.views.actions import fixes_for, fixes_for_each

CURABLE = "a{0} = torch.ones(2, requires_grad=True).to(device)\nprint(a{0}.grad)\n"
# Assigning the result would put the sum's operands on two devices.
INCURABLE = "b{0} = torch.ones(2)\nb{0}.to(device)\nb{0} + torch.ones(2)\n"


def many(copies, unit=CURABLE + INCURABLE):
    return report(program("".join(unit.format(n) for n in range(copies))))


def test_they_get_the_same_fixes_as_one_by_one():
    found = many(6)
    together = fixes_for_each(found, found.findings)
    assert [bool(fixes) for fixes in together] == [True, False] * 6
    assert together == [fixes_for(found, finding) for finding in found.findings]


# The fix is rejected for a finding that lies nearer to the next copy's fix than to its own.
REJECTED = "w = torch.ones(3, requires_grad=True).cuda()\nw.sum().backward()\nw.grad\nw[0] = 1\n"


@pytest.mark.parametrize("unit", [CURABLE + INCURABLE, REJECTED])
def test_more_findings_take_no_more_analyses(monkeypatch, unit):
    analyse, counts = pipeline.analyse, []

    def counted(*arguments, **more):
        counts[-1] += 1
        return analyse(*arguments, **more)

    monkeypatch.setattr(pipeline, "analyse", counted)
    for copies in (8, 40):
        counts.append(0)
        found = many(copies, unit)
        fixes_for_each(found, found.findings)
    assert counts[0] == counts[1] > 0
