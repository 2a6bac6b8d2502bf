"""Fixes that build or compute a tensor in torch, where a copy or NumPy would lose the graph."""

from __future__ import annotations

import ast

from torchleaf.fixes.editor import Editor, argument, callee_name
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import Stack, UseTorch
from torchleaf.rules.base.displays import DISPLAYS, is_number, items_of

_JOINS = {"stack": "stack", "concatenate": "cat"}


@rewrites(Stack)
def _stack(cure: Stack, edit: Editor) -> Fix | None:
    node = edit.node
    if not isinstance(node, ast.Call) or (data := argument(node, 0, "data")) is None:
        return None
    torch, changes, shape = edit.torch(), [], []
    row = data
    while isinstance(row, DISPLAYS) and row.elts:
        shape.append(str(len(row.elts)))
        row = row.elts[0]
    pending = list(data.elts) if isinstance(data, DISPLAYS) else []
    for part in pending:
        if isinstance(part, DISPLAYS):
            pending += part.elts
            changes += edit.around(part, f"{torch}.stack(", ")")
        elif is_number(part):
            # The simplest item says what the constants must be like.
            like = min((edit.text(one) for one in items_of(data) if not is_number(one)), key=len)
            changes.append(edit.replace(part, _filled(torch, like, part)))
    tail = "" if cure.are_scalars or not shape else f".reshape({', '.join(shape)})"
    given = [edit.text(one.value) for one in node.keywords if one.arg in ("device", "dtype")]
    tail += "".join(f".to({value})" for value in given)
    changes += edit.outside(node, data, f"{torch}.stack(", ")" + tail)
    return edit.fix("Use `torch.stack`, which keeps the graph", *changes, safe=False, preview="")


def _filled(torch: str, like: str, number: ast.expr) -> str:
    value = ast.literal_eval(number)
    name = {0: "zeros_like", 1: "ones_like"}.get(value)
    return f"{torch}.{name}({like})" if name else f"{torch}.full_like({like}, {value})"


@rewrites(UseTorch)
def _use_torch(cure: UseTorch, edit: Editor) -> Fix | None:
    node, name = edit.node, callee_name(edit.node)
    if not isinstance(node, ast.Call) or not node.args:
        return None
    axis = argument(node, 1, "axis")
    if len(node.args) + len(node.keywords) > 1 + (axis is not None):
        return None
    data, torch = edit.text(node.args[0]), edit.torch()
    axes = [edit.text(axis)] if axis else []
    if name in _JOINS:
        name = _JOINS[name]
        change = edit.replace(node, f"{torch}.{name}({', '.join([data, *axes])})")
    elif name in ("sum", "mean"):
        change = edit.replace(node, f"{torch}.stack({data}).{name}({', '.join(axes)})")
    elif not axes:
        change = edit.replace(node.func, f"{torch}.{name}")
    else:
        return None
    title = f"Use `torch.{name}`, which keeps the graph"
    return edit.fix(title, change, safe=False, preview="")
