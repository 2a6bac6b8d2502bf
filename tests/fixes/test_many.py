"""The fixes of a file with many findings are verified together."""

from tests.support import program, report
from torchleaf.check import report as pipeline
from torchleaf.views.actions import fixes_for, fixes_for_each

CURABLE = "a{0} = torch.ones(2, requires_grad=True).to(device)\nprint(a{0}.grad)\n"
# Assigning the result would put the sum's operands on two devices.
INCURABLE = "b{0} = torch.ones(2)\nb{0}.to(device)\nb{0} + torch.ones(2)\n"


def many(copies):
    return report(program("".join((CURABLE + INCURABLE).format(n) for n in range(copies))))


def test_they_get_the_same_fixes_as_one_by_one():
    found = many(6)
    together = fixes_for_each(found, found.findings)
    assert [bool(fixes) for fixes in together] == [True, False] * 6
    assert together == [fixes_for(found, finding) for finding in found.findings]


def test_more_findings_take_no_more_analyses(monkeypatch):
    analyse, counts = pipeline.analyse, []

    def counted(*arguments, **more):
        counts[-1] += 1
        return analyse(*arguments, **more)

    monkeypatch.setattr(pipeline, "analyse", counted)
    for copies in (8, 40):
        counts.append(0)
        found = many(copies)
        fixes_for_each(found, found.findings)
    assert counts[0] == counts[1] > 0
