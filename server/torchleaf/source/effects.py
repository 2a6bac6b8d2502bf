"""What a piece of code may do, read from its syntax tree without running it.

Comments, docstrings, other strings and layout are not in it, so they decide nothing.
"""

from __future__ import annotations

import ast
from typing import Any

from torchleaf.source.skipped import Skipped
from torchleaf.source.syntax import is_prose, last_name

_FILLS = tuple("append extend insert pop remove clear update add setdefault sort".split())
_MARKS = (ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop)
_NO_CODE = {
    type(None),
    str,
    int,
    bool,
    *(kind for mark in _MARKS for kind in mark.__subclasses__()),
}
_TRAINS = ("backward", "manual_backward", "step")
_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")


class Effects:
    """Of a node and all that is inside it, nested functions too."""

    __slots__ = tuple("size variables words calls lasting_calls changed filled outer kinds".split())

    def __init__(self) -> None:
        self.size = 0
        """The number of nodes."""
        self.variables: dict[str, None] = {}
        """Those that it reads or binds."""
        self.words: set[str] = set()
        """Its variables, attributes, keywords, definitions and imports."""
        self.calls: set[str] = set()
        """The last name of each callee."""
        self.lasting_calls: set[str] = set()
        """Those that are not the subject of a `with` or a decorator, which undo their effect."""
        self.changed: set[str] = set()
        """The attributes that it assigns, or whose lists and dicts it changes."""
        self.filled: set[str] = set()
        """The variables whose lists and dicts it changes."""
        self.outer: dict[str, None] = {}
        """The names that it declares `global` or `nonlocal`."""
        self.kinds: set[type] = set()
        """The types of its nodes, such as `ast.Return`."""

    @property
    def gives_grad(self) -> bool:
        """Whether it may give a gradient to a tensor that is no leaf."""
        return "retain_grad" in self.words or "grad" in self.changed

    @property
    def uses_gradients(self) -> bool:
        """Whether it computes gradients, reads them, or steps on them."""
        return "grad" in self.words or not self.calls.isdisjoint(_TRAINS)

    def _add(self, other: Effects) -> None:
        self.size += other.size
        self.variables |= other.variables
        self.words |= other.words
        self.calls |= other.calls
        self.lasting_calls |= other.lasting_calls
        self.changed |= other.changed
        self.filled |= other.filled
        self.outer |= other.outer
        self.kinds |= other.kinds

    def _read(self, root: ast.AST) -> None:
        pending: list[Any] = [root]
        undone: set[ast.AST] = set()
        while pending:
            node = pending.pop()
            kind = type(node)
            if kind is ast.Name:
                self.variables[node.id] = None
            elif kind is ast.Attribute:
                self.words.add(node.attr)
                if type(node.ctx) is not ast.Load:
                    self.changed.add(node.attr)
                pending.append(node.value)
            elif kind in _NO_CODE or (kind is ast.Expr and is_prose(node)):
                continue
            elif kind is not ast.Constant:
                if node is not root and kind in (ast.FunctionDef, ast.ClassDef):
                    self._add(effects_of(node))
                    continue
                self._note(node, undone)
                for field in kind._fields:
                    child = getattr(node, field, None)
                    pending += child if type(child) is list else (child,)
            self.size += 1
        self.words.update(self.variables)

    def _note(self, node: Any, undone: set[ast.AST]) -> None:
        kind = type(node)
        self.kinds.add(kind)
        if kind is ast.Call:
            self._note_call(node, node not in undone)
        elif kind is ast.keyword:
            self.words.add(node.arg or "")
        elif kind is ast.Subscript and type(node.ctx) is not ast.Load:
            self._note_filled(node)
        elif kind is ast.withitem:
            undone.add(node.context_expr)
        elif kind is ast.alias or kind is ast.ImportFrom:
            self.words.update((getattr(node, "name", None) or node.module or "").split("."))
        elif kind is ast.Global or kind is ast.Nonlocal:
            self.outer.update(dict.fromkeys(node.names))
        elif kind is Skipped:
            self.variables.update(dict.fromkeys(sorted(node.mentions)))
            for names in (self.words, self.changed, self.calls, self.lasting_calls):
                names.update(node.attributes)
            self.filled.update(node.mentions)
        elif hasattr(node, "decorator_list"):
            self.words.add(node.name)
            undone.update(node.decorator_list)

    def _note_call(self, call: ast.Call, lasts: bool) -> None:
        name = last_name(call.func)
        self.calls.add(name)
        if lasts:
            self.lasting_calls.add(name)
        if isinstance(call.func, ast.Attribute) and name.startswith(_FILLS):
            self._note_filled(call.func.value)
        elif name in _BY_NAME and call.args[1:] and isinstance(call.args[1], ast.Constant):
            self.words.add(attribute := str(call.args[1].value))
            if name in ("setattr", "delattr"):
                self.changed.add(attribute)

    def _note_filled(self, node: ast.expr) -> None:
        while isinstance(node, ast.Subscript):
            node = node.value
        (self.filled if isinstance(node, ast.Name) else self.changed).add(last_name(node))


def effects_of(node: ast.AST) -> Effects:
    """They are kept on the node, so that they live exactly as long as the tree."""
    effects: Effects | None = getattr(node, "effects", None)
    if effects is None:
        effects = Effects()
        effects._read(node)
        vars(node)["effects"] = effects
    return effects


def variables_in(node: ast.AST) -> set[str]:
    """For a single look at a small node, whose effects are not worth keeping."""
    effects = Effects()
    effects._read(node)
    return set(effects.variables)
