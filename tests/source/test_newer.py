"""The syntax of newer Pythons is read on every Python, with each node in its place."""

import ast
import subprocess
import sys
import time

import pytest

from tests.support import alarms, fixed, program
from torchleaf.source.errors import SourceError
from torchleaf.source.notebook import Notebook
from torchleaf.source.suppressions import find_suppressions
from torchleaf.source.text import Source

# Each has a call `g(é)`, which must be found where it stands.
VALID = [
    'with open(f"{cfg["dir"]}/é{g(é)}") as file:\n    pass',
    'x = f"{d["#"]} {d["("]} {g(é)}"',
    "x = f\"{'\\n'.join(g(é))}\"",
    "x = f\"{g(é).split('\\\\')!r:>{n}} {{}}\"",
    'x = f"{f"{f"{f"{f"{f"{g(é)}"}"}"}"}"}"',
    'x = f"{\n  a  # it\'s "a" }\n  + g(é)\n}"',
    'x = f"{a:{d["w"]}.{g(é)}f} {d["a"] = } {d["a"] != 1!s :>3}"',
    'x = ("é"  # why\n     f"{d["a"]}"\n     rf\'\\{g(é)}\\N{a}\' "z")',
    'x = f"\\N{BULLET}{d["a"]}\\"{g(é)}"',
    'x = f"""{d["""a"""]}"\n{g(é)}"""',
    'if f"{d["a"]}": g(é)\nelse: pass',
    '@h(f"{d["a"]}", g(é))\ndef f(): pass',
    'x = t"é{g(é)!r:>{w}}" Rt"\\d"',
    "def f[T: (int, str), *Ts, **P](x=g(é)) -> T: pass",
    "async def f[\n    T = int,  # é\n    *Ts = *tuple[int],\n](x): g(é)",
    "class A[T](g(é)):\n    def f[U](self): pass",
    "class A[T]: g(é)",
    "if a:\n    type X[T] = list[T]\n    g(é)",
    "type X = int; type Y[\n  T\n] = g(é)",
    "try: pass\nexcept* (A, g(é)) as e: pass\nexcept *B: pass",
    "try: pass\nexcept A, g(é): pass",
    "try: pass\nexcept* A, B,: g(é)",
    "x[*a, 0] = y[*g(é)]",
    "def f(*args: *Ts): g(é)",
    "lazy import a\nlazy from b import c\ng(é)",
    "x = [*g(é) for a in b], {**a for a in b}, h(*a for a in b)",
]
INVALID = [
    'x = f"{d["a"]"',
    'x = f"{d["a"]}}"',
    'x = f"{d["a"] +}"',
    'x = f"{d["a"]!z}"',
    'x = f"{d["a"]}{}"',
    'x = f"{d["a"]}" b"c"',
    'print f"{d["a"]}"',
    'f"{d["a"]}" = 1',
    "def f[](): pass",
    "def f[1](): pass",
    "type X",
    "type X.y = 1",
    "x: type y = 1",
    "try: pass\nexcept A, B as e: pass",
    "lazy x",
    "x = a[**b]",
]


@pytest.mark.parametrize("text", VALID)
def test_it_is_read_with_every_node_in_its_place(text):
    whole = f"a = 1\n{text}\nz = 2\n"
    for source, mistakes in [
        (Source("a.py", whole), 0),
        (Source("a.py", whole.replace("\n", "\r\n") + "half = "), 1),
        (Notebook("a.ipynb", ["!ls", f"%%time\n{whole}"]), 0),
    ]:
        tree, skipped = source.parsed
        assert len(skipped) == mistakes
        calls = [source.span(node).text for node in ast.walk(tree) if isinstance(node, ast.Call)]
        assert "g(é)" in calls
        assert source.span(tree.body[-1 - mistakes]).text == "z = 2"


@pytest.mark.parametrize("text", VALID)
def test_its_tree_can_be_written_out_for_the_probe(text):
    written = ast.unparse(Source("a.py", text).parsed.tree)
    assert "g(é)" in written
    compile(written, "a.py", "exec")


@pytest.mark.parametrize("text", INVALID)
def test_what_no_python_takes_is_still_skipped(text):
    source = Source("a.py", f"{text}\nz = 2")
    assert len(source.parsed.skipped) == 1
    assert source.span(source.parsed.tree.body[-1]).text == "z = 2"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('f"{d["a"]}{{\\t{d["a"]:>{d["a"]}}"', "3{\t  3"),
        ('"é" f"{d["a"] = }" rf"\\n{"b"!r}"', "éd[\"a\"] = 3\\n'b'"),
        ('f"{{{"\\\\".join("ab")!r:>{d["a"] + 4}}"', "{ 'a\\\\b'"),
        ("[*a for a in ([1], [2, 3])]", [1, 2, 3]),
        ("{**a for a in (d, {1: 2})}", {"a": 3, 1: 2}),
        ('{("a",): 1}[*d]', 1),
    ],
)
def test_it_keeps_its_meaning(text, value):
    (statement,) = Source("a.py", f"x = {text}").parsed.tree.body
    assert eval(ast.unparse(statement.value), {"d": {"a": 3}}) == value


def test_a_type_statement_starts_at_its_keyword():
    source = Source("a.py", "if a:\n    type X[T] = int")
    assert source.span(source.parsed.tree.body[0].body[0]).text == "type X[T] = int"


@pytest.mark.parametrize(
    "header",
    [
        'with open(f"{cfg["dir"]}/log") as log:',
        "def train[T](cfg: T):",
        "try: import missing\nexcept* ImportError:",
        "try: import missing\nexcept ImportError, OSError:",
        'if log(t"{cfg}"):',
    ],
)
def test_a_mistake_under_it_is_found_and_fixed(header):
    text = program(
        f"{header}\n"
        '    w = torch.ones(len(f"{cfg["n"]}"), requires_grad=True).to(device)\n'
        "    (w * w).sum().backward()\n"
        "    w.data -= w.grad\n"
    )
    assert [finding.rule for finding in alarms(text)] == ["non-leaf-grad"]
    after = fixed(text, unsafe=True)
    assert 'torch.ones(len(f"{cfg["n"]}"), device=device, requires_grad=True)\n' in after
    assert header in after


def test_a_mistake_inside_a_field_is_found():
    text = program("""
        w = torch.ones(3, requires_grad=True) * 2
        w.sum().backward()
        print(f"{names["w"]}: {w.grad.norm()}")
    """)
    [finding] = alarms(text)
    assert "w.grad" in [place.text for place in finding.places]


def test_a_hash_in_a_field_starts_no_comment():
    text = 'f"{d["# torchleaf: ignore-file"]}"  # torchleaf: ignore[a]'
    assert [comment.rules for comment in find_suppressions(Source("a.py", text))] == [("a",)]


@pytest.mark.parametrize(
    "text",
    [
        'x = f"{a\n' * 3000,
        "x = [" + 'f"é{d["a"]}", ' * 3000 + "]",
        'x = f"' + '{d["é"]}' * 3000 + '"',
    ],
    ids=["unclosed", "strings", "fields"],
)
def test_many_strings_take_little_time(text):
    start = time.process_time()
    assert Source("a.py", text).parsed.tree.body
    assert time.process_time() - start < 5


def test_deep_nesting_is_refused():
    with pytest.raises(SourceError, match="200 levels"):
        _ = Source("a.py", "x = " + "a[*" * 400 + "a" + "]" * 400).parsed


def test_reading_it_does_not_import_libcst():
    code = (
        "import sys; from torchleaf.source.text import Source;"
        "print(Source('a.py', 'type X = t\"{a}\"').parsed.skipped, 'libcst' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "() False\n"
