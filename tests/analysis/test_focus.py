"""The focused run answers from stored state, and says nothing that the full analysis denies."""

import ast
import os
import random

import pytest

from tests.support import PROGRAMS
from torchleaf.analysis.resolver import Isolated
from torchleaf.analysis.schedule.focus import focus
from torchleaf.check.report import examine
from torchleaf.check.rows import Rows
from torchleaf.project.settings import Settings
from torchleaf.source.text import Edit, Source
from torchleaf.views.early import explain_early
from torchleaf.views.hover import explain_at
from torchleaf.views.tensors import tensor_at

SEEDS = int(os.environ.get("TORCHLEAF_FOCUS_SEEDS", "15"))
SCRIPT = """\
import torch

def scaled(x):
    y = x * 2
    return y

def main(steps):
    w = torch.ones(3, requires_grad=True)
    frozen = torch.ones(3)
    for step in range(steps):
        loss = scaled(w).sum()
        if steps % 2:
            half = loss / 2
        with torch.no_grad():
            shown = loss + 1
        loss.backward()
        last = w
    frozen.requires_grad_()
    after = frozen

main(int(input()))
"""


def report(text):
    return examine(Source("train.py", text), Settings(), Isolated(), observe=True)


def early(old, new, place, last=None):
    text = SCRIPT.replace(old, new)
    last = last or report(SCRIPT).analysis
    return explain_early(last, Source("train.py", text), text.index(place))


@pytest.mark.parametrize(
    ("old", "new", "place", "facts"),
    [
        ("last = w", "last = w * 2", "last", (False, True)),
        ("last = w", "last = w\n        new = loss.detach()", "new", (True, False)),
        # The state is that of the line, and not the one in which the run ended.
        ("last = w", "last = frozen", "last", (True, False)),
        ("after = frozen", "after = frozen * 2", "after", (False, True)),
        ("shown = loss + 1", "shown = w + 1", "shown", (True, False)),
        ("half = loss / 2", "w.requires_grad_(False)", "last", (True, None)),
        ("scaled(w)", "scaled(frozen)", "half", (True, False)),
        ("last = w", "last = (", "loss =", (False, True)),
        ("last = w", "last = w  # a comment", "y =", (False, True)),
        ("y = x * 2", "y = x.detach()", "y =", (True, False)),
    ],
)
def test_it_knows_the_new_text(old, new, place, facts):
    found = early(old, new, place)
    assert (found.is_leaf, found.requires_grad) == facts
    assert found.verdict.endswith("the first time this line runs")


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("y = x * 2", "y = x.detach()", "loss ="),
        ("def scaled(x)", "@torch.no_grad()\ndef scaled(x)", "y ="),
        ("def scaled(x)", "def scaled(z, x=None)", "y ="),
        ("def scaled(x)", "def scaled(*x)", "y ="),
        ("y = x * 2", "y = scaled(x.detach()) if x.requires_grad else x", "y ="),
    ],
)
def test_it_declines_where_the_stored_state_holds_old_code(old, new, place):
    assert early(old, new, place) is None


def test_a_new_caller_replaces_the_typical_one():
    text = "import torch\ndef loss(x):\n    y = x.sum()\ndef main():\n    pass\n"
    last, edited = report(text).analysis, text.replace("pass", "loss(torch.ones(1))")
    assert explain_early(last, Source("train.py", text), text.index("y ="))
    assert not explain_early(last, Source("train.py", edited), text.index("y ="))


def test_one_answer_leaves_nothing_behind_for_the_next():
    last = report(SCRIPT).analysis
    assert not early("last = w", "last = w.requires_grad_(False)", "last", last).requires_grad
    assert early("after = frozen", "after = frozen; z = w", "z =", last).requires_grad
    assert not early("frozen = torch.ones(3)", "frozen = w.data", "frozen", last).requires_grad
    assert early("last = w", "last = w; z = w", "z =", last).requires_grad


def test_lines_are_numbered_as_in_the_new_text():
    found = early("    frozen = torch.ones(3)\n", "    frozen = w\n\n\n", "half")
    assert "At line 15, `/` computes" in found.reason
    text = "\n\n" + SCRIPT
    found = explain_early(report(SCRIPT).analysis, Source("train.py", text), text.index("half"))
    assert "At line 15, `/` computes" in found.reason
    assert found.span.text == "half"


def test_it_does_not_say_that_a_gradient_will_be_missing():
    """A later line may retain it."""
    assert "None" not in early("last = w", "last = w * 2", "last").reason


def test_the_set_up_is_not_run_again():
    class Counting(Isolated):
        blocks = 0

        def interrupt(self):
            self.blocks += 1

    resolver, text = Counting(), SCRIPT.replace("last = w", "last = w * 2")
    last = examine(Source("train.py", SCRIPT), Settings(), resolver, observe=True).analysis
    resolver.blocks = 0
    assert explain_early(last, Source("train.py", text), text.index("last"))
    assert resolver.blocks == 1


LINES = [
    "new = {0} * 2",
    "{0} = {0}.detach()",
    "{0} = {0}.cuda()",
    "{0} = {0}.double()",
    "{0}.requires_grad_(False)",
    "{0} = torch.ones(2, requires_grad=True)",
    "{0} = ({0} +",
]


def edit_of(source, chance):
    """Adds a line that uses an assigned name, or takes a statement away."""
    assignments = [
        node
        for node in ast.walk(source.parsed.tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    ]
    if not assignments:
        return Edit(0, 0, "\n")
    node = chance.choice(assignments)
    span = source.span(node)
    if chance.random() < 0.2:
        return Edit(span.start, span.end, "pass")
    line = chance.choice(LINES).format(node.targets[0].id)
    return Edit(span.end, span.end, f"\n{' ' * node.col_offset}{line}")


def contradictions(quick, full):
    """The quick rows must each be among the ways in which the full analysis runs the line."""

    def agree(first, second):
        facts = ("leaf", "requires_grad", "device", "dtype")
        pairs = ((getattr(first, fact), getattr(second, fact)) for fact in facts)
        return all(a is None or b is None or a == b for a, b in pairs)

    return [row for row in quick if full and not any(agree(row, other) for other in full)]


def compare(last, source, full):
    """Gives the number of names that had a quick answer."""
    answered = 0
    for node in ast.walk(source.parsed.tree):
        if isinstance(node, ast.Name):
            offset = source.span(node).start
            if found := explain_early(last, source, offset):
                answered += 1
                whole, quick = explain_at(full, offset), focus(last, source, offset)
                where = f"{found.span.position} of\n{source.text}"
                for fact in ("is_leaf", "requires_grad", "device", "dtype"):
                    said = {getattr(found, fact), getattr(whole, fact, None)} - {None}
                    assert len(said) < 2, f"{fact} at {where}"
                rows = (
                    Rows(quick).of(tensor_at(quick, offset).node)
                    if tensor_at(quick, offset)
                    else []
                )
                assert not contradictions(rows, full.rows.of(node)), where
    return answered


def test_no_quick_answer_is_contradicted():
    paths, answered = sorted(PROGRAMS.glob("cases/*/*.py")), 0
    for seed in range(SEEDS):
        chance = random.Random(seed)
        before = report(chance.choice(paths).read_text())
        source = before.source
        for _ in range(2):  # The second edit comes before the first has been analysed.
            source = source.edited([edit_of(source, chance)])
            full = examine(source, Settings(), Isolated(), observe=True)
            answered += compare(before.analysis, source, full)
    assert answered > 10 * SEEDS
