"""Hover keeps a line's callers apart, and says why a value is not known."""

import pytest

from tests.support import PRELUDE, program, report
from torchleaf.views.hover import explain_at

SAMPLER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        here = self.layer(x)
        return here

    @torch.no_grad()
    def sample(self, x):
        return self(x)
"""


def hover(body):
    text = program(body)
    return explain_at(report(text), text.index("here"))


def line(number):
    return f"line {PRELUDE.count(chr(10)) + number}"


def test_a_caller_under_no_grad_does_not_speak_for_forward():
    said = hover(SAMPLER)
    assert (said.is_leaf, said.requires_grad) == (None, None)
    assert [context[:4] for context in said.contexts] == [
        ("in training", True, False, True),
        ("called from sample(), under no_grad", False, True, False),
    ]
    assert "- in training (presumed): not a leaf, requires grad" in said.markdown
    assert "- called from `sample()`, under no_grad: a leaf, does not require grad" in said.markdown


def test_a_forward_that_the_program_trains_needs_no_presumed_caller():
    said = hover(SAMPLER + "net = Net()\nnet(torch.ones(2))\nnet.sample(torch.ones(2))")
    assert [context[:3] for context in said.contexts] == [
        (f"called from {line(14)}", False, False),
        ("called from sample(), under no_grad", False, True),
    ]


def test_two_calls_from_one_function_are_told_apart_by_their_lines():
    said = hover("""
        def double(x):
            here = x * 2
        def main():
            double(torch.ones(2))
            double(torch.ones(2, requires_grad=True))
        main()
    """)
    assert [(context.label, context.is_leaf) for context in said.contexts] == [
        (f"called from main() at {line(4)}", True),
        (f"called from main() at {line(5)}", False),
    ]


def test_callers_that_agree_are_not_listed():
    said = hover("def f(x):\n    here = x * 2\nf(torch.ones(2))\nf(torch.zeros(2))")
    assert len(said.contexts) == 2
    assert said.context_lines == []


UNKNOWN = {
    "import zoo\nnet = zoo.create_model('a')\nhere = net(torch.ones(2))": (
        f"`zoo.create_model(...)` at {line(2)}, which is in a package whose code is not followed"
    ),
    "def f(x):\n    y = x.relu()\n    here = torch.cat([y, y])": (
        f"`x` at {line(1)}, which is an argument whose value is not known"
    ),
    "import other\nw = torch.ones(2)\nother.prepare(w)\nhere = w * 2": (
        f"`other.prepare(...)` at {line(3)}, which is in a package whose code is not followed"
    ),
    "class A:\n    def make(self, x):\n        raise NotImplementedError\n"
    "here = A().make(torch.ones(2))": (
        f"`A().make(...)` at {line(4)}, which is left for a subclass to implement"
    ),
    "class A:\n    def __init__(self):\n        self.t = torch.ones(2)\n"
    "    def put(self, t):\n        self.t = t\n"
    "    def get(self):\n        here = torch.sin(self.t)": (
        f"`self.t` at {line(3)}, which other code may change before this runs"
    ),
}


@pytest.mark.parametrize("text", UNKNOWN)
def test_an_unknown_value_says_why_and_where(text):
    said = hover(text)
    assert said.requires_grad is None
    assert f"It depends on {UNKNOWN[text]}." in said.reasons
