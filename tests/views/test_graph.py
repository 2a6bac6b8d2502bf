"""What the graph holds: its nodes, where gradients land, and what is folded."""

import re

import pytest

from tests import oracle
from tests.support import PROGRAMS, program, report
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.views.graph.building import graph_of
from torchleaf.views.graph.folding import MOST_NODES
from torchleaf.views.graph.svg import as_svg
from torchleaf.views.tensors import bindings

GAN = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(4, 4)
            self.rest = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 4))

        def forward(self, x):
            hidden = self.first(x)
            return self.rest(hidden)

    G, D = Net().to(device), Net().to(device)
    for step in range(100):
        fake = G(torch.randn(8, 4, device=device))
        loss_d = D(fake.detach()).mean()
        loss_d.backward()
        loss_g = -D(fake).mean()
        loss_g.backward()
"""
TRANSFORMER = """
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.mlp = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

        def forward(self, x):
            q, k, v = self.qkv(self.norm(x)).split(8, dim=-1)
            weights = F.softmax(q @ k.transpose(-2, -1), dim=-1)
            mixed = x + weights @ v
            return mixed + self.mlp(mixed)

    class Model(nn.Module):
        def __init__(self, depth):
            super().__init__()
            self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
            self.blocks = nn.ModuleList([Block() for _ in range(depth)])
            for p in self.parameters():
                nn.init.normal_(p)

        def forward(self, tokens, targets):
            x = self.embed(tokens)
            for block in self.blocks:
                x = block(x)
            return F.cross_entropy(self.head(x), targets.view(-1))

    def train(args, tokens, targets):
        model = Model(12) if args.fresh else Model(args.depth)
        loss = model(tokens, targets)
        loss.backward()
"""


class Drawn:
    """The graph through the tensor at the first occurrence of `at`."""

    def __init__(self, body, at, opened=()):
        text = program(body)
        examined = report(text)
        self.graph = graph_of(examined, target_at(examined, text.index(at)).sighting, opened)
        self.titles = [node.title for node in self.graph.nodes]
        self.edges = {
            (self.titles[edge.source], self.titles[edge.target]): edge.flow
            for edge in self.graph.edges
        }

    def __getitem__(self, title):
        [node] = [node for node in self.graph.nodes if node.title == title]
        return node

    def notes(self, title):
        return "\n".join(note.text for note in self[title].notes)


def test_a_lost_leaf_from_the_leaf_to_the_loss():
    body = """
        w = torch.randn(3, requires_grad=True).to(device)
        loss = (w * w).sum()
        loss.backward()
        print(w.grad)
    """
    drawn = Drawn(body, "w.grad")
    leaf = "torch.randn(3, requires_grad=True)"
    assert [(node.title, node.role, node.device) for node in drawn.graph.nodes] == [
        (leaf, "leaf", "cpu"),
        ("w", "lost", "cuda"),
        ("loss", "result", "cuda"),
        ("loss.backward()", "backward", None),
    ]
    assert list(drawn.edges.values()) == ["yes"] * 3
    assert (drawn[leaf].gets_grad, drawn["w"].gets_grad) == (True, False)
    assert drawn["w"].is_subject and drawn["w"].code == "(...).to(device)"
    assert "on a GPU `.to` makes a copy" in drawn.notes("w")
    assert "`w.grad` is None at line 11" in drawn.notes("w")
    assert [finding.rule for finding in drawn.graph.findings] == ["non-leaf-grad"]


def test_a_symbolic_device_is_taken_to_be_a_gpu():
    body = """
        def train(args):
            w = torch.ones(3, requires_grad=True).to(args.device)
            w.sum().backward()
    """
    drawn = Drawn(body, "w =")
    assert drawn["w"].role == "lost"
    assert set(drawn.edges.values()) == {"yes"}


def test_a_gan_folds_its_modules_and_shows_both_losses():
    drawn = Drawn(GAN, "fake =")
    assert drawn.edges == {
        ("G's parameters", "fake"): "yes",
        ("fake", "fake.detach()"): "no",
        ("fake.detach()", "loss_d"): "no",
        ("D's parameters", "loss_d"): "yes",
        ("loss_d", "loss_d.backward()"): "yes",
        ("fake", "loss_g"): "yes",
        ("D's parameters", "loss_g"): "yes",
        ("loss_g", "loss_g.backward()"): "yes",
    }
    assert drawn["fake.detach()"].role == "cut"
    assert drawn.notes("G's parameters").endswith("lands here, from line 24")
    assert drawn.notes("D's parameters").endswith("lands here, from lines 22, 24")


def test_what_lies_behind_a_cut_is_starved():
    drawn = Drawn(GAN, "loss_d =")
    assert "loss_g" not in drawn.titles
    assert (drawn["G's parameters"].role, drawn["G's parameters"].gets_grad) == ("starved", False)
    assert drawn.edges["G's parameters", "fake"] == "no"


def test_a_module_is_opened_for_a_tensor_or_a_cut_inside_it():
    assert Drawn(GAN, "hidden =").titles.count("hidden") == 3
    cut = Drawn(GAN.replace("self.first(x)", "self.first(x).detach()"), "loss_g =")
    assert {node.role for node in cut.graph.nodes if node.title == "hidden"} == {"cut"}


def test_folds_open_one_module_at_a_time():
    opened = []
    for code, modules in [("model(", {"Model"}), ("block(", {"Model", "Block"})]:
        nodes = Drawn(TRANSFORMER, "loss =", opened).graph.nodes
        opened += next(node.opens for node in nodes if node.code.startswith(code))
        drawn = Drawn(TRANSFORMER, "loss =", opened)
        assert {node.module for node in drawn.graph.nodes} == {None, *modules}
        assert "p" not in drawn.titles
    assert {"weights", "mixed"} <= set(drawn.titles)
    assert Drawn("\n    pass" + TRANSFORMER, "loss =", opened).titles == drawn.titles


def test_a_model_fits_a_side_panel_and_marks_the_way_to_its_cut():
    drawn = Drawn(TRANSFORMER.replace("self.mlp(mixed)", "self.mlp(mixed).detach()"), "loss =")
    assert int(re.search(r'width="(\d+)"', as_svg(drawn.graph, 450))[1]) <= 450
    on_way = {drawn.graph.nodes[end].role for edge in drawn.graph.way for end in edge[:2]}
    assert on_way == {"backward", "result", "cut"}
    assert drawn["self.mlp's parameters"].role == "starved"


def test_a_folded_chain_and_what_was_left_out_can_be_opened():
    chain = "".join(f"x{n + 1} = x{n}.sin()\n" for n in range(30))
    leaves = "".join(f"w{n} = torch.ones(3, requires_grad=True)\n" for n in range(40))
    total = " + ".join(f"w{n}" for n in range(40))
    for body in (
        f"x0 = torch.ones(3, requires_grad=True)\n{chain}loss = x30.sum()\nloss.backward()",
        f"{leaves}loss = ({total}).sum()\nloss.backward()",
    ):
        keys = [key for node in Drawn(body, "loss =").graph.nodes for key in node.opens]
        assert not any(node.opens for node in Drawn(body, "loss =", keys).graph.nodes)


def test_no_grad_around_a_module_is_one_cut():
    body = GAN.replace("fake = G(", "with torch.no_grad():\n            fake = G(")
    drawn = Drawn(body, "loss_g =")
    assert drawn["fake"].role == "cut" and "hidden" not in drawn.titles
    assert "not recording (since line 20)" in drawn.notes("fake")


def test_code_that_is_not_followed_is_unknown_and_so_is_all_behind_it():
    body = """
        import zoo
        def score(prediction):
            return prediction.sum()
        net = zoo.load("big")
        image = torch.rand(3, requires_grad=True)
        features = net(image)
        loss = score(F.relu(features))
        loss.backward()
    """
    for at in ("image =", "features =", "loss ="):
        drawn = Drawn(body, at)
        assert drawn.titles == ["image", "features", "loss", "loss.backward()"]
        assert drawn["features"].role == "unknown"
        assert set(drawn.edges.values()) == {"maybe"}
        assert drawn["image"].gets_grad is None


def test_an_unknown_name_means_its_latest_binding():
    body = """
        import zoo
        a, b = torch.rand(3, requires_grad=True), torch.rand(3, requires_grad=True)
        out = zoo.f(a)
        out = zoo.f(b)
        torch.sum(out).backward()
    """
    titles = Drawn(body, "torch.sum").titles
    assert "b" in titles and "a" not in titles


def test_branches_are_both_drawn_as_uncertain():
    body = """
        def train(args):
            a, b = torch.rand(3, requires_grad=True), torch.rand(3, requires_grad=True)
            picked = a if args.first else b
            loss = picked.sum()
            loss.backward()
    """
    drawn = Drawn(body, "loss =")
    assert (drawn.edges["a", "loss"], drawn.edges["b", "loss"]) == ("maybe", "maybe")


def test_a_leaf_that_is_replaced_in_a_loop():
    body = """
        w = torch.ones(3, requires_grad=True)
        for step in range(100):
            loss = (w * w).sum()
            loss.backward()
            w = w - 0.1 * w.grad
    """
    drawn = Drawn(body, "loss =")
    assert [node.role for node in drawn.graph.nodes if node.name == "w"] == ["leaf", "lost"]


def test_a_recurrence_is_one_edge_back():
    body = """
        cell, squash = nn.Linear(3, 3), nn.Tanh()
        state = torch.zeros(3)
        for step in range(100):
            mixed = cell(state)
            state = squash(mixed)
        state.sum().backward()
    """
    drawn = Drawn(body, "mixed =")
    [back] = [edge for edge in drawn.graph.edges if edge.loops]
    assert (drawn.titles[back.source], drawn.titles[back.target]) == ("state", "mixed")


@pytest.mark.parametrize(
    ("ending", "gets_grad"),
    [
        ("loss.backward()", True),
        ("torch.autograd.backward([loss, 2 * loss])", None),
        ("loss.backward(inputs=[v])", None),
        ("torch.autograd.grad(loss, w)", False),
        ("", None),
    ],
)
def test_only_a_backward_fills_grad(ending, gets_grad):
    body = f"""
        w, v = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
        loss = (w * v).sum()
        {ending}
    """
    drawn = Drawn(body, "w, v")
    assert drawn["w"].gets_grad is gets_grad
    assert ("w", "loss") in drawn.edges


def test_a_view_made_without_recording_gets_nothing():
    body = """
        w = torch.ones(4, requires_grad=True)
        with torch.no_grad():
            half = w[:2]
        (half * 2).sum().backward()
    """
    drawn = Drawn(body, "half =")
    assert (drawn["half"].role, drawn["w"].role) == ("cut", "starved")


def test_a_chain_deeper_than_the_stack_is_folded():
    chain = "".join(f"x{n + 1} = x{n}.sin()\n" for n in range(1500))
    drawn = Drawn(
        f"x0 = torch.ones(3, requires_grad=True)\n{chain}x1500.sum().backward()", "x700 ="
    )
    assert len(drawn.titles) <= MOST_NODES
    assert drawn["x0"].gets_grad and drawn["x700"].is_subject
    assert sum(node.folded + 1 for node in drawn.graph.nodes) == 1503


def test_what_cannot_be_folded_is_counted():
    leaves = "".join(f"w{n} = torch.ones(3, requires_grad=True)\n" for n in range(50))
    total = " + ".join(f"w{n}" for n in range(50))
    drawn = Drawn(f"{leaves}loss = ({total}).sum()\nloss.backward()", "w49 =")
    assert len(drawn.titles) == MOST_NODES
    assert drawn["23 more nodes"].role == "omitted"
    assert {"w49", "loss", "loss.backward()"} <= set(drawn.titles)


def test_what_is_no_tensor_has_no_graph():
    examined = report(program("import zoo\nrate = zoo.rate()\n"))
    assert (
        graph_of(examined, target_at(examined, examined.source.text.index("rate")).sighting) is None
    )


@pytest.mark.parametrize("rule", ["non-leaf-grad", "graph-cut"])
@pytest.mark.torch
def test_torch_agrees_on_which_tensors_get_a_gradient(rule):
    compared = 0
    for path in sorted((PROGRAMS / "cases" / rule).glob("*.py")):
        text = path.read_text()
        examined, ran = report(text), oracle.run(text)
        if not ran.ok or "zero_grad" in text:
            continue
        everything = bindings(examined.analysis)
        names = [one.name for one in everything]
        for one in everything:
            if names.count(one.name) == 1 and one.name in ran.tensors:
                subjects = [node for node in graph_of(examined, one).nodes if node.is_subject]
                for node in subjects:
                    if node.gets_grad is not None:
                        assert node.gets_grad == ran.tensors[one.name].has_grad, (path, one.name)
                        compared += 1
    assert compared >= 10
