"""Each verdict, its cause, and the forms in which people write models and loops."""

from textwrap import dedent

import pytest

from tests import oracle
from tests.support import program, report
from torchleaf.analysis import limits
from torchleaf.cli.single import observed
from torchleaf.views.params.choosing import for_file, tables_of
from torchleaf.views.params.folding import folded

NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(2, 2, bias=False)
        self.b = nn.Linear(2, 2, bias=False)
        {}
    def forward(self, x):
        return {}
net = Net()
"""
LOOP = """\
opt = torch.optim.SGD(net.parameters(), 0.1)
start = {name: p.clone() for name, p in net.named_parameters()}
for _ in range(3):
    opt.zero_grad()
    net(torch.ones(2)).sum().backward()
    opt.step()
"""
CHANGED = "RESULT = [n for n, p in net.named_parameters() if not torch.equal(p, start[n])]"
PLAIN = NET.format("", "self.b(self.a(x))")


def tables(body):
    return {table.name: table for table in for_file(tables_of(report(program(body))))}


def verdicts(body, model="net"):
    """With the code of each cause."""
    return {
        row.name: (row.label, row.cause.span.text) if row.cause else row.label
        for row in tables(body)[model].rows
    }


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (PLAIN + LOOP, "learns"),
        (PLAIN + "net.a.requires_grad_(False)\n" + LOOP, ("frozen", "net.a.requires_grad_(False)")),
        (PLAIN + LOOP + "net.requires_grad_(False)\n", "learns"),
        (NET.format("", "self.b(self.a(x).detach())") + LOOP, ("cut off", "self.a(x).detach()")),
        (NET.format("", "self.b(x)") + LOOP, ("never used", "nn.Linear(2, 2, bias=False)")),
        (
            PLAIN + LOOP.replace("net.parameters()", "net.b.parameters()"),
            ("no optimizer", "torch.optim.SGD(net.b.parameters(), 0.1)"),
        ),
        (
            PLAIN + LOOP.replace("opt.step()", ""),
            ("never stepped", "torch.optim.SGD(net.parameters(), 0.1)"),
        ),
        (
            PLAIN
            + LOOP.replace("opt.step()", "").replace(
                "\n    \n", "\n    opt.zero_grad()\n    opt.step()\n"
            ),
            ("never stepped", "opt.step()"),
        ),
    ],
)
def test_a_verdict_agrees_with_what_a_run_changes(body, expected):
    assert verdicts(body)["a.weight"] == expected
    ran = oracle.run(program(body + CHANGED))
    assert ("a.weight" in ran.result) == (expected == "learns")


@pytest.mark.parametrize(
    ("line", "use", "name"),
    [
        ("self.more = [nn.Linear(2, 2)]", "self.more[0](x)", "more.*.weight"),
        ("self.t = nn.Parameter(torch.ones(2)).cuda()", "x * self.t.cpu()", "t"),
        ("self.t = torch.ones(2, requires_grad=True)", "x * self.t", "t"),
        ("", "nn.Linear(2, 2)(x)", "*.weight"),
    ],
)
def test_what_was_meant_to_be_a_parameter(line, use, name):
    body = NET.format(line, f"self.b(self.a({use}))") + LOOP
    assert verdicts(body)[name][0] == "not registered"
    assert oracle.run(program(body + CHANGED)).result == ["a.weight", "b.weight"]


def test_tied_weights_are_one_row():
    body = NET.format("self.b.weight = self.a.weight", "self.b(x)") + LOOP
    assert verdicts(body) == {"a.weight": "learns"}
    assert oracle.run(program(body + CHANGED)).result == ["a.weight"]


def test_loose_tensors():
    body = """
        z = torch.zeros(4, requires_grad=True)
        flat = torch.zeros(4)
        w = torch.ones(4, requires_grad=True)
        opt = torch.optim.SGD([z, flat], lr=0.1)
        z = z.to("cuda")
        for _ in range(9):
            (z.cpu() + flat + w).sum().backward()
            opt.step()
            with torch.no_grad():
                w -= w.grad
    """
    assert verdicts(body, "tensors") == {
        "z": ("stale", 'z.to("cuda")'),
        "flat": ("frozen", "torch.zeros(4)"),
        "w": "learns",
    }


@pytest.mark.parametrize(
    "body",
    [
        "import tools\n" + PLAIN + "tools.freeze(net)\n" + LOOP,
        "import tools\n" + NET.format("", "self.b(tools.mix(self.a(x)))") + LOOP,
        "import tools\n" + PLAIN + LOOP.replace("torch.optim.SGD", "tools.Lion"),
        "import sys\n" + NET.format("", "self.b(self.a(x) if sys.argv[1:] else x)") + LOOP,
        "import sys\n"
        + PLAIN
        + LOOP.replace("net.parameters()", "(net if sys.argv[1:] else net.b).parameters()"),
        PLAIN + LOOP.replace("backward()", "backward(inputs=[net.b.weight])"),
    ],
)
def test_what_is_not_known_is_not_shown_as_fine(body):
    assert verdicts(body)["a.weight"] == "not known"


STACK = """
    import sys
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln_1, self.ln_2 = nn.Linear(2, 2, False), nn.Linear(2, 2, False)
        def forward(self, x):
            return self.ln_2(self.ln_1(x))
    net = nn.Sequential(*[Block() for _ in range({})])
    for name, p in net.named_parameters():
        if {}:
            p.requires_grad = False
"""


@pytest.mark.parametrize(
    ("depth", "test", "expected"),
    [
        ("len(sys.argv)", "'ln_1' in name", {"*.ln_1": "frozen", "*.ln_2": "learns"}),
        ("len(sys.argv)", "'3.ln_1' in name", {"*.ln_1": "not known", "*.ln_2": "not known"}),
        ("len(sys.argv)", "name.startswith('11.')", {"*.ln_1": "not known", "*.ln_2": "not known"}),
        (
            "12",
            "name.startswith('11.')",
            {"11": "frozen", "0-10": "learns"},
        ),
    ],
)
def test_a_test_on_the_name_in_a_long_stack(depth, test, expected):
    rows = tables(dedent(STACK).format(depth, test) + LOOP)["net"].rows
    assert {row.name: row.status for row in folded(rows)} == expected


def test_a_file_that_only_defines_models_gives_the_outermost():
    found = tables("""
        class Inner(nn.Module):
            def __init__(self):
                super().__init__()
                self.w = nn.Parameter(torch.ones(2))
            def forward(self, x):
                return x * self.w
        class Outer(nn.Module):
            def __init__(self, backbone):
                super().__init__()
                self.backbone = backbone
                self.inner, self.idle, self.late = Inner(), Inner(), Inner()
            def forward(self, x):
                return self.inner(self.backbone(x))
            def decode(self, x):
                return self.late(x)
    """)
    assert list(found) == ["Outer"] and found["Outer"].presumes
    assert {row.name: (row.status, row.optimizers) for row in found["Outer"].rows} == {
        "inner.w": ("can learn", None),
        "idle.w": ("never used", None),
        "late.w": ("not known", None),
        "backbone.*": ("not known", None),
    }


@pytest.mark.parametrize(
    "result", ["{'y': [self.a(x)]}", "(None, self.a(x))", "CausalLMOutput(logits=self.a(x))"]
)
def test_the_presumed_loss_uses_all_that_forward_returns(result):
    start = "from transformers.modeling_outputs import CausalLMOutput\n"
    found = verdicts(start + NET.format("", result))
    assert (found["a.weight"], found["b.weight"][0]) == ("can learn", "never used")


def test_a_returned_distribution_keeps_its_graph():
    body = NET.format("", "torch.distributions.Normal(self.a(x), 1)")
    assert verdicts(body)["a.weight"] in ("can learn", "not known")


def test_a_model_that_another_file_sets_up_is_not_known(tmp_path):
    (tmp_path / "nets.py").write_text(program(PLAIN + "net.requires_grad_(False)"))
    (tmp_path / "a.py").write_text(program("from nets import net\n" + LOOP))
    with observed(str(tmp_path / "a.py"), None) as found:
        [table] = for_file(tables_of(found))
    assert [(row.name, row.status) for row in table.rows] == [("*", "not known")]


def test_a_survey_that_takes_too_long_starts_again_with_the_usual_limits(monkeypatch):
    monkeypatch.setattr(limits, "SURVEY_WORK", 10)
    assert verdicts(PLAIN + LOOP) == {"a.weight": "learns", "b.weight": "learns"}


def test_of_models_built_in_place_of_one_another_the_first_is_trained():
    body = PLAIN.replace("net = Net()", "import sys\nnet = Net() if sys.argv[1:] else Net()") + LOOP
    assert verdicts(body) == {"a.weight": "learns", "b.weight": "learns"}


def test_a_pretrained_model_is_one_row_beside_its_head():
    start = """
        from torchvision.models import resnet18
        net = resnet18()
        for p in net.parameters():
            p.requires_grad = False
        net.fc = nn.Linear(net.fc.in_features, 2, bias=False)
    """
    found = verdicts(dedent(start) + LOOP)
    assert (found["*"][0], found["fc.weight"]) == ("frozen", "learns")
    thawed = dedent(start) + "net.layer4.requires_grad_(True)\n"
    assert verdicts(thawed + LOOP)["*"] == "not known"


@pytest.mark.parametrize(("more", "base"), [("", "frozen"), ("modules_to_save=['h']", "not known")])
def test_adapters_stand_beside_their_base(more, base):
    body = f"""
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModel
        net = get_peft_model(AutoModel.from_pretrained("gpt2"), LoraConfig({more}))
    """
    rows = tables(dedent(body) + LOOP.replace(".sum()", "[0].sum()"))["net"].rows
    assert [row.label for row in rows] == [base, "learns (presumed)"]


@pytest.mark.parametrize("use", ["", "import lightning\nlightning.Trainer().fit(Lit())"])
def test_lightning_s_loop_is_followed(use):
    body = """
        from lightning import LightningModule
        class Lit(LightningModule):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(2, 2, False), nn.Linear(2, 2, False)
            def training_step(self, batch, index):
                return {"loss": self.b(self.a(batch[0])).sum()}
            def configure_optimizers(self):
                return {"optimizer": torch.optim.Adam(self.a.parameters())}
    """
    assert verdicts(dedent(body) + use, "Lit") == {
        "a.weight": "learns",
        "b.weight": ("no optimizer", "torch.optim.Adam(self.a.parameters())"),
    }


def test_a_method_that_counts_parameters_does_not_train_them():
    text = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
        def count(self):
            return self.body.weight.numel()
        def forward(self, x):
            return self.head(self.body(x).detach())
    """
    [table] = for_file(tables_of(report(program(text))))
    assert [row.status for row in table.rows] == 2 * ["cut off"] + 2 * ["can learn"]
