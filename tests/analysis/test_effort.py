"""The interpreter does no work that could show nothing. Visits are counted, so nothing is timed."""

import ast
from collections import Counter

import pytest

from tests.support import program
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.resolver import Isolated
from torchleaf.analysis.schedule.entry import run_machine
from torchleaf.source.text import Source

NET = """
class Net(nn.Module):
    def __init__(self, depths):
        super().__init__()
        self.layers = nn.ModuleList()
        for i in range(len(depths)):
            for j in range(depths[i]):
                self.layers.append(nn.Linear(HERE, 3 if j else 4))
"""
PASSES = {
    "nothing is carried": (1, "def f(xs):\n    for x in xs:\n        y = x * HERE"),
    "a list is only added to": (
        1,
        "def f(xs):\n    out = []\n    for x in xs:\n        out.append(x * HERE)\n    return out",
    ),
    "nested loops that carry nothing": (
        1,
        "def f(a):\n    for b in a:\n        for c in b:\n            for d in c:\n                e = d * HERE",
    ),
    "the counter is not used": (1, "def f(n):\n    for _ in range(n):\n        y = HERE"),
    "the counter decides nothing": (2, "def f(n):\n    for i in range(n):\n        y = i, HERE"),
    "the counter is tested": (3, "def f(n):\n    for i in range(n):\n        y = i > 0, HERE"),
    "layers are stacked": (1, NET),
    "many items of which nothing is known": (
        2,
        "def f(a, b, c, d, e):\n    total = 0\n    for x in {a, b, c, d, e}:\n        total = [total, HERE]\n        total = x",
    ),
}


def visits(text):
    counts = Counter()

    def count(node, value):
        counts[node.id if isinstance(node, ast.Name) else None] += 1

    m = Machine(Source("test.py", program(text)), Isolated())
    m.observer = count
    run_machine(m, observe=False)
    return counts["HERE"]


@pytest.mark.parametrize("title", PASSES)
def test_passes_of_a_loop(title):
    passes, text = PASSES[title]
    assert visits(text) == passes


ZOO = "def build(depth, wide=False):\n    return nn.Linear(HERE, depth)\n" + "".join(
    f"def net{depth}():\n    model = build({depth})\n    return model\n" for depth in range(20)
)
VARIANTS = {
    "they differ only in constants": (3, ""),
    "one has a new keyword": (4, "def big():\n    return build(1, wide=True)"),
    "one uses what it builds": (4, "def test():\n    model = build(1)\n    return model(1)"),
    "one makes a tensor": (4, "def other():\n    return build(torch.ones(1))"),
}


@pytest.mark.parametrize("title", VARIANTS)
def test_functions_that_only_hand_constants_on(title):
    calls, more = VARIANTS[title]
    assert visits(ZOO + more) == calls
