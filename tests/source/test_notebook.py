import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchleaf.source.errors import SourceError
from torchleaf.source.ipynb import read_notebook, write_notebook
from torchleaf.source.notebook import Notebook
from torchleaf.source.parsing import Skipped
from torchleaf.source.text import Edit, Position, Source

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def kept(source):
    body = source.parsed.tree.body
    return [source.span(node).text for node in body if not isinstance(node, Skipped)]


def test_positions_count_all_cells_and_lines_within_a_cell():
    notebook = Notebook("a.ipynb", [None, "a = 1\nb = 2", "", None, "é = c\n"])
    assert notebook.text == "a = 1\nb = 2\n\né = c\n\n"
    span = notebook.span(notebook.parsed.tree.body[2].value)
    assert span.position == Position(1, 5, 5)
    assert notebook.offset(span.position) == span.start
    assert notebook.locate(span.start) == (5, 4)
    assert notebook.offset(Position(9, 1, 2)) == len("a = 1\nb = 2")


def test_edits_go_to_their_cells():
    notebook = Notebook("a.ipynb", ["a\nb", None, "c"])
    assert notebook.locate_edit(Edit(4, 5, "d")) == (3, Edit(0, 1, "d"))
    assert notebook.edited([Edit(2, 4, "x\n"), Edit(6, 6, "y")]).cells == ("a\nx", None, "c\ny")
    with pytest.raises(ValueError, match="one cell"):
        notebook.edited([Edit(2, 5, "")])


@pytest.mark.parametrize("broken", ["x = '''", "f(", "if a:", "@a", "a \\", "else:\n  pass"])
def test_a_broken_cell_leaves_the_others_alone(broken):
    notebook = Notebook("a.ipynb", ["if a: b", broken, "  c = ''')'''", "def f(): pass"])
    assert kept(notebook)[0] == "if a: b"
    assert kept(notebook)[-2:] == ["c = ''')'''", "def f(): pass"]
    assert notebook.describe_skipped() == "cell 2, line 1"


@pytest.mark.parametrize("script", [False, True])
@pytest.mark.parametrize(
    ("cell", "statements"),
    [
        ("%matplotlib inline\na", ["a"]),
        ("!echo don't (\na\n!echo )", ["a"]),
        ("!pip install \\\n   torch\na", ["a"]),
        ("pip install torch", []),
        ("if a:\n    !ls\nb", ["if a:\n    !ls", "b"]),
        ("%time a = f(1,\n  2)", ["a = f(1,\n  2)"]),
        ("for i in a:\n    %time f(i)\n    b", ["for i in a:\n    %time f(i)\n    b"]),
        ("a = %time f()", ["a = %time f()"]),
        ("%timeit -n 3 f()", []),
        ("%%time\na\nb", ["a", "b"]),
        ("%%writefile a.py\nimport a\n'''", []),
        ("\n%%bash\nls\nif [ a ]; then", []),
        ("torch.randn?\n??a\na.b??  # help", []),
        ("await a", ["await a"]),
        ("a = (b\n  % c\n  != d)\n!ls", ["a = (b\n  % c\n  != d)"]),
    ],
)
def test_ipython_syntax_is_no_mistake(cell, statements, script):
    source = Source("a.py", f"# %%\n{cell}\n# %%\nz") if script else Notebook("a", [cell, "z"])
    assert kept(source) == [*statements, "z"]
    assert source.parsed.skipped == ()


def test_a_leading_space_is_taken_off():
    notebook = Notebook("a.ipynb", [" a\n if b:\n     c\nd"])
    assert kept(notebook) == ["a", "if b:\n     c", "d"]
    assert notebook.parsed.skipped == ()


@pytest.mark.parametrize(
    ("cell", "binds", "mentions", "anything"),
    [
        ("x, y = !ls torch", "x y", "x y", False),
        ("x = %env HOME", "x", "x", False),
        ("%pip install torch", "", "", False),
        ("%timeit y = loss.backward()", "", "y loss", False),
        ("%%capture --no-stderr out", "out", "out", False),
        ("%%bash --out text\nw=1", "text", "text", False),
        ("%run ./setup.py", "", "", True),
        ("%store -r x y", "x y", "x y", False),
        ("%store -r", "", "", True),
        ("%store x", "", "", False),
        ("%reset -f out", "", "", False),
        ("%reset -f", "", "", True),
    ],
)
def test_what_a_magic_may_do(cell, binds, mentions, anything):
    (node,) = Notebook("a.ipynb", [cell]).parsed.tree.body
    assert (node.binds, node.mentions) == (set(binds.split()), set(mentions.split()))
    assert node.binds_anything == anything


def document(*sources, **metadata):
    cells = [{"cell_type": "code", "outputs": [{"source": "é"}], "source": s} for s in sources]
    return {"cells": [{"cell_type": "markdown", "source": "# é"}, *cells], "metadata": metadata}


@pytest.mark.parametrize(
    "metadata", [{"kernelspec": {"language": "R"}}, {"language_info": {"name": "julia"}}]
)
def test_another_language_has_no_code(metadata):
    notebook = read_notebook("a.ipynb", json.dumps(document("x <- 1", **metadata)))
    assert notebook.cells == (None, None)
    assert notebook.parsed.tree.body == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"cells": [{"cell_type": "co', "truncated"),
        ('{"cells": [\n', "truncated"),
        ('{\n<<<<<<< HEAD\n"cells": []}', "broken on line 2"),
        ("[]", "no list of cells"),
        ('{"worksheets": []}', "older than version 4"),
        ('{"cells": [1]}', "cell 1 is not an object"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 is not text"),
        pytest.param("[" * 100_000, "limits", id="deep"),
        pytest.param(json.dumps(document("#" * 6_000_000)), "5 MB", id="large"),
    ],
)
def test_a_bad_notebook_is_refused(text, message):
    with pytest.raises(SourceError, match=message):
        read_notebook("a.ipynb", text)


LAYOUTS = [
    {"indent": 1, "ensure_ascii": False},
    {"indent": "\t"},
    {"separators": (",", ":")},
]
CELL_TEXT = st.text('ab =()"\\\n\r\té😀%!', max_size=20)


@SEEDED
@given(st.lists(CELL_TEXT, min_size=1, max_size=4), st.sampled_from(LAYOUTS), st.data())
def test_writing_changes_one_source_and_keeps_the_layout(cells, layout, data):
    as_lines = data.draw(st.booleans())

    def dump(cells):
        lines = [[line + "\n" for line in cell.split("\n")] for cell in cells]
        sources = lines if as_lines else ["".join(cell) for cell in lines]
        return json.dumps(document(*sources), **layout).replace("\n", "\r\n")

    text = dump(cells)
    old = read_notebook("a.ipynb", text)
    index = data.draw(st.integers(0, len(cells) - 1))
    span = old.cell_span(index + 2)
    cells[index] = data.draw(CELL_TEXT)
    new = old.edited([Edit(span.start, span.end - 1, cells[index])])
    assert write_notebook(text, old, new) == dump(cells)


def test_untouched_lines_keep_their_spelling():
    text = r'{"cells": [{"source": [ "a = \"\u003c\/\"\n", "b" ], "cell_type": "code"}]}'
    old = read_notebook("a.ipynb", text)
    new = old.edited([Edit(len(old.text) - 2, len(old.text) - 1, "é")])
    assert write_notebook(text, old, new) == text.replace('"b"', '"é"')


@SEEDED
@given(st.data())
def test_damaged_json_is_read_or_refused(data):
    text = json.dumps(document(["a = 1\n", "b"], "c", kernelspec={"language": "python"}))
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 12))
    damaged = text[:start] + data.draw(st.sampled_from(["", "1", '"', "null", "[]"])) + text[end:]
    try:
        assert isinstance(read_notebook("a.ipynb", damaged).parsed.tree, ast.Module)
    except SourceError as error:
        assert str(error).startswith("not a valid notebook: ")


@SEEDED
@given(st.lists(st.none() | CELL_TEXT, max_size=4))
def test_any_cells_leave_the_last_one_in_its_place(cells):
    notebook = Notebook("a.ipynb", [*cells, "last = 1"])
    span = notebook.span(notebook.parsed.tree.body[-1])
    assert (span.text, span.position) == ("last = 1", Position(1, 1, len(cells) + 1))
