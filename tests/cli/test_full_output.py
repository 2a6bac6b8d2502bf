"""The annotated source, on made-up findings, so that no rule's wording matters."""

import io
import random
from textwrap import dedent

import pytest

from tests.cli.support import Terminal, mark
from torchleaf.analysis.results import Finding, Offer, Related
from torchleaf.cli.console import Console, width_of
from torchleaf.cli.formats import full
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Source, Span


def render(primary, *related, columns=None, stream=None, **more) -> str:
    """Without the first line, which holds the message."""
    stream = stream or io.StringIO()
    console = Console(stream)
    console.columns = columns
    full.write([Finding("rule", "warning", "message", *primary, related, **more)], console)
    stream.seek(0)
    return stream.read().partition("\n")[2].removesuffix("\n")


def picture(text: str) -> str:
    return dedent(text).removeprefix("\n")


def test_labels_notes_and_fixes():
    source = Source("a.py", "w = ones(3).to(device)\n" + "\n" * 8 + "w -= lr * w.grad\n")
    assert render(
        mark(source, "ones(3).to(device)", "a copy"),
        mark(source, "ones(3)", "the leaf"),
        mark(source, "w.grad", "None here"),
        notes=("fine on the CPU",),
        fixes=(
            Offer("Make it there", True, mark(source, "w", "").span, "ones(3, device=device)"),
            Offer("Guess", False, mark(source, "w", "").span),
        ),
    ) == picture("""
          --> a.py:1:5
         1 | w = ones(3).to(device)
           |     -------^^^^^^^^^^^ a copy
           |     the leaf
        10 | w -= lr * w.grad
           |           ------ None here
           = note: fine on the CPU
           = fix: ones(3, device=device)
                  Make it there
           = unsafe fix: Guess
        """)


def test_several_labels_on_a_line_hang_from_threads():
    source = Source("a.py", "total = first + second + third\n")
    marks = [mark(source, word, f"the {word}") for word in ("second", "total", "first", "third")]
    assert render(*marks) == picture("""
         --> a.py:1:17
        1 | total = first + second + third
          | -----   -----   ^^^^^^   ----- the third
          | |       |       the second
          | |       the first
          | the total
        """)


def test_underlines_that_would_hide_each_other_get_their_own_rows():
    source = Source("a.py", "y = f(g(x))\n")
    assert render(
        mark(source, "y", "here"), mark(source, "f(g(x))", "outer"), mark(source, "g(x)", "inner")
    ) == picture("""
         --> a.py:1:1
        1 | y = f(g(x))
          | ^   ------- outer
          | here
          |       ---- inner
        """)


def test_a_span_of_many_lines_loses_its_middle():
    call = "ones(\n" + "".join(f"    {n},\n" for n in range(5)) + ")"
    source = Source("a.py", f"w = {call}.cuda()\n")
    assert render(
        mark(source, f"{call}.cuda()", "a copy"), mark(source, call, "the leaf")
    ) == picture("""
         --> a.py:1:5
        1 | w = ones(
          |     -----
        2 |     0,
          |     --
          :
        6 |     4,
          |     --
        7 | ).cuda()
          | -^^^^^^^ a copy
          | the leaf
        """)


def test_other_cells_and_files_get_their_own_headings():
    cells, other = Notebook("a.ipynb", [None, "x = 1\ny = 2", "z = 3"]), Source("b.py", "v = 4")
    assert render(
        mark(cells, "z", "third"), mark(other, "v", "other"), mark(cells, "y", "second")
    ) == picture("""
         --> a.ipynb:cell3:1:1
        1 | z = 3
          | ^ third
         ::: b.py:1:1
        1 | v = 4
          | - other
         ::: a.ipynb:cell2:2:1
        2 | y = 2
          | - second
        """)


@pytest.mark.parametrize(
    ("before", "shown", "column"),
    [
        ("\tx =\t", "    x = ", 8),
        ("重み = ", "重み = ", 7),
        ("e\u0301 = ", "e\u0301 = ", 4),
        ("'\x1b[2J\u202e', ", "'\\x1b[2J\\u202e', ", 17),
        (" " * 40, " " * 8, 8),
    ],
)
def test_underlines_stay_under_their_text(before, shown, column):
    _, code, underline = render(mark(Source("a.py", f"{before}here\r\n"), "here")).splitlines()
    assert (code, underline) == (f"1 | {shown}here", f"  | {' ' * column}^^^^")


def test_underlines_follow_the_escapes_of_a_narrow_encoding():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    assert render(mark(Source("é.py", "重 = here"), "here"), stream=stream) == picture(r"""
         --> \xe9.py:1:5
        1 | \u91cd = here
          |          ^^^^
        """)


def test_a_very_long_line_keeps_what_is_marked():
    source = Source("a.py", f"x = [{'0, ' * 100_000}here, {'0, ' * 100_000}there]")
    _, code, underline, _ = render(
        mark(source, "here", "a"), mark(source, "there", "b"), columns=60
    ).splitlines()
    assert len(code) <= 60
    assert code.count("...") == 2
    assert (code.index("here"), code.index("there")) == (underline.index("^"), underline.index("-"))


def test_labels_and_notes_wrap_on_a_terminal():
    source = Source("a.py", "weights = make_the_weights(3).cuda()\n")
    words = "this makes a copy, and `the name` means the copy"
    assert render(mark(source, ".cuda()", words), columns=40, notes=(words,)) == picture("""
         --> a.py:1:30
        1 | weights = make_the_weights(3).cuda()
          |                              ^^^^^^^
          |                              |
          | this makes a copy, and `the name`
          | means the copy
          = note: this makes a copy, and
                  `the name` means the copy
        """)


def test_colour_is_for_terminals_that_want_it(monkeypatch):
    here = mark(Source("a.py", "x"), "x", "label")
    assert "\x1b[1;33m^\x1b[0m" in render(here, stream=Terminal())
    monkeypatch.setenv("NO_COLOR", "1")
    assert render(here, stream=Terminal()) == render(here)


def test_any_marks_show_every_label_and_nothing_unprintable():
    draw = random.Random(0)
    for _ in range(300):
        text = "".join(draw.choices("ab  \t重\u0301\x1b\f\n", k=draw.choice([5, 40, 200])))
        source, marks = Source("a.py", text), []
        for number in range(draw.randint(1, 6)):
            start = draw.randint(0, len(text))
            end = min(start + draw.choice([0, 1, 8, 150]), len(text))
            marks.append(Related(Span(source, start, end), f"label{number}"))
        output = render(*marks, columns=draw.choice([None, 20, 80]))
        assert all(output.count(one.message) == 1 for one in marks), output
        assert "^" in output
        assert output.replace("\n", "").isprintable()


def test_width():
    assert [width_of(text) for text in ("ab", "重み", "e\u0301", "🔥")] == [2, 4, 1, 2]
