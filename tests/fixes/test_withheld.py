"""A fix that would break a program, or only hide its error, is not offered."""

import re

import pytest

from tests import oracle
from tests.support import alarms, fixed, program, report
from torchleaf.views.actions import fixes_for

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = {}
    def forward(self, x):
        return {}
"""


@pytest.mark.parametrize(
    "body",
    [
        NET.format("{'train': nn.Linear(2, 2)}", "self.parts['train'](x)"),
        NET.format("{'a': nn.Linear(2, 2)}", "self.parts['a'](x), self.parts.get('b')"),
        NET.format("[nn.Linear(2, 2)]", "[f(x) for f in self.parts + [torch.relu]]"),
        "nn.Embedding(3, 3)(torch.tensor([0, 1], requires_grad=True))",
        "t = torch.ones(2)\ndef move():\n    t.cuda()\nmove()",
        "w = torch.ones(2, requires_grad=True)\nw.argmax().float().backward()",
    ],
)
def test_finding_without_a_fix(body):
    text = program(body)
    assert alarms(text)
    assert fixed(text, unsafe=True) == text


def test_projection_is_not_detached_from_its_optimizer():
    body = """
        w = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        for _ in range(3):
            w.requires_grad = True
            (w * w).sum().backward()
            optimizer.step()
            w = w.clamp(0, 1)
    """
    assert "detach" not in fixed(program(body), unsafe=True)


def test_critics_loss_does_not_train_the_generator():
    body = """
        maker, critic = nn.Linear(2, 2), nn.Linear(2, 1)
        fake = maker(torch.ones(2))
        critic(fake).backward()
        (-critic(fake)).backward()
        RESULT = maker.bias.grad.abs().sum().item()
    """
    cured = fixed(program(body), unsafe=True)
    assert "critic(fake.detach()).backward()" in cured
    assert oracle.run(cured).result > 0


WORKING = {
    "a number": "def spread(scale):\n    return scale * torch.ones(3)\nspread(2.0)\nspread(torch.ones(3).cuda())",
    "a name that is rebound": "def f(x):\n    y, x = x, 3\n    return y * torch.ones(x)\nf(torch.ones(3).cuda())",
    "a write through NumPy": "layer = nn.Linear(3, 1).cuda()\nlayer.weight.data.numpy()[:] = 0",
    "a write by the caller": "def view(t):\n    return t.numpy().reshape(-1)\nview(torch.ones(3).cuda()).fill(0)",
    "pinned later": "def f(x):\n    b = torch.ones(3)\n    return b.pin_memory(), x + b\nf(torch.ones(3).cuda())",
    "a shuffle": "t = torch.ones(3).cuda()\nnp.random.shuffle(t.numpy())",
    "a local torch": "def f(torch=None):\n    w = nn.Linear(1, 1).bias\n    w += 1\nf()",
    "an import further down": "def f():\n    w = nn.Linear(1, 1).bias\n    w += 1\n    import torch\nf()",
}
BUFFER = """
class Shift(nn.Module):
    {}
    def __init__(self):
        super().__init__()
        self.{name} = torch.ones(3)
    def forward(self, x):
        return x + self.{name}
Shift().cuda()(torch.ones(3).cuda())
"""
WORKING |= {
    "a buffer with a default": BUFFER.format("shift = None", name="shift"),
    "a private buffer": BUFFER.format("pass", name="__shift"),
    "a buffer that becomes a number": BUFFER.format("def off(self): self.shift = 0", name="shift"),
    "a buffer read by name": BUFFER.format(
        "def get(self, key): return vars(self)[key]", name="shift"
    ),
}


@pytest.mark.parametrize("title", WORKING)
def test_no_fix_where_the_new_code_would_fail_or_lose_a_write(title):
    found = report(text := program(WORKING[title] + "\n"))
    assert [finding for finding in found.findings if finding.has_cure or finding.severity != "hint"]
    # Moving a tensor just where it is used gets in nobody's way.
    assert re.sub(r"\.to\(\w\.device\)", "", fixed(text, unsafe=True)) == text


def test_torch_is_imported_where_only_type_checkers_had_it():
    text = (
        "from typing import TYPE_CHECKING\nfrom torch import randn\nif TYPE_CHECKING:\n    import torch\n"
        "w = randn(3, requires_grad=True)\nw.sum().backward()\nw -= w.grad\n"
    )
    assert oracle.run(fixed(text)).ok


def test_no_new_quotes_inside_an_f_string():
    text = program('print(f"{torch.optim.SGD([torch.ones(3, requires_grad=True).cuda()], 1)}")\n')
    assert fixed(text) != text and '"cuda"' not in fixed(text).splitlines()[-1]


def test_loading_torch_ahead_of_its_settings_is_unsafe():
    text = (
        "import os\nos.environ['OMP_NUM_THREADS'] = '1'\n"
        "def f():\n    w = nn.Linear(1, 1).bias\n    w += 1\nfrom torch import nn\nf()\n"
    )
    assert fixed(text) == text != fixed(text, unsafe=True)


def test_lists_of_one_name_in_two_classes_are_both_wrapped():
    one = NET.format("[nn.Linear(2, 2)]", "self.parts[0](x)")
    assert fixed(program(one + one.replace("Net", "Other")), unsafe=True).count("ModuleList") == 2


@pytest.mark.parametrize(
    ("between", "safety"),
    [
        ("b = torch.zeros(3, requires_grad=True).sum()", [True]),
        ("cluster.join(rank)", [False]),
        ("if rank < 0: return", []),
    ],
)
def test_a_move_is_folded_only_past_code_that_cannot_affect_it(between, safety):
    body = f"""
        import cluster
        def train(rank):
            w = torch.ones(3, requires_grad=True)
            {between}
            w = w.cuda()
            torch.optim.SGD([w], lr=1)
    """
    found = report(program(body))
    fixes = fixes_for(found, found.findings[0])
    assert [fix.safe for fix in fixes if "into the `ones` call" in fix.title] == safety
    assert any(fix.safe for fix in fixes)


def test_a_scalar_that_is_handed_back_stays_on_the_cpu():
    body = """
        def weigh(x, by):
            weights = torch.tensor(by)
            return x * weights{}
        weigh(torch.ones(3).cuda(), 2.0)
        weigh(torch.ones(3).cuda(), [1.0, 2.0, 3.0])
    """
    assert "x.device" in fixed(program(body.format("")))
    assert "x.device" not in fixed(program(body.format(", weights")))
