"""`observe` in the language server."""

import sys

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.lsp.editor import Editor

SCRIPT = """\
import sys, torch
from part import squash
w = torch.ones(int(sys.argv[1]), requires_grad=True)
hidden = w * 2
squash(hidden).sum().backward()
w.data -= w.grad + 1
"""


async def observe(editor, uri, **more):
    params = types.ExecuteCommandParams("torchleaf.observe", [{"uri": uri, **more}])
    return await editor.workspace_execute_command_async(params)


async def test_findings_and_shapes_stay_until_the_code_changes(tmp_path):
    editor = await Editor().start({}, initialization_options={"python": sys.executable})
    (tmp_path / "part.py").write_text(part := "def squash(x):\n    return x.round()\n")
    uri = editor.open(tmp_path / "train.py", SCRIPT)
    with pytest.raises(JsonRpcException, match="save the file first"):
        await observe(editor, uri, args=[])
    for wrong in ({"args": [[]]}, {"args": "'"}, {"steps": 0}, {"backend": "tpu"}):
        with pytest.raises(JsonRpcException, match=r"must be|cannot read"):
            await observe(editor, uri, **wrong)
    (tmp_path / "train.py").write_text(SCRIPT)
    answer = await observe(editor, uri, args=["7"], backend="cpu")
    assert answer["models"][0]["parameters"][0]["gradient"] == "zero"
    other = (tmp_path / "part.py").as_uri()
    await editor.shown(other, "zero-gradient")
    assert editor.open(tmp_path / "part.py", part) == other
    for document, place in ((uri, "hidden ="), (uri, "squash(h"), (other, "x.round")):
        hover = await editor.hover(document, place)
        assert (hover is not None and "shape `[7]`" in hover.contents.value) == (
            place != "squash(h"
        )
    await editor.shown(other, "zero-gradient")
    editor.replace(uri, "w * 2", "w * 3")
    await editor.cleared(other)
    assert "Observed" not in (await editor.hover(uri, "hidden =")).contents.value
    await editor.quit()


async def test_the_report_says_what_to_do(tmp_path):
    editor = await Editor().start({}, initialization_options={"python": sys.executable})

    async def report(name, script, args=()):
        (tmp_path / name).write_text(script)
        uri = editor.open(tmp_path / name, script)
        lines = (await observe(editor, uri, args=list(args), backend="cpu"))["lines"]
        return "\n".join("".join(text for text, _ in line["parts"]) for line in lines)

    text = await report("lacks.py", "import no_such_package\n")
    assert sys.executable in text and "`torchleaf.python`" in text
    text = await report("parses.py", "import argparse\nargparse.ArgumentParser().parse_args()", "x")
    assert text.index("error: unrecognized arguments: x") < text.index("Traceback")
    (tmp_path / "part.py").write_text("def squash(x):\n    return x.round()\n")
    editor.open(tmp_path / "part.py", "def squash(x):\n    return x\n")
    text = await report("train.py", SCRIPT, "7")
    assert "`part.py` has unsaved changes" in text and text.count("unsaved") == 1
    await editor.quit()


async def test_it_needs_trust(tmp_path):
    options = {"python": sys.executable, "trusted": False}
    editor = await Editor().start({}, initialization_options=options)
    (tmp_path / "train.py").write_text(text := "open('ran', 'w')")
    with pytest.raises(JsonRpcException, match="not trusted"):
        await observe(editor, editor.open(tmp_path / "train.py", text), args=[])
    assert not (tmp_path / "ran").exists()
    await editor.quit()
