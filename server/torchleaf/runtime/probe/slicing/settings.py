"""Leaves out the settings that a slice never reads: slices get shared, and settings hold keys."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

from torchleaf.runtime.probe.slicing.reading import (
    ANY,
    Everything,
    Reading,
    is_container,
    is_load,
    key_of,
)
from torchleaf.source.syntax import FUNCTIONS, blocks_of, last_name

_READS_ANY_NAME = ("eval", "exec", "globals", "locals")
_CHANGES_NOTHING = re.compile(
    r"(os\.)?(getenv|environ\.get|path\.\w+)|(pathlib\.)?Path|str|int|float|'.*'\.(format|join)"
)


def drop_unread(body: list[ast.stmt]) -> list[ast.stmt]:
    """Changes the statements in place."""
    tree = ast.Module(body, [])
    needed: set[str] | None = None
    while True:
        reading = Reading(tree)
        if any(reading.names[name] for name in _READS_ANY_NAME):
            return tree.body
        if needed is None:
            needed = {name for name, uses in reading.names.items() if uses}
        before = ast.dump(tree)
        unread = [
            statement for node in reading.nodes for statement in _prune(node, reading, needed)
        ]
        for statement in unread:
            _remove(statement, reading)
        if ast.dump(tree) == before:
            return tree.body


def _prune(node: ast.AST, reading: Reading, needed: set[str]) -> list[ast.AST]:
    """Prunes a literal, and gives the statements that can go."""
    with suppress(Everything):
        if isinstance(node, ast.Dict | ast.Call) and is_container(node):
            return _prune_literal(node, reading)
        if isinstance(node, ast.ClassDef):
            return _prune_class(node, reading)
    # What only a dropped entry has read goes with it.
    name = _assigned(node)
    is_orphan = name in needed and not (reading.names[name] or reading.attributes[name])
    return [node] if is_orphan and not isinstance(reading.parents[node], ast.ClassDef) else []


def _prune_literal(node: ast.Dict | ast.Call, reading: Reading) -> list[ast.AST]:
    reads = reading.of(node)
    if any(method not in dict(_entries(node)) for method in reads.methods):
        raise Everything

    def stays(key: object, value: ast.AST) -> bool:
        return key is ANY or reads.has(key) or not _is_inert(value)

    def trim(literal: ast.Dict | ast.Call) -> None:
        kept = [index for index, entry in enumerate(_entries(literal)) if stays(*entry)]
        for field in ("keys", "values") if isinstance(literal, ast.Dict) else ("keywords",):
            setattr(literal, field, [getattr(literal, field)[index] for index in kept])

    trim(node)
    # A later entry surely goes into this object only through a name that is never anything else.
    name = last_name(_target(reading.parents[node]))
    if reading.bindings[name] != 1:
        return []
    unread: list[ast.AST] = []
    for use in reading.names[name]:
        part = reading.parents[use]
        outer = reading.parents[part]
        if isinstance(outer, ast.Call) and last_name(outer.func) == "update" and outer.func is part:
            trim(outer)
            for given in outer.args:
                if isinstance(given, ast.Dict):
                    trim(given)
        elif part in reads.stores and _target(outer) is part:
            unread += [] if stays(reads.stores[part], outer) else [outer]
    return unread


def _prune_class(cls: ast.ClassDef, reading: Reading) -> list[ast.AST]:
    decorators = {last_name(getattr(node, "func", node)) for node in cls.decorator_list}
    if reading.reflects or cls.keywords or decorators - {"dataclass"} or not reading.is_own(cls):
        return []
    reading.of(cls)  # It raises if the class, or an instance, goes where it cannot be followed.
    inside = {node.id for node in ast.walk(cls) if isinstance(node, ast.Name) and is_load(node)}

    def is_unread(name: str | None) -> bool:
        return bool(name and not (name[:2] == "__" or name in inside or reading.attributes[name]))

    unread = [line for line in cls.body if is_unread(_assigned(line))]
    if not decorators:
        return [*unread]
    # A field keeps its place, as the constructor takes it.
    holders: list[ast.AST] = [*unread]
    if not any(isinstance(line, FUNCTIONS) and line.name == "__init__" for line in cls.body):
        for use in reading.names[cls.name]:
            keywords = getattr(reading.parents[use], "keywords", ())
            holders += [one for one in keywords if is_unread(one.arg) and _is_inert(one.value)]
    for holder in holders:
        vars(holder)["value"] = ast.Constant(None)
    return []


def _entries(literal: ast.Dict | ast.Call) -> list[tuple[object, ast.expr]]:
    if isinstance(literal, ast.Dict):
        return list(zip(map(key_of, literal.keys), literal.values, strict=True))
    return [(keyword.arg or ANY, keyword.value) for keyword in literal.keywords]


def _target(node: ast.AST) -> ast.AST:
    """What a simple assignment binds. Any other node is given back."""
    match node:
        case ast.Assign([target]) | ast.AnnAssign(target, _, ast.expr()):
            return target
    return node


def _assigned(node: ast.AST) -> str:
    """The name that a statement binds, if it does nothing else."""
    target = _target(node)
    return (
        target.id if target is not node and isinstance(target, ast.Name) and _is_inert(node) else ""
    )


def _is_inert(value: ast.AST) -> bool:
    """Whether the slice goes the same way without it. Arithmetic on tensors may raise."""
    return all(map(_is_inert_alone, ast.walk(value)))


def _is_inert_alone(node: ast.AST) -> bool:
    match node:
        case ast.Call(callee, [], [ast.keyword("default" | "default_factory")]):
            return last_name(callee) == "field" or is_container(node)
        case ast.Call(callee):
            return is_container(node) or bool(_CHANGES_NOTHING.fullmatch(ast.unparse(callee)))
        case ast.BinOp():
            leaves = [part for part in ast.walk(node) if isinstance(part, ast.Constant | ast.Name)]
            return any(isinstance(key_of(leaf), str) for leaf in leaves) or all(
                isinstance(leaf, ast.Constant) for leaf in leaves
            )
        case ast.Attribute(attr="grad"):
            return False
    return not isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)


def _remove(statement: ast.AST, reading: Reading) -> None:
    parent = reading.parents[statement]
    for block in (*blocks_of(parent), getattr(parent, "body", [])):
        if statement in block:
            block[:] = [line for line in block if line is not statement] or [ast.Pass()]
