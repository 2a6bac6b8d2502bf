"""Parses Python, whether or not all of it is Python.

What does not parse becomes a `Skipped` statement. After a broken header the body stays, under a
header that says nothing: `if __skipped__:`, `while __skipped__:`, `def __skipped__(...):` or
`class __skipped__(__skipped__):`. The `Skipped` for the header comes just before that statement,
or first in the body of a clause.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from torchleaf.source import limits
from torchleaf.source.cells import wrap_cells
from torchleaf.source.errors import SourceError
from torchleaf.source.skipped import UNKNOWN, Skipped, graft

if TYPE_CHECKING:
    from torchleaf.source.magics import Dialect

__all__ = ["UNKNOWN", "Parsed", "Skipped", "parse", "parse_cells"]

_COMMENTED_MAGIC = re.compile(r"# (?:\w+ *= *)?[%!]%?[\w.~$/]")


class Parsed(NamedTuple):
    tree: ast.Module
    skipped: tuple[Skipped, ...]
    """The mistakes, in order. Magics are in the tree too, but not here."""


def parse(text: str) -> Parsed:
    """Raises SourceError past a limit, and never for bad syntax."""
    limits.check_size(text)
    limits.silence_warnings()
    text = _normalise(text)
    if _COMMENTED_MAGIC.search(text):
        from torchleaf.source.exports import uncomment_magics

        # A comment that only looks like a magic must not cost the code around it.
        if (live := uncomment_magics(text)) != text and not (parsed := _parse_script(live)).skipped:
            return parsed
    return _parse_script(text)


def _parse_script(text: str) -> Parsed:
    tree, gaps, repaired = _parse_whole(text), list[Skipped](), text
    if tree is None:
        from torchleaf.source.magics import dialect_of

        tree, repaired, gaps = _recover(text, dialect_of(text, is_notebook=False), 0)
    parsed = _finish(tree, repaired, gaps, "line {}".format)
    if any(gap.cell_magic for gap in gaps):
        from torchleaf.source.magics import cell_starts

        if starts := cell_starts(text):
            wrap_cells(tree, starts)
    return parsed


def parse_cells(
    cells: Sequence[str], describe_line: Callable[[int], str], raising: Collection[int] = ()
) -> Parsed:
    """One tree for cells that each end in a line end. No mistake reaches beyond its cell.

    `raising` has the indices of the cells that are allowed to raise.
    """
    limits.check_size("".join(cells))
    limits.silence_warnings()
    texts, gaps, lines, dialect = list(map(_normalise, cells)), [], 0, None
    for index, text in enumerate(texts):
        if _parse_whole(text) is None:
            from torchleaf.source.magics import dialect_of, without_prompts

            dialect = dialect or dialect_of("".join(texts), is_notebook=True)
            _, texts[index], found = _recover(without_prompts(text), dialect, lines)
            gaps += found
        lines += text.count("\n")
    # Parsing again is quicker than renumbering the nodes of each cell.
    text = "".join(texts)
    parse_all = limits.parse_or_refuse
    if dialect is not None:
        from torchleaf.source.newer import parse_any_version as parse_all
    parsed = _finish(parse_all(text), text, gaps, describe_line)
    wrap_cells(parsed.tree, [*accumulate((cell.count("\n") for cell in texts), initial=1)], raising)
    return parsed


def _normalise(text: str) -> str:
    """Replaces what `ast.parse` rejects even in a comment, keeping lines and UTF-8 columns."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("\ufeff"):
        text = "\f\f\f" + text[1:]
    if not text.isascii():
        text = re.sub("[\ud800-\udfff]", "\ufffd", text)
    return text.replace("\0", "\x01")


def _parse_whole(text: str) -> ast.Module | None:
    # Many unclosed brackets look like deep nesting: only recovery can tell the two apart.
    with suppress(SyntaxError, ValueError, SourceError):
        return limits.parse_or_refuse(text)
    return None


def _recover(
    text: str, dialect: Dialect, lines_before: int
) -> tuple[ast.Module, str, list[Skipped]]:
    from torchleaf.source.newer import parse_any_version
    from torchleaf.source.recovery import repair, skip_everything

    repaired, gaps = repair(text, dialect, lines_before)
    try:
        return parse_any_version(repaired), repaired, gaps
    except (SyntaxError, ValueError):
        repaired, gaps = skip_everything(text, dialect, lines_before)
        return ast.parse(repaired), repaired, gaps


def _finish(
    tree: ast.Module, text: str, gaps: list[Skipped], describe_line: Callable[[int], str]
) -> Parsed:
    if line := limits.too_deep_line(tree, text):
        raise limits.too_deep(describe_line(line))
    if gaps:
        graft(tree, gaps)
    mistakes = [gap for gap in gaps if not gap.magic]
    if "get_ipython()" in text:
        from torchleaf.source.exports import unquote_magics

        mistakes += unquote_magics(tree, text, lambda cell: parse_cells([cell], describe_line))
    return Parsed(tree, tuple(sorted(mistakes, key=lambda gap: gap.lineno)))
