"""Fixes that add, change or take out one call or operator."""

from __future__ import annotations

import ast
from dataclasses import replace

from torchleaf.fixes.editor import Editor
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.imports import Imports
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import (
    Append,
    AssignFlag,
    DeepCopy,
    DropActivation,
    NotReentrant,
    Rename,
)


@rewrites(Append)
def _append(cure: Append, edit: Editor) -> Fix | None:
    text = edit.primary(edit.text(edit.node)) + cure.suffix
    return edit.fix(cure.title, edit.replace(edit.node, text), safe=False)


@rewrites(AssignFlag)
def _assign_flag(cure: AssignFlag, edit: Editor) -> Fix | None:
    test = getattr(edit.node, "value", None)
    if not isinstance(test, ast.Compare):
        return None
    text = f"{edit.text(test.left)} = {edit.text(test.comparators[0])}"
    return edit.fix("Assign the flag", edit.replace(edit.node, text), safe=False)


@rewrites(DeepCopy)
def _deep_copy(cure: DeepCopy, edit: Editor) -> Fix | None:
    imports = Imports(edit.source, edit.node)
    function, module = imports.name_of("copy.deepcopy"), imports.name_of("copy")
    if not (function or module or imports.is_free("copy")):
        return None
    function_name = function or f"{module or 'copy'}.deepcopy"
    change = edit.replace(edit.node, f"{function_name}({edit.text(edit.node)})")
    fix = edit.fix("Take a deep copy", change, safe=False)
    return fix if function or module else replace(fix, edits=(imports.add("copy"), *fix.edits))


@rewrites(NotReentrant)
def _not_reentrant(cure: NotReentrant, edit: Editor) -> Fix | None:
    if not isinstance(edit.node, ast.Call):
        return None
    text = edit.with_keywords(edit.text(edit.node), use_reentrant="False")
    return edit.fix("Pass `use_reentrant=False`", edit.replace(edit.node, text), safe=False)


@rewrites(Rename)
def _rename(cure: Rename, edit: Editor) -> Fix | None:
    callee = getattr(edit.node, "func", None)
    if not isinstance(callee, ast.Attribute):
        return None
    name = edit.text(callee).removesuffix(callee.attr) + cure.name
    change = edit.replace(edit.node, edit.text_with(edit.node, callee, name))
    return edit.fix(f"Call `{cure.name}`", change, safe=False)


@rewrites(DropActivation)
def _drop_activation(cure: DropActivation, edit: Editor) -> Fix | None:
    call = edit.node
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
        return None
    owner, imports = edit.text(call.func.value), Imports(edit.source, call)
    modules = [imports.name_of(name) for name in ("torch", "torch.nn.functional")]
    is_function = owner in modules or owner.endswith(".functional")
    if is_function and not call.args:
        return None
    text = edit.primary(edit.text(call.args[0] if is_function else call.func.value))
    return edit.fix("Pass the logits", edit.replace(call, text), safe=False)
