"""Commands that take a position, and answer from the analysis alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams

from torchleaf.check.report import Report
from torchleaf.lsp.probe_requests import read_request
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.runtime.errors import ProbeError

Answer: TypeAlias = dict[str, Any] | str
"""A string says why there is none."""


def on_question(
    session: Session,
    command: str,
    answer_at: Callable[[Snapshot, Report, int, Mapping[str, object]], Answer],
) -> None:
    """`answer_at` gets the offset, and the whole argument."""

    async def respond(params: types.ExecuteCommandParams) -> dict[str, Any]:
        arguments: list[Any] = list(params.arguments or ())
        uri, position = _read(arguments)

        def work(snapshot: Snapshot) -> Answer:
            span = snapshot.span(uri, types.Range(position, position))
            report = session.analyst.report(snapshot)
            if span is None or report is None:
                return "there is no Python code here that can be analysed"
            return answer_at(snapshot, report, span.start, arguments[0])

        answer = await session.ask(uri, work)
        if answer is None:
            code = types.LSPErrorCodes.ContentModified
            raise JsonRpcException("the document is not open, or has changed", code.value)
        if isinstance(answer, str):
            raise JsonRpcException(answer, types.LSPErrorCodes.RequestFailed.value)
        return answer

    session.on_command(command, respond)


def _read(arguments: list[Any]) -> tuple[str, types.Position]:
    try:
        request = read_request(arguments, None)
        return request.uri, request.position
    except ProbeError as error:
        text = str(error)
    # Raised out here, since an error with another as its context is logged as a bug.
    raise JsonRpcInvalidParams(text)
