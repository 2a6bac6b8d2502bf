"""The probe in the language server."""

import asyncio
import sys

import pytest
import pytest_asyncio
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.lsp.editor import BUG, Editor
from tests.probe.probing import Hanging, eventually, has_ended

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROBE, VERIFY = "torchleaf.probe", "torchleaf.verifyFix"


async def started(**options):
    settings = {"python": sys.executable, "probe": {"backend": "simulated", "timeout": 120}}
    return await Editor().start({}, initialization_options={**settings, **options})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def editor():
    running = await started()
    yield running
    await running.quit()


def params(editor, command, uri, place, token=None, **more):
    position = editor.position(uri, place)
    where = {"uri": uri, "position": {"line": position.line, "character": position.character}}
    return types.ExecuteCommandParams(command, [{**where, **more}], token)


async def execute(editor, *arguments, **more):
    return await editor.workspace_execute_command_async(params(editor, *arguments, **more))


async def hovered(editor, uri, place):
    return (await editor.hover(uri, place)).contents.value


async def commands(editor, uri, place):
    return [one for one in await editor.actions(uri, place) if isinstance(one, types.Command)]


async def test_the_result_stays_in_the_hover_until_its_code_changes(editor, tmp_path):
    uri = editor.open(tmp_path / "unsaved.py", BUG)
    offered = await commands(editor, uri, "w =")
    assert [one.command for one in offered] == [PROBE]
    assert "observed" not in await hovered(editor, uri, "w =")
    asked = types.ExecuteCommandParams(PROBE, offered[0].arguments)
    answer = await editor.workspace_execute_command_async(asked)
    assert (answer["status"], answer["tensor"]["has_grad"]) == ("observed", False)
    assert answer["python"] == sys.executable and sys.executable in answer["notes"][-1]
    assert sys.executable in await hovered(editor, uri, "w =")
    editor.replace(uri, "import torch\n", "import torch\nunrelated = 1\n")
    for place in ("w =", "w.grad"):
        assert "observed on cuda:0" in await hovered(editor, uri, place)
    editor.replace(uri, "(w * w)", "(w + w)")
    assert "observed" not in await hovered(editor, uri, "w =")


@pytest.mark.parametrize("place", ["randn", "w.grad"])
async def test_verify_fix(editor, tmp_path, place):
    uri = editor.open(tmp_path / "a.py", BUG)
    menu = [one.title for one in await editor.actions(uri, place) if getattr(one, "edit", None)]
    offered = await commands(editor, uri, place)
    assert [one.command for one in offered] == [PROBE, VERIFY, VERIFY]
    assert [one.arguments[0]["fix"] for one in offered[1:]] == menu[:2]
    assert [one.title for one in offered[1:]] == [f"Verify with torch: {fix}" for fix in menu[:2]]
    assert (await execute(editor, VERIFY, uri, place, fix=menu[1]))["fix"] == menu[1]
    answer = await execute(editor, VERIFY, uri, place)
    assert answer["fix"] == menu[0]
    grads = [answer[when]["tensor"]["has_grad"] for when in ("before", "after")]
    assert grads == [False, True] and answer["fix"] and answer["summary"].startswith("Before")


async def test_a_menu_opened_beside_the_underline_has_its_fixes(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)

    async def titles(place, trigger):
        asked = editor.action_params(uri, place)
        asked.context.trigger_kind = trigger
        return [one.title for one in await editor.text_document_code_action_async(asked)]

    invoked, automatic = types.CodeActionTriggerKind
    beside, on_it = [set(await titles(place, invoked)) for place in ("w =", "randn")]
    assert len(beside) == len(on_it) and beside - on_it == {"Probe `w` with torch"}
    assert await titles("w =", automatic) == ["Probe `w` with torch"]
    assert await titles("import", invoked) == []


async def test_arguments_are_asked_for_and_named(editor, tmp_path):
    program = "import sys, torch\nw = torch.ones(int(sys.argv[2]), requires_grad=True)\n"
    uri = editor.open(tmp_path / "a.py", program)
    answer = await execute(editor, PROBE, uri, "w =")
    assert "setting `torchleaf.probe.args`" in answer["summary"] and "--" not in answer["summary"]
    for args in ("'a b' 5", ["a b", 5]):
        answer = await execute(editor, PROBE, uri, "w =", args=args)
        assert answer["tensor"]["shape"] == [5]
        assert "The script's arguments were `'a b' 5`." in answer["notes"]


async def test_a_limit_names_its_setting(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", Hanging().program)
    answer = await execute(editor, PROBE, uri, "w =", timeout=1)
    assert answer["reason"].endswith("limit of 1 s (the setting `torchleaf.probe.timeout`)")


@pytest.mark.skipif(sys.platform == "win32", reason="the interpreter is a shell script")
@pytest.mark.parametrize("command", [PROBE, "torchleaf.observe"])
async def test_a_python_that_fails_names_its_setting(tmp_path, command):
    (python := tmp_path / "python").write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    (tmp_path / "a.py").write_text(BUG)
    editor = await started(python=str(python))
    try:
        with pytest.raises(JsonRpcException, match=r"Python with the setting `torchleaf\.python`"):
            await execute(editor, command, editor.open(tmp_path / "a.py", BUG), "w =")
    finally:
        await editor.quit()


async def test_verify_a_fix_inside_a_print(editor, tmp_path):
    program = "import torch\ny = torch.ones(2, requires_grad=True) * 2\nprint(y.numpy())\n"
    uri = editor.open(tmp_path / "a.py", program)
    answer = await execute(editor, VERIFY, uri, "y.numpy")
    assert [answer[when]["status"] for when in ("before", "after")] == ["raised", "observed"]


async def test_an_unsaved_import_is_part_of_the_slice(editor, tmp_path):
    (tmp_path / "sizes.py").write_text("N = 1\n")
    editor.open(tmp_path / "sizes.py", "N = 5\n")
    uri = editor.open(tmp_path / "a.py", "from sizes import N\n" + BUG.replace("3", "N"))
    assert (await execute(editor, PROBE, uri, "w ="))["tensor"]["shape"] == [5]


async def test_an_input_in_the_settings_need_not_apply(tmp_path):
    editor = await started(probe={"inputs": ["batch=2,3"]})
    try:
        uri = editor.open(tmp_path / "a.py", BUG)
        assert "torch.randn" in (await execute(editor, PROBE, uri, "w =", showSlice=True))["slice"]
        with pytest.raises(JsonRpcException, match="`batch` names nothing"):
            await execute(editor, PROBE, uri, "w =", showSlice=True, inputs=["batch=2,3"])
        editor.configure(probe={"inputs": ["batch"]})
        with pytest.raises(JsonRpcException, match=r"the setting `torchleaf\.probe\.inputs`"):
            await execute(editor, PROBE, uri, "w =", showSlice=True)
    finally:
        await editor.quit()


async def test_wrong_requests(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)
    for asked, message in [
        (params(editor, PROBE, uri, "import"), "no tensor"),
        (params(editor, VERIFY, uri, "import"), "no fix"),
        (params(editor, PROBE, uri, "w =", backend="tpu"), "'backend' must be"),
        (types.ExecuteCommandParams(PROBE, [uri]), "the one argument"),
        (types.ExecuteCommandParams("torchleaf.other"), "not defined"),
    ]:
        with pytest.raises(JsonRpcException, match=message):
            await editor.workspace_execute_command_async(asked)
    assert not any("ProbeError" in one.message for one in editor.log_messages)


def start_hanging(editor, folder, name, hanging):
    """`name` is both the request's id and its progress token."""
    uri = editor.open(folder / "a.py", hanging.program)
    asked = params(editor, PROBE, uri, "w =", name)
    sent = editor.protocol.send_request(types.WORKSPACE_EXECUTE_COMMAND, asked, msg_id=name)
    return uri, asyncio.wrap_future(sent)


async def test_cancelling_the_request_ends_the_run(editor, tmp_path):
    hanging = Hanging()
    uri, waiting = start_hanging(editor, tmp_path, "first", hanging)
    assert await asyncio.to_thread(eventually, hanging.pid)
    assert "leaf" in await hovered(editor, uri, "w =")
    editor.cancel_request(types.CancelParams("first"))
    with pytest.raises(JsonRpcException, match="cancel"):
        await waiting
    assert await asyncio.to_thread(eventually, lambda: has_ended(hanging.pid()))


async def test_cancelling_the_progress(editor, tmp_path):
    reports = []
    editor.feature(types.PROGRESS)(lambda params: reports.append(params))
    _, waiting = start_hanging(editor, tmp_path, "second", Hanging())
    assert await asyncio.to_thread(eventually, lambda: reports)
    editor.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams("second"))
    with pytest.raises(JsonRpcException, match="cancel"):
        await waiting
    assert [(one.token, one.value["kind"]) for one in reports] == [
        ("second", "begin"),
        ("second", "end"),
    ]


async def test_an_untrusted_workspace_only_shows_slices(tmp_path):
    editor = await started(trusted=False)
    uri = editor.open(tmp_path / "a.py", BUG)
    assert await commands(editor, uri, "randn") == []
    for command in (PROBE, VERIFY):
        with pytest.raises(JsonRpcException, match="not trusted"):
            await execute(editor, command, uri, "randn")
    shown = await execute(editor, PROBE, uri, "w =", showSlice=True)
    assert shown["backend"] is None and "watch_tensor(" in shown["slice"]
    await editor.quit()
