"""Small questions about the shape of a syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from torchleaf.source.skipped import Skipped

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
IMPORTS = (ast.Import, ast.ImportFrom)
SCOPES = (*DEFINITIONS, ast.Lambda)

_KINDS: list[type[ast.AST]] = [ast.Module, *ast.stmt.__subclasses__()]
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_BLOCK_FIELDS = {
    kind: fields for kind in _KINDS if (fields := [one for one in _BLOCKS if one in kind._fields])
}


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, in a third of the time, and without `Load` and `Store`."""
    found = []
    for field in node._fields:
        child = getattr(node, field, None)
        if type(child) is list:
            found += [item for item in child if isinstance(item, ast.AST)]
        elif isinstance(child, ast.AST) and field != "ctx":
            found.append(child)
    return found


def walk(node: ast.AST) -> list[ast.AST]:
    """As `ast.walk`, but by `children`."""
    nodes = [node]
    for inner in nodes:
        if type(inner) is not ast.Name and type(inner) is not ast.Constant:
            nodes += children(inner)
    return nodes


def is_prose(node: ast.AST) -> bool:
    """Whether it is a docstring, or another string that stands alone and does nothing."""
    value = node.value if type(node) is ast.Expr else None
    return type(value) is ast.Constant and type(value.value) is str


def code_in(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    return [node for node in block if not is_prose(node)]


def last_name(node: ast.AST) -> str:
    """`b` for `a.b`, and `a` for `a`."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def has_attribute(node: ast.AST, name: str) -> bool:
    """Whether `x.name` occurs in it."""
    return any(isinstance(inner, ast.Attribute) and inner.attr == name for inner in ast.walk(node))


def are_alike(first: ast.AST, second: ast.AST) -> bool:
    """Whether two expressions differ at most in spacing, quotes and brackets."""
    return ast.unparse(first) == ast.unparse(second)


def start_of(node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end_of(node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside a statement or a module, in order."""
    for field in _BLOCK_FIELDS.get(type(node), ()):
        block = getattr(node, field)
        if field in ("handlers", "cases"):
            yield from (clause.body for clause in block)
        elif block:
            yield block


def within(node: ast.AST, barriers: tuple[type, ...] = DEFINITIONS) -> Iterator[ast.stmt]:
    """The statements at any depth inside one, in order, but not those inside a barrier."""
    # An `elif` chain nests as deep as it is long, which is too deep for recursion.
    pending = [node]
    while pending:
        inner = pending.pop()
        if inner is not node and isinstance(inner, ast.stmt):
            yield inner
        if type(inner) in _BLOCK_FIELDS and (inner is node or not isinstance(inner, barriers)):
            pending += reversed([child for block in blocks_of(inner) for child in block])


def header(node: ast.AST) -> Iterator[ast.AST]:
    """A statement's own nodes, without the statements inside it."""
    yield node
    for child in children(node):
        if isinstance(child, (ast.ExceptHandler, ast.match_case)):
            yield from header(child)
        elif not isinstance(child, ast.stmt):
            yield from walk(child)


def own_nodes(roots: Iterable[ast.AST]) -> list[ast.AST]:
    """The nodes below the roots, without the insides of functions and classes."""
    nodes = list(roots)
    for node in nodes:
        if not isinstance(node, SCOPES):
            nodes += children(node)
    return nodes


def bound_names(*nodes: ast.AST) -> list[str]:
    """The names that statements or patterns may bind or delete in their own scope."""
    return _bound(own_nodes(nodes))


def bound_by_header(node: ast.AST) -> list[str]:
    """The names that a statement binds by itself."""
    return _bound(header(node))


def _bound(nodes: Iterable[ast.AST]) -> list[str]:
    names: list[str] = []
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, Skipped):
            names += sorted(node.binds)
        elif isinstance(name := getattr(node, "name", None), str):
            names.append(name)
    return names
