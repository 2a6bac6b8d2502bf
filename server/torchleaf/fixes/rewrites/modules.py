"""Fixes that make a module register what it holds."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torchleaf.fixes.editor import Editor, argument, callee_name
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import RegisterBuffer, Wrap
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import are_alike, last_name, start_of
from torchleaf.source.text import Source

_NO_TENSORS = ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.ListComp
_LIBRARIES = ("torch", "F", "functional")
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
    text = edit.text(value)
    if ast.unparse(value) in ("[]", "list()", "()"):
        text = ""
    elif isinstance(value, ast.Tuple) and not text.startswith("("):
        text = f"[{text}]"
    change = edit.replace(value, f"{edit.torch('nn')}.{cure.name}({text})")
    fix = edit.fix(f"Use `nn.{cure.name}`", change, safe=False)
    if cure.name == "Parameter":
        return fix
    return replace(fix, clashes=partial(_is_used_as_builtin, last_name(edit.node)))


def _is_used_as_builtin(name: str, source: Source) -> bool:
    """Whether a file does something with the container that torch's cannot do."""
    index = index_of(source)
    for user in map(index.holder, index.attributes(name)):
        method = getattr(user, "attr", "")
        if user and method in ("append", "insert"):
            if any(map(_is_function, getattr(index.holder(user), "args", ()))):
                return True
        elif isinstance(user, ast.BinOp) or method in _BUILTIN:
            return True
    # Another class may well have a list of the same name.
    return any(last_name(store.value) != "self" for store in _plain_stores(name, source))


def _is_function(node: ast.expr) -> bool:
    owner = getattr(node, "value", None) if isinstance(node, ast.Attribute) else None
    return isinstance(node, ast.Lambda) or (owner is not None and last_name(owner) in _LIBRARIES)


def _plain_stores(name: str, source: Source) -> Iterator[ast.Attribute]:
    """Where it is given a number or a container, which a registered name does not accept."""
    index = index_of(source)
    for store in (node for node in index.attributes(name) if type(node.ctx) is ast.Store):
        value = getattr(index.holder(store), "value", None)
        if isinstance(value, _NO_TENSORS) and ast.unparse(value) != "None":
            yield store


def _is_free_name(key: object) -> bool:
    return isinstance(key, str) and key != "" and "." not in key and key not in _TAKEN


def _has_names_as_keys(node: ast.expr) -> bool:
    keys: list[object]
    if isinstance(node, ast.Dict):
        keys = [key.value if isinstance(key, ast.Constant) else None for key in node.keys]
    elif isinstance(node, ast.DictComp):
        keys = _written_keys(node)
    else:
        keys = (
            [keyword.arg for keyword in node.keywords]
            if isinstance(node, ast.Call) and not node.args
            else []
        )
    return bool(keys) and all(map(_is_free_name, keys))


def _written_keys(node: ast.DictComp) -> list[object]:
    """Those of `{name: ... for name in ("q", "k")}`."""
    clause, *others = node.generators
    if others or not are_alike(node.key, clause.target):
        return []
    try:
        return list(ast.literal_eval(clause.iter))
    except (ValueError, TypeError):
        return []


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
    if owner and not effects_of(owner).words.isdisjoint(("__dict__", "vars")):
        return None  # A buffer is not kept there.
    arguments = f'"{target.attr}", {edit.text(value)}, persistent=False'
    change = edit.replace(statement, f"{edit.text(target.value)}.register_buffer({arguments})")
    fix = edit.fix("Register it as a buffer", change, safe=False)
    return replace(fix, clashes=lambda source: any(_plain_stores(target.attr, source)))
