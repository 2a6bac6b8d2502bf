"""Assignments to a loop's variable, which leave the container that it came from as it was."""

from __future__ import annotations

import ast
from itertools import takewhile

from torchleaf.analysis.core.places import Place
from torchleaf.rules.base.clearing import is_cleared_at
from torchleaf.source.index import Index, index_of
from torchleaf.source.syntax import DEFINITIONS, bound_names, end_of, start_of


def is_dropped(variable: Place, changed: Place) -> bool:
    """Whether this is a loop's variable, and not read after the statement that holds `changed`."""
    name = getattr(variable.node, "id", None)
    index = index_of(variable.site.source)
    ancestors = index.ancestors(changed.node)
    around = [changed.node, *takewhile(lambda node: not isinstance(node, DEFINITIONS), ancestors)]
    loops = [node for node in around if isinstance(node, ast.For)]
    loop = next((loop for loop in loops if name in bound_names(loop.target)), None)
    statement = next((node for node in around if isinstance(node, ast.stmt)), None)
    if loop is None or not isinstance(statement, ast.Assign | ast.Expr):
        return False
    uses = (node for node in ast.walk(loop) if isinstance(node, ast.Name) and node.id == name)
    return all(start_of(use) < end_of(statement) or _is_only_cleared(index, use) for use in uses)


def _is_only_cleared(index: Index, use: ast.Name) -> bool:
    """As in `p.grad = None`."""
    holder = index.holder(use)
    return (
        isinstance(holder, ast.Attribute) and holder.attr == "grad" and is_cleared_at(index, holder)
    )
