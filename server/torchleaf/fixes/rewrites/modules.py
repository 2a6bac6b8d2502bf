"""Fixes that make a module register what it holds."""

from __future__ import annotations

import ast

from torchleaf.fixes.editor import Editor, argument, callee_name
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import RegisterBuffer, Wrap
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name, start_of

_NO_TENSORS = ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.ListComp
_BUILTIN = ("get", "index", "copy", "setdefault", "remove", "reverse")
# A key becomes an attribute of the container, which has these already.
_TAKEN = frozenset(
    "apply bfloat16 buffers children clear compile copy cpu cuda double eval float forward get "
    "half items keys modules parameters pop to train training type update values xpu".split()
)


@rewrites(Wrap)
def _wrap(cure: Wrap, edit: Editor) -> Fix | None:
    value: ast.expr | None
    if isinstance(edit.node, ast.Call):
        value = argument(edit.node, 1, "param") if callee_name(edit.node) != "setattr" else None
    else:
        _, target, value = edit.assignment
        value = value if target is edit.node else None
    if value is None or (cure.name.endswith("Dict") and not _has_names_as_keys(value)):
        return None
    if cure.name != "Parameter" and _is_used_as_builtin(edit):
        return None
    text = edit.text(value)
    if ast.unparse(value) in ("[]", "list()", "()"):
        text = ""
    elif isinstance(value, ast.Tuple) and not text.startswith("("):
        text = f"[{text}]"
    change = edit.replace(value, f"{edit.torch('nn')}.{cure.name}({text})")
    return edit.fix(f"Use `nn.{cure.name}`", change, safe=False)


def _is_used_as_builtin(edit: Editor) -> bool:
    """Whether the program does something with the container that torch's cannot do."""
    index = index_of(edit.source)
    users = map(index.holder, index.attributes(last_name(edit.node)))
    return any(
        isinstance(user, ast.BinOp) or getattr(user, "attr", "") in _BUILTIN for user in users
    )


def _is_free_name(key: object) -> bool:
    return isinstance(key, str) and key != "" and "." not in key and key not in _TAKEN


def _has_names_as_keys(node: ast.expr) -> bool:
    keys: list[object]
    if isinstance(node, ast.Dict):
        keys = [key.value if isinstance(key, ast.Constant) else None for key in node.keys]
    else:
        keys = (
            [keyword.arg for keyword in node.keywords]
            if isinstance(node, ast.Call) and not node.args
            else []
        )
    return bool(keys) and all(map(_is_free_name, keys))


@rewrites(RegisterBuffer)
def _register_buffer(cure: RegisterBuffer, edit: Editor) -> Fix | None:
    statement, target, value = edit.assignment
    if target is not edit.node or not isinstance(target, ast.Attribute):
        return None
    owner = next(
        (ancestor for ancestor in edit.ancestors if isinstance(ancestor, ast.ClassDef)), None
    )
    start = start_of(owner) if owner else (0, 0)
    index = index_of(edit.source)
    stores = [node for node in index.attributes(target.attr) if type(node.ctx) is not ast.Load]
    if any(start < start_of(store) < start_of(target) for store in stores):
        return None  # A name that is already an attribute cannot be registered.
    if target.attr.startswith("__") or target.attr in _TAKEN:
        return None  # Python gives `self.__name` another name than the string has.
    later = [getattr(index.holder(store), "value", None) for store in stores]
    if any(isinstance(value, _NO_TENSORS) and ast.unparse(value) != "None" for value in later):
        return None  # A buffer accepts only a tensor or None.
    if owner and not effects_of(owner).words.isdisjoint(("__dict__", "vars")):
        return None  # A buffer is not kept there.
    arguments = f'"{target.attr}", {edit.text(value)}, persistent=False'
    change = edit.replace(statement, f"{edit.text(target.value)}.register_buffer({arguments})")
    return edit.fix("Register it as a buffer", change, safe=False)
