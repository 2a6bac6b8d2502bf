"""The command `torchleaf.observe`."""

from __future__ import annotations

import asyncio
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from torchleaf.lsp.features.params import listing
from torchleaf.lsp.features.probe import is_trusted
from torchleaf.lsp.findings import diagnostic
from torchleaf.lsp.probe_requests import args_in, backend_in, blaming, in_editor_terms, limit_in
from torchleaf.lsp.progress import progress
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.lsp.worker import Priority
from torchleaf.project.disk import is_inside, real_path
from torchleaf.project.environments.choice import BadPython
from torchleaf.project.files import read_file
from torchleaf.project.settings import Settings
from torchleaf.rules.base.wording import say
from torchleaf.runtime.errors import Cancelled, ProbeError
from torchleaf.runtime.observe.result import Observation, observe
from torchleaf.runtime.observe.running import Request, Watch
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Source
from torchleaf.views.params.text import Line, as_lines

OBSERVE = "torchleaf.observe"
_MOST_OUTPUT = 4000


class _Job(NamedTuple):
    request: Request
    snapshot: Snapshot
    settings: Settings
    open_sources: dict[str, Source]


def register(session: Session) -> None:
    turn = asyncio.Lock()

    async def execute(params: types.ExecuteCommandParams) -> dict[str, Any]:
        await session.configured.wait()
        code = types.ErrorCodes.InvalidParams.value
        try:
            uri, request = _read(list(params.arguments or ()), session.probe_settings)
            code = types.LSPErrorCodes.RequestFailed.value
            if not is_trusted(session):
                raise ProbeError("no script runs in a workspace that is not trusted")
            if turn.locked():
                raise ProbeError("a script is already being observed")
            async with turn:
                return await _answer(session, uri, request, params.work_done_token)
        except Cancelled:
            text, code = "the run was cancelled", types.LSPErrorCodes.RequestCancelled.value
        except (ProbeError, SourceError) as error:
            text = in_editor_terms(str(error))
        # Raised out here, since an error with another as its context is logged as a bug.
        raise JsonRpcException(text, code)

    session.on_command(OBSERVE, execute)


def _read(arguments: list[Any], settings: object) -> tuple[str, Request]:
    match arguments:
        case [{"uri": str(uri)} as given]:
            values = {key: value for key, value in given.items() if value not in (None, "")}
        case _:
            raise ProbeError('the one argument must be {"uri", "args"}')
    args, steps = args_in(values), values.get("steps", 3)
    if type(steps) is not int or steps < 1:
        raise ProbeError("'steps' must be a positive whole number")
    usual = settings.get("backend") if isinstance(settings, dict) else None
    backend = backend_in({"backend": usual or "auto", **values})
    seconds = limit_in(values, "timeout", 0) if "timeout" in values else None
    return uri, Request("", "", args, steps, backend, seconds)


async def _answer(
    session: Session, uri: str, request: Request, token: types.ProgressToken | None
) -> dict[str, Any]:
    job = await session.ask(uri, lambda snapshot: _prepare(session, snapshot, request))
    if not isinstance(job, _Job):
        raise ProbeError(job or "the document is not open, or has changed")
    loop, stop = asyncio.get_running_loop(), threading.Event()
    title = f"Observing {os.path.basename(job.request.script)}"
    async with progress(session, title, token) as advance:

        def report(steps: int, passes: int) -> None:
            if not stop.is_set():
                text = f"{steps} of {request.steps} steps, backward passes: {passes}"
                advance(steps, request.steps, text)

        def on_progress(steps: int, passes: int) -> None:
            loop.call_soon_threadsafe(report, steps, passes)

        try:
            seen, output = await asyncio.to_thread(_run, job, stop, on_progress)
        except ProbeError as error:
            raise blaming(error, job.request.python) from None
        finally:
            stop.set()
    return await session.submit(Priority.CHANGE, lambda: _finish(session, job, seen, output))


def _prepare(session: Session, snapshot: Snapshot, request: Request) -> _Job | str:
    """A string says why there is nothing to run."""
    analyst, path = session.analyst, snapshot.source.path
    settings = analyst.preferences.for_folder(os.path.dirname(path))
    try:
        python = analyst.workspace.environment(path, settings.python).interpreter
    except BadPython as error:
        return str(error)
    if python is None:
        return "the environment has no Python; choose one in the setting `torchleaf.python`"
    sources = {entry.key: entry.snapshot.source for entry in analyst.entries.open.values()}
    # A notebook's cells are sent as they are. A script runs from its file.
    if not os.path.isfile(path) or not (
        snapshot.is_notebook or _as_run(path, sources) is snapshot.source
    ):
        return "save the file first"
    folders = (folder for folder in analyst.folders.paths if is_inside(path, folder))
    folder = max(folders, key=len, default=os.path.dirname(path))
    request = request._replace(python=python, script=path, folder=folder)
    return _Job(request, snapshot, settings, sources)


def _as_run(path: str, open_sources: dict[str, Source]) -> Source:
    """An editor's copy of a saved file may have other line ends."""
    saved = read_file(path).source
    shown = open_sources.get(real_path(path), saved)
    return shown if shown.text.splitlines() == saved.text.splitlines() else saved


def _run(
    job: _Job, stop: threading.Event, on_progress: Callable[[int, int], None]
) -> tuple[Observation, str]:
    """On a thread of its own, so that hover and diagnostics go on meanwhile."""
    with tempfile.TemporaryFile() as output:
        seen = observe(
            job.request,
            job.snapshot.source,
            lambda path: _as_run(path, job.open_sources),
            job.settings,
            Watch(stop.is_set, on_progress, output),
        )
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT))
        return seen, output.read().decode(errors="replace")


def _finish(session: Session, job: _Job, seen: Observation, output: str) -> dict[str, Any]:
    analyst, snapshot = session.analyst, job.snapshot
    notes = [*seen.notes, *_advice(job, seen)]
    seen = seen._replace(summary=in_editor_terms(seen.summary), notes=notes)
    analyst.observed.remember(snapshot, seen)
    placed = (diagnostic(analyst, snapshot, finding) for finding in seen.findings)
    return {
        **seen.as_json(),
        "findings": [{"uri": uri, "diagnostic": item} for uri, item in placed],
        "output": output,
        **listing(session, snapshot, _lines(seen, snapshot.source, output)),
    }


def _advice(job: _Job, seen: Observation) -> Iterator[str]:
    """On what an editor hides: which Python it starts, and that a script reads saved files."""
    if _exception(seen) == "ModuleNotFoundError":
        yield (
            f"It ran in `{job.request.python}`. Install the package there, "
            "or choose another Python with the setting `torchleaf.python`."
        )
    for source in seen.sources:
        if job.open_sources.get(real_path(source.path), source).text != source.text:
            name = os.path.basename(source.path)
            yield f"`{name}` has unsaved changes, which did not run. Save it, and observe again."


def _exception(seen: Observation) -> str:
    return (seen.error or "").strip().rpartition("\n")[2].partition(":")[0]


def _lines(seen: Observation, here: Source, output: str) -> list[Line]:
    head = [Line([(_plain(text), "strong")]) for text in (seen.verdict, *seen.notes)]
    findings = [
        Line([(say((one.span, ": ", one.message), here), "bad")], one.span) for one in seen.findings
    ]
    raised = seen.raised and seen.raised.span
    trace = seen.error.splitlines() if seen.error and seen.error != seen.summary else []
    error = [Line([(_plain(text), "bad")], raised) for text in trace]
    last = output.strip().splitlines()[-20:]
    printed = [Line([(_plain(text), "faint")]) for text in ["The script printed:", *last]]
    ending = [error, printed if last else []]
    if _exception(seen) == "SystemExit":  # It has printed why, as `argparse` does.
        ending.reverse()
    blocks = [head, findings, as_lines(seen.tables, here), *ending]
    return [line for block in blocks if block for line in (Line([]), *block)][1:]


def _plain(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
