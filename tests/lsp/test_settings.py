"""The project's settings, and the editor's on top."""

import os
import sys

import pytest
from lsprotocol import types

from tests.lsp.editor import BUG, NEEDS_JEDI, Editor, install_trainer

pytestmark = pytest.mark.asyncio(loop_scope="session")

IGNORE = 'ignore = ["non-leaf-grad"]\n'


async def complaint(editor):
    await editor.until(lambda: editor.messages)
    return editor.messages.pop().message


async def test_the_editor_overrides_the_project_live(editor, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.torchleaf]\n" + IGNORE)
    uri = editor.open(tmp_path / "a.py", BUG)
    assert await editor.shown(uri) == []
    editor.configure(select=["non-leaf-grad"], severity={"non-leaf-grad": "error"})
    [found] = await editor.shown(uri, "non-leaf-grad")
    assert found.severity == types.DiagnosticSeverity.Error
    editor.configure()
    await editor.cleared(uri)


@pytest.mark.parametrize("kind", ["plain"])
async def test_empty_and_foreign_settings_change_nothing(editor, tmp_path):
    editor.configure(select=[], severity=[], python="", hover=None, trace={"server": "off"})
    assert len(await editor.shown(editor.open(tmp_path / "a.py", BUG))) == 1


async def test_a_new_settings_file_is_noticed(editor, kind, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)
    await editor.shown(uri, "non-leaf-grad")
    (tmp_path / "torchleaf.toml").write_text(IGNORE)
    if kind == "rich":
        watchers = editor.registered[types.WORKSPACE_DID_CHANGE_WATCHED_FILES]["watchers"]
        assert {"globPattern": "**/torchleaf.toml"} in watchers
        editor.changed_on_disk(tmp_path / "torchleaf.toml")
    await editor.cleared(uri)


@pytest.mark.parametrize("kind", ["plain"])
async def test_a_broken_file_gives_one_message_and_the_editor_still_counts(editor, tmp_path):
    (tmp_path / "torchleaf.toml").write_text('ignore = ["lost_leaf"]\n')
    editor.configure(severity={"non-leaf-grad": "hint"})
    for name in ("a.py", "b.py"):
        editor.changed_on_disk(tmp_path / "torchleaf.toml")
        [found] = await editor.shown(editor.open(tmp_path / name, BUG))
        assert found.severity == types.DiagnosticSeverity.Hint
    assert "torchleaf: unknown rule 'lost_leaf'; did you mean" in await complaint(editor)


async def fixes_on_save(editor, uri):
    return [one for one in await editor.actions(uri, only=["source.fixAll"]) if one.edit]


async def test_a_misspelt_rule_leaves_the_others_and_is_shown_while_it_lasts(editor, tmp_path):
    path = tmp_path / "pyproject.toml"
    path.write_text('[tool.torchleaf]\nignore = ["non-leaf-grad", "legacy_variable"]\n')
    uri = editor.open(tmp_path / "a.py", BUG)
    assert await editor.shown(uri) == []
    [fault] = await editor.shown(path.as_uri(), "settings")
    assert fault.range == types.Range(types.Position(1, 28), types.Position(1, 43))
    assert fault.message in await complaint(editor)
    editor.close(uri)
    path.write_text(path.read_text().replace("_", "-"))
    editor.changed_on_disk(path)
    await editor.cleared(path.as_uri())


@pytest.mark.parametrize(
    "text", ['ignore = ["non_leaf_grad"]', 'ignore = ["non-leaf-grad"', "ignor = []", "select = []"]
)
async def test_nothing_is_fixed_on_save_while_the_settings_are_broken(editor, kind, tmp_path, text):
    (path := tmp_path / "torchleaf.toml").write_text(text)
    uri = editor.open(tmp_path / "a.py", BUG)
    await editor.shown(uri, "non-leaf-grad")
    await editor.shown(path.as_uri(), "settings")
    problem = (await complaint(editor)).removeprefix("torchleaf: ")
    refusals = await editor.actions(uri, only=["source.fixAll"])
    assert [(one.edit, problem in one.disabled.reason) for one in refusals] == (
        [(None, True)] if kind == "rich" else []
    )
    kinds = {getattr(one, "kind", None) for one in await editor.actions(uri, "randn")}
    assert "quickfix" in kinds and "source.fixAll.torchleaf" not in kinds
    path.write_text("")
    editor.changed_on_disk(path)
    assert await fixes_on_save(editor, uri)


async def test_a_misspelt_rule_in_the_editor_leaves_its_other_settings(editor, tmp_path):
    python = install_trainer(tmp_path / "elsewhere")
    editor.configure(python=python, ignore=["lost_leaf"])
    uri = editor.open(tmp_path / "a.py", NEEDS_JEDI + BUG)
    [fault, *_] = await editor.shown(uri, "settings", "discarded-move", "non-leaf-grad")
    assert fault.message in await complaint(editor)
    assert not await fixes_on_save(editor, uri)
    editor.configure(python=python)
    await editor.shown(uri, "discarded-move", "non-leaf-grad")
    assert await fixes_on_save(editor, uri)


@pytest.mark.parametrize("kind", ["plain"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"ignore": "lost-leaf"}, "'ignore' must be a list"),
        ({"select": ["lost-lef"]}, "'lost-leaf'? Correct the setting `torchleaf.select`."),
        ({"inlayHints": "al"}, "did you mean 'all'?"),
        ({"diagnosticMode": "Workspace"}, "did you mean 'workspace'?"),
        ({"hover": "no"}, "'hover' must be true or false"),
        ({"python": "/no/such/python"}, os.path.abspath("/no/such/python")),
    ],
)
async def test_broken_editor_settings_give_one_message(editor, tmp_path, settings, expected):
    for name in ("a.py", "b.py"):
        editor.configure(**settings)
        uri = editor.open(tmp_path / name, BUG)
        [fault, _] = await editor.shown(uri, "settings", "non-leaf-grad")
    assert expected in fault.message and expected in await complaint(editor)
    editor.configure()
    await editor.shown(uri, "non-leaf-grad")


@pytest.mark.parametrize("kind", ["plain"])
async def test_the_python_in_use_follows_the_settings_file(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)

    async def in_use(python):
        (tmp_path / "pyproject.toml").write_text(f"[tool.torchleaf]\npython = '{python}'")
        params = types.ExecuteCommandParams("torchleaf.python", arguments=[{"uri": uri}])
        return await editor.workspace_execute_command_async(params)

    assert await in_use(sys.executable) == {"python": sys.executable, "problem": None}
    answer = await in_use(missing := tmp_path / "no" / "python")
    assert answer["python"] != str(missing)
    assert answer["problem"].endswith(
        f"not exist. Correct the file `{tmp_path / 'pyproject.toml'}`."
    )
    await complaint(editor)
    await in_use(sys.executable)


async def test_initialization_options_lie_under_later_settings(tmp_path):
    editor = await Editor().start(
        {
            "textDocument": {"diagnostic": {}},
            "workspace": {"configuration": True, "diagnostics": {"refreshSupport": True}},
        },
        initialization_options={"hover": False, "severity": {"non-leaf-grad": "hint"}},
        client_info=types.ClientInfo("Neovim"),
    )
    try:
        assert not editor.pulls, "Neovim would not pull for a hidden buffer"
        uri = editor.open(tmp_path / "a.py", BUG)
        [found] = await editor.shown(uri)
        assert found.severity == types.DiagnosticSeverity.Hint
        editor.configure(ignore=["non-leaf-grad"])
        await editor.cleared(uri)
        assert await editor.hover(uri, "w =") is None
    finally:
        await editor.quit()
