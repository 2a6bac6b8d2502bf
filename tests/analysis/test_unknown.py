"""Code that is not followed, or that nothing calls: unknown stays unknown."""

import pytest

from tests.support import alarms, program, report
from torchleaf.views.hover import explain_bindings

LEAF = "w = torch.ones(3, requires_grad=True)\n"
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.last = None
"""

SILENT = {
    "a batch of unknown type is scattered too": "import lib\nnet = nn.DataParallel(nn.Linear(3, 1)).cuda()\nnet(lib.batch().to(device))",
    "a number on one path may be a tensor on another": "def number(v) -> float:\n"
    "    if isinstance(v, torch.Tensor):\n        return v.item()\n    return v\n"
    "def f(scale):\n    number(scale)\n    (torch.ones(2) * scale).sum().backward()",
    "one of two arguments is flagged": "def f(a, b, c):\n    y = a if c else b\n    a.requires_grad_(False)\n"
    "    y.requires_grad_(True)\n    (torch.ones_like(b) * a).sum().backward()",
    "the default device is not known": "def use(name):\n    torch.set_default_device(name)\n"
    "def p_value(z):\n    return torch.as_tensor(z).numpy()",
    "a loss read as before torch 0.4": "loss = nn.Linear(3, 1).cuda()(torch.ones(3).cuda()).sum()\nnp.array([loss.data[0]])",
    "a library may run backward": LEAF + "import lib\nlib.fit(w * 2)\nw.grad.zero_()",
    "a library may set the flag": "import lib\nt = torch.ones(3)\nlib.prepare(t)\nt.sum().backward()",
    "a library may move a module": "import lib\nnet = nn.Linear(3, 1)\nlib.place(net)\n"
    "net(torch.ones(3).cuda())",
    "a context may stop recording": LEAF + "import lib\nwith lib.frozen():\n    w += 1",
    "an unknown alias is retained": LEAF
    + "import lib\nh = w * 2\nlib.same(h).retain_grad()\nh.grad.sum()",
    "a callback retains": LEAF
    + "import lib\nh = w * 2\nlib.later(lambda: h.retain_grad())\nh.grad.sum()",
    "the device of an argument": "def f(x, device):\n    x.requires_grad_()\n    y = x.to(device)\n"
    "    y.sum().backward()\n    return y.grad.sum()",
    "an argument picks the path": LEAF + "def f(keep):\n    h = w * 2\n    if keep:\n"
    "        h.retain_grad()\n    h.sum().backward()\n    return h.grad.sum()",
    "data picks the path": LEAF + "h = w\nif w.sum() > 0:\n    h = w * 2\nh.grad",
    "data picks the object": LEAF
    + "h = w * 2 if w.sum() > 0 else torch.ones(3)\nh.requires_grad = True",
    "the caller may stop recording": LEAF + "def update():\n    w.sub_(w.grad)",
    "no call order is invented": NET + "    def run(self, x):\n        self.last = self.fc(x)\n"
    "    def clear(self):\n        self.fc.zero_grad()\n"
    "    def look(self):\n        return self.fc.weight.grad.sum(), self.last.grad",
    "a module is moved in place": "def f(model, x: torch.Tensor):\n    model.to(x)\n    model.cuda()",
    "a skipped line may retain": LEAF + "h = w * 2\nh.retain_grad(\nprint(h.grad)",
    "a test expects None": LEAF + "import unittest\nunittest.TestCase().assertIsNone((w * 2).grad)",
    "a test expects the error": LEAF
    + "import pytest\nwith pytest.raises(RuntimeError):\n    w += 1",
    "Lightning's device is the CPU at first": "import lightning as L\nclass M(L.LightningModule):\n"
    "    def __init__(self):\n        super().__init__()\n"
    "        self.w = nn.Parameter(torch.ones(1)).to(self.device)",
    "Accelerate moves both": "from accelerate import Accelerator\nacc = Accelerator()\n"
    "data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(4, 3)))\n"
    "net, data = acc.prepare(nn.Linear(3, 1), data)\n"
    "for (x,) in data:\n    acc.backward(net(x).sum())\n    net.weight.grad.sum()",
    "sharding rebuilds parameters": "from torch.distributed.fsdp import FullyShardedDataParallel as FSDP\n"
    "inner = nn.Linear(3, 1)\nFSDP(inner)(torch.ones(3).cuda()).backward()",
}

FOUND = {
    "non-leaf-grad": [
        "import missing\nx = torch.ones(3, requires_grad=True).cuda()\nmissing.net(x).backward()\nprint(x.grad)",
        "def f(device):\n    w = torch.ones(3, requires_grad=True).to(device)\n    return w.grad",
        "def f(x):\n    x.requires_grad = True\n    x = x.view(-1)\n    return x.grad",
        NET + "    def forward(self, x):\n        h = self.fc(x)\n        return h.grad",
        "import lightning as L\nclass M(L.LightningModule):\n    def training_step(self, batch):\n"
        "        w = torch.ones(3, requires_grad=True).to(self.device)\n"
        "        self.manual_backward(w.sum())\n        self.log('g', w.grad.norm())",
        "where = 'mps' if torch.backends.mps.is_available() else 'cpu'\n"
        "print(torch.ones(3, requires_grad=True).to(where).grad)",
        "print(torch.ones(3, requires_grad=True).xpu().grad)",
        "net = torch.compile(nn.parallel.DistributedDataParallel(nn.Linear(3, 1)))\n"
        "print(net(torch.ones(3)).grad)",
        "from jaxtyping import Float\ndef f(x: Float[torch.Tensor, 'n']):\n"
        "    print((x.detach().requires_grad_() * 2).grad)",
    ],
    "device-mismatch": [
        "from accelerate import Accelerator\nnet = Accelerator().prepare(nn.Linear(3, 1))\nnet(torch.ones(3))",
    ],
    "misspelled-requires-grad": [
        "def freeze(model):\n    for p in model.parameters():\n        p.require_grad = False",
        "from transformers import AutoModel\nbert = AutoModel.from_pretrained('x')\nbert.requires_grad = False",
    ],
}


@pytest.mark.parametrize("title", SILENT)
def test_silent(title):
    assert alarms(program(SILENT[title])) == []


@pytest.mark.parametrize(("rule", "body"), [(rule, body) for rule in FOUND for body in FOUND[rule]])
def test_found_whatever_the_rest_does(rule, body):
    assert [finding.rule for finding in alarms(program(body))] == [rule]


def test_flags_become_unknown_but_a_non_leaf_stays_one():
    text = program(LEAF + "import lib\nh = w * 2\nlib.touch(w, h)\na = w\nb = h")
    facts = {one.name: (one.is_leaf, one.requires_grad) for one in explain_bindings(report(text))}
    assert (facts["a"], facts["b"]) == ((True, None), (False, True))


def test_flag_restored_on_whatever_has_one():
    body = """
        def move(item: nn.Module):
            before = getattr(item, "requires_grad", None)
            if before is not None:
                item.requires_grad = before
    """
    assert alarms(program(body)) == []


def test_a_loop_that_may_never_run_justifies_no_alarm():
    body = """
        def f(n):
            c = torch.ones(2, requires_grad=True) * 2
            for _ in range(n):
                for _ in range(n):
                    c = c.detach()
            c.requires_grad = False
    """
    assert alarms(program(body)) == []


def test_a_method_called_through_its_class():
    body = LEAF + "def f(*args):\n    torch.Tensor.item(*args)\nprint(torch.Tensor.cuda(w).grad)"
    assert [finding.rule for finding in alarms(program(body))] == ["non-leaf-grad"]
