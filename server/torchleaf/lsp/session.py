"""One client's server: what the features share, and the way from the event loop to the worker."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer

from torchleaf import __version__
from torchleaf.lsp.analyst import Analyst, describe_error
from torchleaf.lsp.documents import Documents
from torchleaf.lsp.folders import Folders
from torchleaf.lsp.probes import Probes
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.lsp.worker import Priority, Superseded, Worker
from torchleaf.project.disk import absolute

T = TypeVar("T")
_Command = Callable[[types.ExecuteCommandParams], Awaitable[Any]]

_SETTLING_SECONDS = 2.0
# In the middle of a line, a pause is more likely for thought.
_THINKING_SECONDS = 10.0
# Jupyter's Markdown cells are wanted too: messages number the cells as the command line does.
# Each filter names a notebook, since clients built on lsprotocol cannot read one that does not.
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [
        types.NotebookDocumentFilterWithNotebook("jupyter-notebook"),
        types.NotebookDocumentFilterWithNotebook("*", [types.NotebookCellLanguage("python")]),
    ]
)


@dataclass(frozen=True)
class Display:
    """The editor's settings for what is shown."""

    hover: bool = True
    inlay_hints: str = "default"
    diagnostic_mode: str = "openFiles"


class Session(LanguageServer):
    """It belongs to the event loop's thread. Only jobs on the worker may use `analyst`."""

    start: types.InitializeParams
    root: str
    documents: Documents

    def __init__(self, features: Sequence[Callable[[Session], None]]) -> None:
        super().__init__("torchleaf", __version__, notebook_document_sync=_NOTEBOOKS)
        self.is_initialized = False
        self.display = Display()
        self.configured = asyncio.Event()
        """Set once the editor's settings are known. Nothing is analysed before."""
        self.changed = asyncio.Event()
        """Set whenever findings may have changed."""
        self.files_due = asyncio.Event()
        """Set whenever a closed file must be checked again."""
        self.files_changed = asyncio.Event()
        """Set whenever the files to check may be other ones."""
        self.settled = asyncio.Event()
        """Set unless the user is typing."""
        self.settled.set()
        self.last_edited: str | None = None
        self.last_message = time.monotonic()
        self.on_close: list[Callable[[str], None]] = []
        self.worker = Worker()
        # pygls's own dispatch passes neither a request's cancellation nor its progress token on.
        self.protocol.fm.builtin_features[types.WORKSPACE_EXECUTE_COMMAND] = self._execute
        self.analyst = Analyst(
            self._from_any_thread(lambda paths: self.change(lambda: self.analyst.refine(paths))),
            self._from_any_thread(self.complain),
            self._from_any_thread(self.log),
            self.worker.give_way,
        )
        self.probes = Probes(self.analyst)
        self.probe_settings: object = None
        self._wake = self._from_any_thread(asyncio.Event.set)
        self._ready = asyncio.Event()
        self._pauses: list[asyncio.TimerHandle] = []
        self._tasks: set[asyncio.Future[Any]] = set()

        @self.feature(types.INITIALIZE)
        def initialize(params: types.InitializeParams) -> None:
            self.start = params
            uris = [folder.uri for folder in params.workspace_folders or ()]
            folders = self.analyst.folders = Folders(uris or [params.root_uri])
            self.root = next(iter(folders.paths), None) or absolute(os.curdir)
            encoding = types.PositionEncodingKind(self.workspace.position_encoding).value
            self.analyst.encoding = encoding
            self.documents = Documents(encoding, self.root)
            for register in features:
                register(self)
            self.is_initialized = True

        @self.feature(types.INITIALIZED)
        def initialized(_: types.InitializedParams) -> None:
            self._ready.set()

    def on_command(self, name: str, execute: _Command) -> None:
        self.protocol.fm.commands[name] = execute

    async def _execute(self, params: types.ExecuteCommandParams) -> Any:
        execute = self.protocol.fm.commands.get(params.command)
        if execute is None:
            raise JsonRpcInvalidParams(f"the command {params.command!r} is not defined")
        return await execute(params)

    def capability(self, name: str) -> Any:
        """One of the client's, such as "workspace.configuration". None if it was left out."""
        steps = name.split(".")
        return reduce(
            lambda found, step: found and getattr(found, step), steps, self.start.capabilities
        )

    def edit(self, uri: str, work: Callable[[], None]) -> None:
        """Tells the analyst that a document was opened, edited or closed. Long jobs give way."""
        self.last_edited = uri
        self.spawn(self.submit(Priority.CHANGE, work, uri))
        self.changed.set()

    def note_typing(self) -> None:
        def settle() -> None:
            self.change(self.analyst.settle)
            self.settled.set()

        self.settled.clear()
        for pause in self._pauses:
            pause.cancel()
        later = asyncio.get_running_loop().call_later
        self._pauses = [
            later(_SETTLING_SECONDS, settle),
            later(_THINKING_SECONDS, self.change, self.analyst.end_typing),
        ]

    def change(self, work: Callable[[], None]) -> None:
        """Tells the analyst of any other change, ahead of every question that is waiting."""
        self.spawn(self.submit(Priority.CHANGE, work))

    async def when_idle(self, work: Callable[[], None]) -> None:
        """Does a chore on the worker once no other job is waiting. An error is only logged."""
        self.spawn(chore := self.submit(Priority.IDLE, work))
        await asyncio.wait([chore])

    async def ask(
        self, uri: str, work: Callable[[Snapshot], T], priority: Priority = Priority.ANSWER
    ) -> T | None:
        """Does work on the worker, for a document as it is now.

        None if the document is not open, if it changed meanwhile, or if the work failed.
        Work that analyses starts again from the top after giving way to a more urgent job.
        """
        snapshot = self.documents.snapshot(uri)
        if snapshot is None:
            return None

        def job() -> T | None:
            with suppress(Superseded), self.analyst.contained(snapshot):
                self.analyst.require(snapshot)
                return work(snapshot)
            return None

        await self.configured.wait()
        answer = await self.submit(priority, job, snapshot.uri)
        return answer if self.documents.is_current(snapshot) else None

    def spawn(self, work: Awaitable[object]) -> None:
        """Runs work that nobody waits for."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def when_ready(self, work: Callable[[], Awaitable[object]]) -> None:
        """Starts work once the server may send requests of its own."""

        async def wait() -> None:
            await self._ready.wait()
            await work()

        self.spawn(wait())

    async def subscribe(self, method: str, options: object = None) -> bool:
        """Asks the client for a notification. Gives whether it agreed."""
        registration = types.Registration(f"torchleaf/{method}", method, options)
        try:
            await self.client_register_capability_async(types.RegistrationParams([registration]))
        except JsonRpcException:
            return False
        return True

    def refresh_hints(self) -> None:
        if self.capability("workspace.inlay_hint.refresh_support"):
            self.workspace_inlay_hint_refresh(None)

    def complain(self, text: str) -> None:
        kind = types.MessageType.Error
        self.window_show_message(types.ShowMessageParams(kind, f"torchleaf: {text}"))

    def log(self, text: str) -> None:
        self.window_log_message(types.LogMessageParams(types.MessageType.Error, text))

    def report_server_error(self, error: Exception, source: object) -> None:
        # An error with a code of its own has already gone back as a request's answer.
        cause = error.__context__ if isinstance(error, JsonRpcException) else error
        if cause is not None and not isinstance(cause, JsonRpcException):
            self.log(describe_error(cause))

    def submit(
        self, priority: Priority, work: Callable[[], T], document: str | None = None
    ) -> asyncio.Future[T]:
        """Wakes the diagnostics afterwards, but only with news: other jobs give way to them."""

        def job() -> T:
            try:
                return work()
            finally:
                if self.analyst.has_changed:
                    self._wake(self.changed)
                if self.analyst.closed.due:
                    self._wake(self.files_due)

        return self.worker.submit(priority, job, document)

    def _finished(self, task: asyncio.Future[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.log(describe_error(error))

    @staticmethod
    def _from_any_thread(call: Callable[[T], None]) -> Callable[[T], None]:
        loop = asyncio.get_running_loop()

        def pass_on(value: T) -> None:
            with suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(call, value)

        return pass_on
