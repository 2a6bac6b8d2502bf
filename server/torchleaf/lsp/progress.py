"""A progress report in the editor, whose Cancel button cancels the task that shows it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchleaf.lsp.session import Session


@asynccontextmanager
async def progress(
    session: Session, title: str, token: types.ProgressToken | None = None
) -> AsyncIterator[Callable[..., None]]:
    """Gives a function to call with the number of files done and their total, or other words."""
    reports, task, last = session.work_done_progress, asyncio.current_task(), -1
    if token is None and session.capability("window.work_done_progress"):
        with suppress(JsonRpcException):
            await reports.create_async(made := f"torchleaf/{uuid4()}")
            token = made

    def advance(done: int, total: int, words: str = "") -> None:
        nonlocal last
        percentage = 100 * done // max(total, 1)
        if token is not None and (percentage > last or words):
            last, text = percentage, words or f"{done:,} of {total:,} files"
            reports.report(token, types.WorkDoneProgressReport(message=text, percentage=percentage))

    if token is not None:
        reports.begin(token, types.WorkDoneProgressBegin(title, cancellable=True, percentage=0))
        reports.tokens[token].add_done_callback(lambda _: task and task.cancel())
    try:
        yield advance
    finally:
        if token is not None:
            reports.end(token, types.WorkDoneProgressEnd())
