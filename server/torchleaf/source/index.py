"""A file's units, and where its names are bound and used. Each part is built on first need.

A unit is the top level, a function, a method or a class. `effects` says what one may do.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from itertools import pairwise
from typing import TypeVar

from torchleaf.source.effects import Effects, effects_of
from torchleaf.source.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    blocks_of,
    bound_by_header,
    bound_names,
    children,
    code_in,
    last_name,
    own_nodes,
    within,
)
from torchleaf.source.text import Source

N = TypeVar("N", bound=ast.AST)
T = TypeVar("T")

_CONSTRUCTORS = ("__init__", "__post_init__")
_LOOKUPS = ("getattr", "hasattr", "get", "pop", "attrgetter")


def per_node(work_out: Callable[[N], T]) -> Callable[[N], T]:
    """Keeps a function's answer on the node, so that it lives exactly as long as the tree."""
    key = f"<{work_out.__qualname__}>"

    @wraps(work_out)
    def answer(node: N) -> T:
        if key not in (kept := vars(node)):
            kept[key] = work_out(node)
        found: T = kept[key]
        return found

    return answer


class Index:
    def __init__(self, tree: ast.Module) -> None:
        self._body = tree.body

    @cached_property
    def parents(self) -> dict[ast.stmt, ast.stmt | None]:
        """Every statement, in order, with the one that holds it."""
        holders: dict[ast.stmt, ast.stmt] = {}
        parents = {}
        for node in within(ast.Module(self._body, []), barriers=()):
            parents[node] = holders.get(node)
            holders.update((child, node) for block in blocks_of(node) for child in block)
        return parents

    def around(self, node: ast.stmt) -> Iterator[ast.stmt]:
        """The statements that hold one, innermost first."""
        parent = self.parents[node]
        while parent is not None:
            yield parent
            parent = self.parents[parent]

    @cached_property
    def _successors(self) -> dict[ast.stmt, ast.stmt]:
        return dict(pairwise(code_in(list(self.parents))))

    def after(self, node: ast.stmt) -> Iterator[ast.stmt]:
        """The statements that start after one, at any depth, in order."""
        while node in self._successors:
            yield (node := self._successors[node])

    @cached_property
    def _holders(self) -> dict[ast.AST, ast.AST]:
        holders = {}
        for top in self._body:
            nodes: list[ast.AST] = [top]
            for node in nodes:
                for child in children(node):
                    holders[child] = node
                    nodes.append(child)
        return holders

    def holder(self, node: ast.AST) -> ast.AST | None:
        """The node directly around any other. None for a statement of the top level."""
        return self._holders.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes around any other, innermost first."""
        while (outer := self.holder(node)) is not None:
            yield (node := outer)

    @cached_property
    def _attributes(self) -> dict[str, list[ast.Attribute]]:
        found = defaultdict(list)
        for node in self._holders:
            if isinstance(node, ast.Attribute):
                found[node.attr].append(node)
        return found

    def attributes(self, name: str) -> list[ast.Attribute]:
        """Each `x.name` in the file."""
        return self._attributes.get(name, [])

    @cached_property
    def keys(self) -> set[str]:
        """The strings that are used to look something up, as in `getattr(x, "a")` or `x["a"]`."""
        found: list[ast.expr] = []
        for node in self._holders:
            if isinstance(node, ast.Subscript):
                found.append(node.slice)
            elif isinstance(node, ast.Call) and last_name(node.func) in _LOOKUPS:
                found += node.args[:2]
            elif isinstance(node, ast.Compare):
                found.append(node.left)
        return {str(node.value) for node in found if isinstance(node, ast.Constant)}

    @cached_property
    def _binders(self) -> dict[tuple[ast.stmt | None, str], list[ast.stmt]]:
        found: dict[tuple[ast.stmt | None, str], list[ast.stmt]] = defaultdict(list)
        units: dict[ast.stmt | None, ast.stmt | None] = {None: None}
        shared: set[tuple[ast.stmt | None, str]] = set()
        for node, parent in self.parents.items():
            unit = units[node] = parent if isinstance(parent, DEFINITIONS) else units[parent]
            if isinstance(node, ast.Global):
                shared.update((unit, name) for name in node.names)
            for name in dict.fromkeys(bound_by_header(node)):
                found[None if (unit, name) in shared else unit, name].append(node)
            for arg in ast.walk(node.args) if isinstance(node, FUNCTIONS) else ():
                if isinstance(arg, ast.arg):
                    found[node, arg.arg].append(node)
        return found

    def binders(self, unit: ast.stmt | None, name: str) -> list[ast.stmt]:
        """The statements that bind a name of a unit. The top level is None."""
        return self._binders.get((unit, name), [])

    def scope_of(self, node: ast.stmt, name: str) -> ast.stmt | None:
        """The unit to which a name in a statement belongs."""
        units = [outer for outer in self.around(node) if isinstance(outer, DEFINITIONS)]
        for depth, unit in enumerate(units):
            if (depth == 0 or isinstance(unit, FUNCTIONS)) and self.binders(unit, name):
                return unit
        return None

    @cached_property
    def _by_subject(self) -> dict[str, list[ast.stmt]]:
        found = defaultdict(list)
        for node in self._body:
            for name in dict.fromkeys(_subjects(node)):
                found[name].append(node)
        return found

    def statements_for(self, name: str) -> list[ast.stmt]:
        """The top-level statements that bind a name, or that start by changing what it holds."""
        return self._by_subject.get(name, [])

    def rebound_names(self) -> list[str]:
        """The names that several top-level statements assign."""
        seen: set[str] = set()
        again: dict[str, None] = {}
        for node in self._body:
            if not isinstance(node, (*DEFINITIONS, *IMPORTS)):
                names = dict.fromkeys(bound_names(node))
                again.update({name: None for name in names if name in seen})
                seen.update(names)
        return list(again)


def _subjects(node: ast.stmt) -> list[str]:
    if isinstance(node, DEFINITIONS):
        return [node.name]
    if isinstance(node, ast.Assign) and all(isinstance(name, ast.Name) for name in node.targets):
        return bound_names(*node.targets)
    if not isinstance(node, (ast.Expr, ast.Assign)):
        return bound_names(node)
    start = node.value if isinstance(node, ast.Expr) else node.targets[0]
    while isinstance(start, (ast.Call, ast.Attribute, ast.Subscript)):
        start = start.func if isinstance(start, ast.Call) else start.value
    is_call_of_name = isinstance(node.value, ast.Call) and node.value.func is start
    return [start.id] if isinstance(start, ast.Name) and not is_call_of_name else bound_names(node)


_index_of_tree = per_node(Index)


def index_of(source: Source) -> Index:
    return _index_of_tree(source.parsed.tree)


def statements_at(source: Source, offset: int) -> list[ast.stmt]:
    """Those that hold an offset, outermost first."""
    line, found = source.line_number(offset), list[ast.stmt]()
    pending: list[ast.stmt] = list(source.parsed.tree.body)
    while pending:
        node = pending.pop()
        if node.lineno <= line and (span := source.span(node)).start <= offset < span.end:
            found.append(node)
            pending = [child for block in blocks_of(node) for child in block]
    return found


def file_effects(source: Source, *needed: str) -> Effects:
    """Those of a whole file. Given words, it is read only if its text holds one of them.

    That spares reading all of a large import for something rare, and changes no answer.
    """
    if needed and not any(word in source.text for word in needed):
        return Effects()
    return effects_of(source.parsed.tree)


def is_script(source: Source) -> bool:
    return _tests_its_name(source.parsed.tree)


@per_node
def _tests_its_name(tree: ast.Module) -> bool:
    tests = (node.test for node in tree.body if isinstance(node, ast.If))
    return any("__name__" in effects_of(test).variables for test in tests)


@per_node
def local_names(unit: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) -> frozenset[str]:
    """Those that a unit binds, with its parameters."""
    args = () if isinstance(unit, ast.Module) else ast.walk(unit.args)
    return frozenset([*bound_names(*unit.body), *(a.arg for a in args if isinstance(a, ast.arg))])


@per_node
def imports_of(unit: ast.AST) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in within(unit) if isinstance(node, IMPORTS)]


@per_node
def is_generator(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    yields = ast.Yield, ast.YieldFrom
    return not effects_of(function).kinds.isdisjoint(yields) and any(
        isinstance(node, yields) for node in own_nodes(function.body)
    )


@per_node
def changed_attributes(cls: ast.ClassDef) -> frozenset[str]:
    """The attributes that a class's methods may change once an instance is built."""
    later = [node for node in cls.body if getattr(node, "name", "") not in _CONSTRUCTORS]
    # A private method that only the constructor names is a part of it.
    early = set().union(*(effects_of(node).calls for node in cls.body if node not in later))
    early = {name for name in early if name.startswith("_")}
    for node in later if early else ():
        early -= effects_of(node).words - {getattr(node, "name", "")}
    later = [node for node in later if getattr(node, "name", "") not in early]
    return frozenset().union(*(effects_of(node).changed for node in later))
