"""The command `torchleaf.params`, and hover on a model or an optimizer."""

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.editors.tools import MODEL
from tests.lsp.test_graph import texts

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def params(editor, uri):
    question = {"uri": uri, "position": {"line": 0, "character": 0}}
    command = types.ExecuteCommandParams("torchleaf.params", arguments=[question])
    return await editor.workspace_execute_command_async(command)


async def test_it_reads_the_unsaved_text_and_locates_each_cause(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", MODEL)
    answer = await params(editor, uri)
    assert answer["models"][0]["verdict"] == "2 will not learn (2 cut off), 2 learn"
    [cause] = [line for line in answer["lines"] if "cuts the graph" in str(line["parts"])]
    assert texts(editor, answer)[cause["node"]].endswith(".detach()")

    editor.replace(uri, ".detach()", "")
    assert (await params(editor, uri))["models"][0]["verdict"] == "all learn"


async def test_a_file_with_no_model_is_refused(editor, tmp_path):
    with pytest.raises(JsonRpcException, match="no model or optimised tensor"):
        await params(editor, editor.open(tmp_path / "a.py", "x = 1\n"))


@pytest.mark.parametrize(("place", "row"), [("net =", "<img"), ("solver.step", "net.<img")])
async def test_hover_gives_the_verdict(editor, kind, tmp_path, place, row):
    contents = (await editor.hover(editor.open(tmp_path / "a.py", MODEL), place)).contents
    assert "2 will not learn (2 cut off), 2 learn" in contents.value
    assert f"- `{row} src=x>`: cut off; line 6: `.detach` cuts the graph" in contents.value
    assert contents.value.startswith("**`" if kind == "rich" else "`")


APART = """\
import torch
net = torch.nn.Linear(2, 1)
def train():
    solver = torch.optim.SGD([net.weight])
    net(torch.ones(2)).sum().backward()
    solver.step()
def other():
    spare = torch.nn.Linear(2, 1).requires_grad_(False)
    return spare
"""


async def test_hover_surveys_the_code_that_trains_and_the_code_that_it_is_in(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", APART)
    for place, verdict in [("net =", "1 in no optimizer"), ("spare =", "frozen")] * 2:
        assert verdict in (await editor.hover(uri, place)).contents.value
