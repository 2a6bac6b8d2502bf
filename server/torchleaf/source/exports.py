"""Finds the magics in a script that was made from a notebook.

jupytext and Colab turn them into comments, and nbconvert into calls on `get_ipython()`.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from itertools import accumulate

from torchleaf.source.lexing import split_rows
from torchleaf.source.limits import utf8_length
from torchleaf.source.magics import has_cell_markers, is_export
from torchleaf.source.skipped import Skipped
from torchleaf.source.syntax import blocks_of, within

_LIVE_MAGIC = r"(?m)^[ \t]*(?:%%?|!)[A-Za-z]"
_COMMENTED_MAGIC = r"[ \t]*# (?:\w+ *= *)?(?:%[a-z]|![\w.~$/])"
_COLAB_NOTICE = "# Commented out IPython magic"
_CHARACTER = r"\\(?:x..|u.{4}|U.{8}|.)|."
# What stands before each argument in the notebook.
_MAGIC_CALLS = {"run_cell_magic": ("%%", " ", "\n"), "run_line_magic": ("%", " "), "magic": ("%",)}

Parse = Callable[[str], tuple[ast.Module, tuple[Skipped, ...]]]


def uncomment_magics(text: str) -> str:
    """The text with its magics back in force, each in the columns that it has as a comment."""
    is_exported = is_export(text)
    # Where some magics are in force, the others were turned off on purpose.
    if not (is_exported or has_cell_markers(text)) or re.search(_LIVE_MAGIC, text):
        return text
    rows = [text[row.start : row.end] for row in split_rows(text)]
    is_prose = is_body = goes_on = False
    for index, row in enumerate(rows):
        before = rows[index - 1] if index else ""
        if re.match(r"# ?%%(\s|$)", row):
            is_prose = re.search(r"\[(markdown|md|raw)\]|language=", row) is not None
        # Elsewhere `# %%train` is the title of a cell.
        is_cell = re.match(r"# %%[a-z]", row) and (is_exported or has_cell_markers(before))
        # Colab comments out the body of a cell magic too.
        is_body = row.startswith("#") and (is_body or bool(is_cell and _COLAB_NOTICE in before))
        if not is_prose and (is_cell or is_body or goes_on or re.match(_COMMENTED_MAGIC, row)):
            # Form feeds fill columns but do not indent.
            rows[index] = re.sub(r"^([ \t]*)#(?: |$)", r"\f\f\1", row)
            goes_on = row.endswith("\\")
    return "\n".join(rows)


def unquote_magics(tree: ast.Module, text: str, parse: Parse) -> list[Skipped]:
    """Replaces nbconvert's calls by the code in their strings. Gives the mistakes in that code."""
    lines, mistakes = text.split("\n"), list[Skipped]()
    for block in [block for node in (tree, *within(tree, ())) for block in blocks_of(node)]:
        statements = []
        for node in block:
            call = node.value if isinstance(node, ast.Expr | ast.Assign) else None
            letters = list(_letters(call, lines)) if isinstance(call, ast.Call) else []
            if not letters:
                statements.append(node)
                continue
            inner, skipped = parse("".join(letter for letter, _, _ in letters) + "\n")
            _move(inner, letters, node.lineno if call is None else call.lineno)
            if not isinstance(node, ast.Assign):
                statements += inner.body
                mistakes += skipped
                continue
            if len(inner.body) == 1 and isinstance(inner.body[0], ast.Expr):
                node.value = inner.body[0].value
            statements.append(node)
        block[:] = statements
    return mistakes


def is_quoted(node: ast.AST) -> bool:
    """Whether it is written inside a string, where its text has escapes and cannot be edited."""
    return "is_quoted" in vars(node)


def _letters(call: ast.Call, lines: list[str]) -> Iterator[tuple[str, int, int]]:
    """Each character of the magic that a call stands for, with the columns that it takes."""
    match call:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), name), args, []):
            leads = _MAGIC_CALLS.get(name, ())
        case _:
            return
    if len(args) != len(leads) or call.lineno != call.end_lineno:
        return
    line, found = lines[call.lineno - 1].encode(), []
    for lead, arg in zip(leads, args, strict=True):
        if not isinstance(arg, ast.Constant) or not isinstance(arg.value, str):
            return
        literal = line[arg.col_offset : arg.end_col_offset].decode()
        opening = 1 + literal.startswith("u")
        spelt = re.findall(_CHARACTER, literal[opening:-1])
        if len(spelt) != len(arg.value) or "\r" in arg.value:
            return  # It is not what `repr` writes.
        edges = list(accumulate(map(utf8_length, spelt), initial=arg.col_offset + opening))
        found += [(letter, edges[0], edges[0]) for letter in lead]
        found += zip(arg.value, edges, edges[1:], strict=False)
    yield from found


def _move(tree: ast.Module, letters: list[tuple[str, int, int]], line: int) -> None:
    # Columns count bytes.
    spans = [(start, end) for letter, start, end in letters for _ in range(utf8_length(letter))]
    lengths = (utf8_length(row) + 1 for row in "".join(row[0] for row in letters).split("\n"))
    starts = list(accumulate(lengths, initial=0))
    for node in ast.walk(tree):
        if "lineno" in (place := vars(node)):
            first = starts[place["lineno"] - 1] + place["col_offset"]
            last = starts[place["end_lineno"] - 1] + place["end_col_offset"] - 1
            place.update(lineno=line, end_lineno=line, is_quoted=True)
            place.update(col_offset=spans[first][0], end_col_offset=spans[last][1])
