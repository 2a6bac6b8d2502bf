"""What keeps a graph alive."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.rules.base.cures import Cure, Detach
from torchleaf.source.syntax import are_alike

SUMS = frozenset("add radd iadd sub isub lerp addcmul".split())
ARITHMETIC = SUMS | frozenset("mul rmul imul div truediv itruediv sum mean to cpu".split())


def held_by(roots: list[Facts], only: frozenset[str] | None = None) -> list[Facts]:
    """The tensors whose graphs these keep alive. `only` names the steps to go back through."""
    found, seen = [facts for facts in roots if facts.requires_grad is not False], set()
    for facts in found:
        step = facts.step
        if step is None or step in seen or step.presumed:
            continue
        seen.add(step)
        if only is None or step.name.rstrip("_") in only:
            inputs = (other for edge in step.inputs for other in leaves(edge.facts))
            found += [other for other in inputs if other.requires_grad is not False]
    return found


def summand(statement: ast.AST | None) -> ast.expr | None:
    """What `t += x`, `t = t + x` or `t = 0.9 * t + 0.1 * x` adds."""
    if isinstance(statement, ast.AugAssign):
        return statement.value if isinstance(statement.op, ast.Add | ast.Sub) else None
    if not isinstance(statement, ast.Assign) or not isinstance(statement.value, ast.BinOp):
        return None
    target, sides = statement.targets[0], (statement.value.left, statement.value.right)
    new = [side for side in sides if not any(are_alike(n, target) for n in ast.walk(side))]
    return new[0] if len(new) == 1 and isinstance(statement.value.op, ast.Add) else None


def detaches(value: Place) -> list[Cure]:
    is_display = isinstance(value.node, ast.Tuple | ast.List | ast.Dict)
    return [] if is_display else [Detach(value)]
