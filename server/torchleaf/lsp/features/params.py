"""The command `torchleaf.params`. It runs nothing, so it needs no trust."""

from __future__ import annotations

from functools import partial
from typing import Any

from lsprotocol import types

from torchleaf.analysis.core.places import Node
from torchleaf.check.report import Report
from torchleaf.lsp.findings import location
from torchleaf.lsp.questions import Answer, on_question
from torchleaf.lsp.session import Session
from torchleaf.lsp.snapshot import Snapshot
from torchleaf.views.params.building import Tables
from torchleaf.views.params.choosing import for_file, for_line, tables_of
from torchleaf.views.params.json import as_json
from torchleaf.views.params.text import Line, as_lines

PARAMS = "torchleaf.params"


def register(session: Session) -> None:
    on_question(session, PARAMS, partial(_tabulate, session))


def tables_for(
    session: Session, snapshot: Snapshot, report: Report, only: frozenset[Node] | None = None
) -> Tables:
    return session.analyst.derived(snapshot, PARAMS, partial(tables_of, report, only), only)


def _tabulate(
    session: Session, snapshot: Snapshot, report: Report, offset: int, _: object
) -> Answer:
    """A cursor is always somewhere, so a line with no model asks for all of the file's."""
    tables = tables_for(session, snapshot, report)
    found = for_line(tables, offset) or for_file(tables)
    if not found:
        skipped = report.source.describe_skipped()
        why = f", of which some does not parse: {skipped}" if skipped else ""
        return f"no model or optimised tensor is known in this file{why}"
    shown = listing(session, snapshot, as_lines(found, report.source))
    return {"models": [as_json(table) for table in found], **shown}


def listing(session: Session, snapshot: Snapshot, text: list[Line]) -> dict[str, Any]:
    locations: list[types.Location] = []
    lines = []
    for parts, span in text:
        lines.append({"parts": parts, "node": len(locations) if span else None})
        locations += [location(session.analyst, snapshot, span)] if span else []
    return {"lines": lines, "locations": locations}
