"""Whether anything else may refer to the tensor that an expression gives."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import Facts
from torchleaf.fixes.editor import Editor, method_call
from torchleaf.source.syntax import are_alike


def is_fresh(facts: Facts, node: ast.expr) -> bool:
    """Whether the expression gives a tensor that nothing else can refer to."""
    while (
        facts.step is not None and facts.step.place.node is not node and (call := method_call(node))
    ):
        node = call[0]  # A move that changed nothing.
    step = facts.step
    if step is None or step.place.node is not node:
        return False
    if step.kind in ("move", "cast", "in-place") and (call := method_call(node)):
        return is_fresh(common(step.inputs[0].facts), call[0])
    return step.kind not in ("move", "cast", "in-place")


def rebinds(edit: Editor, node: ast.expr) -> bool:
    """Whether the statement assigns to this very expression, which is no caller's tensor."""
    if getattr(node, "id", None) in edit.place.site.arguments:
        return False
    parent = edit.ancestors[0]
    targets = parent.targets if isinstance(parent, ast.Assign) else []
    return len(targets) == 1 and are_alike(node, targets[0])
