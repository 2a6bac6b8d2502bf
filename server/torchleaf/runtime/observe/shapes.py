"""The shapes, dtypes and devices that a run showed, for the expressions and names of its files."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torchleaf.runtime.observe.places import Places
from torchleaf.source.text import Source, Span

_Described = Sequence[Any] | None
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda


class Shapes:
    def __init__(self, seen: Iterable[tuple[Any, list[Any]]], places: Places) -> None:
        self._calls: dict[Source, dict[tuple[int, int], list[Any]]] = defaultdict(dict)
        for site, calls in seen:
            if (span := places.find(site)) and site[3] is not None:
                self._calls[span.source][span.start, span.end] = calls
        self._known: dict[Source, dict[Span, list[str]]] = {}

    def at(self, source: Source, offset: int) -> tuple[Span, str] | None:
        """For the innermost expression at a place. `source` is one of the run's own."""
        if source not in self._known:
            self._known[source] = _spread(source, self._calls.get(source, {}))
        known = self._known[source]
        span = min((one for one in known if one.start <= offset < one.end), key=_size, default=None)
        if span is None or not known[span]:
            return None
        return span, f"Observed: {'; or '.join(dict.fromkeys(known[span]))}."


def _size(span: Span) -> int:
    return span.end - span.start


def _text(tensor: Sequence[Any]) -> str:
    shape, dtype, device = tensor
    return f"shape `{list(shape)}`, {dtype}, on `{device}`"


def _spread(source: Source, calls: dict[tuple[int, int], list[Any]]) -> dict[Span, list[str]]:
    seen: dict[ast.AST, list[str]] = defaultdict(list)
    nodes = [*ast.walk(source.parsed.tree)] if calls else []
    # Python's place for a call in a chain of several lines starts at the method's name.
    by_end = {end: call for (_, end), call in sorted(calls.items(), reverse=True)}

    def calls_of(node: ast.AST) -> list[Any]:
        if not isinstance(node, ast.expr | ast.AugAssign):
            return []
        span = source.span(node)
        is_chained = isinstance(node, ast.Call | ast.Attribute) and node.lineno != node.end_lineno
        return calls.get((span.start, span.end)) or (by_end.get(span.end, []) if is_chained else [])

    for node in nodes:
        value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
        for result, parts, args in calls_of(value or node):
            for target, tensor in _parts(node, result, parts, args):
                seen[target] += [_text(tensor)] if tensor else []
    for scope in nodes:
        if isinstance(scope, (ast.Module, *_FUNCTIONS)):
            _share(scope, seen)
    # What is not known hides the expression around it: `model` in `model(x)` is no tensor.
    named = (node for node in nodes if isinstance(node, ast.Name | ast.Constant | ast.arg))
    spanned = (node for node in (*named, *seen) if isinstance(node, ast.expr | ast.arg))
    return {source.span(node): seen.get(node, []) for node in spanned}


def _parts(
    node: ast.AST, result: _Described, parts: list[_Described], args: list[_Described]
) -> Iterator[tuple[ast.AST, _Described]]:
    """The nodes that one call tells of."""
    match node:
        case ast.Assign([ast.Tuple(targets)]) if len(targets) == len(parts):
            yield from zip(targets, parts, strict=True)
        case ast.Assign([target]) | ast.AnnAssign(target) | ast.AugAssign(target):
            yield target, result
        case ast.Call(func, given) if not any(isinstance(one, ast.Starred) for one in given):
            yield from zip([getattr(func, "value", func), *given], args, strict=False)
        case ast.BinOp(left, _, right) if len(args) == 2 and all(args):
            yield from zip([left, right], args, strict=True)
        case ast.Subscript(owner) | ast.Attribute(owner) if args:
            yield owner, args[0]
    if isinstance(node, ast.expr):
        yield node, result


def _share(scope: ast.AST, seen: dict[ast.AST, list[str]]) -> None:
    """A name that its function binds only once is one tensor wherever it stands."""
    mentions: dict[str, list[ast.Name | ast.arg]] = defaultdict(list)
    pending = [*ast.iter_child_nodes(scope)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name | ast.arg):
            mentions[node.id if isinstance(node, ast.Name) else node.arg].append(node)
        if not isinstance(node, (ast.ClassDef, *_FUNCTIONS)):
            pending += ast.iter_child_nodes(node)
    for nodes in mentions.values():
        bindings = [
            one for one in nodes if isinstance(one, ast.arg) or isinstance(one.ctx, ast.Store)
        ]
        known = next((seen[one] for one in (*bindings, *nodes) if seen.get(one)), None)
        if known and len(bindings) == 1:
            seen.update({one: known for one in nodes if not seen.get(one)})
