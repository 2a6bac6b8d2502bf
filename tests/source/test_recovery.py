import ast
import time
import warnings
from textwrap import dedent

import pytest

from torchleaf.source import recovery
from torchleaf.source.parsing import UNKNOWN, Skipped
from torchleaf.source.text import Source


def outline(source, block=None):
    """The tree as text: <skipped>, simple statements as written, and Compound[blocks]."""
    parts = []
    for node in source.parsed.tree.body if block is None else block:
        fields = ("body", "handlers", "cases", "orelse", "finalbody")
        inner = [outline(source, getattr(node, f)) for f in fields if getattr(node, f, None)]
        if inner:
            parts.append(f"{type(node).__name__}[{' | '.join(inner)}]")
        elif isinstance(node, Skipped):
            parts.append(f"<{source.span(node).text}>")
        else:
            parts.append("pass" if isinstance(node, ast.Pass) else source.span(node).text)
    return "; ".join(parts)


CASES = [
    ("a\nw = \nb", "a; <w =>; b"),
    ("def f():\n    a\n    w.  # why\n    b\nc", "FunctionDef[a; <w.>; b]; c"),
    ("def f():\n    w.\nc", "FunctionDef[<w.>]; c"),
    ("a\nx = f(1,\nb = 2\nc", "a; <x = f(1,>; b = 2; c"),
    ("x = f(\n    a=g(,\n    b=2,\n)\nc", "<x = f(\n    a=g(,\n    b=2,\n)>; c"),
    ("if a:\n  x = [\n1 2,\n3,\n]\n  b", "If[<x = [\n1 2,\n3,\n]>; b]"),
    ("x = f(\ny = 1\nz = 2)\nc", "<x = f(>; y = 1; <z = 2)>; c"),
    ("x = 'abc (\ny = 'd'", "<x = 'abc (>; y = 'd'"),
    ('a\nx = """abc\nb', 'a; <x = """abc>; b'),
    (
        'def f():\n    """\n    a\ndef g():\n    """Doc."""\n    b',
        'FunctionDef[<""">; a]; FunctionDef["""Doc."""; b]',
    ),
    ('print "é", x\nname = "é"; b', '<print "é", x>; name = "é"; b'),
    ("a\nb = 1 + \\", "a; <b = 1 + \\>"),
    ("a\nb \\\n", "a; <b \\>"),
    ("a\n\0\nb = '\0'  # \0", "a; <\0>; b = '\0'"),
    ("\ufeffa = '\ud800'; b", "a = '\ud800'; b"),
    ("a\n\f\n\fb =\nc", "a; <b =>; c"),
    ("%matplotlib inline\na", "<%matplotlib inline>; a"),
    # Indentation
    ("a\n    b\n    c\nd", "a; <b\n    c>; d"),
    ("  a\nb", "<a>; b"),
    ("if a:\n    b\n  c\n    d", "If[b; <c>; d]"),
    ("if a:\n      b\n    c\n    d", "If[<b>; c; d]"),
    ("def f():\n    a\nx\n    b\nc", "FunctionDef[a; <x>; b]; c"),
    ("if a:\n\tb\n        c\n\td", "If[b; <c>; d]"),
    ("if a:\n\tif b:\n\t\tc\n\t\td =\n\te", "If[If[c; <d =>]; e]"),
    # Headers
    ("if a ==\n    b\nelse:\n    c\nd", "<if a ==>; If[b | c]; d"),
    ("if f(a:\n    b\nd", "<if f(a:>; If[b]; d"),
    ("if a:\n  b\nelif\n  c\nelse:\n  d", "If[b | <elif>; If[c | d]]"),
    ("if a:\n  b\nelse\n  c\nd", "If[b | <else>; c]; d"),
    ("if a:\n  b\nelse:\nd", "If[b | <else:>]; d"),
    ("a\nelse:\n  b", "a; <else:>; If[b]"),
    ("for x in\n  b\n  break\nc", "<for x in>; While[b; break]; c"),
    ("with torch.no_grad(\n  b\nc", "<with torch.no_grad(\n  b>; c"),
    ("fro x in y:\n  b\nc", "<fro x in y:\n  b>; c"),
    ("def f(a,\n    b = 1\nc", "<def f(a,>; FunctionDef[b = 1]; c"),
    ("def f(\n    a b,\n):\n    b\nc", "<def f(\n    a b,\n):>; FunctionDef[b]; c"),
    ("def f(a,\n      b:\n    b\nc", "<def f(a,\n      b:>; FunctionDef[b]; c"),
    ("class A(nn.\n  def f(self): b", "<class A(nn.>; ClassDef[FunctionDef[b]]"),
    ("def f():\nc", "<def f():>; FunctionDef[pass]; c"),
    ("@a(\ndef f():\n  b", "<@a(>; FunctionDef[b]"),
    ("@a\nb", "<@a>; b"),
    ("try:\n  a\nb", "<try:>; If[a]; b"),
    ("try:\n  a\nexcept E e:\n  b", "Try[a | ExceptHandler[<except E e:>; b]]"),
    (
        "match a:\n  case 1 2:\n    b\n  case 3:\n    c",
        "Match[match_case[<case 1 2:>; b]; match_case[c]]",
    ),
    ("match = 1\nmatch(a)\nb =", "match = 1; match(a); <b =>"),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("text", "expected"), CASES)
def test_only_the_broken_part_is_skipped(text, expected, newline):
    source = Source("a.py", text.replace("\n", newline))
    assert outline(source) == expected.replace("\n", newline)


def test_a_broken_def_keeps_its_parameters_and_defines_nothing():
    skipped, function = Source("a.py", "def f(self, x, *rest\n    return x").parsed.tree.body
    assert skipped.binds == {"f"}
    assert function.name == UNKNOWN
    assert [argument.arg for argument in function.args.args] == ["self", "x", "rest"]


def test_a_block_ends_where_its_skipped_last_line_ends():
    source = Source("a.py", "def f():\n    if a:\n        b = g(1,\n            2\nc")
    assert source.span(source.parsed.tree.body[0]).text == source.text[:-2]


@pytest.mark.parametrize(
    ("text", "binds", "others"),
    [
        ("w = torch.randn(n, dtype=t", "w", "torch n dtype t"),
        ("a, (b, *c) = d = e +", "a b c d", "e"),
        ("w -= lr *", "w", "lr"),
        ("self.w = f'{}' x", "", "self x"),
        ("w[i] = ", "i", "w"),
        ("print 'a = b', c  # d = 1", "", "print c"),
        ("x == y y", "", "x y"),
        ("for i, j in pairs(", "i j", "pairs"),
        ("with f() as g h:\n    k = 1", "g k", "f h"),
        ("import a.b as c,", "a c", ""),
        ("del a, b c", "a b c", ""),
        ("f((n := 1) 2)", "n", "f"),
        ("\u00b5 = ", "\u03bc", ""),
    ],
)
def test_the_names_of_skipped_lines(text, binds, others):
    (skipped,) = Source("a.py", text).parsed.skipped
    assert skipped.binds == set(binds.split())
    assert skipped.mentions == set(binds.split() + others.split())
    assert not skipped.binds_anything


def test_a_broken_star_import_may_bind_anything():
    assert Source("a.py", "from a. import *").parsed.skipped[0].binds_anything


def test_describing_the_skipped_lines():
    assert Source("a.py", "a\nb =\nc\nd =\ne(\n  1\n").describe_skipped() == "lines 2, 4-6"
    assert Source("a.py", "a\nb =").describe_skipped() == "line 2"
    assert Source("a.py", "a").describe_skipped() == ""


@pytest.mark.parametrize("tail", ["", "\nb ="])
def test_python_has_no_warnings_to_print(tail):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        body = Source("a.py", "a = '\\d', 1if x else 2" + tail).parsed.tree.body
    assert isinstance(body[0], ast.Assign)
    assert not caught


@pytest.mark.parametrize("mistake", ["print 'x'", "y = f(", "y = 1)", "y = 'x", "if y"])
def test_a_thousand_mistakes_are_quick(mistake):
    function = dedent("""\
        def f{0}(a):
            b = g(a, {0})
            {1}
            c = [b, {0}]
            d = c
    """)
    source = Source("a.py", "".join(function.format(n, mistake) for n in range(1000)))
    start = time.process_time()
    assert [node.lineno for node in source.parsed.skipped] == list(range(3, 5000, 5))
    assert time.process_time() - start < 3


def test_if_the_repair_fails_everything_is_skipped(monkeypatch):
    monkeypatch.setattr(recovery, "repair", lambda text, *_: (text, []))
    source = Source("a.py", "# c\na = 1\nb =\n")
    assert outline(source) == "<a = 1\nb =>"
    assert source.parsed.skipped[0].binds == {"a", "b"}
