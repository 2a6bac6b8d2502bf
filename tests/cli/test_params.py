"""`torchleaf params`."""

import pytest

from tests.cli.support import notebook

NETS = """\
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2, bias=False)
    def forward(self, x):
        return self.fc(x)
first = nn.Sequential(Block())
second = nn.Sequential(Block())
"""
LOOP = """\
z = torch.ones(2, requires_grad=True)
solver = torch.optim.SGD([z, *second.parameters()])
second(first(z).detach() + z).sum().backward()
solver.step()
"""


def test_json(cli, project):
    start = "import torch, nets\nfirst, second = nets.Block(), nets.Block()\n"
    project({"nets.py": NETS, "a.py": start + LOOP})
    result = cli("params", "a.py", "--output-format=json")
    assert (result.status, result.err) == (0, "")
    models = {model["name"]: model for model in result.json}
    assert models.keys() == {"first", "second", "tensors"}
    [row] = models["first"]["parameters"]
    facts = [row[key] for key in ("name", "requires_grad", "gets_gradient", "optimizers")]
    assert facts == ["fc.weight", True, False, []]
    message = "`.detach` cuts the graph"
    assert row["cause"] == {
        "path": "a.py",
        "cell": None,
        "line": 5,
        "column": 8,
        "message": message,
    }
    [row] = models["second"]["parameters"]
    assert (row["optimizers"], row["cause"]) == (["solver"], None)


@pytest.mark.parametrize(
    ("line", "names"),
    [(6, ["Block"]), (9, ["first"]), (11, ["tensors"]), (14, ["second", "tensors"])],
)
def test_a_line_picks_what_it_names(cli, project, line, names):
    project({"a.py": NETS + LOOP})
    assert [
        one["name"] for one in cli("params", f"a.py:{line}", "--output-format=json").json
    ] == names


def test_a_notebook_has_cells(cli, project):
    project({"a.ipynb": notebook(NETS, None, LOOP)})
    assert "^ cell 3, line 3: `.detach` cuts the graph" in cli("params", "a.ipynb:cell1:9").out


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("x = 1\n", "a.py", "no model or optimised tensor is known in a.py"),
        (NETS, "a.py:1", "no model or optimizer is known at a.py:1"),
        (NETS, "a.py:99", "there is no line 99"),
        ("import torch\nnet = torch.nn.Linear(2 2 ]\n", "a.py", "does not parse"),
        ("", "b.py", "b.py"),
    ],
)
def test_one_line_says_why_there_is_no_table(cli, project, text, place, cause):
    project({"a.py": text})
    result = cli("params", place)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


def test_a_name_cannot_drive_the_terminal(cli, project):
    project(
        {"a.py": "from torch import nn\nnet = nn.ParameterDict({'a\\x1b[2J\\n': nn.Parameter()})"}
    )
    printed = cli("params", "a.py").out
    assert "a\\x1b[2J\\n" in printed and "\x1b" not in printed
