"""Findings that span files, and files that depend on others."""

import pytest
from lsprotocol import types

from tests.lsp.editor import NEEDS_JEDI, install_trainer
from tests.project.trees import write

pytestmark = pytest.mark.asyncio(loop_scope="session")

MAKER = """\
import torch

def make():
    made = torch.zeros(3, requires_grad=True).cuda()
    return made
"""
GOOD_MAKER = MAKER.replace("requires_grad=True).cuda()", 'device="cuda", requires_grad=True)')
USER = """\
from maker import make

w = make()
(w * w).sum().backward()
print(w.grad.sum())
"""


def related(found):
    return {one.location.uri for one in found.related_information}


async def test_a_finding_stays_at_its_cause_whether_that_is_open_or_not(editor, tmp_path):
    (tmp_path / "maker.py").write_text(MAKER)
    maker = (tmp_path / "maker.py").as_uri()
    users = [editor.open(tmp_path / name, USER) for name in ("one.py", "two.py")]
    await editor.until(lambda: any(related(f) >= {*users} for f in editor.closed.get(maker, ())))
    [before] = editor.diagnostics[maker]
    assert [await editor.shown(user) for user in users] == [[], []]

    [found] = await editor.shown(editor.open(maker, MAKER), "non-leaf-grad")
    assert found.range == before.range and related(found) >= set(users)
    assert not editor.closed.get(maker)

    editor.close(maker)
    await editor.until(lambda: editor.closed.get(maker) == [before])
    assert editor.pulls or all(one.diagnostics for one in editor.published if one.uri == maker)
    for user in users:
        editor.close(user)
    await editor.cleared(maker)


@pytest.mark.parametrize("kind", ["plain"])
async def test_the_settings_at_the_cause_apply(editor, tmp_path):
    write(tmp_path, {"lib/maker.py": MAKER, "lib/torchleaf.toml": 'exclude = ["maker.py"]'})
    user = editor.open(tmp_path / "user.py", USER.replace("maker", "lib.maker"))
    await editor.shown(user, "non-leaf-grad")
    maker = editor.open(tmp_path / "lib/maker.py", MAKER)
    await editor.shown(maker, "lost-leaf")
    assert editor.rules(user) == ["non-leaf-grad"]
    write(tmp_path, {"lib/torchleaf.toml": 'severity = { non-leaf-grad = "error" }'})
    editor.changed_on_disk(tmp_path / "lib/torchleaf.toml")
    await editor.cleared(user)
    [found] = await editor.shown(maker, "non-leaf-grad")
    assert found.severity == types.DiagnosticSeverity.Error


async def test_a_link_follows_the_unsaved_edits_of_its_target(editor, tmp_path):
    write(tmp_path, {"exp/real.py": GOOD_MAKER})
    (tmp_path / "maker.py").symlink_to("exp/real.py")
    user = editor.open(tmp_path / "user.py", USER)
    real = editor.open(tmp_path / "exp/real.py", GOOD_MAKER)
    assert await editor.shown(user) == []
    editor.rewrite(real, MAKER)
    await editor.shown(real, "non-leaf-grad")


@pytest.mark.parametrize("kind", ["plain"])
async def test_a_document_follows_its_linked_folder(editor, tmp_path):
    write(tmp_path, {"v1/maker.py": GOOD_MAKER, "v2/maker.py": MAKER})
    (link := tmp_path / "current").symlink_to("v1")
    user = editor.open(link / "user.py", USER)
    assert "is a leaf" in (await editor.hover(user, "w =")).contents.value
    link.unlink()
    link.symlink_to("v2")
    editor.tell("textDocument/didSave", {"textDocument": {"uri": user}})
    assert "is not a leaf" in (await editor.hover(user, "w =")).contents.value


async def test_an_unsaved_buffer_counts_and_refreshes_its_dependents(editor, tmp_path):
    maker = editor.open(tmp_path / "maker.py", GOOD_MAKER)
    user = editor.open(tmp_path / "user.py", USER)
    assert "is a leaf" in (await editor.hover(user, "w =")).contents.value
    editor.rewrite(maker, MAKER)
    assert "is not a leaf" in (await editor.hover(user, "w =")).contents.value
    await editor.shown(maker, "non-leaf-grad")
    editor.close(user)
    await editor.shown(maker, "lost-leaf")


async def test_a_finding_in_another_file_is_fixed_and_ignored_from_either(editor, tmp_path):
    maker = editor.open(tmp_path / "maker.py", MAKER)
    user = editor.open(tmp_path / "user.py", USER)
    await editor.shown(maker, "non-leaf-grad")
    offers = [
        [editor.edited(one) for one in await editor.actions(uri, place, only=["quickfix"])]
        for uri, place in ((maker, "zeros"), (user, "w.grad"))
    ]
    assert offers[0] == offers[1]
    assert "device=" in offers[0][0][maker]
    assert "ignore[non-leaf-grad]" in offers[0][-1][maker]
    editor.rewrite(maker, offers[0][0][maker])
    assert await editor.shown(maker) == []
    # The comment silences nothing that the file shows by itself, yet it is not unused.
    editor.rewrite(maker, MAKER.replace(".cuda()", ".cuda()  # torchleaf: ignore[non-leaf-grad]"))
    await editor.shown(maker, "lost-leaf")
    editor.close(user)
    await editor.shown(maker, "lost-leaf", "unused-suppression")


FACTORY = (
    "import torch\n\ndef make(device):\n    return torch.zeros(3, requires_grad=True).to(device)\n"
)
CALLER = USER.replace("make()", "make('cuda')")


async def test_a_closed_file_is_fixed_and_ignored_from_the_symptom(editor, tmp_path):
    write(tmp_path, {"maker.py": FACTORY})
    maker, user = (tmp_path / "maker.py").as_uri(), editor.open(tmp_path / "user.py", CALLER)
    await editor.shown(maker, "non-leaf-grad")
    fold, *_, ignore = await editor.actions(user, "w.grad", only=["quickfix"])
    for action, text in ((fold, "device=device"), (ignore, "ignore[non-leaf-grad]")):
        changes = action.edit.document_changes or ()
        assert all(change.text_document.version is None for change in changes)
        edits = action.edit.changes or {one.text_document.uri: one.edits for one in changes}
        assert list(edits) == [maker] and text in edits[maker][0].new_text
    # An edit to a text that the file no longer has would land anywhere.
    write(tmp_path, {"maker.py": "# A new line.\n" + FACTORY})
    assert await editor.actions(user, "w.grad", only=["quickfix"]) == []


async def test_saving_fixes_only_the_saved_file_whoever_shows_the_finding(editor, tmp_path):
    maker = editor.open(tmp_path / "maker.py", FACTORY)
    user = editor.open(tmp_path / "user.py", CALLER)
    await editor.shown(maker, "non-leaf-grad")
    assert await editor.actions(user, "w.grad", only=["source.fixAll"]) == []
    [action] = await editor.actions(maker, "zeros", only=["source.fixAll"])
    assert "zeros(3, device=device, requires_grad=True)\n" in editor.edited(action)[maker]


@pytest.mark.parametrize("kind", ["rich"])
async def test_a_file_that_is_written_or_deleted_refreshes(editor, tmp_path):
    maker = tmp_path / "maker.py"
    user = editor.open(tmp_path / "user.py", USER)
    assert await editor.shown(user) == []
    hints = editor.hint_refreshes
    maker.write_text(MAKER)
    editor.changed_on_disk(maker)
    await editor.shown(maker.as_uri(), "non-leaf-grad")
    await editor.until(lambda: editor.hint_refreshes > hints)
    maker.unlink()
    editor.changed_on_disk(maker)
    await editor.cleared(maker.as_uri())


@pytest.mark.parametrize("kind", ["plain"])
async def test_a_change_on_disk_reaches_a_document_that_was_used_long_ago(editor, tmp_path):
    (tmp_path / "maker.py").write_text(GOOD_MAKER)
    user = editor.open(tmp_path / "user.py", USER)
    assert await editor.shown(user) == []
    for number in range(10):
        await editor.shown(editor.open(tmp_path / f"other{number}.py", MAKER))
    (tmp_path / "maker.py").write_text(MAKER)
    editor.tell("textDocument/didSave", {"textDocument": {"uri": user}})
    await editor.shown((tmp_path / "maker.py").as_uri(), "non-leaf-grad")


@pytest.mark.parametrize("kind", ["plain"])
async def test_a_late_answer_from_jedi_refreshes(editor, tmp_path):
    editor.configure(python=install_trainer(tmp_path))
    [found] = await editor.shown(editor.open(tmp_path / "a.py", NEEDS_JEDI), "discarded-move")
    assert found.range.start.line == 2
