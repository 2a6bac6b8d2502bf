"""Fixes for a lost leaf, each run under torch before and after."""

import pytest

from tests import oracle
from tests.support import PRELUDE, fixed, program, report
from torchleaf.project.settings import Settings
from torchleaf.views.actions import fixes_for

USE = "(w * w).sum().backward()\nw.grad.sum()\n"
SETUP = "n = 4\nt = torch.ones(3)\ng = torch.Generator()\nother = torch.ones(3).double().cuda()\n"


def offers(text):
    """Each fix of the first alarm, with the text that it gives."""
    found = report(text)
    finding = next(one for one in found.findings if one.severity != "hint")
    return [(fix, found.source.edited(fix.edits).text) for fix in fixes_for(found, finding)]


def right_side(text):
    return next(line for line in text.splitlines() if line.startswith("w = "))[4:]


# The expression, then each fix in order. A leading "!" marks one that is not safe.
CHAINS = [
    (
        "torch.randn(3, requires_grad=True).to(device)",
        "!torch.randn(3, device=device, requires_grad=True)",
        "torch.randn(3).to(device).requires_grad_()",
    ),
    (
        "Variable(torch.randn(5, n).float(), requires_grad=True).to(device)",
        "!torch.randn(5, n, device=device, requires_grad=True)",
        "torch.randn(5, n).float().to(device).requires_grad_()",
    ),
    (
        "torch.zeros(3, requires_grad=True).cuda(1)",
        'torch.zeros(3, device="cuda:1", requires_grad=True)',
        "torch.zeros(3).cuda(1).requires_grad_()",
    ),
    (
        "torch.ones(3, requires_grad=True).double().cuda()",
        'torch.ones(3, dtype=torch.float64, device="cuda", requires_grad=True)',
        "torch.ones(3).double().cuda().requires_grad_()",
    ),
    (
        "torch.ones(3).requires_grad_(True).to(device, torch.float64)",
        "torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)",
        "torch.ones(3).to(device, torch.float64).requires_grad_()",
    ),
    (
        "torch.rand(40, requires_grad=True).double()",
        "!torch.rand(40, dtype=torch.float64, requires_grad=True)",
        "torch.rand(40).double().requires_grad_()",
    ),
    (
        "torch.zeros_like(t, requires_grad=True).to(device=device)",
        "torch.zeros_like(t, device=device, requires_grad=True)",
        "torch.zeros_like(t).to(device=device).requires_grad_()",
    ),
    (
        "t.new_ones(2, requires_grad=True).cuda()",
        't.new_ones(2, device="cuda", requires_grad=True)',
        "t.new_ones(2).cuda().requires_grad_()",
    ),
    (
        "torch.tensor([0.1], requires_grad=True).cuda()",
        'torch.tensor([0.1], device="cuda", requires_grad=True)',
        "torch.tensor([0.1]).cuda().requires_grad_()",
    ),
    # Folding is wrong for all of the rest.
    (
        "torch.tensor([0.1], requires_grad=True).double()",
        "torch.tensor([0.1]).double().requires_grad_()",
    ),
    (
        "torch.linspace(0, 1, 9, requires_grad=True).half()",
        "torch.linspace(0, 1, 9).half().requires_grad_()",
    ),
    (
        "torch.randn(3, generator=g, requires_grad=True).cuda()",
        "torch.randn(3, generator=g).cuda().requires_grad_()",
    ),
    ("torch.rand_like(t, requires_grad=True).cuda()", "torch.rand_like(t).cuda().requires_grad_()"),
    (
        "torch.ones(3, requires_grad=True).to(device, non_blocking=True)",
        "torch.ones(3).to(device, non_blocking=True).requires_grad_()",
    ),
    ("torch.ones(3, requires_grad=True).to(other)", "torch.ones(3).to(other).requires_grad_()"),
    (
        "torch.ones(3, requires_grad=True).type_as(other)",
        "torch.ones(3).type_as(other).requires_grad_()",
    ),
    (
        "torch.ones(3, requires_grad=True).type(torch.cuda.FloatTensor)",
        "torch.ones(3).type(torch.cuda.FloatTensor).requires_grad_()",
    ),
    (
        "Variable(torch.FloatTensor([1, 2]), True).cuda()",
        "torch.FloatTensor([1, 2]).cuda().requires_grad_()",
    ),
    (
        "torch.from_numpy(np.ones(3)).requires_grad_(True).to(device)",
        "torch.from_numpy(np.ones(3)).to(device).requires_grad_()",
    ),
    (
        "torch.arange(3).float().requires_grad_().cuda()",
        "torch.arange(3).float().cuda().requires_grad_()",
    ),
    ("Variable(t, requires_grad=True).to(device)", "t.detach().to(device).requires_grad_()"),
    ("t.requires_grad_().to(device)", "!t.detach().to(device).requires_grad_()"),
    ("torch.randn(3, requires_grad=True) * 0.01", "(torch.randn(3) * 0.01).requires_grad_()"),
    ("-torch.randn(3, requires_grad=True)", "(-torch.randn(3)).requires_grad_()"),
    ("torch.randn(6, requires_grad=True).view(2, 3)", "torch.randn(6).view(2, 3).requires_grad_()"),
    (
        "torch.randn(3, requires_grad=True).expand(2, 3)",
        "torch.randn(3).expand(2, 3).clone().requires_grad_()",
    ),
    ("nn.Parameter(torch.randn(3)).to(device)", "nn.Parameter(torch.randn(3).to(device))"),
    ("nn.Parameter(t + 1).cuda() * 2", "nn.Parameter((t + 1).cuda() * 2)"),
]


@pytest.mark.parametrize("row", CHAINS, ids=lambda row: row[0])
def test_fixes_cure_and_the_safe_ones_change_nothing_else(row):
    text = program(f"{SETUP}w = {row[0]}\n{USE}")
    found = offers(text)
    assert ["!" * (not fix.safe) + right_side(new) for fix, new in found] == list(row[1:])
    before = oracle.run(text)
    assert "NoneType" in before.error
    for fix, new in found:
        after = oracle.run(new)
        old, leaf = before.tensors["w"], after.tensors["w"]
        assert after.error is None
        assert leaf.is_leaf and leaf.has_grad
        assert (leaf.device, leaf.dtype, leaf.shape) == (old.device, old.dtype, old.shape)
        assert ("other random values" in fix.title) == (leaf.values != old.values)
        if fix.safe:
            assert after.rng == before.rng
            assert after.tensors["t"] == before.tensors["t"]


def test_no_fix_that_would_make_a_later_write_raise():
    text = program(f"w = torch.ones(3, requires_grad=True).cuda()\nw[0] = 2\n{USE}")
    assert all("requires_grad_" not in new and "device=" not in new for _, new in offers(text))


def test_leaf_lost_on_a_later_line():
    text = program(f"w = torch.zeros(3, requires_grad=True)\nn = 1\nw = w.to(device)\n{USE}")
    assert [new.removeprefix(PRELUDE).removesuffix(USE) for _, new in offers(text)][:2] == [
        "w = torch.zeros(3, device=device, requires_grad=True)\nn = 1\n",
        "w = torch.zeros(3)\nn = 1\nw = w.to(device).requires_grad_()\n",
    ]
    assert all(oracle.run(new).tensors["w"].has_grad for _, new in offers(text))


def test_device_chosen_after_the_leaf_is_not_folded():
    text = program(f"w = torch.zeros(3, requires_grad=True)\nd = 'cuda'\nw = w.to(d)\n{USE}")
    assert offers(text)
    assert all(oracle.run(new).ok for _, new in offers(text))


def test_conditional_move_still_works_without_a_gpu():
    moved = (
        "w = torch.zeros(3, requires_grad=True)\nif torch.cuda.is_available():\n    w = w.cuda()\n"
    )
    new = fixed(program(moved + USE), unsafe=True)
    assert oracle.run(new).ok
    assert oracle.run(new, gpu=False).ok


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_comments_layout_and_line_ends_are_kept(newline):
    made = """\
w = torch.zeros(
    3,  # größe
    requires_grad=True,  # learn it
).to(device)  # 🔥
"""
    folded = """\
w = torch.zeros(
    3,  # größe
    device=device,
    requires_grad=True,  # learn it
)  # 🔥
"""
    appended = """\
w = torch.zeros(
    3,  # größe
    # learn it
).to(device).requires_grad_()  # 🔥
"""
    texts = [(PRELUDE + part + USE).replace("\n", newline) for part in (made, folded, appended)]
    assert [new for _, new in offers(texts[0])] == texts[1:]


def test_chain_with_one_call_to_a_line():
    made = "w = (\n    torch.randn(3, requires_grad=True)  # start\n    .to(device)\n)\n"
    (_, folded), (_, new) = offers(program(made + USE))
    assert "# start\nw = (\n    torch.randn(3, device=device, requires_grad=True)\n)" in folded
    assert "    torch.randn(3)  # start\n    .to(device).requires_grad_()\n)" in new
    assert oracle.run(new).ok


def test_missing_import_is_added():
    text = '"""Doc."""\nfrom torch import zeros\nw = zeros(3, requires_grad=True).double()\n' + USE
    new = fixed(text)
    assert new.startswith('"""Doc."""\nimport torch\nfrom torch import zeros\n')
    assert oracle.run(new).tensors["w"].dtype == "float64"


@pytest.mark.parametrize(
    "body",
    [
        "w = nn.Linear(3, 1)(torch.ones(3))  # note\n" + USE,
        "def f():\n    global w\n    w = nn.Linear(3, 1)(torch.ones(3))\n"
        "with torch.no_grad():\n    f()\nf()\n" + USE,
    ],
)
def test_intermediate_result_retains_its_gradient(body):
    text = program(body)
    ((fix, new),) = offers(text)
    assert fix.safe and "retain_grad" in fix.title
    assert not oracle.run(text).ok
    assert oracle.run(new).ok


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Variable(torch.randn(3))", "torch.randn(3)"),
        ("Variable(torch.randn(3), requires_grad=True)", "torch.randn(3, requires_grad=True)"),
        ("Variable(torch.randn(3), requires_grad=False)", "torch.randn(3)"),
        ("Variable(torch.FloatTensor([1]), True)", "torch.FloatTensor([1]).requires_grad_()"),
        ("Variable(t, requires_grad=True)", "t.detach().requires_grad_()"),
        ("Variable(t.cpu(), requires_grad=True)", "t.cpu().detach().requires_grad_()"),
        ("Variable(t + 1) * 2", "(t + 1) * 2"),
        ("Variable(nn.Parameter(t) * 2)", "(nn.Parameter(t) * 2).detach()"),
    ],
)
def test_variable_in_todays_form(old, new):
    text = program(f"{SETUP}w = {old}\n")
    modern = fixed(text, settings=Settings(select=frozenset({"legacy-variable"})))
    assert right_side(modern) == new
    assert oracle.run(modern).tensors == oracle.run(text).tensors
    assert fixed(text) == text
