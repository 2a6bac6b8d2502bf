"""Quick looks at code that is not being run: which names it mentions, binds or changes."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

from torchleaf.source.parsing import Skipped
from torchleaf.source.text import Source

_WORD = re.compile(r"[^\W\d]\w*")
_CHANGE = (
    r"(?:(?:\[.*\])?\s*(?::[^=\n]+)?(?:[-+*/@%|&]|//|\*\*)?=(?!=)"
    r"|\s*,[\w\s.,]*\)?\s*=(?!=)"
    r"|(?:\[.*\])?\.(?:append|extend|insert|pop|remove|clear|update|add|setdefault|sort)\w*\()"
)
_CHANGED_ATTRIBUTE = re.compile(rf"\.(\w+)\b(?={_CHANGE})")
_CHANGED_CONTAINER = re.compile(rf"(?<![.\w])(\w+)(?=[\[.])(?={_CHANGE})")
_OUTER_NAMES = re.compile(r"^\s*(?:global|nonlocal)\s+([\w\s,]+?)\s*(?:[#;].*)?$", re.MULTILINE)
_TENSOR_WORDS = re.compile(r"torch|grad\b|backward|cuda|device|forward|\bnn\b|\.numpy\(")
_TRAINING_WORDS = re.compile(r"backward\(|\bgrad\b|requires_grad|\.step\(|\.cuda\(|cuda:")
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def remembered(node: ast.AST) -> dict[str, Any]:
    """Answers are kept on the node, so that they live exactly as long as the tree."""
    answers: dict[str, Any] = vars(node).setdefault("outline", {})
    return answers


def text_of(source: Source, node: ast.stmt | ast.expr) -> str:
    """The whole lines of a node. Searching these is far quicker than walking the tree."""
    starts, last = source.line_starts, node.end_lineno or node.lineno
    return source.text[starts[node.lineno - 1] : starts[last] if last < len(starts) else None]


def words(source: Source, node: ast.stmt | ast.expr) -> dict[str, None]:
    """Every name that the node may mention, in order."""
    answers = remembered(node)
    if "words" not in answers:
        answers["words"] = dict.fromkeys(_WORD.findall(text_of(source, node)))
    found: dict[str, None] = answers["words"]
    return found


def roots(node: ast.AST) -> list[str]:
    """The variables that an expression or statement reads or writes."""
    answers = remembered(node)
    if "roots" not in answers:
        answers["roots"] = [inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)]
    found: list[str] = answers["roots"]
    return found


def outer_names(text: str) -> list[str]:
    """The names that the code declares `global` or `nonlocal`."""
    if "global" not in text and "nonlocal" not in text:
        return []
    return [name for names in _OUTER_NAMES.findall(text) for name in _WORD.findall(names)]


def file_outer_names(source: Source) -> list[str]:
    answers = remembered(source.parsed.tree)
    if "outer" not in answers:
        answers["outer"] = outer_names(source.text)
    found: list[str] = answers["outer"]
    return found


def is_changed_container(text: str, name: str) -> bool:
    """Whether the code may add to the list or dict of this name."""
    start = text.find(name)
    while start >= 0:
        if (match := _CHANGED_CONTAINER.match(text, start)) and match[1] == name:
            return True
        start = text.find(name, start + 1)
    return False


def changed_attributes(source: Source, node: ast.ClassDef) -> frozenset[str]:
    """The attributes that a class's methods may change once an instance is built."""
    answers = remembered(node)
    if "changed" not in answers:
        methods = [
            text_of(source, member)
            for member in node.body
            if isinstance(member, (ast.FunctionDef, ast.AsyncFunctionDef, Skipped))
            and getattr(member, "name", "") not in ("__init__", "__post_init__")
        ]
        answers["changed"] = frozenset(_CHANGED_ATTRIBUTE.findall("".join(methods)))
    found: frozenset[str] = answers["changed"]
    return found


def retains_grad(source: Source, node: ast.ClassDef) -> bool:
    answers = remembered(node)
    if "retains" not in answers:
        answers["retains"] = "retain_grad" in text_of(source, node)
    return bool(answers["retains"])


def is_generator(source: Source, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    answers = remembered(node)
    if "yields" not in answers:
        answers["yields"] = "yield" in text_of(source, node) and any(
            isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in own_nodes(node.body)
        )
    return bool(answers["yields"])


def is_simple_registration(node: ast.FunctionDef, parameter: str) -> bool:
    """Whether a function has one `return`, and never rebinds this parameter."""
    answers = remembered(node)
    if "registers" not in answers:
        returns = sum(isinstance(inner, ast.Return) for inner in own_nodes(node.body))
        answers["registers"] = returns == 1 and parameter not in bound_names(*node.body)
    return bool(answers["registers"])


def mentions(
    source: Source, pattern: re.Pattern[str], node: ast.stmt | ast.expr | None = None
) -> bool:
    """Whether the pattern occurs in the lines of a node, or else in the whole file."""
    answers = remembered(node or source.parsed.tree)
    if pattern.pattern not in answers:
        text = text_of(source, node) if node else source.text
        answers[pattern.pattern] = pattern.search(text) is not None
    return bool(answers[pattern.pattern])


def is_about_tensors(source: Source) -> bool:
    return mentions(source, _TENSOR_WORDS)


def mentions_training(source: Source) -> bool:
    """Whether the file deals with gradients, their flags, or the choice of a GPU."""
    return mentions(source, _TRAINING_WORDS)


def own_nodes(roots: Iterable[ast.AST]) -> list[ast.AST]:
    """The nodes below the roots, without the insides of functions and classes."""
    nodes = list(roots)
    for node in nodes:
        if not isinstance(node, SCOPES):
            nodes.extend(ast.iter_child_nodes(node))
    return nodes


def imports_of(scope: ast.Module | ast.FunctionDef) -> list[ast.Import | ast.ImportFrom]:
    answers = remembered(scope)
    if "imports" not in answers:
        nodes = own_nodes(scope.body)
        answers["imports"] = [one for one in nodes if isinstance(one, (ast.Import, ast.ImportFrom))]
    found: list[ast.Import | ast.ImportFrom] = answers["imports"]
    return found


def statements_at(source: Source, line: int) -> list[ast.stmt]:
    """The top-level statements that may hold a line, found without a walk through the file."""
    body = source.parsed.tree.body
    start = bisect_left(body, line, key=lambda node: node.end_lineno or node.lineno)
    # A decorator's line lies before that of its statement.
    return body[start : bisect_right(body, line, key=lambda node: node.lineno) + 1]


def bound_names(*nodes: ast.AST) -> list[str]:
    """The names that statements or patterns may bind or delete in their own scope."""
    names: list[str] = []
    for inner in own_nodes(nodes):
        if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.append(inner.id)
        elif isinstance(inner, ast.alias):
            names.append(inner.asname or inner.name.partition(".")[0])
        elif isinstance(inner, Skipped):
            names += sorted(inner.binds)
        elif isinstance(name := getattr(inner, "name", None), str):
            names.append(name)
    return names


def statements_for(source: Source, name: str) -> list[ast.stmt]:
    """The top-level statements that bind a name, or that start by changing what it holds."""
    tree = source.parsed.tree
    answers = remembered(tree)
    if "by name" not in answers:
        index: dict[str, list[ast.stmt]] = {}
        for node in tree.body:
            for one in dict.fromkeys(_subjects(node)):
                index.setdefault(one, []).append(node)
        answers["by name"] = index
    found: list[ast.stmt] = answers["by name"].get(name, [])
    return found


def _subjects(node: ast.stmt) -> list[str]:
    if isinstance(node, SCOPES):
        return [node.name]
    if isinstance(node, ast.Assign) and all(isinstance(one, ast.Name) for one in node.targets):
        return bound_names(*node.targets)
    if not isinstance(node, (ast.Expr, ast.Assign)):
        return bound_names(node)
    start = node.value if isinstance(node, ast.Expr) else node.targets[0]
    while isinstance(start, (ast.Call, ast.Attribute, ast.Subscript)):
        start = start.func if isinstance(start, ast.Call) else start.value
    is_call_of_name = isinstance(node.value, ast.Call) and node.value.func is start
    return [start.id] if isinstance(start, ast.Name) and not is_call_of_name else bound_names(node)


def rebound_names(source: Source) -> list[str]:
    """The names that several top-level statements assign."""
    seen: set[str] = set()
    again: dict[str, None] = {}
    for node in source.parsed.tree.body:
        if not isinstance(node, (*SCOPES, ast.Import, ast.ImportFrom)):
            names = dict.fromkeys(bound_names(node))
            again.update({name: None for name in names if name in seen})
            seen.update(names)
    return list(again)
