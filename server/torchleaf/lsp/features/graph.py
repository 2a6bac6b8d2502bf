"""The command `torchleaf.graph`. It runs nothing, so it needs no trust."""

from __future__ import annotations

from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams

from torchleaf.lsp.findings import location
from torchleaf.lsp.probe_requests import read_request
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.slicing.target import target_at
from torchleaf.views.graph.building import graph_of
from torchleaf.views.graph.json import as_json
from torchleaf.views.graph.mermaid import as_mermaid
from torchleaf.views.graph.svg import as_svg
from torchleaf.views.graph.text import as_lines

GRAPH = "torchleaf.graph"


def register(session: Session) -> None:
    session.on_command(GRAPH, lambda params: _answer(session, list(params.arguments or ())))


async def _answer(session: Session, arguments: list[Any]) -> dict[str, Any]:
    uri, position = _read(arguments)
    answer = await session.ask(uri, lambda snapshot: _draw(session, snapshot, uri, position))
    if answer is None:
        code = types.LSPErrorCodes.ContentModified
        raise JsonRpcException("the document is not open, or has changed", code.value)
    if isinstance(answer, str):
        raise JsonRpcException(answer, types.LSPErrorCodes.RequestFailed.value)
    return answer


def _read(arguments: list[Any]) -> tuple[str, types.Position]:
    try:
        request = read_request(arguments, None)
        return request.uri, request.position
    except ProbeError as error:
        text = str(error)
    # Raised out here, since an error with another as its context is logged as a bug.
    raise JsonRpcInvalidParams(text)


def _draw(
    session: Session, snapshot: Snapshot, uri: str, position: types.Position
) -> dict[str, Any] | str:
    """A string says why there is nothing to draw."""
    span = snapshot.span(uri, types.Range(position, position))
    report = session.analyst.report(snapshot)
    if span is None or report is None:
        return "there is no Python code here that can be analysed"
    target = target_at(report, span.start)
    graph = graph_of(report, target.sighting) if target else None
    if graph is None:
        return "no tensor is known here"

    return {
        **as_json(graph),
        "locations": [location(session.analyst, snapshot, node.span) for node in graph.nodes],
        "lines": [{"parts": line.parts, "node": line.node} for line in as_lines(graph)],
        "svg": as_svg(graph),
        "mermaid": as_mermaid(graph),
    }
