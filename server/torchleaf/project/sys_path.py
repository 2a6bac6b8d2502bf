"""Reads a file's changes to `sys.path` from its syntax, without running it."""

from __future__ import annotations

import ast
import os
import re
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from typing import NamedTuple

from torchleaf.source.effects import effects_of
from torchleaf.source.index import imports_of, per_node
from torchleaf.source.syntax import (
    FUNCTIONS,
    blocks_of,
    bound_by_header,
    bound_names,
    last_name,
    within,
)
from torchleaf.source.text import Source

WORKING = "<working folder>"
"""Starts a path that is relative to the folder in which the program is started."""
_MOST_STATEMENTS = 5000
_LONGEST = 4096
# Few files do, and the others need not be parsed for it.
_MAY_CHANGE = re.compile(r"sys\s*\.\s*path|addsitedir|from sys import|sys as ")

_Value = str | list["_Value"] | None
_Names = MutableMapping[str, _Value]


class Change(NamedTuple):
    line: int
    """Imports below this line see it."""
    position: int | None
    """None for the end."""
    folder: str | None
    """None if it cannot be told."""
    is_on_import: bool = True
    """False if it is made only in a function, or when the file is run as a script."""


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
    """Each with its line, and whether it stands at the top level."""
    return _imports(source.parsed.tree)


@per_node
def _imports(tree: ast.Module) -> list[tuple[int, str, bool]]:
    found, top = [], set(tree.body)
    for node in within(tree, barriers=()):
        if isinstance(node, ast.Import):
            found += [(node.lineno, alias.name, node in top) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found.append((node.lineno, node.module, node in top))
    return found


class _Reader:
    def __init__(self, tree: ast.Module, path: str) -> None:
        self._folder = os.path.dirname(path)
        self._helpers: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self._left = _MOST_STATEMENTS
        self._spellings = {"sys.path", "os.sys.path"}
        for node in within(tree, barriers=()):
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
                yield Change(line or node.lineno, 0, None)
                return
            yield from self._statement(node, names, line)

    def _statement(self, node: ast.stmt, names: _Names, line: int | None) -> Iterator[Change]:
        if isinstance(node, FUNCTIONS):
            if "path" in effects_of(node).words:
                self._helpers[node.name] = node
                if imports_of(node):
                    yield from _not_on_import(self.block(node.body, _bound(names, node, []), line))
            return
        for position, added in self._changes(node, names):
            folders = added if isinstance(added, list) else [None]
            for folder in folders if position is None else reversed(folders):
                yield Change(line or node.lineno, position, _absolute(folder))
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
            changes = self._blocks(node, names, line)
            is_main = isinstance(node, ast.If) and "__name__" in effects_of(node.test).variables
            yield from _not_on_import(changes) if is_main else changes

    def _blocks(self, node: ast.stmt, names: _Names, line: int | None) -> Iterator[Change]:
        if isinstance(node, ast.While):
            names.update(dict.fromkeys(bound_names(node)))
        if not isinstance(node, ast.If):
            fallbacks = [handler.body for handler in getattr(node, "handlers", ())]
            for block in blocks_of(node):
                own = ChainMap({}, names) if block in fallbacks else names
                yield from self.block(block, own, line)
            return
        first, second = ChainMap({}, names), ChainMap({}, names)
        yield from self.block(node.body, first, line)
        yield from self.block(node.orelse, second, line)
        for name in {*first.maps[0], *second.maps[0]}:
            values = [side[name] for side in (first, second) if name in side]
            names[name] = values[0] if values[0] == values[-1] else None

    def _is_path(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Attribute | ast.Name) and ast.unparse(node) in self._spellings

    def _changes(self, node: ast.stmt, names: _Names) -> Iterator[tuple[int | None, _Value]]:
        """Where each goes, and the list of folders that it adds."""
        value = getattr(node, "value", None)
        if isinstance(node, ast.Expr) and isinstance(value, ast.Call) and value.args:
            method, last = last_name(value.func), self._value(value.args[-1], names)
            is_ours = self._is_path(getattr(value.func, "value", value))
            if method == "addsitedir" or (is_ours and method in ("append", "extend")):
                yield None, last if method == "extend" else [last]
            elif is_ours and method == "insert":
                position = _number(value.args[0])
                yield None if position is None or position < 0 else position, [last]
        elif isinstance(node, ast.AugAssign) and self._is_path(node.target):
            yield None, self._value(value, names)
        elif isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Subscript) and self._is_path(target.value):
                added = self._value(value, names)
                yield 0, added if isinstance(target.slice, ast.Slice) else [added]
            elif self._is_path(target) and isinstance(value, ast.BinOp):
                is_first = self._is_path(value.right)
                added = self._value(value.left if is_first else value.right, names)
                yield 0 if is_first else None, added
            elif self._is_path(target) and not self._only_removes(value):
                yield 0, None

    def _only_removes(self, node: ast.AST | None) -> bool:
        """As `[folder for folder in sys.path if ...]` does."""
        is_filter = isinstance(node, ast.ListComp) and isinstance(node.elt, ast.Name)
        return is_filter and all(self._is_path(one.iter) for one in getattr(node, "generators", ()))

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
                return _above(inner.rstrip(os.sep) or inner) or os.curdir
            return {"pardir": os.pardir, "curdir": os.curdir, "sep": os.sep}.get(node.attr)
        if isinstance(node, ast.Subscript):
            return self._item(node, names)
        if isinstance(node, ast.Call):
            return self._call(node, names)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return _joined([self._text(side, names) for side in (node.left, node.right)])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            given = getattr(node.right, "elts", [node.right])
            return _filled(
                self._text(node.left, names), "%s", [self._text(g, names) for g in given]
            )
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
        index, owner = _number(node.slice), node.value
        if self._is_path(owner):
            return self._folder if index == 0 else None
        if isinstance(owner, ast.Attribute) and owner.attr == "parents":
            if index is None or index < 0:
                return None
            folder = self._text(owner.value, names)
            for _ in range(index + 1):
                folder = folder and _above(folder)
            return folder
        if not isinstance(items := self._value(owner, names), list):
            return None
        if isinstance(cut := node.slice, ast.Slice) and not cut.lower and not cut.step:
            return items[:end] if (end := _number(cut.upper)) is not None else None
        return items[index] if index is not None and -len(items) <= index < len(items) else None

    def _string_method(self, text: str, name: str, call: ast.Call, names: _Names) -> _Value:
        if name == "format":
            return _filled(text, "{}", [self._text(arg, names) for arg in call.args])
        given = self._value(call.args[0], names) if call.args else None
        if name == "join":
            is_known = isinstance(given, list) and all(isinstance(one, str) for one in given)
            return text.join(map(str, given or ())) if is_known else None
        most = _number(call.args[1]) if call.args[1:] else -1
        # How many folders lie above the working one is not known.
        if not given or not isinstance(given, str) or most is None or WORKING in text:
            return None
        return [*(text.split(given, most) if name == "split" else text.rsplit(given, most))]

    def _call(self, node: ast.Call, names: _Names) -> _Value:
        name, owner = last_name(node.func), getattr(node.func, "value", node.func)
        if name in ("format", "join", "split", "rsplit"):
            text = self._text(owner, names) if owner is not node.func else None
            if text is not None:
                return self._string_method(text, name, node, names)
        if name == "getfile" and "currentframe" in effects_of(node).calls:
            return names.get("__file__")
        args = [self._text(arg, names) for arg in node.args]
        if name in ("getcwd", "cwd"):
            return WORKING
        if name in ("resolve", "absolute", "as_posix", "joinpath"):
            args.insert(0, self._text(owner, names))
        if name in ("join", "joinpath", "Path", "PurePath"):
            return _joined(args or [os.curdir])
        if len(args) != 1 or (first := args[0]) is None:
            return None
        if name in ("abspath", "realpath", "resolve", "absolute"):
            return _absolute(first)
        if name in ("dirname", "split"):
            return _above(first) if name == "dirname" else [_above(first), os.path.basename(first)]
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
    return os.path.join(*known)


def _above(path: str) -> str:
    is_working = path.startswith(WORKING) and os.path.basename(path) in (WORKING, os.pardir)
    return os.path.join(path, os.pardir) if is_working else os.path.dirname(path)


def _filled(template: str | None, gap: str, given: list[str | None]) -> str | None:
    pieces = template.split(gap) if template else []
    if None in given or len(pieces) != len(given) + 1:
        return None
    return "".join(f"{piece}{text}" for piece, text in zip(pieces, [*given, ""], strict=True))


def _number(node: ast.AST | None) -> int | None:
    is_negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    value = getattr(getattr(node, "operand", None) if is_negative else node, "value", None)
    if type(value) is not int or value > _LONGEST:
        return None
    return -value if is_negative else value


def _not_on_import(changes: Iterator[Change]) -> Iterator[Change]:
    return (change._replace(is_on_import=False) for change in changes)


def _absolute(path: _Value) -> str | None:
    if not isinstance(path, str) or "\0" in path:
        return None
    if os.path.isabs(path):
        return os.path.normpath(path)
    below = os.path.normpath(path.removeprefix(WORKING).lstrip(os.sep))
    return WORKING if below == os.curdir else os.path.join(WORKING, below)
