"""Fixes to how `.grad` is asked for, read and cleared."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, callee_name
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.clearing import is_cleared_at
from torchleaf.rules.base.cures import (
    GuardNone,
    IndexGrad,
    KeepZeros,
    RetainGrad,
    RetainGradOfArgument,
)
from torchleaf.rules.base.wording import code, written
from torchleaf.source.index import index_of
from torchleaf.source.syntax import code_in


@rewrites(RetainGrad)
def _retain_grad(cure: RetainGrad, edit: Editor) -> Fix | None:
    if not isinstance(edit.statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return None
    name = written(edit.place)
    call = f"{name}.retain_grad()"
    if cure.is_guarded:
        edit.needs(name, needs.is_tensor)
        change = edit.after(f"if {name}.requires_grad:", call)
    else:
        edit.needs(name, needs.requires_grad)
        change = edit.after(call)
    return edit.fix(f"Call {code(call)}", change, safe=True, preview=call)


@rewrites(RetainGradOfArgument)
def _retain_argument(cure: RetainGradOfArgument, edit: Editor) -> Fix | None:
    function, name = edit.place.site.function, written(edit.place)
    if not isinstance(function, ast.FunctionDef):
        return None
    edit.needs(name, needs.requires_grad)
    call = f"{name}.retain_grad()"
    change = edit.before(call, code_in(function.body)[0])
    return edit.fix(f"Call {code(call)}", change, safe=False, preview=call)


@rewrites(IndexGrad)
def _index_grad(cure: IndexGrad, edit: Editor) -> Fix | None:
    item = getattr(edit.node, "value", None)
    if not isinstance(item, ast.Subscript):
        return None
    edit.needs(edit.text(item.value), needs.requires_grad)
    text = edit.text_with(item, item.value, f"{edit.text(item.value)}.grad")
    return edit.fix("Index the gradient, not the tensor", edit.replace(edit.node, text), safe=True)


@rewrites(GuardNone)
def _guard(cure: GuardNone, edit: Editor) -> Fix | None:
    grad, statement = written(edit.place), edit.statement
    clears = is_cleared_at(index_of(edit.source), edit.node)
    if not clears and (cure.only_clearing or not isinstance(statement, ast.AugAssign | ast.Expr)):
        return None
    header = f"if {grad} is not None:"
    return edit.fix(
        "Skip this while the gradient is None",
        edit.under(header),
        safe=clears,
        preview=header,
        always=clears,
    )


@rewrites(KeepZeros)
def _keep_zeros(cure: KeepZeros, edit: Editor) -> Fix | None:
    if callee_name(edit.node) != "zero_grad" or getattr(edit.node, "args", None):
        return None
    text = edit.with_keywords(edit.text(edit.node), set_to_none="False")
    return edit.fix("Clear the gradients to zeros", edit.replace(edit.node, text), safe=False)
