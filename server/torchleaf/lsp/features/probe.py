"""The commands `torchleaf.probe` and `torchleaf.verifyFix`, and the actions that offer them."""

from __future__ import annotations

import asyncio
import shlex
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchleaf.lsp.probe_requests import Request, blaming, in_editor_terms, read_request
from torchleaf.lsp.probes import Question, environment_of, question_at, slice_of
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.project.environments.choice import BadPython
from torchleaf.runtime.errors import Cancelled, ProbeError
from torchleaf.runtime.probe.fixed import compare, findings_near
from torchleaf.runtime.probe.result import Result, quoted
from torchleaf.runtime.probe.slicing.slicer import Slice
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner
from torchleaf.source.text import Span
from torchleaf.views.actions import findings_at
from torchleaf.views.tensors import tensor_at

PROBE, VERIFY_FIX = "torchleaf.probe", "torchleaf.verifyFix"
Action = types.CodeAction | types.Command
_FAILED = types.LSPErrorCodes.RequestFailed.value
_CANCELLED = types.LSPErrorCodes.RequestCancelled.value


class _Job(NamedTuple):
    slices: list[Slice]
    """One, or the two before and after a fix."""
    python: str | None
    document: str
    question: Question
    fix: str | None


def is_trusted(session: Session) -> bool:
    """A client that has no notion of trust, such as Neovim, says nothing."""
    options = session.start.initialization_options
    return not isinstance(options, dict) or options.get("trusted", True) is True


def register(session: Session) -> None:
    prober = _Prober(session)
    for name in (PROBE, VERIFY_FIX):
        session.on_command(name, prober.execute)
    session.on_close.append(lambda uri: session.change(lambda: session.probes.forget(uri)))


def offers(session: Session, snapshot: Snapshot, span: Span, fixes: list[str]) -> list[Action]:
    """For the worker thread. `fixes` are the titles in the menu."""
    report = session.analyst.report(snapshot) if is_trusted(session) else None
    if report is None:
        return []
    found = findings_at(report, span.start, span.start) or (
        fixes and findings_near(report, span.start)
    )
    target = target_at(report, span.start)
    if target is None or not (found or tensor_at(report.analysis, span.start)):
        return []
    place = snapshot.location(span.start, span.start)
    position = {"line": place.range.start.line, "character": place.range.start.character}
    name = " ".join(target.sighting.name.split())
    where = {"uri": place.uri, "position": position}
    title = f"Probe {f'`{name}`' if len(name) <= 40 else 'this tensor'} with torch"
    commands = [types.Command(title, PROBE, arguments=[where])]
    choices = dict.fromkeys(fixes if found else ())
    for fix in choices:
        # VS Code moves the safe fix to the top, so a title cannot count on the order.
        title = f"Verify with torch: {fix}" if len(choices) > 1 else "Verify the fix with torch"
        commands.append(types.Command(title, VERIFY_FIX, arguments=[{**where, "fix": fix}]))
    if session.capability("text_document.code_action.code_action_literal_support"):
        return [types.CodeAction(command.title, command=command) for command in commands]
    return [*commands]


class _Prober:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tokens = count()
        self._turn = threading.Lock()
        self._runner: tuple[object, Runner] | None = None
        """The latest, with the interpreter and launcher that it is for."""

    async def execute(self, params: types.ExecuteCommandParams) -> dict[str, Any]:
        await self._session.configured.wait()
        code = types.ErrorCodes.InvalidParams.value
        try:
            request = read_request(params.arguments, self._session.probe_settings)
            code = _FAILED
            return await self._answer(params, request)
        except Cancelled:
            text, code = "the probe was cancelled", _CANCELLED
        except ProbeError as error:
            text = in_editor_terms(str(error))
        # Raised out here, since an error with another as its context is logged as a bug.
        raise JsonRpcException(text, code)

    async def _answer(self, params: types.ExecuteCommandParams, request: Request) -> dict[str, Any]:
        session = self._session
        if not (request.show_slice or is_trusted(session)):
            raise ProbeError("this workspace is not trusted, and a probe would run its code")
        job = await session.ask(
            request.uri,
            lambda snapshot: self._prepare(snapshot, request, params.command == VERIFY_FIX),
        )
        if not isinstance(job, _Job):
            raise ProbeError(job or "the document is not open, or has changed")
        if request.show_slice:
            return _as_json(job, [Result.unrun(piece) for piece in job.slices])
        title = f"Probing {job.slices[0].name}"
        async with self._progress(params.work_done_token, title) as (stop, finish):
            results = await asyncio.to_thread(self._run, job, request, stop)
            answer = _as_json(job, results)
            finish(answer["summary"])
        session.change(lambda: session.probes.remember(job.document, job.question, results[0]))
        return answer

    def _prepare(self, snapshot: Snapshot, request: Request, verifies: bool) -> _Job | str:
        """A string says why there is nothing to run."""
        analyst = self._session.analyst
        span = snapshot.span(request.uri, types.Range(request.position, request.position))
        report = analyst.report(snapshot)
        if span is None or report is None:
            return "there is no Python code here that can be analysed"
        try:
            offset, fix = span.start, None
            if verifies:
                both = compare(report, offset, request.fix)
                targets = [(report, both.before), (both.report, both.after)]
                offset, fix = both.before.sighting.span.start, both.fix.title
            elif target := target_at(report, offset):
                targets = [(report, target)]
            else:
                return "there is no tensor here; put the cursor on one"
            slices = [slice_of(analyst, *pair, request.inputs) for pair in targets]
            python = environment_of(analyst, report).interpreter
        except (ProbeError, BadPython) as error:
            return str(error)
        return _Job(slices, python, snapshot.uri, question_at(report, offset, request.inputs), fix)

    def _run(self, job: _Job, request: Request, stop: threading.Event) -> list[Result]:
        """On a thread of its own, so that hover and diagnostics go on meanwhile."""
        while not self._turn.acquire(timeout=0.05):
            if stop.is_set():
                raise Cancelled
        try:
            if stop.is_set():
                raise Cancelled
            key = job.python, request.launcher
            if self._runner is None or self._runner[0] != key:
                if self._runner is not None:
                    self._runner[1].close()
                self._runner = key, Runner(*key)
            runner = self._runner[1]
            results = [probe(piece, runner, request.options, stop.is_set) for piece in job.slices]
            return [_for_editor(result, request) for result in results]
        except ProbeError as error:
            raise blaming(error, job.python) from None
        finally:
            self._turn.release()

    @asynccontextmanager
    async def _progress(
        self, token: types.ProgressToken | None, title: str
    ) -> AsyncIterator[tuple[threading.Event, Callable[[str], None]]]:
        """Gives the event that stops the work, and a way to set the closing message."""
        session, stop, last_words = self._session, threading.Event(), ["stopped"]
        progress = session.work_done_progress
        if token is None and session.capability("window.work_done_progress"):
            with suppress(JsonRpcException):
                await progress.create_async(made := f"torchleaf/probe/{next(self._tokens)}")
                token = made
        if token is not None:
            progress.begin(token, types.WorkDoneProgressBegin(title, cancellable=True))
            progress.tokens[token].add_done_callback(lambda _: stop.set())
        try:
            yield stop, last_words.append
        finally:
            stop.set()
            if token is not None:
                progress.end(token, types.WorkDoneProgressEnd(message=last_words[-1]))


def _for_editor(result: Result, request: Request) -> Result:
    notes = [in_editor_terms(note) for note in result.notes]
    if args := request.options.args:  # They may have been given long ago, or for another file.
        notes.append(f"The script's arguments were {quoted(shlex.join(args))}.")
    reason = result.reason and in_editor_terms(result.reason)
    return replace(result, reason=reason, notes=tuple(notes))


def _as_json(job: _Job, results: list[Result]) -> dict[str, Any]:
    if len(results) == 1:
        return results[0].as_json()
    before, after = (result.as_json() for result in results)
    summary = f"Before the fix, {before['summary']}. After it, {after['summary']}."
    return {**after, "fix": job.fix, "before": before, "after": after, "summary": summary}
