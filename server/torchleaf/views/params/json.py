"""The tables as JSON data."""

from __future__ import annotations

from typing import Any

from torchleaf.analysis.results import Related
from torchleaf.views.params.model import Row, Table


def as_json(table: Table) -> dict[str, Any]:
    line, _, cell = table.span.position
    return {
        "name": table.name,
        "cell": cell,
        "line": line,
        "verdict": table.verdict,
        "presumes": table.presumes or None,
        "parameters": [_row(row) for row in table.rows],
    }


def _row(row: Row) -> dict[str, Any]:
    return {
        "name": row.name,
        "status": row.status,
        "presumed": row.is_presumed,
        "requires_grad": row.requires_grad,
        "gets_gradient": row.gets_gradient,
        "optimizers": None if row.optimizers is None else list(row.optimizers),
        "cause": row.cause and _place(row.cause),
        "note": row.note or None,
        **(row.seen._asdict() if row.seen else {}),
    }


def _place(cause: Related) -> dict[str, Any]:
    line, column, cell = cause.span.position
    where = {"path": cause.span.source.path, "cell": cell, "line": line, "column": column}
    return {**where, "message": cause.message}
