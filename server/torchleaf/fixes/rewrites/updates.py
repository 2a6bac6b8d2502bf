"""Fixes that turn a change of a tensor from in place to out of place, or back."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.operators.calls import is_operator
from torchleaf.rules.base.cures import CopyInto, FreshLeaf, OutOfPlace, StopRecording, UpdateInPlace
from torchleaf.source.syntax import are_alike
from torchleaf.source.text import Edit

_SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}


def _no_grad(edit: Editor, text: str | None = None) -> Edit:
    return edit.under(f"with {edit.torch()}.no_grad():", text)


@rewrites(StopRecording)
def _stop_recording(cure: StopRecording, edit: Editor) -> Fix | None:
    statement = edit.statement
    # Anything else in the statement, such as a value that it binds, would lose its graph too.
    writes = (statement, getattr(statement, "target", None), *getattr(statement, "targets", ()))
    if edit.node not in writes and not isinstance(statement, ast.Expr):
        return None
    edit.needs(cure.target.span.text, needs.is_guarded_leaf)
    # What another call in the statement does with the result would go unrecorded too.
    callers = (node for node in edit.ancestors if isinstance(node, ast.Call))
    is_alone = all(callee_name(node).endswith("_") for node in callers)
    return edit.fix("Do it under `no_grad`", _no_grad(edit), safe=cure.safe and is_alone)


@rewrites(UpdateInPlace)
def _update_in_place(cure: UpdateInPlace, edit: Editor) -> Fix | None:
    statement, target, value = edit.assignment
    if target is not edit.node:
        return None
    name, call = edit.text(target), method_call(value)
    if isinstance(value, ast.BinOp) and are_alike(value.left, target) and type(value.op) in _SIGNS:
        right = edit.text(value.right)
        right = edit.primary(right) if edit.newline in right else right
        text = f"{name} {_SIGNS[type(value.op)]}= {right}"
    elif call and are_alike(call[0], target) and is_operator(f"Tensor.{call[1]}_"):
        assert isinstance(value, ast.Call)
        text = edit.text_with(value, value.func, f"{name}.{call[1]}_")
    else:
        text = f"{name}.copy_({edit.text(value)})"
    change = _no_grad(edit, text) if cure.recording else edit.replace(statement, text)
    return edit.fix("Update the leaf in place", change, safe=False)


@rewrites(FreshLeaf)
def _fresh_leaf(cure: FreshLeaf, edit: Editor) -> Fix | None:
    text = edit.then(edit.text(edit.node), "detach()", "requires_grad_()")
    return edit.fix("Make the result a new leaf", edit.replace(edit.node, text), safe=False)


@rewrites(CopyInto)
def _copy_into(cure: CopyInto, edit: Editor) -> Fix | None:
    statement, target, value = edit.assignment
    if target is not edit.node:
        return None
    text = f"{edit.text(target)}.data = {edit.text(value)}"
    return edit.fix("Set the Parameter's data", edit.replace(statement, text), safe=False)


@rewrites(OutOfPlace)
def _out_of_place(cure: OutOfPlace, edit: Editor) -> Fix | None:
    node = edit.node
    target = node.target if isinstance(node, ast.AugAssign) else node
    if isinstance(target, ast.Subscript):
        return _write_to_clone(edit, target.value)
    change = _augmented(edit, node) if isinstance(node, ast.AugAssign) else None
    if isinstance(node, ast.Call):
        change = _called(edit, node)
    return edit.fix("Make a new tensor instead", change, safe=False) if change else None


def _write_to_clone(edit: Editor, owner: ast.expr) -> Fix | None:
    if not isinstance(owner, ast.Name) or not edit.can_assign(owner):
        return None
    return edit.fix("Write to a clone", edit.before(f"{owner.id} = {owner.id}.clone()"), safe=False)


def _augmented(edit: Editor, node: ast.AugAssign) -> Edit | None:
    if type(node.op) not in _SIGNS:
        return None
    name, value = edit.text(node.target), edit.text(node.value)
    binds_tighter = isinstance(node.op, ast.Add | ast.Sub) and isinstance(
        getattr(node.value, "op", None), ast.Mult | ast.Div | ast.MatMult | ast.Pow
    )
    is_bare = (binds_tighter and edit.newline not in value) or isinstance(node.value, ast.Constant)
    return edit.replace(
        node, f"{name} = {name} {_SIGNS[type(node.op)]} {value if is_bare else edit.primary(value)}"
    )


def _called(edit: Editor, node: ast.Call) -> Edit | None:
    is_statement = isinstance(edit.ancestors[0], ast.Expr)
    flags = [arg for arg in node.args if isinstance(arg, ast.Constant) and arg.value is True]
    call = method_call(node)
    if call and call[1].endswith("_") and is_operator(f"Tensor.{call[1][:-1]}"):
        receiver = edit.text(call[0])
        text = edit.text_with(node, node.func, f"{edit.primary(receiver)}.{call[1][:-1]}")
        if not is_statement:
            return edit.replace(node, text)
        return edit.replace(node, f"{receiver} = {text}") if edit.can_assign(call[0]) else None
    if is_statement:
        return None
    if flag := argument(node, None, "inplace") or (flags[-1] if flags else None):
        return edit.replace(node, edit.text_with(node, flag, "False"))
    return None
