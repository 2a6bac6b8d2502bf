"""Diagnostics as the user types."""

import time

import pytest
from lsprotocol import types

from tests.lsp.editor import BUG, CLEAN

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_diagnose_hover_fix_clean(editor, tmp_path):
    uri = editor.open(tmp_path / "train.py", BUG)
    [found] = await editor.shown(uri, "non-leaf-grad")
    assert (found.source, found.severity) == ("torchleaf", types.DiagnosticSeverity.Warning)
    assert "`w` is not a leaf tensor" in found.message
    assert found.range.start.line == 2
    places = [one.location for one in found.related_information]
    assert "w.grad" in [editor.text_at(place.uri, place.range) for place in places]

    assert "`w.grad` will be None" in (await editor.hover(uri, "w =")).contents.value
    editor.apply((await editor.actions(uri, found.range.start))[0])
    assert await editor.shown(uri) == []
    assert "`w` is a leaf tensor" in (await editor.hover(uri, "w =")).contents.value


async def test_pushed_or_pulled_but_never_both(editor, kind, tmp_path):
    await editor.shown(editor.open(tmp_path / "a.py", BUG), "non-leaf-grad")
    assert (editor.pulls, bool(editor.published)) == (kind == "rich", kind != "rich")


async def test_closing_clears(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)
    await editor.shown(uri, "non-leaf-grad")
    editor.close(uri)
    if editor.pulls:
        assert await editor.pull(uri) == []
    else:
        await editor.cleared(uri)
        assert editor.published[-1].uri == uri


async def test_notes_are_in_the_message(editor, tmp_path):
    text = BUG.replace(".cuda()", '.to("cuda" if torch.cuda.is_available() else "cpu")')
    [found] = await editor.shown(editor.open(tmp_path / "a.py", text), "non-leaf-grad")
    assert any(line.startswith("note: ") and "CPU" in line for line in found.message.splitlines())


async def test_a_hint_has_hint_severity(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", "x = 1  # torchleaf: ignore[non-leaf-grad]\n")
    [found] = await editor.shown(uri, "unused-suppression")
    assert found.severity == types.DiagnosticSeverity.Hint


async def test_a_half_typed_line_leaves_the_rest(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", BUG)
    editor.replace(uri, "\nw =", "\ny = torch.ones(3, \nw =")
    [found] = [one for one in await editor.shown(uri) if one.code == "non-leaf-grad"]
    assert found.range.start.line == 3


@pytest.mark.parametrize(
    ("kind", "typed"),
    [("rich", "y = (1 +"), ("plain", "y = " + "[" * 400 + "]" * 400)],
    ids=["half-typed", "past a limit"],
)
async def test_unchecked_code_is_shown_once_typing_has_settled(editor, tmp_path, typed):
    uri = editor.open(tmp_path / "a.py", CLEAN)
    await editor.cleared(uri)
    start = time.monotonic()
    editor.rewrite(uri, CLEAN + typed)
    await editor.shown(uri, "unchecked-code")
    assert time.monotonic() - start > 1.9
    editor.log_messages.clear()
    editor.rewrite(uri, CLEAN)
    assert await editor.shown(uri) == []


@pytest.mark.parametrize("uri", ["untitled:Untitled-1", "file://", "remote://host/a%20b.py"])
async def test_a_buffer_without_a_file(editor, uri):
    [found] = await editor.shown(editor.open(uri, BUG), "non-leaf-grad")
    assert {one.location.uri for one in found.related_information} == {uri}


@pytest.mark.parametrize("kind", ["plain", "rich", "wide"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_positions_in_every_encoding(editor, tmp_path, newline):
    text = "# \f\u2028\n\f\n" + BUG.replace("w =", '"é😀"; w =').replace("(w.grad", '("😀", w.grad')
    uri = editor.open(tmp_path / "naïve 😀.py", text.replace("\n", newline))
    editor.replace(uri, "randn(3", "zeros(4")
    [found] = await editor.shown(uri, "non-leaf-grad")
    assert editor.text_at(uri, found.range) == "torch.zeros(4, requires_grad=True).cuda()"
    assert editor.text_at(uri, (await editor.hover(uri, "grad.sum")).range) == "w.grad"
    [hint] = await editor.hints(uri)
    assert hint.position == found.range.end

    before = editor.texts[uri].split(newline)
    editor.apply((await editor.actions(uri, only=["source.fixAll"]))[0])
    after = editor.texts[uri].split(newline)
    [changed] = [new for old, new in zip(before, after, strict=True) if old != new]
    assert changed.startswith('"é😀"; w = torch.zeros(4')
    assert await editor.shown(uri) == []


async def test_several_changes_in_one_message_apply_in_order(editor, tmp_path):
    uri = editor.open(tmp_path / "a.py", CLEAN)
    _, first = editor.spliced(uri, 0, 0, "\n\n")
    end = editor.texts[uri].index("True)") + len("True)")
    name, second = editor.spliced(uri, end, end, " * 2")
    editor.text_document_did_change(types.DidChangeTextDocumentParams(name, first + second))
    [found] = await editor.shown(uri)
    assert editor.text_at(uri, found.range).endswith("True) * 2")


async def test_a_file_past_a_limit_is_reported_and_logged_once(editor, tmp_path):
    uri = editor.open(tmp_path / "deep.py", BUG + "x = " + "[" * 400 + "]" * 400 + "\n")
    assert "200" in (await editor.shown(uri, "unchecked-code"))[0].message
    editor.splice(uri, 0, 0, "\n")
    assert [one.code for one in await editor.shown(uri)] == ["unchecked-code"]
    assert await editor.hover(uri, "w =") is None
    editor.rewrite(uri, BUG)
    await editor.shown(uri, "non-leaf-grad")
    message = editor.log_messages.pop().message
    assert "deep.py" in message and "200" in message and "\n" not in message


async def test_deep_calls_fit_the_stack(editor, tmp_path):
    nested = "[" * 150 + "f(n + 1)" + "]" * 150
    chain = "".join(
        f"def f{n}(n):\n    return {nested.replace('f', f'f{n + 1}')}\n" for n in range(40)
    )
    uri = editor.open(tmp_path / "a.py", BUG + chain + "f0(0)\n")
    assert [one.code for one in await editor.shown(uri)] == ["non-leaf-grad"]
