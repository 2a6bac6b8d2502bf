"""marimo's notebooks. A cell is a function, whose parameters are names that other cells return."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.places import FunctionNode
from torchleaf.analysis.core.values import Const, Function, Native, Value
from torchleaf.source.syntax import code_in, last_name


@native("marimo.App")
def _app(call: Call) -> Value:
    m = call.m
    names: dict[str, Value] = {}
    waiting: list[Function] = []

    def run(cell: Function) -> None:
        assert not isinstance(cell.node, ast.Lambda)
        m.node = cell.node.decorator_list[0]
        result = m.apply(cell, *(names[arg.arg] for arg in cell.node.args.args))
        m.dead = False
        returned = getattr(cell.node.body[-1], "value", None)
        for position, node in enumerate(getattr(returned, "elts", ())):
            names[last_name(node)] = m.get_item(result, Const(position))

    def is_ready(cell: Function) -> bool:
        return all(arg.arg in names for arg in cell.node.args.args)

    def add_cell(call: Call) -> Value:
        if not call.args:
            return Native("cell", add_cell)  # As in `@app.cell(hide_code=True)`.
        if isinstance(function := call.args[0], Function) and _is_cell(function.node):
            waiting.append(function)
        # A file lists its cells as they are shown, not as they depend on each other.
        while cell := next(filter(is_ready, waiting), None):
            waiting.remove(cell)
            run(cell)
        return call.args[0]

    app = m.unknown("plain")
    for name in ("cell", "function", "class_definition"):
        app.slots[name] = Native(name, add_cell)
    return app


def _is_cell(function: FunctionNode | None) -> bool:
    marks = getattr(function, "decorator_list", ())
    return any(last_name(getattr(mark, "func", mark)) == "cell" for mark in marks)


def is_cell_output(function: FunctionNode | None, node: ast.stmt) -> bool:
    """Whether a statement is the last expression of a cell, which marimo shows."""
    if function is None or isinstance(function, ast.Lambda) or not _is_cell(function):
        return False
    return [node] == [line for line in code_in(function.body) if type(line) is not ast.Return][-1:]
