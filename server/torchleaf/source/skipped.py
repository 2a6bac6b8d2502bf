"""The statement that stands for text which is not Python, and its way into the tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

UNKNOWN = "__skipped__"
"""The name that stands for a broken header's condition, base class, decorator or own name."""


class Skipped(ast.stmt):
    """Stands in the tree for lines that could not be parsed."""

    _fields = ()
    binds: frozenset[str]
    """Names that the lines may assign, import, define or delete."""
    mentions: frozenset[str]
    """Every name in the lines: what these refer to may have been changed."""
    attributes: frozenset[str] = frozenset()
    """Every name in the lines that follows a dot."""
    binds_anything: bool = False
    """Whether they may bind names that are not in them, as `%run` and `import *` do."""
    script: str = ""
    """The file that `%run` names, as an import would: `.a.b` for `a/b.py`."""
    cell_magic: str = ""
    """The `name` of `%%name`."""
    magic: bool = False
    """Whether they are IPython's syntax, and so no mistake."""


_Blocks = Iterator["_Blocks"]


def graft(tree: ast.Module, gaps: Sequence[Skipped]) -> None:
    """Puts each `Skipped` before the first statement that starts on or after its line.

    On that line the tree has a stand-in: a header, which stays, or a `pass`, which goes.
    """
    by_line = {gap.lineno: gap for gap in gaps}
    waiting = list(reversed(gaps))

    def visit(node: ast.AST) -> _Blocks:
        for field in ("body", "handlers", "cases", "orelse", "finalbody"):
            block: list[ast.AST] = []
            for child in getattr(node, field, ()):
                if isinstance(child, ast.stmt):
                    while waiting and waiting[-1].lineno <= child.lineno:
                        block.append(waiting.pop())
                    if child.lineno in by_line and isinstance(child, ast.Pass):
                        if not block:
                            block.append(ast.copy_location(child, by_line[child.lineno]))
                        continue
                block.append(child)
                if hasattr(child, "body") or isinstance(child, ast.Match):
                    _place_header(child, by_line)
                    yield visit(child)
            if block:
                setattr(node, field, block)
        if isinstance(node, ast.stmt | ast.ExceptHandler) and node.end_lineno in by_line:
            last = by_line[node.end_lineno]
            node.end_lineno, node.end_col_offset = last.end_lineno, last.end_col_offset

    # An `elif` chain nests as deep as it is long, which is too deep for recursion.
    stack = [visit(tree)]
    while stack:
        inner = next(stack[-1], None)
        if inner is None:
            stack.pop()
        else:
            stack.append(inner)


def _place_header(node: ast.AST, by_line: dict[int, Skipped]) -> None:
    """Gives the made-up parts of a header the place of the text that they stand for."""
    parts = list(getattr(node, "decorator_list", ()))
    start = node.pattern if isinstance(node, ast.match_case) else node
    if getattr(start, "lineno", 0) in by_line:
        fields = ("test", "args", "pattern", "guard")
        parts += [getattr(node, field) for field in fields if hasattr(node, field)]
        parts += getattr(node, "bases", ())
    for part in parts:
        for inner in ast.walk(part):
            if gap := by_line.get(getattr(inner, "lineno", 0)):
                ast.copy_location(inner, gap)
