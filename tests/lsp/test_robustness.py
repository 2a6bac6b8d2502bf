"""Bad requests, slow work and internal errors."""

import asyncio
import os
import shlex
import shutil
import signal
import sys

import pytest
import pytest_asyncio
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.lsp.editor import BUG, CLEAN, NEEDS_JEDI, PATIENCE, SERVE, Editor, install_trainer
from tests.lsp.processes import children_of, needs_proc, wait_for_end

pytestmark = pytest.mark.asyncio(loop_scope="session")

START = {"line": 0, "character": 0}
ANYWHERE = {"textDocument": {"uri": "a"}, "range": {"start": START, "end": START}}
# A text with "# crash" cannot be analysed. These wait for the text's file to appear:
# "# hold" in its analysis, which cannot be interrupted, and "# spin" in one that can;
# "# slow types" in its analysis once jedi has answered; "# slow fixes" in the check of a fix.
# Those that can be interrupted also wait while there is a file with ".forever" after that name.
RIGGED = f"""
import os, time
from torchleaf.lsp import analyst
from torchleaf.check.report import Report

def spin(source, resolver):
    while not os.path.exists(source.path) or os.path.exists(source.path + ".forever"):
        open(source.path + ".spinning", "w").close()
        resolver.interrupt()
        time.sleep(0.01)

def examine(source, settings, resolver, real=analyst.examine, **more):
    with open(source.path + ".analyses", "a") as record:
        print(len(source.text), file=record)
    while "# hold" in source.text and not os.path.exists(source.path):
        time.sleep(0.01)
    is_typed = "# slow types" in source.text and resolver.installed("trainer.batch")
    if is_typed or "# spin" in source.text:
        spin(source, resolver)
    return 1 / 0 if "# crash" in source.text else real(source, settings, resolver, **more)

def again(report, source, *more, real=Report.again):
    if "# slow fixes" in source.text:
        spin(source, report.resolver)
    return real(report, source, *more)

analyst.examine, Report.again = examine, again
{SERVE}
"""


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def rigged():
    editor = await Editor().start({}, RIGGED)
    yield editor
    await editor.quit()


def analyses(path):
    return [int(size) for size in path.with_suffix(".py.analyses").read_text().split()]


async def round_trip(editor):
    """The server answers this without the worker, after all that was sent before."""
    await editor.hints("file:///none.py")


async def eventually(check):
    async def wait():
        while not await check():
            await asyncio.sleep(0.02)

    await soon(wait())


def spinning(path):
    return eventually(lambda: asyncio.to_thread(path.with_suffix(".py.spinning").exists))


def soon(work):
    return asyncio.wait_for(work, PATIENCE)


async def test_only_its_own_features_are_offered(editor):
    offered = editor.offered
    assert offered.hover_provider and offered.inlay_hint_provider and offered.notebook_document_sync
    assert not (offered.completion_provider or offered.definition_provider)
    assert all(one.startswith("torchleaf.") for one in offered.execute_command_provider.commands)


async def test_closed_and_unknown_documents(editor, tmp_path):
    (tmp_path / "unknown.py").write_text(BUG)
    closed = editor.open(tmp_path / "closed.py", BUG)
    editor.close(closed)
    for uri in (closed, (tmp_path / "unknown.py").as_uri(), "file://[", ""):
        editor.rewrite(uri, BUG)
        assert await editor.hover(uri, "w =") is None
        assert await editor.hints(uri) == []
        assert await editor.actions(uri, "randn") == []
        editor.close(uri)


async def test_an_open_file_outlives_its_folder(editor, tmp_path):
    path = tmp_path / "gone" / "a.py"
    path.parent.mkdir()
    path.write_text(BUG)
    uri = editor.open(path, CLEAN)
    assert await editor.shown(uri) == []
    shutil.rmtree(path.parent)
    editor.changed_on_disk(path.parent)
    editor.rewrite(uri, BUG)
    await editor.shown(uri, "non-leaf-grad")
    assert await editor.hover(uri, "w =") and await editor.actions(uri, "randn")


@needs_proc
@pytest.mark.parametrize("kind", ["plain"])
async def test_jedis_process_is_replaced_when_it_dies(editor, tmp_path):
    editor.configure(python=install_trainer(tmp_path))
    uri = editor.open(tmp_path / "a.py", NEEDS_JEDI)
    await editor.shown(uri, "discarded-move")
    [child] = children_of(editor.process_id)
    os.kill(child, signal.SIGKILL)
    assert wait_for_end(child)
    editor.replace(uri, "batch", "other")
    await editor.shown(uri, "discarded-move")
    assert child not in children_of(editor.process_id)


async def test_jedi_starts_though_the_working_folder_was_deleted(tmp_path):
    (tmp_path / "gone").mkdir()
    leave = f"import os; os.chdir({str(tmp_path / 'gone')!r}); {SERVE}"
    editor = await Editor().start({}, leave)
    try:
        (tmp_path / "gone").rmdir()
        editor.configure(python=install_trainer(tmp_path / "env"))
        await editor.shown(editor.open(tmp_path / "a.py", NEEDS_JEDI), "discarded-move")
        assert not editor.messages and not editor.log_messages
    finally:
        await editor.quit()


async def test_jedi_is_tried_again_after_dying_twice(tmp_path):
    dying = f"""
import os, sys
from torchleaf.children import Child
from torchleaf.project.inference import process
def start(real=process._start):
    is_mended = os.path.exists({str(tmp_path / "mended")!r})
    return real() if is_mended else Child([sys.executable, "-S", "-c", ""])
process._start = start
{SERVE}"""
    editor = await Editor().start({}, dying)
    try:
        editor.configure(python=install_trainer(tmp_path))
        uri = editor.open(tmp_path / "a.py", NEEDS_JEDI)
        await editor.until(lambda: editor.messages)
        assert "jedi's process" in editor.messages[0].message
        (tmp_path / "mended").touch()
        await editor.shown(uri, "discarded-move")
    finally:
        await editor.quit()


@pytest.mark.parametrize("kind", ["plain"])
async def test_a_probe_whose_process_dies_gets_an_answer(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)
    editor.configure(probe={"launcher": shlex.join([sys.executable, "-c", "exit(3)"])})
    place = {"uri": uri, "position": {"line": 2, "character": 0}}
    for _ in range(2):  # The second must not wait for the first's turn to end.
        with pytest.raises(JsonRpcException) as raised:
            await editor.ask(
                "workspace/executeCommand", {"command": "torchleaf.probe", "arguments": [place]}
            )
        assert raised.value.code == types.LSPErrorCodes.RequestFailed
    assert await editor.hover(uri, "w =")


@pytest.mark.parametrize("place", [(2, 500), (500, 0), (2**31 - 1, 2**31 - 1)])
async def test_positions_past_the_end(editor, tmp_path, place):
    uri, position = editor.open(tmp_path / "a.py", CLEAN), types.Position(*place)
    assert await editor.hover(uri, position) is None
    assert await editor.hints(uri, types.Range(position, position)) == []
    assert await editor.actions(uri, position) == []


@pytest.mark.parametrize("kind", ["plain"])
@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("textDocument/hover", None, -32602),
        ("textDocument/hover", {"textDocument": {"uri": "a"}}, -32602),
        ("textDocument/hover", {"textDocument": 3, "position": {"line": -1}}, -32602),
        ("textDocument/codeAction", [], -32602),
        (
            "textDocument/codeAction",
            {**ANYWHERE, "context": {"diagnostics": [], "only": [1]}},
            -32602,
        ),
        ("codeAction/resolve", {"title": "", "kind": "source.fixAll.torchleaf", "data": 1}, -32602),
        ("workspace/executeCommand", {"command": "torchleaf.nothing"}, -32602),
        ("workspace/symbol", {"query": ""}, -32601),
        ("torchleaf/nothing", {}, -32601),
        ("initialize", {"capabilities": {}}, -32600),
    ],
)
async def test_a_bad_request_gets_its_error(editor, tmp_path, method, params, code):
    with pytest.raises(JsonRpcException) as raised:
        await editor.ask(method, params)
    assert raised.value.code == code
    await editor.shown(editor.open(tmp_path / "a.py", BUG), "non-leaf-grad")


async def test_one_analysis_serves_every_feature(rigged, tmp_path):
    uri = rigged.open(tmp_path / "a.py", BUG)
    assert await rigged.hover(uri, "w =") and await rigged.hints(uri) and await rigged.shown(uri)
    assert analyses(tmp_path / "a.py") == [len(BUG)]


async def test_a_type_that_only_hover_needs_starts_no_analysis(rigged, tmp_path):
    text = 'def f(x):\n    """:type x: torch.Tensor"""\n    return x\n\nimport torch\n'
    uri = rigged.open(tmp_path / "a.py", text)
    await eventually(lambda: rigged.hover(uri, text.index("x\n")))
    await rigged.actions(uri)  # It waits for every analysis that is due.
    assert analyses(tmp_path / "a.py") == [len(text)]


async def test_superseded_work_is_dropped_and_never_answered(rigged, tmp_path):
    path = tmp_path / "a.py"
    uri = rigged.open(path, BUG + "# hold\n")
    old = asyncio.gather(rigged.hover(uri, "w ="), rigged.hints(uri), rigged.actions(uri, "randn"))
    await asyncio.sleep(0)
    for _ in range(20):
        rigged.splice(uri, 0, 0, "\n")
    await round_trip(rigged)
    path.touch()
    assert await old == [None, [], []]
    await rigged.shown(uri, "non-leaf-grad")
    assert [one.version for one in rigged.published if one.uri == uri] == [21]
    assert len(analyses(path)) <= 2


async def test_an_edit_stops_the_analysis_of_the_old_text(rigged, tmp_path):
    uri = rigged.open(tmp_path / "a.py", CLEAN + "# spin\n")
    old = asyncio.ensure_future(rigged.hover(uri, "w ="))
    await spinning(tmp_path / "a.py")
    rigged.rewrite(uri, BUG)
    await rigged.shown(uri, "non-leaf-grad")
    assert await old is None


async def test_another_documents_analysis_gives_way_and_is_done_later(rigged, tmp_path):
    slow = rigged.open(tmp_path / "slow.py", BUG + "# spin\n")
    await spinning(tmp_path / "slow.py")
    uri = rigged.open(tmp_path / "a.py", BUG)
    await rigged.shown(uri, "non-leaf-grad")
    assert await soon(rigged.hover(uri, "w ="))
    (tmp_path / "slow.py").touch()
    await rigged.shown(slow, "non-leaf-grad")


async def test_checking_a_fix_gives_way_and_is_done_later(rigged, tmp_path):
    uri = rigged.open(tmp_path / "a.py", BUG + "# slow fixes\n")
    actions = asyncio.ensure_future(rigged.actions(uri, "randn"))
    await spinning(tmp_path / "a.py")
    assert await soon(rigged.hover(uri, "w ="))
    await rigged.shown(rigged.open(tmp_path / "b.py", BUG), "non-leaf-grad")
    (tmp_path / "a.py").touch()
    assert await actions == await rigged.actions(uri, "randn") != []


async def test_hover_answers_from_what_is_known_while_new_types_are_taken_in(rigged, tmp_path):
    install_trainer(tmp_path)
    uri = rigged.open(tmp_path / "a.py", NEEDS_JEDI + CLEAN + "# slow types\n")
    await spinning(tmp_path / "a.py")
    assert await soon(rigged.hover(uri, "w ="))
    (tmp_path / "a.py").touch()
    await rigged.shown(uri, "discarded-move")


async def test_a_cancelled_request_is_answered_while_the_worker_is_busy(rigged, tmp_path):
    uri = rigged.open(tmp_path / "a.py", BUG + "# hold\n")
    params = rigged.action_params(uri, "randn")
    answer = rigged.protocol.send_request(types.TEXT_DOCUMENT_CODE_ACTION, params, msg_id="slow")
    rigged.cancel_request(types.CancelParams("slow"))
    with pytest.raises(JsonRpcException) as raised:
        await asyncio.wrap_future(answer)
    (tmp_path / "a.py").touch()
    assert raised.value.code == types.LSPErrorCodes.RequestCancelled
    assert await rigged.actions(uri, "randn")


async def test_cancelling_ends_the_check_of_a_fix(rigged, tmp_path):
    uri = rigged.open(tmp_path / "a.py", BUG + "# slow fixes\n")
    other = rigged.open(tmp_path / "b.py", BUG)
    await rigged.shown(uri)
    params = rigged.action_params(uri, "randn")
    answer = rigged.protocol.send_request(types.TEXT_DOCUMENT_CODE_ACTION, params, msg_id="fix")
    await spinning(tmp_path / "a.py")
    queued = asyncio.ensure_future(rigged.actions(other, "randn"))
    await round_trip(rigged)
    rigged.cancel_request(types.CancelParams("fix"))
    with pytest.raises(JsonRpcException, match="cancel"):
        await asyncio.wrap_future(answer)
    assert await soon(queued)


async def test_an_internal_error_is_logged_once_and_contained(rigged, tmp_path):
    uri = rigged.open(tmp_path / "a.py", BUG + "# crash\n")
    assert await rigged.shown(uri) == []
    rigged.splice(uri, 0, 0, "\n")
    assert await rigged.hover(uri, "w =") is None
    await rigged.shown(rigged.open(tmp_path / "b.py", BUG), "non-leaf-grad")
    rigged.replace(uri, "# crash", "")
    await rigged.shown(uri, "non-leaf-grad")
    [logged] = rigged.log_messages
    assert "a.py: internal error" in logged.message and "ZeroDivisionError" in logged.message
