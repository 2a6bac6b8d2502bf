"""Every statement runs, whatever came before it, and what is given up is on record."""

from textwrap import indent

import pytest

from tests.support import PROGRAMS, alarms, program, report
from torchleaf.source.index import index_of
from torchleaf.source.syntax import code_in

BUG = "torch.optim.SGD([torch.ones(2, requires_grad=True) * 2], lr=1)"
EXPENSIVE = "".join(f"def f{n}(t): return f{n + 1}(f{n + 1}(t))\n" for n in range(18))
EXPENSIVE += "def f18(t): return t * 2\n"


def found(text):
    return [(finding.rule, finding.severity) for finding in alarms(program(text))]


CERTAIN = {
    "after calls that use up all steps": f"{EXPENSIVE}def main():\n    f0(1)\n    {BUG}\nmain()",
    "in a loop after them": f"{EXPENSIVE}f0(1)\nfor i in range(9):\n    for j in f0(2):\n        {BUG}",
    "in a function that is first called after them": (
        f"{EXPENSIVE}def late():\n    {BUG}\ndef main():\n    f0(1)\n    late()\nmain()"
    ),
    "in a class that only a doubtful path builds": (
        f"class A:\n    def __init__(self):\n        {BUG}\n"
        "class B:\n    def __init__(self, kind):\n"
        "        self.part = (A if kind() == 1 else dict)()"
    ),
    "in a function that nothing calls, and that trains": (
        f"def f(losses):\n    {BUG}\n    for loss in losses:\n        loss.backward()"
    ),
    "in a step that is called under such a manager": (
        f"def step(loss):\n    {BUG}\n    loss.backward()\n"
        "def run(loss, scope):\n    with scope:\n        step(loss)"
    ),
    "in a training loop inside a catch-all": (
        f"try:\n    for loss in input():\n        {BUG}\n        loss.backward()\n"
        "except Exception as error:\n    print(error)"
    ),
}
UNLESS_NO_GRAD = {
    "behind a decorator that is not followed": f"import fire\n@fire.command\ndef main():\n    {BUG}",
    "under a manager that is not known": (
        f"import apex\ndef f(loss):\n    with apex.scaled(loss):\n        {BUG}\n        loss.backward()"
    ),
}
LEFT_OVER = {
    "behind a setting that is off": f"DEBUG = False\nif DEBUG:\n    {BUG}",
    "behind a default that no caller changes": f"def f(more=False):\n    if more:\n        {BUG}\nf()",
    "after an early return": f"def f(quick):\n    if quick:\n        return\n    {BUG}\nf(True)",
    "after two exits": f"import sys\ndef f():\n    sys.exit()\n    sys.exit()\n    {BUG}",
    "in a loop over nothing": f"for name in []:\n    {BUG}",
    "on a machine with no GPU": f"if not torch.cuda.is_available():\n    {BUG}",
    "with a name that the function imports": (
        "def f(more=False):\n    from torch import optim\n"
        f"    if more:\n        {BUG.removeprefix('torch.')}\nf()"
    ),
    "in a function that such a branch defines": f"OLD = False\nif OLD:\n    def f():\n        {BUG}",
    "in deep closures": "".join(" " * n + f"def f{n}():\n" for n in range(8)) + " " * 8 + BUG,
    "at the end of a long chain": (
        "n = input()\nif n == 0: pass\n"
        + "".join(f"elif n == {n}: pass\n" for n in range(1, 200))
        + f"else: {BUG}"
    ),
}
QUIET = {
    "the syntax rules it out": f"if False:\n    {BUG}\ndef f():\n    return\n    {BUG}",
    "it is under no_grad": f"ON = False\nwith torch.no_grad():\n    if ON:\n        {BUG}",
    "its error is expected": f"ON = False\ntry:\n    if ON:\n        {BUG}\nexcept ValueError:\n    pass",
    "a catch-all expects it": f"try:\n    {BUG}\nexcept Exception:\n    pass",
    "the setting that is off would make it right": (
        "TRAIN = False\nw = torch.ones(2, requires_grad=TRAIN)\nif TRAIN:\n    w.sum().backward()"
    ),
    "the guard says that the device is the CPU": (
        "if not torch.cuda.is_available():\n"
        "    w = torch.ones(2, requires_grad=True).to(device)\n"
        "    w.sum().backward()\n    print(w.grad)"
    ),
    "a device is compared with a string": (
        "import argparse\nthere = torch.device(argparse.ArgumentParser().parse_args().device)\n"
        "x = torch.ones(2).to(there)\nif there == 'cpu':\n    x.numpy()"
    ),
}


@pytest.mark.parametrize("title", CERTAIN)
def test_a_mistake_that_needs_no_context_is_found(title):
    assert found(CERTAIN[title]) == [("non-leaf-optimizer", "error")]


@pytest.mark.parametrize("title", UNLESS_NO_GRAD)
def test_a_mistake_that_unseen_code_could_avert_is_a_warning(title):
    assert found(UNLESS_NO_GRAD[title]) == [("non-leaf-optimizer", "warning")]


@pytest.mark.parametrize("title", LEFT_OVER)
def test_code_that_no_run_comes_to_gets_a_warning_at_most(title):
    assert found(LEFT_OVER[title]) == [("non-leaf-optimizer", "warning")]


@pytest.mark.parametrize("title", QUIET)
def test_such_code_is_not_accused_of_what_its_surroundings_avert(title):
    assert found(QUIET[title]) == []


def test_every_statement_is_run():
    texts = [path.read_text() for path in sorted(PROGRAMS.glob("cases/traps/*.py"))]
    for text in [*texts, *map(program, [*LEFT_OVER.values(), *QUIET.values()])]:
        analysis = report(text).analysis
        runs = [entry.coverage for entry in analysis.entries]
        seen = {
            node for coverage in runs for visit, node in coverage if visit in ("ran", "glanced")
        }
        assert seen >= set(code_in(list(index_of(analysis.source).parents))), text


def marimo(*cells):
    """Each cell is its parameters, its body, and the names that it returns."""
    texts = [
        f"@app.cell(hide_code=True)\ndef _({given}):\n{indent(body, '    ')}\n    return ({names})\n"
        for given, body, names in cells
    ]
    return "import marimo\napp = marimo.App()\n" + "".join(texts)


def test_marimo_cells_run_after_those_that_they_depend_on():
    text = marimo(
        ("w", "w.sum().backward()\nprint(w.grad)", ""),
        ("t", "w = t.ones(2, requires_grad=True).cuda()", "w,"),
        ("", "import torch as t", "t,"),
    )
    assert [finding.rule for finding in alarms(text)] == ["non-leaf-grad"]


def test_the_last_expression_of_a_marimo_cell_is_shown_not_dropped():
    make = "import torch\nx = torch.ones(2)\nx.cuda()"
    assert alarms(marimo(("", make, "x,"))) == []
    assert [finding.rule for finding in alarms(marimo(("", f"{make}\nx", "")))] == [
        "discarded-move"
    ]


def test_either_answer_to_a_test_of_a_device_name_really_occurs():
    text = """
        def gradient(kind):
            there = torch.device("cpu") if kind == "cpu" else torch.device("cuda")
            w = torch.ones(2, requires_grad=True).to(there)
            w.sum().backward()
            return w.grad
    """
    assert found(text) == [("non-leaf-grad", "warning")]
