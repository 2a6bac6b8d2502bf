"""Reads a file's changes to `sys.path` from its syntax, without running it."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchleaf.source.effects import effects_of
from torchleaf.source.index import imports_of, per_node
from torchleaf.source.syntax import FUNCTIONS, blocks_of, bound_by_header, last_name, within
from torchleaf.source.text import Source

WORKING = "<working folder>"
"""Starts a path that is relative to the folder in which the program is started."""
_MOST_STATEMENTS = 5000
_LONGEST = 4096
# Few files do, and the others need not be parsed for it.
_MAY_CHANGE = re.compile(r"sys\s*\.\s*path|addsitedir|from sys import|sys as ")

_Value = str | list["_Value"] | None
_Names = dict[str, _Value]


class Change(NamedTuple):
    line: int
    """Imports below this line see it."""
    is_first: bool
    folder: str | None
    """None if it cannot be told."""


def own_changes(source: Source, path: str) -> list[Change]:
    """In order. A change under a condition counts as made: the test is nearly always `not in`."""
    if not _MAY_CHANGE.search(source.text):
        return []
    tree = source.parsed.tree
    kept = vars(tree).setdefault("<changes>", {})
    if path not in kept:
        kept[path] = list(_Reader(tree, path).block(tree.body, {"__file__": path}, None))
    return list(kept[path])


def absolute_imports(source: Source) -> list[tuple[int, str, bool]]:
    """Each with its line, and whether it is a plain `import name` of the top level."""
    return _imports(source.parsed.tree)


@per_node
def _imports(tree: ast.Module) -> list[tuple[int, str, bool]]:
    found, top = [], set(tree.body)
    for node in within(tree, barriers=()):
        if isinstance(node, ast.Import):
            found += [(node.lineno, alias.name, node in top) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found.append((node.lineno, node.module, False))
    return found


class _Reader:
    def __init__(self, tree: ast.Module, path: str) -> None:
        self._folder = os.path.dirname(path)
        self._helpers: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self._left = _MOST_STATEMENTS
        self._spellings = {"sys.path"}
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if alias.name == "sys":
                    self._spellings.add(f"{alias.asname or 'sys'}.path")
                elif alias.name == "path" and getattr(node, "module", None) == "sys":
                    self._spellings.add(alias.asname or "path")

    def block(self, block: Sequence[ast.stmt], names: _Names, line: int | None) -> Iterator[Change]:
        """`line` is that of the call, inside a helper."""
        for node in block:
            self._left -= line is not None or isinstance(node, ast.For)
            if self._left < 0:
                yield Change(line or node.lineno, True, None)
                return
            yield from self._statement(node, names, line)

    def _statement(self, node: ast.stmt, names: _Names, line: int | None) -> Iterator[Change]:
        if isinstance(node, FUNCTIONS):
            if "path" in effects_of(node).words:
                self._helpers[node.name] = node
                if imports_of(node):
                    yield from self.block(node.body, _bound(names, node, []), line)
            return
        for is_first, added in self._changes(node, names):
            folders = added if isinstance(added, list) else [None]
            for folder in reversed(folders) if is_first else folders:
                yield Change(line or node.lineno, is_first, _absolute(folder))
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and (helper := self._helpers.pop(last_name(call.func), None)):
            given = [self._value(arg, names) for arg in call.args]
            yield from self.block(helper.body, _bound(names, helper, given), line or node.lineno)
            self._helpers[helper.name] = helper
        value = self._value(getattr(node, "value", None) or getattr(node, "iter", None), names)
        bound = bound_by_header(node)
        is_plain = isinstance(node, ast.Assign | ast.AnnAssign | ast.For) and len(bound) == 1
        each = (value if isinstance(value, list) else [None]) if type(node) is ast.For else [value]
        for item in each:
            names.update(dict.fromkeys(bound, item if is_plain else None))
            for block in blocks_of(node):
                yield from self.block(block, names, line)

    def _is_path(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Attribute | ast.Name) and ast.unparse(node) in self._spellings

    def _changes(self, node: ast.stmt, names: _Names) -> Iterator[tuple[bool, _Value]]:
        """Whether each goes to the front, and the list of folders that it adds."""
        value = getattr(node, "value", None)
        if isinstance(node, ast.Expr) and isinstance(value, ast.Call) and value.args:
            method, last = last_name(value.func), self._value(value.args[-1], names)
            is_ours = self._is_path(getattr(value.func, "value", value))
            if method == "addsitedir" or (is_ours and method in ("append", "extend")):
                yield False, last if method == "extend" else [last]
            elif is_ours and method == "insert":
                # From position 1 on, the script's own folder stays ahead.
                yield ast.unparse(value.args[0]) == "0", [last]
        elif isinstance(node, ast.AugAssign) and self._is_path(node.target):
            yield False, self._value(value, names)
        elif isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Subscript) and self._is_path(target.value):
                added = self._value(value, names)
                yield True, added if isinstance(target.slice, ast.Slice) else [added]
            elif self._is_path(target) and isinstance(value, ast.BinOp):
                is_first = self._is_path(value.right)
                yield is_first, self._value(value.left if is_first else value.right, names)
            elif self._is_path(target):
                yield True, None

    def _value(self, node: ast.AST | None, names: _Names) -> _Value:
        if isinstance(node, ast.Constant):
            return node.value if isinstance(node.value, str) else None
        if isinstance(node, ast.Name):
            return names.get(node.id)
        if isinstance(node, ast.List | ast.Tuple):
            return [self._text(item, names) for item in node.elts]
        if isinstance(node, ast.Attribute):
            inner = self._text(node.value, names)
            if node.attr == "parent" and inner is not None:
                return os.path.dirname(inner) or os.curdir
            return {"pardir": os.pardir, "curdir": os.curdir, "sep": os.sep}.get(node.attr)
        if isinstance(node, ast.Subscript):
            return self._item(node, names)
        if isinstance(node, ast.Call):
            return self._call(node, names)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return _joined([self._text(side, names) for side in (node.left, node.right)])
        parts = [node.left, node.right] if isinstance(node, ast.BinOp) else []
        if isinstance(node, ast.JoinedStr):
            parts = [
                part.value if isinstance(part, ast.FormattedValue) else part for part in node.values
            ]
        texts = [self._text(part, names) for part in parts]
        is_sum = texts and isinstance(getattr(node, "op", ast.Add()), ast.Add)
        return "".join(map(str, texts)) if is_sum and None not in texts else None

    def _text(self, node: ast.AST, names: _Names) -> str | None:
        value = self._value(node, names)
        return value if isinstance(value, str) and len(value) < _LONGEST else None

    def _item(self, node: ast.Subscript, names: _Names) -> _Value:
        index, owner = getattr(node.slice, "value", None), node.value
        if type(index) is not int:
            return None
        if self._is_path(owner):
            return self._folder if index == 0 else None
        if isinstance(owner, ast.Attribute) and owner.attr == "parents":
            return _joined([self._text(owner.value, names), *[os.pardir] * min(index + 1, 99)])
        items = self._value(owner, names)
        return items[index] if isinstance(items, list) and index < len(items) else None

    def _call(self, node: ast.Call, names: _Names) -> _Value:
        name, args = last_name(node.func), [self._text(arg, names) for arg in node.args]
        if name in ("getcwd", "cwd"):
            return WORKING
        if name in ("resolve", "absolute", "as_posix", "joinpath"):
            args.insert(0, self._text(getattr(node.func, "value", node.func), names))
        if name in ("join", "joinpath", "Path", "PurePath"):
            return _joined(args or [os.curdir])
        if len(args) != 1 or (first := args[0]) is None:
            return None
        if name in ("abspath", "realpath", "resolve", "absolute"):
            return _absolute(first)
        if name in ("dirname", "split"):
            is_working = first.startswith(WORKING) and os.path.basename(first) in (
                WORKING,
                os.pardir,
            )
            above = os.path.join(first, os.pardir) if is_working else os.path.dirname(first)
            return above if name == "dirname" else [above, os.path.basename(first)]
        return first if name in ("str", "fspath", "normpath", "as_posix") else None


def _bound(
    names: _Names, helper: ast.FunctionDef | ast.AsyncFunctionDef, given: Sequence[_Value]
) -> _Names:
    parameters = [arg.arg for arg in helper.args.args]
    return {**names, **dict.fromkeys(parameters), **dict(zip(parameters, given, strict=False))}


def _joined(parts: list[str | None]) -> str | None:
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    path = os.path.join(*known)
    return os.path.normpath(path) if os.path.isabs(path) else path


def _absolute(path: _Value) -> str | None:
    if not isinstance(path, str) or "\0" in path:
        return None
    if os.path.isabs(path):
        return os.path.normpath(path)
    return path if path.startswith(WORKING) else os.path.join(WORKING, path).rstrip(os.sep)
