"""What `observe` says of small scripts. A row's cause lies on the line that is marked."""

import json
import re
from contextlib import closing
from textwrap import dedent, indent

import pytest

from tests.observe.warm import Warm
from tests.support import PRELUDE

LOOP = """\
torch.manual_seed(0)
net = nn.ModuleDict({"early": nn.Linear(3, 3), "late": nn.Linear(3, 1)}).to(device)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
x = torch.randn(4, 3).to(device)
SETUP
while True:
    opt.zero_grad()
    h = net["early"](x)
BODY
    loss = net["late"](h).pow(2).mean()
    loss.backward()
    opt.step()
"""


@pytest.fixture(scope="module")
def warm():
    with closing(Warm()) as worker:
        yield worker


@pytest.fixture
def observe(warm, tmp_path):
    def run(text, **options):
        path = tmp_path / "train.py"
        path.write_text(PRELUDE + dedent(text))
        return warm.observe(path, **options)

    return run


def loop(body="pass", setup=""):
    return LOOP.replace("SETUP", setup).replace("BODY", indent(body, "    "))


def rows(seen):
    return {row.name: row for table in seen.tables for row in table.rows}


def is_marked(span):
    return span.source.line(span.position.line).endswith("# cause")


CUSTOM = """\
class Block(torch.autograd.Function):
    forward = staticmethod(lambda ctx, h: h + 1)
    backward = staticmethod(lambda ctx, g: g / 0)  # cause
"""
SAMPLES = """\
choice = torch.distributions.Categorical(logits=h)
terms = list(choice.log_prob(choice.sample()))
h = x * torch.tensor(terms, device=device)[:, None]  # cause"""
CAUSES = [
    (loop("h = (h / 100).round()  # cause\nh = h.pow(2)"), "zero gradient", "zero-gradient"),
    (loop(SAMPLES), "cut off", "graph-cut"),
    (loop("h = h.detach()  # cause"), "cut off", "graph-cut"),
    (loop("h = (h > 0).float()  # cause\nh = h * 2"), "cut off", "graph-cut"),
    (loop("h = h.tolist()  # cause\nh = torch.tensor(h).to(device)"), "cut off", "graph-cut"),
    (loop("with torch.no_grad():  # cause\n    h = net['early'](x)"), "cut off", "graph-cut"),
    (loop("h = Variable(h, requires_grad=True)  # cause"), "cut off", "graph-cut"),
    (loop("h = h.round()  # cause\nh = h + 1"), "zero gradient", "zero-gradient"),
    (loop("h = h - 100\nh = F.relu(h)  # cause"), "zero gradient", "zero-gradient"),
    (loop("h = h.log()  # cause\nh = h * 2"), "non-finite", "non-finite-gradient"),
    (loop("h = h * 0\nh = h.sqrt()  # cause\nh = h + 1"), "non-finite", "non-finite-gradient"),
    (
        loop(
            "h = h.masked_fill(x < 99, -torch.inf)\nh = h.softmax(1)  # cause\nh = h + net.early(x)"
        ),
        "non-finite",
        "non-finite-gradient",
    ),
    (loop("h = Block.apply(h)", CUSTOM), "non-finite", "non-finite-gradient"),
    (
        loop(setup="opt = torch.optim.SGD(net.parameters(), lr=0)  # cause"),
        "not updated",
        "no-update",
    ),
    (loop(setup="net.early.requires_grad_(False)  # cause"), "frozen", None),
    (loop(setup="opt = torch.optim.SGD(net.late.parameters())  # cause"), "no optimizer", None),
    (
        loop(setup="net.early = nn.Linear(3, 3).to(device)  # cause"),
        "no optimizer",
        "not-in-optimizer",
    ),
    (
        loop().replace("opt.step()", "opt.zero_grad()  # cause\n    opt.step()"),
        "never stepped",
        "missing-backward",
    ),
]


@pytest.mark.parametrize(("text", "status", "rule"), CAUSES, ids=range(len(CAUSES)))
def test_the_cause_is_named(observe, text, status, rule):
    seen = observe(text)
    row = next(row for row in seen.tables[0].rows if row.name == "early.weight")
    assert (seen.status, seen.steps, row.status) == ("observed", 3, status)
    assert is_marked(row.cause.span)
    assert [one.rule for one in seen.findings] == ([rule] if rule else [])
    assert all(is_marked(one.span) for one in seen.findings)


QUIET = {
    "a factor that starts at zero": loop(setup="nn.init.zeros_(net.late.weight)"),
    "a mask": loop("h = h.masked_fill(torch.eye(4, 3).to(device) > 0, -torch.inf).softmax(1)"),
    "straight through": loop("h = h + (h.round() - h).detach()"),
    "a sum for the log": loop("a = net.late(h).sum(); a.backward(retain_graph=True); log = a + a"),
    "scripted": loop(setup="net.early = torch.jit.script(net.early)"),
    "a logged value": loop("h.mean().item()"),
    "a checkpoint": loop(
        "h = checkpoint(net.early, h, use_reentrant=True)",
        "from torch.utils.checkpoint import checkpoint",
    ),
    "an attack": loop(
        "a = x.clone().requires_grad_()\n(g,) = torch.autograd.grad(net.early(a).sum(), a)\n"
        "h = net.early(x + g / g.norm())"
    ),
    "swapped parameters": loop(
        setup="torch.__future__.set_swap_module_params_on_conversion(True)\nnet.double().float()"
    ),
    "a scaler that overflows at first": loop(
        setup="scaler = torch.amp.GradScaler(init_scale=2.0**20)"
    )
    .replace('net["late"](h)', 'torch.autocast("cuda")(net["late"])(h).float()')
    .replace("loss.backward()", "scaler.scale(loss).backward()")
    .replace("opt.step()", "scaler.step(opt); scaler.update()"),
}


@pytest.mark.parametrize("name", QUIET)
def test_what_only_looks_wrong(observe, name):
    seen = observe(QUIET[name])
    assert (seen.steps, seen.findings) == (3, [])
    assert {row.status for row in rows(seen).values()} == {"learns"}
    assert all(row.seen.norm < 100 for row in rows(seen).values())


def test_a_generator_that_waits_for_its_turn_is_not_judged(observe):
    seen = observe(
        loop(
            "h = h.detach()",
            "idle = torch.optim.Adam(net.early.parameters())\n"
            "opt = torch.optim.SGD(net.late.parameters())",
        )
    )
    assert (rows(seen)["early.weight"].status, seen.findings) == ("not known", [])


def test_no_value_changes_and_the_norms_are_torchs(observe, warm):
    text = """
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        trunk = nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)
        head = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.BatchNorm1d(5), nn.Linear(8, 1))
        opt, log = torch.optim.Adam(head.parameters()), []
        for _ in range(2):
            opt.zero_grad()
            padding = torch.arange(5).expand(3, 5) > 2
            features = trunk(torch.randn(3, 5, 8), src_key_padding_mask=padding)
            head(features).square().sum().backward()
            opt.step()
            log.append([p.tolist() for p in head.parameters()] + torch.rand(1).tolist())
        print("RESULT", [log, float(head[0].weight.grad.norm())])
    """
    seen = observe(text, backend="cpu")
    watched = re.search("RESULT (.*)", warm.output)[1]
    assert watched == re.search("RESULT (.*)", warm.run_plainly(seen.sources[0].path))[1]
    assert rows(seen)["0.weight"].seen.norm == pytest.approx(json.loads(watched)[1])


def test_where_it_stops(observe):
    by_hand = observe("""
        w = torch.ones(2, requires_grad=True)
        while True:
            (w * w).sum().backward()
            with torch.no_grad():
                w -= 0.1 * w.grad
            w.grad = None
    """)
    assert (by_hand.passes, by_hand.findings, rows(by_hand)["w"].status) == (3, [], "learns")
    idle = observe(loop().replace("opt.step()", "opt.step"), steps=1, backend="cpu")
    assert (idle.passes, [one.rule for one in idle.findings]) == (100, ["missing-step"])
    assert observe("nn.Linear(1, 1)").status == "inconclusive"


def test_an_error_keeps_the_report_so_far(observe):
    seen = observe(loop(setup="items = [1]").replace("opt.step()", "opt.step(); items.pop()"))
    assert (seen.status, seen.steps, seen.findings) == ("raised", 2, [])
    assert rows(seen)["late.bias"].seen.updated
    assert seen.error.count("File ") == 1 and seen.error.endswith("pop from empty list\n")


def test_shapes_belong_to_their_own_expressions(observe):
    seen = observe("""
        def use(a, b, c, d):
            return F.dropout(a, 0.1).sum() + torch.mv(b, c).sum() + d.split(1)[0]
        use(torch.ones(2), torch.ones(3, 4), torch.ones(4), torch.ones(5))
    """)
    source = seen.sources[0]
    places = "a, b", "b, c)", "c)", "d.split", "mv(", "F.drop", "torch.mv"
    found = [seen.shapes.at(source, source.text.index(place)) for place in places]
    shapes = [one and one[1].split("`")[1] for one in found]
    assert shapes == ["[2]", "[3, 4]", "[4]", "[5]", "[3]", None, None]


def test_an_ignore_comment(observe):
    assert not observe(loop("h = h.round() + 1  # torchleaf: ignore[zero-gradient]")).findings


def test_a_notebook_runs_with_its_magics(warm, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "width").write_text("3")
    first = f"%cd data\n%env RATE=0.1\n!touch ran\n{PRELUDE}import os"
    setup = "display(open('width').read(), os.environ['RATE'])"
    texts = [first, "# Notes", "%%time\n" + loop("h = h.detach()  # cause", setup)]
    cells = [{"cell_type": "code", "source": text} for text in texts]
    cells[1]["cell_type"] = "markdown"
    (path := tmp_path / "lab.ipynb").write_text(json.dumps({"cells": cells, "nbformat": 4}))
    (finding,) = warm.observe(path).findings
    assert (finding.span.position.cell, finding.span.text) == (3, "h.detach()")
    assert "3 0.1" in warm.output and not list(tmp_path.rglob("ran"))
