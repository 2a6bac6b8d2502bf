"""`Variable` in today's form."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, argument
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.folding import takes_keywords
from torchleaf.fixes.fragments import flag_call
from torchleaf.fixes.ownership import is_fresh, rebinds
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import DropVariable
from torchleaf.source.index import file_effects


@rewrites(DropVariable)
def _drop_variable(cure: DropVariable, edit: Editor) -> Fix | None:
    call, facts = edit.node, cure.data
    if not isinstance(call, ast.Call) or (data := argument(call, 0, "data")) is None:
        return None
    if not {keyword.arg for keyword in call.keywords} <= {"data", "requires_grad"}:
        return None  # `volatile=True` calls for `no_grad` around code that only the author knows.
    flag = None if cure.asks_grad is False else argument(call, 1, "requires_grad")
    text, step = edit.text(data), facts.step
    is_plain = facts.requires_grad is False
    # `Variable` gives a new object, so a flag set on that later must not reach the old one.
    is_alone = (
        is_fresh(facts, data)
        or rebinds(edit, data)
        or file_effects(edit.source).words.isdisjoint(("requires_grad", "requires_grad_"))
    )
    factory = step.name if step and step.place.node is data and step.kind == "factory" else ""
    if flag and isinstance(data, ast.Call) and takes_keywords(factory, data):
        text = edit.with_keywords(text, requires_grad=edit.text(flag))
    else:
        calls = [] if is_plain and is_alone else ["detach()"]
        edit.needs(text, needs.is_not_none if calls else needs.is_plain)
        text = edit.then(text, *calls, *([flag_call(edit.text(flag))] if flag else []))
    if not isinstance(edit.ancestors[0], ast.stmt | ast.keyword | ast.Tuple | ast.List | ast.Call):
        text = edit.primary(text)
    return edit.fix("Use the tensor without `Variable`", edit.replace_value(call, text), safe=True)
