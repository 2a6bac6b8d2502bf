"""Three editors, each with one server process that all the tests share."""

import pytest
import pytest_asyncio

from tests.lsp.editor import Editor

_NOTEBOOKS = {"synchronization": {}}
CAPABILITIES = {
    # As VS Code: it pulls, watches files, is asked for settings and resolves actions.
    "rich": {
        "general": {"positionEncodings": ["utf-16"]},
        "notebookDocument": _NOTEBOOKS,
        "textDocument": {
            "diagnostic": {},
            "hover": {"contentFormat": ["markdown", "plaintext"]},
            "codeAction": {
                "dataSupport": True,
                "disabledSupport": True,
                "resolveSupport": {"properties": ["edit"]},
            },
        },
        "workspace": {
            "configuration": True,
            "diagnostics": {"refreshSupport": True},
            "didChangeConfiguration": {"dynamicRegistration": True},
            "didChangeWatchedFiles": {"dynamicRegistration": True},
            "inlayHint": {"refreshSupport": True},
            "workspaceEdit": {"documentChanges": True},
        },
    },
    "plain": {
        "general": {"positionEncodings": ["utf-8", "utf-16"]},
        "notebookDocument": _NOTEBOOKS,
        "textDocument": {"hover": {"contentFormat": ["plaintext"]}},
    },
    "wide": {"general": {"positionEncodings": ["utf-32"]}},
}


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def running():
    editors = {}
    yield editors
    for editor in editors.values():
        await editor.quit()


@pytest.fixture(params=["rich", "plain"])
def kind(request):
    """A test chooses other editors by parametrizing `kind`."""
    return request.param


@pytest_asyncio.fixture(loop_scope="session")
async def editor(running, kind):
    if kind not in running:
        running[kind] = await Editor().start(CAPABILITIES[kind])
    editor = running[kind]
    yield editor
    for uri in [uri for uri in editor.texts if not uri.startswith("cell:")]:
        editor.close(uri)
    if editor.settings:
        editor.configure()
    # After two round trips, the server has asked for the settings and has had its answer.
    await editor.hints("file:///none.py")
    await editor.hints("file:///none.py")
    unexpected = [one.message for one in (*editor.messages, *editor.log_messages)]
    for record in (editor.messages, editor.log_messages, editor.published, editor.diagnostics):
        record.clear()
    assert not unexpected
