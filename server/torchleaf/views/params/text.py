"""The tables as lines of text, and as a hover."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torchleaf.rules.base.wording import code, say
from torchleaf.source.text import Source, Span
from torchleaf.views.graph.text import Style
from torchleaf.views.params.folding import folded
from torchleaf.views.params.model import PROBLEMS, Row, Table

_HEADINGS = "parameter", "verdict", "requires grad", "gets gradient", "optimizer"
_SEEN_HEADINGS = "parameter", "verdict", "gradient", "norm", "optimizer", "changed"
_ANSWERS = {True: "yes", False: "no", None: "?"}
_STYLES: dict[str, Style] = {"not known": "caution", "frozen": "plain"}
_MOST_IN_HOVER = 5


class Line(NamedTuple):
    parts: list[tuple[str, Style]]
    span: Span | None = None
    """The code that it leads to."""


def as_lines(tables: Sequence[Table], here: Source) -> list[Line]:
    return [line for table in tables for line in (Line([]), *_lines(table, here))][1:]


def _lines(table: Table, here: Source) -> list[Line]:
    title = f"{_one_line(table.name)} ({say((table.span,), here)}): {table.verdict}"
    lines = [Line([(title, "strong")], table.span)]
    if table.presumes:
        lines.append(Line([(f"  {table.presumes}", "faint")]))
    rows = folded(table.rows)
    cells = [_SEEN_HEADINGS if rows[0].seen else _HEADINGS, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = [[f"  {a:{b}}" for a, b in zip(row, widths, strict=True)] for row in cells]
    lines.append(Line([("".join(padded[0]).rstrip(), "faint")]))
    for row, following, (name, status, *facts) in zip(
        rows, [*rows[1:], None], padded[1:], strict=True
    ):
        style = "bad" if row.status in PROBLEMS else _STYLES.get(row.status, "good")
        span = row.cause.span if row.cause else None
        parts: list[tuple[str, Style]] = [(name, "plain"), (status, style)]
        lines.append(Line([*parts, ("".join(facts).rstrip(), "plain")], span))
        # Rows with one cause share its line.
        if (why := _why(row, here)) and (following is None or _why(following, here) != why):
            lines.append(Line([(f"    ^ {why}", "faint")], span))
    return lines


def _cells(row: Row) -> tuple[str, ...]:
    optimizers = "?" if row.optimizers is None else ", ".join(row.optimizers) or "none"
    if seen := row.seen:
        gradient = seen.gradient or "?", "" if seen.norm is None else f"{seen.norm:.3g}"
        changed = _ANSWERS[seen.updated]
        return _one_line(row.name), row.label, *gradient, _one_line(optimizers), changed
    facts = _ANSWERS[row.requires_grad], _ANSWERS[row.gets_gradient]
    return _one_line(row.name), row.label, *facts, _one_line(optimizers)


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _why(row: Row, here: Source) -> str:
    cause = say((row.cause.span, ": ", row.cause.message), here) if row.cause else ""
    return "; ".join(filter(None, (row.note, cause)))


def as_hover(table: Table, here: Source, is_markdown: bool) -> str:
    """The user's text is always between backticks."""
    verdict = f"{code(table.name)}: {table.verdict}"
    rows = [row for row in folded(table.rows) if row.status not in ("learns", "can learn")]
    items = [f"- {code(row.name)}: {row.label}; {_why(row, here)}" for row in rows[:_MOST_IN_HOVER]]
    items += [f"- and {len(rows) - len(items)} more"] if rows[len(items) :] else []
    presumes = table.presumes and f"{table.presumes[0].upper()}{table.presumes[1:]}."
    parts = f"**{verdict}**" if is_markdown else verdict, "\n".join(items), presumes
    return "\n\n".join(filter(None, parts))
