"""Parses the syntax of newer Pythons than the running one, into nodes that every version has.

libcst parses it too, but is slow to import and to place nodes, and its tree is not `ast`'s.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeVar

from torchleaf.source import limits
from torchleaf.source.fstrings import Field, Formatted, read_formatted
from torchleaf.source.lowering import Lowering, Token

N = TypeVar("N", bound=ast.AST)
_Place = tuple[int, int]
"""A line and a column, as `ast` counts them."""

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp)


def parse_any_version(text: str) -> ast.Module:
    """Like `parse_or_refuse`. The text must have only `\\n` for line ends."""
    try:
        return limits.parse_or_refuse(text)
    except SyntaxError:
        lowering = Lowering(text)
        if lowering.text == text:
            raise
    try:
        for check in lowering.checks:
            parse_any_version(check)
        return _Restorer(text, lowering).restore(limits.parse_or_refuse(lowering.text))
    except RecursionError:
        raise limits.too_complex() from None


class _Restorer:
    """Puts what a lowering left out into its tree."""

    def __init__(self, text: str, lowering: Lowering) -> None:
        self.text = text
        self.lowering = lowering
        self.last = 0, (1, 0)
        marks = sorted([*lowering.holes, *lowering.statements])
        self.waiting = {self._place(mark): mark for mark in marks}

    def _place(self, offset: int) -> _Place:
        """Counts on from the last place, so offsets must come in order."""
        start, (line, column) = self.last
        rows = self.text[start:offset].split("\n")
        column = limits.utf8_length(rows[-1]) + (column if len(rows) == 1 else 0)
        self.last = offset, (line + len(rows) - 1, column)
        return self.last[1]

    def restore(self, tree: ast.Module) -> ast.Module:
        # An `elif` chain nests as deep as it is long, which is too deep for recursion.
        pending: list[ast.AST] = [tree]
        while pending and self.waiting:
            node = pending.pop()
            for field, value in ast.iter_fields(node):
                if isinstance(value, list):
                    value[:] = map(self._restored, value)
                else:
                    setattr(node, field, self._restored(value))
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Starred):
                node.slice = _at(node.slice, ast.Tuple([node.slice], ast.Load()))
            pending += ast.iter_child_nodes(node)
        if self.waiting:
            raise SyntaxError("newer syntax, in a place where no Python takes it")
        return tree

    def _restored(self, node: Any) -> Any:
        if isinstance(node, _COMPREHENSIONS) and isinstance(hole := node.elt, ast.Dict):
            mark = self.waiting.get((hole.lineno, hole.col_offset))
            if mark is not None and self.text[mark] == "*":
                return _flattened(node, self._restored(hole), self.text.startswith("**", mark))
        if not isinstance(node, ast.Dict | ast.stmt):
            return node
        place = node.lineno, node.col_offset
        mark = self.waiting.get(place)
        if isinstance(node, ast.stmt) and mark in self.lowering.statements:
            node.col_offset -= self.lowering.statements[self.waiting.pop(place)]
        elif isinstance(node, ast.Dict) and mark in self.lowering.holes:
            self.last = self.waiting.pop(place), place
            return _at(node, self._filling(self.lowering.holes[self.last[0]], node))
        return node

    def _filling(self, tokens: list[Token], hole: ast.Dict) -> ast.expr:
        if all(token.is_string for token in tokens):
            return _printable(_joined([p for t in tokens for p in self._string(t, hole)], hole))
        if tokens[0].text in ("*", "**"):
            return ast.Starred(self._expression(tokens[0].end, tokens[-1].end), ast.Load())
        return self._expression(tokens[0].start, tokens[-1].end)

    def _expression(self, start: int, end: int) -> ast.expr:
        """Parses a part of the text alone, and moves its nodes to where it stands."""
        line, column = self._place(start)
        (statement,) = parse_any_version(f"({self.text[start:end]})").body
        assert isinstance(statement, ast.Expr)
        for node in ast.walk(statement):
            if hasattr(node, "lineno"):
                moved: Any = node
                moved.col_offset += column - 1 if moved.lineno == 1 else 0
                moved.end_col_offset += column - 1 if moved.end_lineno == 1 else 0
        return ast.increment_lineno(statement.value, line - 1)

    def _string(self, token: Token, hole: ast.Dict) -> Iterator[str | ast.FormattedValue]:
        if string := read_formatted(self.text, token.start):
            yield from self._parts(string.parts, string, hole)
        else:
            yield _text_of(token.text)

    def _parts(
        self, parts: list[str | Field], string: Formatted, hole: ast.Dict
    ) -> Iterator[str | ast.FormattedValue]:
        for part in parts:
            if isinstance(part, str):
                # The last character keeps a final backslash or quote away from the closing one.
                yield _text_of(f"{'r' * string.raw}{string.quote}{part}|{string.quote}")[:-1]
                continue
            if not self.text[part.start : part.end].strip():
                raise SyntaxError("a field is empty")
            value = self._expression(part.start, part.end)
            spec = None
            if part.spec is not None:
                spec = _joined(list(self._parts(part.spec, string, hole)), hole)
            conversion = part.conversion or ("r" if part.echo and spec is None else None)
            yield part.echo
            yield _at(hole, ast.FormattedValue(value, ord(conversion) if conversion else -1, spec))


def _at(place: ast.AST, node: N) -> N:
    return ast.copy_location(node, place)


def _text_of(literal: str) -> str:
    match limits.parse_or_refuse(literal).body:
        case [ast.Expr(ast.Constant(str(text)))]:
            return text
    raise SyntaxError("not a string")


def _joined(parts: list[str | ast.FormattedValue], place: ast.AST) -> ast.JoinedStr:
    """A t-string becomes one too: its fields are evaluated in the same way."""
    values: list[ast.expr] = []
    for is_text, run in groupby(filter(None, parts), key=lambda part: isinstance(part, str)):
        if is_text:
            values.append(_at(place, ast.Constant("".join(map(str, run)))))
        else:
            values += [part for part in run if not isinstance(part, str)]
    return _at(place, ast.JoinedStr(values))


def _printable(string: ast.JoinedStr) -> ast.expr:
    """The string, or a call of `format` if `ast.unparse` has no way to write its fields."""
    with suppress(ValueError, SyntaxError):
        limits.parse_or_refuse(ast.unparse(string))
        return string
    values: list[ast.expr] = []

    def template(node: ast.expr) -> str:
        if isinstance(node, ast.Constant):
            return str(node.value).replace("{", "{{").replace("}", "}}")
        if isinstance(node, ast.JoinedStr):
            return "".join(map(template, node.values))
        assert isinstance(node, ast.FormattedValue)
        values.append(node.value)
        conversion = f"!{node.conversion:c}" if node.conversion > 0 else ""
        return f"{{{conversion}{':' + template(node.format_spec) if node.format_spec else ''}}}"

    return _method_call(_at(string, ast.Constant(template(string))), "format", values)


def _method_call(owner: ast.expr, name: str, args: list[ast.expr]) -> ast.Call:
    return _at(owner, ast.Call(_at(owner, ast.Attribute(owner, name, ast.Load())), args, []))


def _flattened(
    node: ast.ListComp | ast.SetComp | ast.GeneratorExp, starred: ast.Starred, is_dict: bool
) -> ast.expr:
    """`[*a for a in b]` as `[item for a in b for item in a]`, and likewise for `**`."""

    def name(word: str, context: ast.expr_context) -> ast.expr:
        return _at(starred, ast.Name(f"__{word}__", context))

    items = _method_call(starred.value, "items", []) if is_dict else starred.value
    target = name("item", ast.Store())
    if is_dict:
        target = _at(starred, ast.Tuple([name("key", ast.Store()), target], ast.Store()))
    node.generators.append(ast.comprehension(target, items, [], 0))
    node.elt = name("item", ast.Load())
    if is_dict:
        return _at(node, ast.DictComp(name("key", ast.Load()), node.elt, node.generators))
    return node
