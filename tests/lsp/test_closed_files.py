"""Findings for files that are not open."""

import asyncio

import pytest
import pytest_asyncio
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.cli.support import notebook
from tests.lsp.conftest import CAPABILITIES
from tests.lsp.editor import BUG, CLEAN, NEEDS_JEDI, Editor, install_trainer
from tests.lsp.test_robustness import RIGGED, analyses, soon, spinning
from tests.lsp.test_two_files import GOOD_MAKER, MAKER, USER
from tests.project.trees import write

pytestmark = pytest.mark.asyncio(loop_scope="session")

CHECK = types.ExecuteCommandParams("torchleaf.checkWorkspace")


class EditorWithProgress(Editor):
    def __init__(self):
        super().__init__()
        self.progress = []
        self.feature(types.WINDOW_WORK_DONE_PROGRESS_CREATE)(lambda _: None)
        self.feature(types.PROGRESS)(self._as_news(self.progress.append))


@pytest.fixture
def root(tmp_path):
    """A link, whose name the diagnostics must keep."""
    (tmp_path / "real").mkdir()
    (tmp_path / "work").symlink_to("real")
    return tmp_path / "work"


@pytest_asyncio.fixture(loop_scope="session")
async def editor(kind, root):
    capabilities = {**CAPABILITIES[kind], "window": {"workDoneProgress": True}}
    folders = [types.WorkspaceFolder(root.as_uri(), "work")]
    editor = await EditorWithProgress().start(capabilities, RIGGED, workspace_folders=folders)
    yield editor
    await editor.quit()
    assert not editor.messages and not editor.log_messages


def listed(editor):
    """The rules shown for each closed file."""
    found = ((uri.partition("/work/")[2] or uri, items) for uri, items in editor.closed.items())
    return {name: [one.code for one in items] for name, items in found if items}


def check(editor):
    return asyncio.ensure_future(soon(editor.workspace_execute_command_async(CHECK)))


@pytest.mark.parametrize("kind", ["rich"])
async def test_the_command_reports_what_check_would(editor, root):
    install_trainer(root)
    write(root, {"a.py": BUG, "clean.py": CLEAN, "typed.py": NEEDS_JEDI, "old/b.py": BUG})
    write(root, {"maker.py": MAKER, "one.py": USER, "two.py": USER, "py2.py": "import torch\nif"})
    write(root, {"n.ipynb": notebook(None, BUG), "cut.ipynb": "{"})
    write(root, {"torchleaf.toml": 'exclude = ["old"]\npython = ".venv"'})
    (root / "best.py").symlink_to("a.py")
    assert await check(editor) == {"files": 9, "findings": 6}
    assert listed(editor) == {
        **{name: ["non-leaf-grad"] for name in ("a.py", "maker.py", "n.ipynb")},
        **{name: ["unchecked-code"] for name in ("py2.py", "cut.ipynb")},
        "typed.py": ["discarded-move"],
    }
    assert editor.closed[(root / "n.ipynb").as_uri()][0].message.startswith("cell 2, line 3: ")
    steps = [one.value for one in editor.progress]
    assert (steps[0]["cancellable"], steps[-1]["kind"]) == (True, "end")
    assert steps[-2]["percentage"] == 100

    before = analyses(root / "a.py")
    await check(editor)
    assert analyses(root / "a.py") == before
    write(root, {"a.py": CLEAN})
    editor.changed_on_disk(root / "a.py")
    await editor.cleared((root / "a.py").as_uri())


@pytest.mark.parametrize("kind", ["rich"])
async def test_the_next_server_uses_the_cache_and_still_follows_changes(editor, root):
    install_trainer(root)
    untyped = NEEDS_JEDI.replace("batch", "missing")
    write(root, {"maker.py": MAKER, "user.py": USER, "typed.py": NEEDS_JEDI, "none.py": untyped})
    write(root, {"torchleaf.toml": 'python = ".venv"'})
    await check(editor)
    await check(editor)  # By now it has heard that jedi has no type for `missing`.
    before = {path: analyses(path) for path in root.glob("*.py")}
    assert listed(editor) == {"maker.py": ["non-leaf-grad"], "typed.py": ["discarded-move"]}

    folders = [types.WorkspaceFolder(root.as_uri(), "work")]
    later = await Editor().start(CAPABILITIES["rich"], RIGGED, workspace_folders=folders)
    try:
        await check(later)
        assert later.closed == editor.closed
        assert {path: analyses(path) for path in before} == before
        maker = later.open(root / "maker.py", MAKER)
        assert await later.actions(maker, "zeros", only=["quickfix"])
        later.close(maker)
        write(root, {"maker.py": GOOD_MAKER})
        later.changed_on_disk(root / "maker.py")
        await later.until(lambda: list(listed(later)) == ["typed.py"])
    finally:
        await later.quit()
    assert not later.messages and not later.log_messages


async def test_opening_and_closing_neither_doubles_nor_loses_a_finding(editor, root):
    write(root, {"maker.py": MAKER, "user.py": USER})
    await check(editor)
    maker = (root / "maker.py").as_uri()
    before = editor.closed[maker]
    user = editor.open(root / "user.py", USER)
    assert await editor.shown(user) == []
    editor.close(user)
    assert await editor.shown(editor.open(maker, MAKER)) == before
    assert listed(editor) == {}
    editor.splice(maker, 0, 0, "\n")
    [moved] = await editor.shown(maker)
    assert (moved.code, moved.range.start.line) == ("non-leaf-grad", before[0].range.start.line + 1)
    [fix, *_] = await editor.actions(maker, "zeros", only=["quickfix"])
    editor.apply(fix)
    assert await editor.shown(maker) == []
    editor.close(maker)  # Without saving.
    await editor.until(lambda: editor.closed.get(maker) == before)


@pytest.mark.parametrize("kind", ["plain"])
async def test_the_mode_follows_edits_files_and_settings(editor, root):
    moving = "from maker import make\nw = make().cpu()\nw.sum().backward()\nprint(w.grad)\n"
    write(root, {"maker.py": GOOD_MAKER, "user.py": moving})
    editor.configure(diagnosticMode="workspace")

    async def becomes(**expected):
        await editor.until(lambda: listed(editor) == {f"{n}.py": [r] for n, r in expected.items()})

    await becomes(user="non-leaf-grad")
    maker = editor.open(root / "maker.py", GOOD_MAKER)
    editor.replace(maker, '"cuda"', '"cpu"')
    await becomes()
    write(root, {"new.py": BUG, "other.py": BUG})
    editor.changed_on_disk(root / "new.py")
    await becomes(new="non-leaf-grad", other="non-leaf-grad")
    (root / "other.py").unlink()  # Nobody reports this.
    await becomes(new="non-leaf-grad")
    editor.configure(diagnosticMode="workspace", ignore=["non-leaf-grad"])
    await becomes()
    editor.configure(diagnosticMode="workspace")
    await becomes(new="non-leaf-grad")
    editor.configure(diagnosticMode="openFiles")
    await becomes()


@pytest.mark.parametrize("kind", ["plain"])
@pytest.mark.parametrize("way", ["request", "progress", "mode"])
async def test_a_check_gives_way_to_hover_and_can_be_cancelled(editor, root, way):
    write(root, {"a.py": BUG, "m.py": BUG + "# spin\n", "z.py": BUG + "# spin\n"})
    write(root, {"m.py.forever": "", "z.py.forever": ""})
    if way == "mode":
        editor.configure(diagnosticMode="workspace")
    else:
        answer = editor.protocol.send_request(types.WORKSPACE_EXECUTE_COMMAND, CHECK, msg_id="c")
    await spinning(root / "m.py")
    uri = editor.open(root / "open.py", BUG)
    assert await soon(editor.hover(uri, "w =")) and await soon(editor.actions(uri, "randn"))
    await spinning(root / "z.py")  # The file that gave way does not hold up the next.

    if way == "request":
        editor.cancel_request(types.CancelParams("c"))
    else:
        editor.tell("window/workDoneProgress/cancel", {"token": editor.progress[0].token})
    await editor.until(lambda: editor.progress[-1].value["kind"] == "end")
    if way != "mode":
        with pytest.raises(JsonRpcException) as raised:
            await asyncio.wrap_future(answer)
        assert raised.value.code == types.LSPErrorCodes.RequestCancelled
    await editor.hover(uri, "w =")
    for path in root.glob("*.forever"):
        path.unlink()
    await editor.actions(uri, "randn")
    assert listed(editor) == {"a.py": ["non-leaf-grad"]}
    assert await check(editor) == {"files": 3, "findings": 4}


async def test_there_is_no_workspace_without_a_folder():
    editor = await Editor().start({})
    with pytest.raises(JsonRpcException, match="no folder is open"):
        await check(editor)
    await editor.quit()
