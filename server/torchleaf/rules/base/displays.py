"""Lists that are written out, such as the rows of a matrix."""

from __future__ import annotations

import ast

DISPLAYS = ast.List, ast.Tuple


def items_of(node: ast.expr) -> list[ast.expr]:
    """At any depth."""
    if isinstance(node, DISPLAYS):
        return [item for part in node.elts for item in items_of(part)]
    return [node]


def is_number(node: ast.expr) -> bool:
    bare = node.operand if isinstance(node, ast.UnaryOp) and type(node.op) is ast.USub else node
    return isinstance(bare, ast.Constant) and type(bare.value) in (int, float)
