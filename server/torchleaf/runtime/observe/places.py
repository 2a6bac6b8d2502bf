"""Turns the agent's sites into spans of the user's files, and reads names from them."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torchleaf.rules.base.wording import code
from torchleaf.source.errors import SourceError
from torchleaf.source.notebook import Notebook
from torchleaf.source.syntax import last_name
from torchleaf.source.text import Position, Source, Span

Site = Sequence[Any] | None
_CELL = re.compile(r"(.*):cell(\d+)", re.S)


class Cause(NamedTuple):
    span: Span
    reason: str
    operation: str
    """As the message quotes it."""


class Places:
    def __init__(self, script: Source, read: Callable[[str], Source]) -> None:
        self.script = script
        self._read = read
        self._sources: dict[str, Source | None] = {os.path.abspath(script.path): script}
        self._nodes: dict[Source, list[ast.AST]] = {}

    @property
    def sources(self) -> list[Source]:
        """Those that some site has named."""
        return [source for source in self._sources.values() if source is not None]

    def _source(self, path: str) -> Source | None:
        if path not in self._sources:
            self._sources[path] = None
            with suppress(SourceError):
                self._sources[path] = self._read(path)
        return self._sources[path]

    def find(self, site: Site) -> Span | None:
        if site is None:
            return None
        file, line, end_line, column, end_column = site
        match = _CELL.fullmatch(file) if isinstance(self.script, Notebook) else None
        source = self._source(match[1] if match else file)
        if source is None:
            return None
        cell = int(match[2]) if match else None

        def offset(number: int, size: int | None) -> int:
            start = source.offset(Position(number, 1, cell))
            text = source.line(source.line_number(start))
            before = text.encode(errors="surrogatepass")[:size].decode(errors="ignore")
            return start + len(before)

        if column is None or end_column is None:
            whole = Span(source, offset(line, 0), offset(line, None))
            return whole._replace(start=whole.end - len(whole.text.lstrip()))
        span = Span(source, offset(line, column), offset(end_line, end_column))
        if re.match(r"(with|for|if|while)\b", span.text):  # Its header is enough.
            return span._replace(end=offset(line, None))
        return span

    def span(self, *sites: Site) -> Span:
        """The first that is known, or else the top of the script."""
        return next(filter(None, map(self.find, sites)), Span(self.script, 0, 0))

    def cause(self, raw: Sequence[Any] | None) -> Cause | None:
        span = raw and self.find(raw[0])
        if not raw or not span:
            return None
        _, reason, inner = raw
        operation = code(span.text)
        if inner:
            operation = (
                code(inner) if inner.endswith(".backward") else f"{code(inner)} in {operation}"
            )
        return Cause(span, reason, operation)

    def nodes(self, source: Source) -> list[ast.AST]:
        if source not in self._nodes:
            self._nodes[source] = []
            with suppress(SourceError):
                self._nodes[source] = [*ast.walk(source.parsed.tree)]
        return self._nodes[source]

    def name_at(self, site: Site) -> str | None:
        """The variable or attribute for what is made or flagged there."""
        span = self.find(site)
        if span is None:
            return None
        source, found = span.source, []
        for node in self.nodes(source):
            for target, value in _namings(node):
                around = source.span(value)
                if around.start <= span.start and span.end <= around.end:
                    found.append((around.end - around.start, last_name(target)))
                elif (
                    span.start <= around.start
                    and around.end <= span.end
                    and site
                    and site[3] is None
                ):
                    found.append((0, last_name(target)))
        return min(found, default=(0, ""))[1] or None

    def is_only_cleared(self, name: str) -> bool:
        """Whether the files that ran do nothing with an optimizer but call its `zero_grad`."""
        uses = clears = 0
        for source in self.sources:
            for node in self.nodes(source):
                if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                    uses += last_name(node) == name
                if isinstance(node, ast.Attribute) and node.attr == "zero_grad":
                    clears += last_name(node.value) == name
        return uses == clears > 0


def _namings(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target, with the code whose tensor it names."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign([ast.Attribute(owner, "requires_grad") as target]):
            yield owner, target
        case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
            yield target, value
        case ast.Expr(ast.Call(ast.Attribute(owner, "requires_grad_")) as call):
            yield owner, call
