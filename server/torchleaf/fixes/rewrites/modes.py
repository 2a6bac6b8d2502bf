"""Fixes that turn recording on or off."""

from __future__ import annotations

import ast

from torchleaf.fixes.editor import Editor, NotApplicable
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import DropMode, EnableGrad, EnableGradIn, UnderNoGrad, UseNoGrad
from torchleaf.rules.base.wording import code
from torchleaf.source.index import index_of, is_generator
from torchleaf.source.syntax import LOOPS


@rewrites(UnderNoGrad)
def _under_no_grad(cure: UnderNoGrad, edit: Editor) -> Fix | None:
    opening = f"with {edit.torch()}.no_grad():"
    change = edit.under(opening, statements=[edit.node] if isinstance(edit.node, LOOPS) else ())
    return edit.fix("Evaluate under `no_grad`", change, safe=False, preview=opening)


@rewrites(UseNoGrad)
def _use_no_grad(cure: UseNoGrad, edit: Editor) -> Fix | None:
    if getattr(edit.node, "args", None) or getattr(edit.node, "keywords", None):
        return None
    change = edit.replace(edit.node, f"{edit.torch()}.no_grad()")
    return edit.fix("Use `no_grad`", change, safe=True, always=True)


@rewrites(EnableGrad)
def _enable_grad(cure: EnableGrad, edit: Editor) -> Fix | None:
    opening = f"with {edit.torch()}.enable_grad():"
    change = edit.under(opening, statements=_run_to(edit, cure.last.node))
    return edit.fix("Record this under `enable_grad`", change, safe=False, preview=opening)


def _run_to(edit: Editor, end: ast.AST) -> list[ast.stmt]:
    """The statements, of the innermost block that has both, from the place to another."""
    index = index_of(edit.source)
    ends = [node for node in (end, *index.ancestors(end)) if isinstance(node, ast.stmt)]
    for first in (node for node in (edit.node, *edit.ancestors) if isinstance(node, ast.stmt)):
        block = edit.block(first)
        if last := next((node for node in ends if node in block), None):
            return [first] if last is first else [first, *edit.between(first, last), last]
    raise NotApplicable


@rewrites(EnableGradIn)
def _enable_grad_in(cure: EnableGradIn, edit: Editor) -> Fix | None:
    function = edit.place.site.function
    if not isinstance(function, ast.FunctionDef) or is_generator(function):
        return None
    outside = Editor(edit.place.at(function))
    line = f"@{outside.torch()}.enable_grad()"
    title = f"Run {code(function.name)} under `enable_grad`"
    return outside.fix(title, outside.before(line, function), safe=False, preview=line)


@rewrites(DropMode)
def _drop_mode(cure: DropMode, edit: Editor) -> Fix | None:
    block = index_of(edit.source).parents[edit.statement]
    if not isinstance(block, ast.With) or len(block.items) > 1 or block.items[0].optional_vars:
        return None
    title = f"Take away {code(edit.text(block.items[0].context_expr))}"
    return edit.fix(title, edit.out_of(block), safe=False, preview="")
