"""Fixes that turn a change of a tensor from in place to out of place, or back."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, NotApplicable, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.operators.calls import is_operator
from torchleaf.rules.base.cures import (
    CopyInto,
    FreshLeaf,
    OutOfPlace,
    StopRecording,
    UpdateInPlace,
    UseLocal,
)
from torchleaf.rules.base.wording import SIGNS
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import are_alike
from torchleaf.source.text import Edit


def _no_grad(edit: Editor) -> str:
    return f"with {edit.torch()}.no_grad():"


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
    change = edit.under(_no_grad(edit))
    return edit.fix("Do it under `no_grad`", change, safe=cure.safe and is_alone)


@rewrites(UpdateInPlace)
def _update_in_place(cure: UpdateInPlace, edit: Editor) -> Fix | None:
    editors = [edit, *map(Editor, cure.later)]
    new = {one.assignment[0]: _in_place(one) for one in editors}
    first, last = edit.assignment[0], editors[-1].assignment[0]
    statements = [first] if last is first else [first, *edit.between(first, last), last]
    if not all(isinstance(node, ast.Assign | ast.AnnAssign) for node in statements):
        return None
    if not set(new) <= set(statements):
        return None
    lines = [new.get(node) or edit.text(node) for node in statements]
    if cure.recording:
        change = edit.under(_no_grad(edit), lines, statements if cure.later else ())
    else:
        change = edit.in_place_of(statements, lines)
    return edit.fix("Update the leaf in place", change, safe=False)


def _in_place(edit: Editor) -> str:
    _, target, value = edit.assignment
    if target is not edit.node:
        raise NotApplicable
    name, value = edit.text(target), _bare(value)
    sign = SIGNS.get(type(getattr(value, "op", None)))
    if isinstance(value, ast.BinOp) and sign and are_alike(_bare(value.left), target):
        right = edit.text(value.right)
        return f"{name} {sign}= {edit.primary(right) if edit.newline in right else right}"
    call = method_call(value)
    if call and are_alike(_bare(call[0]), target) and is_operator(f"Tensor.{call[1]}_"):
        assert isinstance(value, ast.Call)
        return edit.text_with(value, value.func, f"{name}.{call[1]}_")
    return f"{name}.copy_({edit.text(value)})"


def _bare(node: ast.expr) -> ast.expr:
    """Without what only makes a new leaf of it."""
    if call := method_call(node, "detach", "requires_grad_", "clone"):
        is_function = isinstance(node, ast.Call) and node.args and call[1] != "requires_grad_"
        return node if is_function else _bare(call[0])
    if isinstance(node, ast.Call) and callee_name(node) in ("Parameter", "Variable") and node.args:
        return _bare(node.args[0])
    return node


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


@rewrites(UseLocal)
def _use_local(cure: UseLocal, edit: Editor) -> Fix | None:
    statement, target, _ = edit.assignment
    function = edit.place.site.function
    if not isinstance(target, ast.Attribute) or not isinstance(function, ast.FunctionDef):
        return None
    # Other methods would go on reading the Parameter itself.
    owner = next((node for node in edit.ancestors if isinstance(node, ast.ClassDef)), function)
    readers = {
        next((one for one in index_of(edit.source).ancestors(use) if one in owner.body), None)
        for use in index_of(edit.source).attributes(target.attr)
        if isinstance(use.ctx, ast.Load)
    }
    if statement not in function.body or readers - {function, None}:
        return None
    if target.attr in effects_of(function).variables:
        return None
    later = function.body[function.body.index(statement) + 1 :]
    changes = edit.renamed(target, target.attr, later)
    if len(changes) < 2:
        return None
    return edit.fix("Keep the result in a local variable", *changes, safe=False, preview="")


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


@rewrites(OutOfPlace)
def _replace_item(cure: OutOfPlace, edit: Editor) -> Fix | None:
    """For a list of tensors. A tensor's item would still be written in place."""
    node = edit.node
    if not isinstance(node, ast.AugAssign) or not isinstance(node.target, ast.Subscript):
        return None
    change = _augmented(edit, node)
    return edit.fix("Make a new tensor instead", change, safe=False) if change else None


def _write_to_clone(edit: Editor, owner: ast.expr) -> Fix | None:
    if not isinstance(owner, ast.Name) or not edit.can_assign(owner):
        return None
    edit.needs(owner.id, needs.is_tensor)
    return edit.fix("Write to a clone", edit.before(f"{owner.id} = {owner.id}.clone()"), safe=False)


def _augmented(edit: Editor, node: ast.AugAssign) -> Edit | None:
    if type(node.op) not in SIGNS:
        return None
    name, value = edit.text(node.target), edit.text(node.value)
    binds_tighter = isinstance(node.op, ast.Add | ast.Sub) and isinstance(
        getattr(node.value, "op", None), ast.Mult | ast.Div | ast.MatMult | ast.Pow
    )
    is_bare = (binds_tighter and edit.newline not in value) or isinstance(node.value, ast.Constant)
    return edit.replace(
        node, f"{name} = {name} {SIGNS[type(node.op)]} {value if is_bare else edit.primary(value)}"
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
