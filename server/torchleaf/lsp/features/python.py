"""The command `torchleaf.python`: which Python the server uses for a document."""

from __future__ import annotations

import os
from functools import partial

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from torchleaf.lsp.documents import path_of
from torchleaf.lsp.session import Session
from torchleaf.lsp.worker import Priority

PYTHON = "torchleaf.python"


def register(session: Session) -> None:
    session.on_command(PYTHON, partial(_respond, session))


async def _respond(session: Session, params: types.ExecuteCommandParams) -> dict[str, str | None]:
    match params.arguments:
        case [{"uri": str(uri)}]:
            snapshot = session.documents.snapshot(uri)
        case _:
            raise JsonRpcInvalidParams('the one argument must be {"uri"}')
    path = snapshot.source.path if snapshot else path_of(uri) or os.path.join(session.root, "_")
    analyst, folder = session.analyst, os.path.dirname(path)

    def work() -> dict[str, str | None]:
        analyst.poll()  # The editor asks as soon as a settings file is saved.
        python = analyst.preferences.for_folder(folder).python
        problem = analyst.preferences.python_problem(folder)
        return {
            "python": analyst.workspace.environment(path, python).interpreter,
            "problem": problem,
        }

    await session.configured.wait()
    return await session.submit(Priority.CHANGE, work)
