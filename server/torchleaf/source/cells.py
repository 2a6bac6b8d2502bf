"""Puts into the tree what Jupyter does around a whole cell."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import TypeVar

from torchleaf.source.skipped import Skipped

N = TypeVar("N", bound=ast.AST)

TIMED = "_timeit_cell"
"""The name of the function in which the body of a `%%timeit` cell runs."""


def wrap_cells(tree: ast.Module, first_lines: Sequence[int], raising: Collection[int] = ()) -> None:
    """`raising` has the indices, in `first_lines`, of the cells that are allowed to raise."""
    body: list[ast.stmt] = []
    for after, nodes in groupby(tree.body, lambda node: bisect_right(first_lines, node.lineno)):
        cell = _with_timed_part(list(nodes))
        body += [_tried(cell)] if after - 1 in raising else cell
    tree.body = body


def _with_timed_part(cell: list[ast.stmt]) -> list[ast.stmt]:
    """IPython times the code in a function, so its assignments end with the cell."""
    for index, node in enumerate(cell):
        if isinstance(node, Skipped) and node.cell_magic == "timeit":
            definition, call = ast.parse(f"def {TIMED}(): pass\n{TIMED}()").body
            assert isinstance(definition, ast.FunctionDef)
            _place(definition, node, cell[-1]).body = cell[index:]
            return [*cell[:index], definition, _place(call, node, node)]
    return cell


def _tried(cell: list[ast.stmt]) -> ast.stmt:
    [node] = ast.parse("try: pass\nexcept: pass").body
    assert isinstance(node, ast.Try)
    _place(node, cell[0], cell[-1]).body = cell
    return node


def _place(made: N, first: ast.stmt, last: ast.stmt) -> N:
    """The made-up node spans the statements. Its parts take no room, so no cursor is on them."""
    for part in ast.walk(made):
        if hasattr(part, "lineno"):  # The others, such as `Load`, are shared by every tree.
            vars(part).update(lineno=first.lineno, col_offset=first.col_offset)
            vars(part).update(end_lineno=first.lineno, end_col_offset=first.col_offset)
    vars(made).update(end_lineno=last.end_lineno, end_col_offset=last.end_col_offset)
    return made
