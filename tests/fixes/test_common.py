"""The fix for each common mistake, run under torch before and after.

In programs/fixes.txt, each program fails as it stands. Its `+` lines are all that the fix writes,
and its `-` lines must be gone afterwards.
"""

import re
from difflib import ndiff

import pytest

from tests import oracle
from tests.support import PROGRAMS, alarms, fixed, program, report
from torchleaf.views.actions import fixes_for
from torchleaf.views.hover import explain_at

PARTS = re.split("^## ", (PROGRAMS / "fixes.txt").read_text(), flags=re.MULTILINE)[1:]
CASES = {title: body for title, _, body in (part.partition("\n") for part in PARTS)}
CHANGE = re.compile(r"^([+-]) (.*)\n", re.MULTILINE)


@pytest.mark.parametrize("title", CASES)
def test_fix_leaves_a_program_that_works(title):
    before, changes = program(CHANGE.sub("", CASES[title])), CHANGE.findall(CASES[title])
    after = fixed(before, unsafe=True)
    added = [line for line in ndiff(before.splitlines(), after.splitlines()) if line[0] == "+"]
    assert [line[1:].strip() for line in added] == [line for sign, line in changes if sign == "+"]
    assert not any(line in after for sign, line in changes if sign == "-")
    assert len(alarms(before)) == 1 and alarms(after) == []
    assert not oracle.run(before).ok
    assert oracle.run(after).error is None


def offers(body):
    found = report(program(body))
    (finding,) = (one for one in found.findings if one.severity != "hint")
    return finding, [
        (fix, found.source.edited(fix.edits).text) for fix in fixes_for(found, finding)
    ]


def test_scaled_data_has_a_fix_for_each_meaning():
    _, fixes = offers("""
        x = torch.ones(2)
        x.requires_grad = True
        x = (x - 0.5) / 0.25
        x.sum().backward()
        RESULT = x.grad.tolist()
    """)
    assert [oracle.run(text).result for _, text in fixes] == [[4, 4], [1, 1]]
    assert ["before the scaling" in fix.title for fix, _ in fixes] == [True, False]
    assert not any(fix.safe for fix, _ in fixes)


def test_a_loss_is_not_told_to_retain_its_gradient():
    finding, fixes = offers("""
        loss = nn.Linear(2, 1)(torch.ones(2)).sum()
        loss.backward()
        loss.grad.item()
    """)
    assert fixes == [] and "always 1" in finding.notes[-1]


def test_a_flag_is_not_respelt_while_the_graph_grows():
    _, fixes = offers("""
        x = torch.ones(2)
        for _ in range(3):
            x.requires_grad = True
            x = x + torch.autograd.grad((x * x).sum(), x)[0]
    """)
    assert fixes and all(oracle.run(text).ok and ".detach()" in text for _, text in fixes)


def test_no_fix_cuts_off_what_an_optimizer_trains():
    # The loop's own optimizer does not hold `body`, so its output looks like a fixed target.
    _, fixes = offers("""
        body, head = nn.Linear(2, 2), nn.Linear(2, 1)
        inner = torch.optim.SGD(head.parameters(), lr=0.1)
        outer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
        features = body(torch.ones(2)).tanh()
        for _ in range(2):
            inner.zero_grad()
            head(features).backward()
            inner.step()
        outer.step()
    """)
    assert fixes == []


MESSAGES = {
    "x = torch.ones(2)\ntotal = torch.ones(2).cuda()\ntotal += x * 2": (
        "`x * 2` is on the CPU while `total` is on `cuda:0`, so `+=` will raise"
    ),
    "def make():\n    n = torch.ones(2, requires_grad=True)\n    return n.exp() + n\n"
    "noises = make()\ntorch.optim.SGD([noises])": "`noises` is not a leaf tensor",
    "def make():\n    n = torch.ones(2)\n    return n\n"
    "noises = make()\nnoises == torch.ones(2).cuda()": "`noises` is on the CPU while `torch.ones(2).cuda()`",
    "image = torch.ones(1, 2, requires_grad=True)\ntorch.optim.Adam(image)": "`image` is one tensor",
    "import argparse\nparser = argparse.ArgumentParser()\n"
    "parser.add_argument('--cuda', action='store_true')\nargs = parser.parse_args()\n"
    "x = torch.ones(2)\nif args.cuda:\n    x = x.cuda()\nx + torch.ones(2).cuda()": "`x` can be on the CPU",
    "w = nn.Parameter(torch.zeros(1))\nnet = nn.Linear(2, 2)\nfor _ in range(2):\n    w.grad = None\n"
    "    net(torch.ones(2))[w.long()].sum().backward()\n    w.grad.item()": "no gradient reaches `w`",
}


@pytest.mark.parametrize("body", MESSAGES)
def test_message_has_the_users_own_words(body):
    (finding,) = alarms(program(body + "\n"))
    assert MESSAGES[body] in finding.message


def test_hover_blames_the_missing_create_graph():
    found = report(
        program("""
        x = torch.rand(5, requires_grad=True)
        slope = torch.autograd.grad((x**3).sum(), x)[0]
        """)
    )
    assert "create_graph" in explain_at(found, found.source.text.index("slope")).markdown


def test_one_fix_guards_each_line_of_a_clearing():
    found = report(
        program("""
        w1, w2 = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        for _ in range(2):
            w1.grad.data.zero_()
            w2.grad.data.zero_()
            (w1 * w2).sum().backward()
        """)
    )
    (fix,) = fixes_for(found, found.findings[0])
    assert fix.safe and oracle.run(found.source.edited(fix.edits).text).ok
