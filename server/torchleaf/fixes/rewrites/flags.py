"""Fixes to how `requires_grad` is set."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.folding import takes_keywords
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import DropStatement, FlagItself, FloatDtype, Respell, SetFlag
from torchleaf.rules.base.wording import code
from torchleaf.source.effects import effects_of
from torchleaf.source.text import Edit

_ASKS_FOR_INTEGERS = frozenset(
    "dtype long int bool byte short LongTensor IntTensor ByteTensor BoolTensor".split()
)


@rewrites(Respell)
def _respell(cure: Respell, edit: Editor) -> Fix | None:
    node = edit.node
    if isinstance(node, ast.Call):
        return None if cure.as_method else _respell_argument(cure, edit, node)
    if not isinstance(node, ast.Attribute):
        return None
    owner, is_stored = edit.primary(edit.text(node.value)), isinstance(node.ctx, ast.Store)
    if cure.safe:  # Another caller's object may have an attribute of this very name.
        edit.needs(owner, needs.is_tensor)
    if is_stored and (cure.as_method or cure.name.endswith("_")):
        statement, target, value = edit.assignment
        change = edit.replace(statement, f"{owner}.requires_grad_({edit.text(value)})")
        return edit.fix("Call `requires_grad_`", change, safe=cure.safe) if target is node else None
    name = "requires_grad_" if getattr(edit.ancestors[0], "func", None) is node else "requires_grad"
    return edit.fix(f"Spell it `{name}`", edit.replace(node, f"{owner}.{name}"), safe=cure.safe)


def _respell_argument(cure: Respell, edit: Editor, call: ast.Call) -> Fix | None:
    """A keyword, or the name that `getattr` or `setattr` is given."""
    keywords = [keyword for keyword in call.keywords if keyword.arg == cure.name]
    names = [arg for arg in call.args if isinstance(arg, ast.Constant) and arg.value == cure.name]
    for span in [*map(edit.source.span, keywords), *map(edit.source.span, names)]:
        if (offset := span.text.find(cure.name)) >= 0:
            start = span.start + offset
            change = Edit(start, start + len(cure.name), "requires_grad")
            return edit.fix(
                "Spell it `requires_grad`",
                change,
                safe=bool(keywords) or cure.safe,
                always=bool(keywords),
            )
    return None


@rewrites(FlagItself)
def _flag_itself(cure: FlagItself, edit: Editor) -> Fix | None:
    owner = getattr(edit.node, "value", None)
    if not isinstance(edit.node, ast.Attribute) or owner is None:
        return None
    change = edit.replace(edit.node, edit.primary(edit.text(owner)))
    return edit.fix("Set the flag on the tensor itself", change, safe=False)


@rewrites(FloatDtype)
def _float_dtype(cure: FloatDtype, edit: Editor) -> Fix | None:
    node, title = edit.node, "Use a floating-point dtype"
    if _ASKS_FOR_INTEGERS & effects_of(node).words:
        return None
    call = method_call(node, "requires_grad_")
    subject = node.value if isinstance(node, ast.Attribute) else call[0] if call else None
    if isinstance(subject, ast.Name) and isinstance(edit.ancestors[0], ast.Expr | ast.Assign):
        change = edit.before(f"{subject.id} = {subject.id}.float()")
        return edit.fix(title, change, safe=False) if edit.can_assign(subject) else None
    if not isinstance(node, ast.Call) or (call and isinstance(edit.ancestors[0], ast.Expr)):
        return None
    if takes_keywords(callee_name(node), node):
        text = edit.with_keywords(edit.text(node), dtype=f"{edit.torch()}.float32")
    elif (data := subject or argument(node, 0, "data")) is not None:
        text = edit.text_with(node, data, edit.then(edit.text(data), "float()"))
    else:
        return None
    return edit.fix(title, edit.replace(node, text), safe=False)


@rewrites(SetFlag)
def _set_flag(cure: SetFlag, edit: Editor) -> Fix | None:
    line = f"{cure.variable}.requires_grad_()"
    title = f"Call {code(line)} before the forward pass"
    return edit.fix(title, edit.before(line), safe=False, preview=line)


@rewrites(DropStatement)
def _drop_statement(cure: DropStatement, edit: Editor) -> Fix | None:
    return edit.fix("Take this line out", edit.remove_statement(), safe=False)
