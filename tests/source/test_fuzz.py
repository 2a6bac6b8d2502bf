"""Whatever the text, recovery gives a sound tree whose nodes are where they say."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchleaf.source import recovery
from torchleaf.source.notebook import Notebook
from torchleaf.source.parsing import UNKNOWN, Skipped
from torchleaf.source.text import Source

PROGRAM = '''\
import torch
from torch import (nn,
                   optim)

@register("é")
class Net(nn.Module):
    """A model.

    It has (one) layer.
    """

    def forward(self, x: int = 1,
                *rest) -> "T":
        for i, y in enumerate(x):  # it's a loop
            if y > 0 and \\
                    i:
                x = {"a": [y, f"{i!r}"]}
            elif y: continue
            else:
                break
        try:
            with torch.no_grad() as g:
                w -= lr * w.grad; del g
        except (A, B) as error:
            raise
        finally:
            match x:
                case [1, z] if z:
                    return lambda: z

while True:
    loss = f(
        a=1,
    )
'''
PIECES = [
    *"()[]{}:,=@#'\"\\\n\r\t\f\0é%!?;",
    *["'''", '"""', "\n    ", "\n  ", "\n\t", " ", "x", "f'{", "%time ", "%%bash", "# %%\n"],
    *["if x", "elif x", "else", "try", "except", "except* E", "finally", "def f(x)", "class A"],
    *[
        'f"{',
        '}"',
        't"{a["b"]}"',
        "type X",
        "[T]",
        "[*a",
        "except A, B",
        ">>> ",
        "time ",
        "%%time\n",
    ],
    *["for x in y", "with x", "match x", "case 1", "async ", ":\n", ":\n    ", ": pass\n"],
]
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=250)


@pytest.fixture(autouse=True, scope="module")
def no_last_resort():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recovery, "skip_everything", lambda text, *_: pytest.fail(repr(text)))
        yield


def check(source):
    tree, skipped = source.parsed
    nodes = list(ast.walk(tree))
    assert {node for node in nodes if isinstance(node, Skipped) and not node.magic} == set(skipped)
    gaps = {source.span(node)[1:] for node in nodes if isinstance(node, Skipped)}
    # Before 3.12, Python itself misplaces some nodes in f-strings.
    formatted = {n for node in nodes if isinstance(node, ast.JoinedStr) for n in ast.walk(node)}
    for node in nodes:
        if isinstance(node, ast.stmt | ast.expr) and node not in formatted:
            span = source.span(node)
            assert span.start < span.end <= len(source.text)
            if isinstance(node, ast.Name) and span.text != node.id:
                assert node.id in (UNKNOWN, "BaseException")
                assert span[1:] in gaps
        if not isinstance(node, ast.Module):
            assert getattr(node, "body", True)


def test_typing_a_program_from_the_start():
    for length in range(len(PROGRAM) + 1):
        check(Source("a.py", PROGRAM[:length]))


@pytest.mark.parametrize(
    "line", ["w = torch.randn(3, device='cuda')[0]", "if f(x, 'a') > {1: 2}:", '"""Doc."""']
)
def test_typing_a_line_into_a_program_costs_only_that_line(line):
    before, after = PROGRAM.split("        try:\n")
    number = before.count("\n") + 1
    for length in range(len(line) + 1):
        source = Source("a.py", f"{before}        {line[:length]}\n        try:\n{after}")
        check(source)
        assert source.describe_skipped() in ("", f"line {number}")


def test_recovery_keeps_sound_code_exactly():
    recovered = Source("a.py", PROGRAM + "x =").parsed.tree
    assert isinstance(recovered.body.pop(), Skipped)
    expected = ast.dump(ast.parse(PROGRAM), include_attributes=True)
    assert ast.dump(recovered, include_attributes=True) == expected


DAMAGE = st.tuples(st.integers(0, len(PROGRAM)), st.integers(0, 12), st.sampled_from(["", *PIECES]))


@SEEDED
@given(st.lists(DAMAGE, min_size=1, max_size=5))
def test_a_damaged_program(damage):
    text = PROGRAM
    for start, length, piece in damage:
        text = text[:start] + piece + text[start + length :]
    check(Source("a.py", text))


@SEEDED
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text(text):
    check(Source("a.py", text))
    check(Notebook("a.ipynb", [text, text]))
