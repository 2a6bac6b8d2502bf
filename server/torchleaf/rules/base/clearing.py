"""The ways in which a program clears a gradient by hand."""

from __future__ import annotations

import ast
import re

from torchleaf.source.index import Index

_AFTER_GRAD = re.compile(
    r"(\.data|\.detach\(\))?(\.(zero_\(\)|detach_\(\)|fill_\(0(\.0)?\))| \*= 0(\.0)?)| = None"
)


def is_cleared_at(index: Index, grad: ast.AST) -> bool:
    """Whether the statement around this `x.grad` does nothing but clear it."""
    statement = next(node for node in index.ancestors(grad) if isinstance(node, ast.stmt))
    if not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign):
        return False
    return bool(_AFTER_GRAD.fullmatch(ast.unparse(statement).removeprefix(ast.unparse(grad))))
