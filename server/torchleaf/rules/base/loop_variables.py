"""Assignments to a loop's variable, which leave the container that it came from as it was."""

from __future__ import annotations

import ast

from torchleaf.analysis.core import outline
from torchleaf.analysis.core.places import Place


def is_dropped(variable: Place, changed: Place) -> bool:
    """Whether this is a loop's variable, and not read after the statement that holds `changed`."""
    name, line = getattr(variable.node, "id", None), changed.node.lineno
    tops = outline.statements_at(variable.site.source, line)
    function = variable.site.function
    loops = [
        node
        for top in ([function] if function else tops)
        for node in ast.walk(top)
        if isinstance(node, ast.For) and node.lineno <= line <= (node.end_lineno or 0)
        if name in outline.bound_names(node.target)
    ]
    nodes = [node for loop in loops[-1:] for node in ast.walk(loop)]
    simple = (node for node in nodes if isinstance(node, ast.Assign | ast.Expr))
    end = next((node.end_lineno for node in simple if changed.node in ast.walk(node)), None)
    return end is not None and not any(
        isinstance(node, ast.Name) and node.id == name and node.lineno > end for node in nodes
    )
