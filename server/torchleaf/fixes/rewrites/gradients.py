"""Fixes to how `.grad` is asked for, read and cleared."""

from __future__ import annotations

import ast

from torchleaf.fixes.editor import Editor, callee_name
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.clearing import is_cleared_at
from torchleaf.rules.base.cures import GuardNone, IndexGrad, KeepZeros, RetainGrad
from torchleaf.rules.base.wording import code, written
from torchleaf.source.index import index_of


@rewrites(RetainGrad)
def _retain_grad(cure: RetainGrad, edit: Editor) -> Fix | None:
    if not isinstance(edit.statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return None
    call = f"{written(edit.place)}.retain_grad()"
    if edit.place.site.function is None:
        return edit.fix(f"Call {code(call)}", edit.after(call), safe=True)
    # A function may also be called under `no_grad`, where this would raise.
    guarded = f"if {written(edit.place)}.requires_grad:"
    return edit.fix(f"Call {code(call)}", edit.after(guarded, call), safe=True, preview=call)


@rewrites(IndexGrad)
def _index_grad(cure: IndexGrad, edit: Editor) -> Fix | None:
    item = getattr(edit.node, "value", None)
    if not isinstance(item, ast.Subscript):
        return None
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
        "Skip this while the gradient is None", edit.under(header), safe=clears, preview=header
    )


@rewrites(KeepZeros)
def _keep_zeros(cure: KeepZeros, edit: Editor) -> Fix | None:
    if callee_name(edit.node) != "zero_grad" or getattr(edit.node, "args", None):
        return None
    text = edit.with_keywords(edit.text(edit.node), set_to_none="False")
    return edit.fix("Clear the gradients to zeros", edit.replace(edit.node, text), safe=False)
