"""Fixes that cut the autograd graph, or keep it whole."""

from __future__ import annotations

import ast

from torchleaf.fixes import needs
from torchleaf.fixes.editor import Editor, argument, callee_name, method_call
from torchleaf.fixes.fix import Fix
from torchleaf.fixes.rewrites.table import rewrites
from torchleaf.rules.base.cures import (
    CreateGraph,
    Detach,
    DetachAfter,
    KeepGraph,
    RetainGraph,
)
from torchleaf.rules.base.wording import code

_CUTS = ("detach", "item", "numpy", "long", "int")


@rewrites(Detach)
def _detach(cure: Detach, edit: Editor) -> Fix | None:
    if not isinstance(edit.node, ast.expr) or isinstance(
        getattr(edit.node, "ctx", None), ast.Store
    ):
        return None
    calls = ["detach()"] * cure.detaches + ["cpu()"] * cure.to_cpu
    change = edit.replace(edit.node, edit.then(edit.text(edit.node), *calls))
    # Only a tensor has both `numpy` and these.
    is_receiver = getattr(edit.ancestors[0], "attr", None) == "numpy"
    if not is_receiver:
        test = needs.is_no_trained_leaf if cure.is_copied else needs.is_tensor
        edit.needs(edit.text(edit.node), test)
    return edit.fix(f"Call `.{'.'.join(calls)}`", change, safe=cure.safe, always=is_receiver)


@rewrites(DetachAfter)
def _detach_after(cure: DetachAfter, edit: Editor) -> Fix | None:
    name = cure.target.span.text
    if cure.place == cure.target and any(
        isinstance(ancestor, ast.For | ast.While) for ancestor in edit.ancestors
    ):
        return None  # It would also cut the steps within one pass from each other.
    value = f"tuple(part.detach() for part in {name})" if cure.is_tuple else f"{name}.detach()"
    title = f"Detach {code(name)} between steps"
    return edit.fix(title, edit.after(f"{name} = {value}"), safe=False)


@rewrites(RetainGraph)
def _retain_graph(cure: RetainGraph, edit: Editor) -> Fix | None:
    if callee_name(edit.node) not in ("backward", "grad"):
        return None
    text = edit.with_keywords(edit.text(edit.node), retain_graph="True")
    title = "Keep the graph for the second backward"
    return edit.fix(title, edit.replace(edit.node, text), safe=False)


@rewrites(CreateGraph)
def _create_graph(cure: CreateGraph, edit: Editor) -> Fix | None:
    node = edit.node
    if not isinstance(node, ast.Call) or any(given.arg is None for given in node.keywords):
        return None
    # A variable is for the caller to set, and the new graph needs the old one to be retained.
    creates, retains = argument(node, 4, "create_graph"), argument(node, 3, "retain_graph")
    if node.args[4:] or not isinstance(creates, ast.Constant | None):
        return None
    if retains is not None and getattr(retains, "value", False) not in (True, None):
        return None
    text = edit.with_keywords(edit.text(node), create_graph="True", retain_graph=None)
    return edit.fix("Give the derivative a graph", edit.replace(node, text), safe=False)


@rewrites(KeepGraph)
def _keep_graph(cure: KeepGraph, edit: Editor) -> Fix | None:
    node: ast.AST | None = edit.node
    if cure.is_wrapper and isinstance(node, ast.Call):
        node = argument(node, 0, "data")
    while True:
        # `.cpu()` goes too where it is only a step on the way out of torch.
        names = _CUTS + ("cpu",) * (callee_name(edit.node) == "numpy")
        if call := method_call(node or edit.node, *names):
            node = call[0]
        elif isinstance(node, ast.Attribute) and node.attr == "data":
            node = node.value
        else:
            break
    if not isinstance(node, ast.expr) or node is edit.node:
        return None
    text = edit.text(node)
    if cure.is_wrapper and isinstance(node, ast.Call):
        changes = edit.outside(edit.node, node)
    else:
        is_whole = isinstance(edit.ancestors[0], ast.stmt) and edit.newline not in text
        changes = [edit.replace_value(edit.node, text if is_whole else edit.primary(text))]
    return edit.fix("Keep the graph", *changes, safe=False, preview=" ".join(text.split()))
