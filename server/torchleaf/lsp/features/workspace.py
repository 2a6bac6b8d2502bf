"""Findings for files that are not open: `torchleaf.checkWorkspace`, and the mode "workspace"."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchleaf.lsp.folders import Folders
from torchleaf.lsp.progress import progress
from torchleaf.lsp.session import Session
from torchleaf.lsp.worker import Priority, Superseded
from torchleaf.project.discovery import Discovered, discover
from torchleaf.project.disk import canonical, real_path
from torchleaf.project.settings import Settings, SettingsLoader
from torchleaf.rules.base.catalogue import all_rules

CHECK_WORKSPACE = "torchleaf.checkWorkspace"
_TITLE = "Checking the workspace"
_WALK_SECONDS = 30.0
# A folder of data can take long to walk, and must not keep a core busy.
_REST_PER_WALK = 10
_FEWEST_WITH_PROGRESS = 10
_TYPES_POLL_SECONDS = 0.1


def register(session: Session) -> None:
    survey = _Survey(session)
    session.on_command(CHECK_WORKSPACE, survey.execute)
    session.when_ready(survey.follow_mode)
    session.when_ready(survey.keep_up)

    @session.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
    def folders_changed(_: types.DidChangeWorkspaceFoldersParams) -> None:
        session.analyst.folders = Folders(one.uri for one in session.workspace.folders.values())
        session.files_changed.set()


class _Survey:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._analyst = session.analyst
        self._passes: set[asyncio.Task[object]] = set()

    async def execute(self, params: types.ExecuteCommandParams) -> dict[str, int]:
        if not self._analyst.folders.paths:
            raise JsonRpcException("no folder is open", types.LSPErrorCodes.RequestFailed.value)
        await self._session.configured.wait()
        await self._start(params.work_done_token, is_whole=True)
        count = await self._session.submit(Priority.IDLE, self._analyst.entries.count_findings)
        return {"files": len(self._analyst.closed.paths), "findings": count}

    async def follow_mode(self) -> None:
        """In the mode "workspace", looks for files that have come or gone."""
        session, was_on = self._session, False
        while True:
            session.files_changed.clear()
            is_on = session.display.diagnostic_mode == "workspace"
            if is_on and was_on:
                start = time.monotonic()
                await self._walk(resume=False)
                await asyncio.sleep(_REST_PER_WALK * (time.monotonic() - start))
            elif is_on:
                session.spawn(self._start(is_whole=True))
            elif was_on:
                for task in self._passes:
                    task.cancel()
                session.change(partial(self._analyst.closed.cover, {}))
            was_on = is_on
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(session.files_changed.wait(), _WALK_SECONDS)

    async def keep_up(self) -> None:
        """Checks again the files that a change has made out of date."""
        session = self._session
        while await session.files_due.wait():
            await session.settled.wait()
            session.files_due.clear()
            if self._analyst.closed.due and not self._passes:
                session.spawn(self._start())

    def _start(
        self, token: types.ProgressToken | None = None, is_whole: bool = False
    ) -> asyncio.Task[object]:
        task: asyncio.Task[object] = asyncio.create_task(self._pass(token, is_whole))
        self._passes.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._passes.discard(task)
        if not task.cancelled() and task.exception() is None:
            self._session.files_due.set()  # More may have fallen due at its very end.

    async def _pass(self, token: types.ProgressToken | None, is_whole: bool) -> None:
        session, closed = self._session, self._analyst.closed
        if not is_whole and len(closed.due) < _FEWEST_WITH_PROGRESS:
            return await self._check_due(lambda *_: None, is_whole)
        try:
            async with progress(session, _TITLE, token) as advance:
                if is_whole:
                    await session.submit(Priority.IDLE, self._analyst.poll)
                    await self._walk(resume=True)
                await self._check_due(advance, is_whole)
        except asyncio.CancelledError:
            session.change(closed.stop)
            raise

    async def _check_due(self, advance: Callable[[int, int], None], is_whole: bool) -> None:
        """One file at a time, and after every other job, so that nothing waits for it."""
        session, analyst, done = self._session, self._analyst, 0
        while True:
            if not is_whole:
                await session.settled.wait()
            if await session.submit(Priority.IDLE, analyst.check_closed):
                done += 1
                advance(done, done + len(analyst.closed.due))
            elif is_whole and await session.submit(Priority.IDLE, lambda: analyst.is_busy):
                await asyncio.sleep(_TYPES_POLL_SECONDS)
            else:
                return

    async def _walk(self, resume: bool) -> None:
        stop = threading.Event()
        try:
            found, paths = await asyncio.to_thread(_find, self._analyst.folders.paths, stop)
        finally:
            stop.set()
        for path, message in found.problems if resume else ():
            self._session.log(f"{path} was not checked: {message}")
        await self._session.submit(
            Priority.IDLE, partial(self._analyst.closed.cover, paths, resume)
        )


def _find(folders: list[str], stop: threading.Event) -> tuple[Discovered, dict[str, str]]:
    """The files that `check` would find. For a thread of its own, since a disk may be slow."""
    loader = SettingsLoader(all_rules(), lenient=True)

    def settings_for(folder: str) -> Settings:
        if stop.is_set():
            raise Superseded
        return loader.for_folder(folder)

    found = discover(folders, settings_for)
    return found, {real_path(path): canonical(path) for path in found.files}
