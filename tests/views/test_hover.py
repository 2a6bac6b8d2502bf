"""What hover and inlay hints say."""

import pytest

from tests.support import program, report
from torchleaf.views.hints import inlay_hints
from torchleaf.views.hover import explain_at, explain_bindings


def hover(body):
    """Hovers at the `$`."""
    text = program(body)
    return explain_at(report(text.replace("$", "")), text.index("$"))


def hints(body, every_tensor=False):
    found = report(program(body))
    return [
        (found.source.text[: hint.offset].rpartition("\n")[2].strip(), hint.label)
        for hint in inlay_hints(found, every_tensor)
    ]


def test_verdict_then_why_then_details():
    assert hover("$w = torch.randn(3, requires_grad=True).to(device)").markdown == (
        "**`w` is not a leaf tensor; `w.grad` will be None**\n\n"
        "At line 8, on a GPU `.to` makes a copy. "
        "The gradient goes to the leaf, `torch.randn(3, requires_grad=True)`. "
        "On the CPU `.to` returns the same tensor, so this works there.\n\n"
        "requires_grad: `True`, device: `cuda`, dtype: `float32`"
    )


LEAF = "w = torch.ones(3, requires_grad=True)\n"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (LEAF + "$w", "`w` is a leaf tensor; a backward that reaches it fills `w.grad`"),
        (
            LEAF + "w.$grad",
            "`w` is a leaf tensor; `w.grad` is None here, until a backward reaches it",
        ),
        (LEAF + "w.sum().backward()\nw.$grad", "`w` is a leaf tensor; `w.grad` holds its gradient"),
        (LEAF + "h = w * 2\nh.$grad", "`h` is not a leaf tensor; `h.grad` will be None"),
        (LEAF + "w $* 2", "This is not a leaf tensor; its `.grad` will be None"),
        (
            LEAF + "w.$sum()",
            "The result of `sum(...)` is not a leaf tensor; its `.grad` will be None",
        ),
        (
            LEAF + "$h = w * 2\nh.retain_grad()",
            "`h` is not a leaf tensor, but it keeps its gradient in `h.grad`",
        ),
        ("$t = torch.ones(3)", "`t` is a leaf tensor that does not require grad here"),
        (
            "def f(where):\n    $w = torch.ones(3, requires_grad=True).to(torch.device(where))",
            "`w` is not a leaf tensor when `where` is a GPU; `w.grad` will then be None (presumed)",
        ),
        ("def f($x: torch.Tensor): ...", "`x` is a tensor; whether it is a leaf is not known"),
        (
            LEAF + "def f($x): ...\nf(w)\nf(w * 2)",
            "`x` is not a leaf tensor on some paths; `x.grad` will then be None",
        ),
        (
            LEAF + "def f():\n    $h = w * 2\nf()\nwith torch.no_grad():\n    f()",
            "`h` is not a leaf tensor while autograd records; `h.grad` will then be None",
        ),
        (
            LEAF + "import os\nv = w.cpu() * 2 if os.getenv('A') else w.cuda()\n"
            "def f($x): ...\nf(v)\nf(w)",
            "`x` is not a leaf tensor on some paths; `x.grad` will then be None",
        ),
        (LEAF + "if False:\n    $h = w * 2", "`h` is not a leaf tensor; `h.grad` will be None"),
    ],
)
def test_verdicts(body, verdict):
    assert hover(body).verdict == verdict


@pytest.mark.parametrize(
    "body",
    [
        "$n = 3",
        "$torch.ones(3)",
        "torch.ones($3)",
        "torch.ones(3, $requires_grad=True)",
        "net = nn.Linear(1, 1)\n$net(torch.ones(1))",
        "def f(model):\n    $model = model.to(device)",
        "def f(x):\n    x.$grad",
        LEAF + "w.$shape",
        LEAF + "# $w",
    ],
)
def test_what_is_no_tensor_gets_no_hover(body):
    assert hover(body) is None


def test_loss_names_the_leaves_that_get_a_gradient():
    said = hover(
        LEAF + "v = torch.ones(3, requires_grad=True)\nnet = nn.Linear(3, 1)\n"
        "$loss = net(w * v.detach()).sum()\nloss.backward()"
    ).reason
    assert said.endswith("gives a gradient to the parameters of `net`, `w`.")


def test_cut_is_explained():
    said = hover(LEAF + "n = w.argmax()\n$x = n.float()").reason
    assert "at line 9, `.argmax` is not differentiable" in said


def test_users_text_cannot_end_its_quoting():
    said = hover(LEAF + "d = {}\nd['`[x](y)']$ = w".replace("]$", "$]"))
    assert said.verdict.startswith("`d[''[x](y)']` is a leaf")


def test_facts_that_rest_on_an_unseen_caller_are_not_claimed():
    body = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(3, 1)
            def forward(self, x):
                h = self.fc(x)
    """
    *_, h = explain_bindings(report(program(body)))
    assert (h.name, h.is_leaf, h.requires_grad, h.device) == ("h", None, None, None)
    assert "presumed" in h.reason


HINTED = """
    w = torch.ones(3, requires_grad=True)
    alias = w
    h = w * 2
    t = torch.ones(3)
    t.requires_grad_()
    moved = torch.ones(3, requires_grad=True).to(device)
    w = w.view(1, 3)
    def f(x):
        x = x.cuda()
    f(t)
"""


def test_hints_mark_only_where_a_leaf_is_made_or_lost():
    assert hints(HINTED) == [
        ("w", "leaf"),
        ("t.requires_grad_()", "leaf"),
        (
            "moved = torch.ones(3, requires_grad=True).to(device)",
            "not a leaf on a GPU; grad will be None",
        ),
        ("w = w.view(1, 3)", "not a leaf; grad will be None"),
    ]


def test_a_hint_goes_with_its_ignored_finding():
    body = "w = torch.ones(3, requires_grad=True).cuda(){}\nw.sum().backward()\nw.grad.sum()"
    assert len(hints(body.format("  # torchleaf: ignore[graph-cut]"))) == 1
    assert hints(body.format("  # torchleaf: ignore[non-leaf-grad]")) == []


def test_an_inner_call_is_named():
    verdict = hover("w = torch.$randn(3, requires_grad=True).to(device)").verdict
    assert verdict.startswith("The result of the inner call `randn(...)` is a leaf tensor")
    verdict = hover("w = torch.randn(3, requires_grad=True).$cuda()  # why").verdict
    assert verdict.startswith("The result of `cuda(...)` is not a leaf tensor")


def test_a_setting_shows_every_known_tensor():
    shown = hints(HINTED, every_tensor=True)
    assert {("alias", "leaf"), ("h", "not a leaf"), ("t", "no grad"), ("def f(x", "leaf")} < set(
        shown
    )
