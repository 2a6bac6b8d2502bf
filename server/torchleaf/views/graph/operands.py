"""What the text says of a value that the analysis does not know: where it was made, and from what.

The analysis keeps no graph through code that it does not follow, such as a pretrained model. The
text still shows what went in. That says nothing of any tensor's state, so such edges stay "maybe".
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.source.syntax import SCOPES
from torchleaf.views.graph.vertices import calls_of


class _Binding(NamedTuple):
    target: ast.Name
    statement: ast.stmt
    block: list[ast.stmt]


def operands(node: ast.AST) -> list[ast.expr]:
    """The expressions that go into an operation, in order, with displays taken apart."""
    parts: list[ast.AST]
    if isinstance(node, ast.Call):
        parts = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        parts += [*node.args, *(keyword.value for keyword in node.keywords)]
    elif isinstance(node, ast.AugAssign):
        parts = [node.target, node.value]
    elif isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    else:
        parts = list(ast.iter_child_nodes(node)) if isinstance(node, ast.expr) else []
    found: list[ast.expr] = []
    for part in parts:
        if isinstance(part, ast.List | ast.Tuple | ast.Dict | ast.Starred):
            found += operands(part)
        elif isinstance(part, ast.expr):
            found.append(part)
    return found


class Reader:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._bindings: dict[ast.AST, dict[str, list[_Binding]]] = {}

    def seen(self, place: Place) -> list[Facts]:
        """What an expression may be as a tensor, in this run of its function if that shows."""
        node, site = place
        states = [state for seen in self._analysis.observations.of(node) for state in seen.values()]
        found = list(dict.fromkeys(state.facts for state in states if state))
        if len(found) < 2:
            return found
        given = site.arguments.get(node.id) if isinstance(node, ast.Name) else None
        calls = calls_of(site)
        own = [
            facts
            for facts in found
            if (isinstance(given, Tensor) and facts.tensor is given)
            or (facts.step and calls_of(facts.step.place.site)[: len(calls)] == calls)
        ]
        return own + [facts for facts in found if facts.step is None] if own else found

    def is_unknown(self, place: Place) -> bool:
        return any(facts.step is None and facts.cut is None for facts in self.seen(place))

    def origins(self, place: Place) -> list[tuple[Place, str | None]]:
        """Where an unknown value may have been made, each with the name that it got there."""
        node = place.node
        if not isinstance(node, ast.Name | ast.arg):
            return [(place, None)]
        name = node.id if isinstance(node, ast.Name) else node.arg
        found: list[tuple[Place, str | None]] = []
        for target, statement, block in reversed(self._bindings_of(place).get(name, ())):
            if target is not node and not _precedes(statement, target, node):
                continue
            if self.is_unknown(place.at(target)):
                found.append((place.at(_maker(statement, target)), name))
            if block[0].lineno <= node.lineno <= (block[-1].end_lineno or 0):
                return found or [(place, name)]
        return found + self._passed(place, name) or [(place, name)]

    def _passed(self, place: Place, name: str) -> list[tuple[Place, str | None]]:
        """For a parameter: the origins of its argument, or else the parameter itself."""
        function, caller = place.site.function, place.site.caller
        if function is None:
            return []
        positional = [*function.args.posonlyargs, *function.args.args]
        parameter = next(
            (arg for arg in (*positional, *function.args.kwonlyargs) if arg.arg == name), None
        )
        if parameter is None:
            return []
        if caller is not None and isinstance(call := caller.node, ast.Call):
            names = [arg.arg for arg in positional if arg.arg not in ("self", "cls")]
            given = dict(zip(names, call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            # A decorator may shift the arguments. A symbol keeps its first name, which shows that.
            first_name = getattr(place.site.arguments.get(name), "name", None)
            argument = given.get(name)
            is_it = first_name == getattr(argument, "id", name)
            if argument is not None and is_it and self.is_unknown(caller.at(argument)):
                return self.origins(caller.at(argument))
        return [(place.at(parameter), name)]

    def _bindings_of(self, place: Place) -> dict[str, list[_Binding]]:
        scope = place.site.function or place.site.source.parsed.tree
        if scope not in self._bindings:
            found = self._bindings[scope] = {}
            for binding in _bindings_in(scope.body) if isinstance(scope.body, list) else ():
                found.setdefault(binding.target.id, []).append(binding)
        return self._bindings[scope]


def _bindings_in(block: list[ast.stmt]) -> Iterator[_Binding]:
    for statement in block:
        if isinstance(statement, SCOPES):
            continue
        targets = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
        targets += [item.optional_vars for item in getattr(statement, "items", ())]
        for node in (node for target in targets if target for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield _Binding(node, statement, block)
        for part in (
            statement,
            *getattr(statement, "handlers", ()),
            *getattr(statement, "cases", ()),
        ):
            for name in ("body", "orelse", "finalbody"):
                yield from _bindings_in(getattr(part, name, []))


def _precedes(statement: ast.stmt, target: ast.Name, use: Node) -> bool:
    """A `for` binds before its body, and an assignment only after its value."""
    last = target if hasattr(statement, "body") else statement
    return (last.end_lineno or 0, last.end_col_offset or 0) <= (use.lineno, use.col_offset)


def _maker(statement: ast.stmt, target: ast.Name) -> Node:
    if isinstance(statement, ast.AugAssign):
        return statement
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return target
    value = statement.value
    first = statement.targets[0] if isinstance(statement, ast.Assign) else None
    if isinstance(value, ast.Tuple) and isinstance(first, ast.Tuple):
        pairs = zip(first.elts, value.elts, strict=False)
        return next((part for name, part in pairs if name is target), target)
    return value
