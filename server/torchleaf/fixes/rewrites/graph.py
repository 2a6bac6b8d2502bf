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
    Stack,
    UnderNoGrad,
    UseNoGrad,
    UseTorch,
)
from torchleaf.rules.base.wording import code
from torchleaf.source.syntax import LOOPS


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
    text = edit.with_keywords(edit.text(node), create_graph="True")
    return edit.fix("Give the derivative a graph", edit.replace(node, text), safe=False)


@rewrites(UnderNoGrad)
def _under_no_grad(cure: UnderNoGrad, edit: Editor) -> Fix | None:
    opening = f"with {edit.torch()}.no_grad():"
    change = edit.under(opening, loop=edit.node if isinstance(edit.node, LOOPS) else None)
    return edit.fix("Evaluate under `no_grad`", change, safe=False, preview=opening)


@rewrites(Stack)
def _stack(cure: Stack, edit: Editor) -> Fix | None:
    node = edit.node
    if not isinstance(node, ast.Call) or (data := argument(node, 0, "data")) is None:
        return None
    text = f"{edit.torch()}.stack({edit.text(data)})"
    return edit.fix(
        "Use `torch.stack`, which keeps the graph", edit.replace(node, text), safe=False
    )


@rewrites(KeepGraph)
def _keep_graph(cure: KeepGraph, edit: Editor) -> Fix | None:
    node: ast.AST | None = edit.node
    if cure.is_wrapper and isinstance(node, ast.Call):
        node = argument(node, 0, "data")
    while True:
        if call := method_call(node or edit.node, "detach", "item"):
            node = call[0]
        elif isinstance(node, ast.Attribute) and node.attr == "data":
            node = node.value
        else:
            break
    if not isinstance(node, ast.expr) or node is edit.node:
        return None
    change = edit.replace_value(edit.node, edit.primary(edit.text(node)))
    return edit.fix("Keep the graph", change, safe=False)


@rewrites(UseTorch)
def _use_torch(cure: UseTorch, edit: Editor) -> Fix | None:
    node, name = edit.node, callee_name(edit.node)
    if not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
        return None
    change = edit.replace(node, edit.text_with(node, node.func, f"{edit.torch()}.{name}"))
    return edit.fix(f"Use `torch.{name}`, which keeps the graph", change, safe=False)


@rewrites(UseNoGrad)
def _use_no_grad(cure: UseNoGrad, edit: Editor) -> Fix | None:
    if getattr(edit.node, "args", None) or getattr(edit.node, "keywords", None):
        return None
    change = edit.replace(edit.node, f"{edit.torch()}.no_grad()")
    return edit.fix("Use `no_grad`", change, safe=True, always=True)
