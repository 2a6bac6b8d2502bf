"""Analysis ends on any input, and gives up facts rather than getting them wrong."""

from __future__ import annotations

import os
import time

import pytest

from tests import oracle
from tests.oracle_checks.compare import FACTS, report_on
from torchleaf.analysis import limits
from torchleaf.views.hover import explain_bindings

# The slowest take three seconds. This is processor time, which other processes do not use up.
_SECONDS = 30
_START = """\
import random, sys
import torch
def chance():
    return random.random() < 0.5
n = len(sys.argv)
w = torch.ones(2, requires_grad=True)
x = w
"""


def _each(line: str, count: int) -> str:
    return "".join(line.format(i=i, next=i + 1) + "\n" for i in range(count))


def _nested(head: str, depth: int, body: str) -> str:
    heads = [" " * level + head.format(i=level) for level in range(depth)]
    return "\n".join([*heads, *(" " * depth + line for line in body.splitlines())]) + "\n"


def _doubling(start: str, step: str, use: str) -> dict[str, str]:
    return {
        "in a row": f"v = {start}\n" + f"{step}\n" * 200 + f"{use}\n",
        "in a loop": f"v = {start}\nfor _ in range(200):\n    {step}\n{use}\n",
    }


# Torch can run these.
RUNNABLE = {
    "deep recursion": """\
def down(t, k):
    return t.detach().double() if k == 0 else down(t, k - 1)
x = down(w, 900)
""",
    "mutual recursion": """\
def even(t, k):
    return t.cuda() if k < 1 else odd(t, k - 1)
def odd(t, k):
    return t.cuda() if k < 1 else even(t, k - 1)
x = even(w, 300 + n)
""",
    "a mode set at the bottom of a recursion": """\
def down(k):
    down(k - 1) if k else torch.set_grad_enabled(False)
down(200)
x = w * 2
""",
    "a flag set at the bottom of a chain of calls": _each("def f{i}(): f{next}()", 100)
    + "def f100(): w.requires_grad_(False)\nf0()\nx = w * 2\n",
    "branches on one variable": _each("if n == {i}: x = x.detach()", 300),
    "branches on one condition": _each("if n: x = x * 2", 300),
    "branches on many conditions": _each("if chance(): x = x.double()\nelse: x = x.cuda()", 300),
    "branches that write in place": "x = torch.ones(2)\n" + _each("if chance(): x += w", 300),
    "branches that may move": _each("if chance(): x = x.to('cuda' if n else 'cpu')", 300),
    "branches that switch a mode": _each("if chance(): torch.set_grad_enabled(n == {i})", 300)
    + "x = w * 2\n",
    "nested branches": _nested("if n > -{i}:", 95, "x = x.cuda()"),
    "elif": "if n < 0: pass\n" + _each("elif n == 280 - {i}: x = x * {i}", 300),
    "early returns": "def pick(t):\n"
    + _each("    if n == 280 - {i}: return t * {i}", 300)
    + "    return t\nx = pick(w)\n",
    "and": "if " + " and ".join(f"n > -{i}" for i in range(300)) + ": x = x.cuda()\n",
    "breaks": "for _ in range(n):\n" + _each("    if n == -{i}: break", 300) + "    x = x.cuda()\n",
    "tries": _each("try: x = x * {i}\nexcept ValueError: x = x.detach()", 300),
    "nested loops": _nested("for i{i} in range(n):", 19, "x = x.cuda() * 2"),
    "nested constant loops": _nested("for i{i} in range(4):", 7, "if i0 == 3: x = x.detach()"),
    "nested comprehensions": f"x = [w.cuda() {_each('for i{i} in range(n)', 15)}][0]\n",
    "a late pass": "for i in range(10**4):\n    if i == 9000: x = x.cuda()\n",
    "a chain of names": _each("v{i} = w", 31)
    + "for _ in range(50):\n"
    + _each("    v{i} = v{next}", 30)
    + "    v30 = w.cuda()\nx = v0\n",
    "a list in itself": "v = [w]\nv.append(v)\nimport copy\nx = copy.deepcopy(v)[1][1][0]\n",
    "a dict in itself": "v = {'w': w}\nfor _ in range(n): v['v'] = v\nx = v['v']['v']['w']\n",
    "a module in itself": """\
net = torch.nn.Linear(2, 2)
net.all = [net]
net.all.append(net.all)
x = net.cuda().all[1][0].weight
""",
}

# Torch would never finish these. After each, `x` is `w.cuda()`.
ENDLESS = {
    "calls that each call the next twice": _each("def f{i}(t): return f{next}(f{next}(t))", 60)
    + "def f60(t): return t.cuda()\nx = f0(w)\n",
    "methods that each call the next twice": "class C:\n"
    + _each("    def f{i}(self): self.f{next}(); self.f{next}()", 60)
    + "    def f60(self): self.t = w.cuda()\nc = C()\nc.t = w\nc.f0()\nx = c.t\n",
    "branching recursion": """\
def tree(t, k):
    return tree(tree(t, k - 1), k - 1) if k else t.cuda()
x = tree(w, 60)
""",
    "a huge range": "for i in range(10**12):\n    if i > 10**11: x = x.cuda()\n",
    "a huge list": "v = list(range(10**12)) + [w] * 10**12\nx = [w.cuda() for _ in v][-1]\n",
    "a huge number": "if 9**9**9 > 1 << 10**12 or 'a' * 10**12: x = x.cuda()\n",
    "a huge format": "v = '%999999999999d' % 1 + f'{1:>999999999999}'\nx = x.cuda()\n",
    "deeply nested loops": _nested("for i{i} in range(4):", 19, "x = x.cuda()"),
    "deeply nested while loops": _nested("while n < 10**9 + {i}:", 19, "x = x.cuda()\nn += 1"),
    **{
        f"{kind} {how}": program
        for kind, parts in {
            "a list added to itself": ("[w]", "v = v + v", "x = v[-1].cuda()"),
            "a list extended by itself": ("[w]", "v.extend(v)", "x = v[-1].cuda()"),
            "a list spread twice": ("[w]", "v = [*v, *v]", "x = v[-1].cuda()"),
            "a list of its products": ("[w]", "v = [a for a in v for b in v + v]", "x = w.cuda()"),
            "a list that holds itself twice": ("[w]", "v = [v, v]", "x = w.cuda(); print(v)"),
            "a tuple added to itself": ("(w,)", "v += v", "x = v[-1].cuda()"),
            "a tuple that holds itself twice": (
                "(w,)",
                "v = (v, v)",
                "import copy; print(v, {v: 1}, v in [v, (v,)], copy.deepcopy(v), sys.audit(v))\n"
                "u = v if chance() else (v, w)\nx = w.cuda()",
            ),
            "two equal tuples": ("u = (w,)", "u, v = (u, u), (v, v)", "u = u if n else v"),
            "a dict that holds itself twice": ("{}", "v = {0: v, 1: v}", "x = w.cuda(); print(v)"),
            "a string added to itself": ("'ab'", "v = v + v", "x = w.cuda()"),
            "a string formatted twice": ("'ab'", "v = f'{v}{v}' + '%s%s' % (v, v)", "x = w.cuda()"),
            "a number squared": ("3", "v = v * v", "x = w.cuda()"),
        }.items()
        for how, program in _doubling(*parts[:2], parts[2] + "\nx = x.cuda()").items()
    },
}


@pytest.fixture(autouse=True)
def _small_budgets(monkeypatch: pytest.MonkeyPatch) -> None:
    """Spending the real budgets takes most of the time, so that is left to CI."""
    if os.environ.get("CI") != "true":
        monkeypatch.setattr(limits, "TOP_LEVEL_STEPS", 8000)


def _check(program: str, real: oracle.TensorFacts) -> None:
    text = f"{_START}{program}last = x\n"
    started = time.process_time()
    said = [one for one in explain_bindings(report_on(text)) if one.name == "last"]
    assert time.process_time() - started < _SECONDS
    for explanation in said:
        for fact in FACTS:
            value = getattr(real, fact)
            assert getattr(explanation, fact) in (None, "cuda" if value == "cuda:0" else value)


@pytest.mark.parametrize("name", RUNNABLE)
def test_ends_and_agrees_with_torch(name: str) -> None:
    ran = oracle.run(_START + RUNNABLE[name])
    assert ran.ok, ran.error
    _check(RUNNABLE[name], ran.tensors["x"])


@pytest.fixture(scope="module")
def moved() -> oracle.TensorFacts:
    return oracle.run(_START + "x = w.cuda()").tensors["x"]


@pytest.mark.parametrize("name", ENDLESS)
def test_ends_where_the_program_would_not(name: str, moved: oracle.TensorFacts) -> None:
    _check(ENDLESS[name], moved)
