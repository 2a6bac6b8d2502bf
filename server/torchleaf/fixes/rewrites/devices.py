"""Fixes that put a tensor on the right device."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.folding import is_random, takes_keywords
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import AsFloat32, AssignResult, MoveTo, OnChosenDevice, OnDeviceOf
from torchleaf.rules.base.wording import code
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name, start_of

_OTHER_FLOATS = ("float64", "double", "float16", "half")


@rewrites(AssignResult)
def _assign_result(cure: AssignResult, edit: Editor) -> Fix | None:
    variable = cure.variable.node
    if not isinstance(variable, ast.expr) or not edit.can_assign(variable):
        return None
    text = f"{edit.text(variable)} = {edit.text(edit.node)}"
    return edit.fix("Assign the result", edit.replace(edit.node, text), safe=False)


@rewrites(OnDeviceOf)
def _made_there(cure: OnDeviceOf, edit: Editor) -> Fix | None:
    node, name = edit.node, callee_name(edit.node)
    if not isinstance(node, ast.Call) or not takes_keywords(name, node):
        return None
    if any(keyword.arg == "generator" for keyword in node.keywords):
        return None
    text = edit.with_keywords(edit.text(node), device=f"{cure.other}.device")
    title = f"Make it on the device of {code(cure.other)}"
    title += " (draws other random values)" if is_random(name) else ""
    return _follow(cure, edit, title, text, safe=not is_random(name))


@rewrites(OnDeviceOf)
def _moved_there(cure: OnDeviceOf, edit: Editor) -> Fix | None:
    node, name = edit.node, callee_name(edit.node)
    if not isinstance(node, ast.Call) or (takes_keywords(name, node) and not is_random(name)):
        return None
    call = method_call(node, "cuda", "cpu")
    text = edit.then(edit.text(call[0] if call else node), f"to({cure.other}.device)")
    title = f"Move it to the device of {code(cure.other)}"
    return _follow(cure, edit, title, text, safe=True)


def _follow(cure: OnDeviceOf, edit: Editor, title: str, text: str, safe: bool) -> Fix | None:
    if _is_pinned(edit):
        return None
    edit.needs(cure.other, needs.is_tensor)
    safe = safe and _always_meet(cure, edit) and not _may_hand_on_scalar(edit)
    return edit.fix(title, edit.replace(edit.node, text), safe=safe)


def _may_hand_on_scalar(edit: Editor) -> bool:
    """A scalar on the CPU works with any device, and its other users may want it where it is."""
    if not isinstance(edit.node, ast.Call) or callee_name(edit.node) not in ("tensor", "as_tensor"):
        return False
    if any(isinstance(arg, ast.List | ast.Tuple | ast.ListComp) for arg in edit.node.args):
        return False
    names = {ast.unparse(target) for target in getattr(edit.ancestors[0], "targets", ())}
    scope = edit.place.site.function or edit.source.parsed.tree
    # One is the assignment, and one is where the two tensors meet.
    return sum(getattr(node, "id", None) in names for node in ast.walk(scope)) > 2


def _is_pinned(edit: Editor) -> bool:
    """Only a tensor on the CPU can be."""
    names = {ast.unparse(target) for target in getattr(edit.ancestors[0], "targets", ())}
    uses = index_of(edit.source).attributes("pin_memory")
    return any(use.value is edit.node or ast.unparse(use.value) in names for use in uses)


def _always_meet(cure: OnDeviceOf, edit: Editor) -> bool:
    """Whether every run that makes the tensor goes on to the operation that needs it moved.

    On another path it may be wanted where it is.
    """
    if cure.use is None:
        return False
    index = index_of(edit.source)
    made, used = ([node, *index.ancestors(node)] for node in (edit.node, cure.use.node))
    if any(isinstance(node, ast.If | ast.IfExp | ast.Match) for node in set(used) - set(made)):
        return False
    start, end = start_of(edit.node), start_of(cure.use.node)
    between = (node for node in index.parents if start < start_of(node) < end and node not in used)
    return not any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in between)


@rewrites(MoveTo)
def _move_to(cure: MoveTo, edit: Editor) -> Fix | None:
    text = edit.text(edit.node)
    edit.needs(text, needs.is_tensor)
    if cure.other:
        edit.needs(cure.other, needs.is_tensor)
    where = f"the device of {code(cure.other)}" if cure.other else code(cure.device)
    change = edit.replace(edit.node, edit.then(text, f"to({cure.device})"))
    return edit.fix(f"Move {code(text)} to {where}", change, safe=False)


@rewrites(OnChosenDevice)
def _on_chosen_device(cure: OnChosenDevice, edit: Editor) -> Fix | None:
    node = edit.node
    if not isinstance(node, ast.Call):
        return None
    device = argument(node, 0 if method_call(node, "to") else None, "device")
    if (call := method_call(node, "cuda")) and not node.args and not node.keywords:
        change = edit.replace(node, edit.then(edit.text(call[0]), f"to({cure.variable})"))
    elif isinstance(device, ast.Constant) and device.value == "cuda":
        change = edit.replace(device, cure.variable)
    else:
        return None
    return edit.fix(f"Use {code(cure.variable)}", change, safe=False)


@rewrites(AsFloat32)
def _as_float32(cure: AsFloat32, edit: Editor) -> Fix | None:
    node = edit.node
    if not isinstance(node, ast.Call):
        return None
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    dtypes = [value for value in given if last_name(value) in _OTHER_FLOATS]
    if dtypes and isinstance(dtype := dtypes[0], ast.Attribute):
        change = edit.replace(dtype, f"{edit.text(dtype.value)}.float32")
    elif call := method_call(node, "double"):
        change = edit.replace(node, edit.then(edit.text(call[0]), "float()"))
    elif call := method_call(node, "to"):
        cast = method_call(call[0], "double")
        change = edit.replace(call[0], edit.then(edit.text((cast or call)[0]), "float()"))
    elif callee_name(node) in ("tensor", "as_tensor") and len(node.args) == 1:
        text = edit.with_keywords(edit.text(node), dtype=f"{edit.torch()}.float32")
        change = edit.replace(node, text)
    else:
        return None
    return edit.fix("Use float32", change, safe=False)
