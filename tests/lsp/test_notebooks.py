"""Notebook sync: cells in order as one program."""

from itertools import count

import pytest
import pytest_asyncio
from lsprotocol import types

pytestmark = pytest.mark.asyncio(loop_scope="session")

CODE, MARKUP = types.NotebookCellKind.Code, types.NotebookCellKind.Markup
CELLS = [
    ("# Title\nw = 1", "markdown"),
    ("%matplotlib inline\nimport torch", "python"),
    ("w = torch.zeros(3, requires_grad=True).cuda()", "python"),
    ("w = 2", "sql"),
    ("v = torch.ones(3, requires_grad=True).cuda()\n(v * w).sum().backward()", "python"),
    ("print(v.grad.sum())\nprint(w.grad.sum())", "python"),
]
_numbers = count()


class Notebook:
    def __init__(self, editor, path, cells):
        self.editor, self.uri = editor, path.as_uri()
        items = [self.item(*cell) for cell in cells]
        self.cells = [item.uri for item in items]
        listed = [
            types.NotebookCell(MARKUP if item.language_id == "markdown" else CODE, item.uri)
            for item in items
        ]
        notebook = types.NotebookDocument(self.uri, "jupyter-notebook", 1, listed)
        editor.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))

    def item(self, text, language="python"):
        uri = f"cell:{next(_numbers)}"
        return types.TextDocumentItem(uri, language, self.editor.hold(uri, text), text)

    def change(self, **cells):
        self.editor.notebook_document_did_change(
            types.DidChangeNotebookDocumentParams(
                types.VersionedNotebookDocumentIdentifier(next(_numbers), self.uri),
                types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**cells)),
            )
        )

    def splice(self, start, removed, added=(), **more):
        self.cells[start : start + removed] = added
        cells = [types.NotebookCell(CODE, uri) for uri in added]
        array = types.NotebookCellArrayChange(start, removed, cells)
        self.change(structure=types.NotebookDocumentCellChangeStructure(array, **more))

    def rewrite(self, uri, text):
        change = self.editor.spliced(uri, 0, len(self.editor.texts[uri]), text)
        self.change(text_content=[types.NotebookDocumentCellContentChanges(*change)])

    def close(self):
        cells = [types.TextDocumentIdentifier(uri) for uri in self.cells]
        self.editor.notebook_document_did_close(
            types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(self.uri), cells)
        )


@pytest_asyncio.fixture(loop_scope="session")
async def notebook(editor, tmp_path):
    notebook = Notebook(editor, tmp_path / "lesson.ipynb", CELLS)
    await editor.shown(notebook.cells[2], "non-leaf-grad")
    await editor.shown(notebook.cells[4], "non-leaf-grad")
    yield notebook
    notebook.close()
    editor.texts.clear()


async def test_a_tag_takes_a_cell_out(editor, notebook):
    cause = notebook.cells[2]
    tagged = {"metadata": {"tags": ["skip-execution"]}}
    notebook.change(data=[types.NotebookCell(CODE, cause, metadata=tagged)])
    await editor.shown(cause)
    notebook.change(data=[types.NotebookCell(CODE, cause)])
    await editor.shown(cause, "non-leaf-grad")


async def test_everything_is_mapped_to_its_cell(editor, notebook):
    title, _, cause, other, _, reads = notebook.cells
    [found] = editor.diagnostics[cause]
    assert editor.text_at(cause, found.range) == "torch.zeros(3, requires_grad=True).cuda()"
    places = [one.location for one in found.related_information]
    assert (reads, "w.grad") in [(one.uri, editor.text_at(one.uri, one.range)) for one in places]
    assert await editor.shown(reads) == []

    hover = await editor.hover(reads, "w.grad")
    assert hover.range.start == types.Position(1, 6)
    assert "cell 3" in hover.contents.value
    assert [hint.position for hint in await editor.hints(cause)] == [types.Position(0, 45)]
    for uri in (title, other):
        assert await editor.hover(uri, 0) is None
        assert await editor.hints(uri) == []


async def test_a_fix_asked_for_in_one_cell_edits_another(editor, notebook):
    cause, reads = notebook.cells[2], notebook.cells[5]
    [(uri, text)] = editor.edited((await editor.actions(reads, "w.grad"))[0]).items()
    assert uri == cause
    notebook.rewrite(uri, text)
    assert await editor.shown(cause) == []


async def test_fix_all_for_each_cell_adds_up_to_that_for_the_notebook(editor, notebook):
    [whole] = await editor.actions(notebook.cells[0], only=["notebook.source.fixAll"])
    fixed = editor.edited(whole)
    assert set(fixed) == {notebook.cells[2], notebook.cells[4]}
    for uri in notebook.cells:
        offered = [editor.edited(one) for one in await editor.actions(uri, only=["source.fixAll"])]
        assert offered == ([{uri: fixed[uri]}] if uri in fixed else [])
    for uri, text in fixed.items():
        notebook.rewrite(uri, text)
    assert [await editor.shown(uri) for uri in fixed] == [[], []]


async def test_editing_one_cell_refreshes_another(editor, notebook):
    notebook.rewrite(notebook.cells[5], "print(v.grad.sum())\nprint(w.")
    await editor.shown(notebook.cells[2], "lost-leaf")
    assert editor.rules(notebook.cells[4]) == ["non-leaf-grad"]


async def test_cells_added_moved_and_deleted(editor, notebook):
    cause = notebook.cells[2]
    cure = notebook.item("w = w.detach().requires_grad_()")
    notebook.splice(3, 0, [cure.uri], did_open=[cure])
    await editor.until(lambda: editor.rules(cause) != ["non-leaf-grad"])
    notebook.splice(3, 1)
    notebook.splice(6, 0, [cure.uri])
    await editor.shown(cause, "non-leaf-grad")
    assert "leaf tensor" in (await editor.hover(cure.uri, 0)).contents.value

    notebook.splice(2, 1, did_close=[types.TextDocumentIdentifier(cause)])
    if editor.pulls:
        assert await editor.pull(cause) == []
    else:
        await editor.cleared(cause)
    assert await editor.hover(cause, 0) is None


async def test_a_cell_changes_its_kind(editor, notebook):
    cause = notebook.cells[2]
    notebook.change(data=[types.NotebookCell(MARKUP, cause)])
    await editor.cleared(cause)
    assert await editor.hover(cause, 0) is None
    notebook.change(data=[types.NotebookCell(CODE, cause)])
    await editor.shown(cause, "non-leaf-grad")


@pytest.mark.parametrize("kind", ["plain"])
async def test_closing_clears_every_cell(editor, notebook):
    notebook.close()
    await editor.until(lambda: not any(editor.diagnostics[uri] for uri in notebook.cells))
    assert await editor.hover(notebook.cells[2], 0) is None
