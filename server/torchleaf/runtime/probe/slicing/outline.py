"""Where each statement of a file sits, and which statements bind each name."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from torchleaf.runtime.probe.tracing.runs import binds
from torchleaf.source.text import Source

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
IMPORTS = (ast.Import, ast.ImportFrom)

_outlines: WeakKeyDictionary[Source, Outline] = WeakKeyDictionary()


def outline_of(source: Source) -> Outline:
    if source not in _outlines:
        _outlines[source] = Outline(source.parsed.tree)
    return _outlines[source]


def inner(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements directly inside a statement or a module."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def within(node: ast.AST, barriers: tuple[type, ...] = SCOPES) -> Iterator[ast.stmt]:
    """The statements at any depth inside one, but not those inside a barrier."""
    for child in inner(node):
        yield child
        if not isinstance(child, barriers):
            yield from within(child, barriers)


class Outline:
    def __init__(self, tree: ast.Module) -> None:
        self.parents: dict[ast.stmt, ast.stmt | None] = {}
        self._binders: dict[tuple[ast.stmt | None, str], list[ast.stmt]] = defaultdict(list)
        self._visit(tree, None, None, set())

    def _visit(
        self, node: ast.AST, parent: ast.stmt | None, scope: ast.stmt | None, shared: set[str]
    ) -> None:
        for child in inner(node):
            self.parents[child] = parent
            if isinstance(child, ast.Global):
                shared.update(child.names)
            for name in binds(child):
                self._binders[None if name in shared else scope, name].append(child)
            if isinstance(child, FUNCTIONS):
                for arg in ast.walk(child.args):
                    if isinstance(arg, ast.arg):
                        self._binders[child, arg.arg].append(child)
            if isinstance(child, SCOPES):
                self._visit(child, child, child, set())
            else:
                self._visit(child, child, scope, shared)

    def around(self, node: ast.stmt) -> Iterator[ast.stmt]:
        """The statements that hold one, innermost first."""
        parent = self.parents[node]
        while parent is not None:
            yield parent
            parent = self.parents[parent]

    def scope_of(self, node: ast.stmt, name: str) -> ast.stmt | None:
        """The function or class to which a name in a statement belongs. None for a global."""
        scopes = [one for one in self.around(node) if isinstance(one, SCOPES)]
        for depth, scope in enumerate(scopes):
            if (depth == 0 or isinstance(scope, FUNCTIONS)) and (scope, name) in self._binders:
                return scope
        return None

    def binders(self, scope: ast.stmt | None, name: str) -> list[ast.stmt]:
        return self._binders.get((scope, name), [])
