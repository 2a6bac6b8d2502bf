"""Fixes that add what a training loop lacks."""

from __future__ import annotations

import ast

from torchleaf.fixes.editor import Editor
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import AddBrackets, AddLine
from torchleaf.rules.base.wording import code


@rewrites(AddLine)
def _add_line(cure: AddLine, edit: Editor) -> Fix | None:
    if cure.is_after and isinstance(edit.statement, ast.Return):
        return None
    change = edit.after(cure.line) if cure.is_after else edit.before(cure.line)
    return edit.fix(f"Add {code(cure.line)}", change, safe=False, preview=cure.line)


@rewrites(AddBrackets)
def _add_brackets(cure: AddBrackets, edit: Editor) -> Fix:
    text = f"{edit.text(edit.node)}()"
    return edit.fix(f"Call {code(text)}", edit.replace(edit.node, text), safe=False)
