"""Refuses programs that are too large or too deep to analyse."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from itertools import accumulate

from torchleaf.source.errors import SourceError
from torchleaf.source.lexing import STRING_OR_COMMENT
from torchleaf.source.syntax import children

MAX_CODE_BYTES = 5 * 2**20
MAX_NOTEBOOK_BYTES = 100 * 2**20
MAX_DEPTH = 200
LARGE_FILE = 500_000
"""From this many characters on, checking a file may take hundreds of megabytes."""

CODE_TOO_LARGE = "the code is larger than the limit of 5 MB"
NOTEBOOK_TOO_LARGE = "the notebook is larger than the limit of 100 MB"
_TOO_DEEP = f"an expression is nested or chained deeper than the limit of {MAX_DEPTH} levels"
_TOO_COMPLEX = (
    f"the code is nested or chained too deeply: the limit is {MAX_DEPTH} levels for expressions, "
    "and Python's own for blocks and elif chains"
)

_FILENAME = "<torchleaf>"
_NESTING_WORDS = (b"and", b"await", b"else", b"in", b"is", b"not", b"or", b"yield")
_NOT_NESTING = bytes(set(range(256)) - set(b"\n([{.,:=<>+-*/%@&|^~"))
_LEVELS = (ast.expr, ast.pattern)
_PLACED = (ast.stmt, ast.expr)
_CHAINING = "([.+-*/%@&|^<>"
_SAFE_CHAIN = 10_000
_MOST_BYTES_PER_CHARACTER = 600
"""That the parser needs. Asking for zeroed memory does not touch it."""


def check_size(text: str) -> None:
    if len(text) * 4 > MAX_CODE_BYTES and utf8_length(text) > MAX_CODE_BYTES:
        raise SourceError(CODE_TOO_LARGE)


def utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def silence_warnings() -> None:
    """Mutes warnings about the parsed code. Unlike `catch_warnings`, it is safe with threads."""
    warnings.filterwarnings("ignore", module=_FILENAME)


def parse_or_refuse(text: str) -> ast.Module:
    """`ast.parse`, with SourceError where Python's parser runs into a limit of its own."""
    if _may_overflow_the_stack(text):
        raise SourceError(_TOO_DEEP)
    try:
        return ast.parse(text, _FILENAME)
    except RecursionError:
        raise too_complex() from None
    except (MemoryError, SystemError):
        # The parser says the same of its own stack. If memory is short, this raises too.
        bytes(_MOST_BYTES_PER_CHARACTER * len(text) + 2**24)
        raise too_complex() from None
    except SyntaxError as error:
        if error.msg.startswith(("too many nested paren", "too many levels of indent")):
            raise too_complex() from None
        raise


def compiles(text: str) -> bool:
    """Stricter than parsing: it also sees a repeated keyword argument, or a stray `return`."""
    silence_warnings()
    try:
        compile(text, _FILENAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def too_deep_line(tree: ast.Module, text: str) -> int | None:
    """The line of an expression that is nested past the limit.

    Each level needs an operator, bracket or keyword. Counting those by line, at the speed of C,
    rules out whole functions, so that only a few nodes are ever visited.
    """
    data = text.encode()
    for word in _NESTING_WORDS:
        data = data.replace(word, b".")
    marks = [0, *accumulate(map(len, data.translate(None, _NOT_NESTING).split(b"\n")))]
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, _LEVELS):
            if depth > MAX_DEPTH:
                return node.lineno
            depth += 1
        for child in children(node):
            if isinstance(child, _PLACED):
                decorators = getattr(child, "decorator_list", None)
                first = decorators[0].lineno if decorators else child.lineno
                # Before 3.12, the lines of nodes inside f-strings cannot be trusted.
                last = min(child.end_lineno or first, len(marks) - 1)
                if first <= last and depth + marks[last] - marks[first - 1] < MAX_DEPTH - 2:
                    continue
            pending.append((child, depth))
    return None


def too_complex() -> SourceError:
    return SourceError(_TOO_COMPLEX)


def too_deep(place: str) -> SourceError:
    return SourceError(f"{place}: {_TOO_DEEP}")


def _may_overflow_the_stack(text: str) -> bool:
    """Python 3.10 crashes on a long enough `a + b + ...`. 3.11 stops by the recursion limit."""
    guarded = sys.version_info >= (3, 12) or (
        sys.version_info >= (3, 11) and sys.getrecursionlimit() <= _SAFE_CHAIN
    )
    if guarded or len(text) < _SAFE_CHAIN or sum(map(text.count, _CHAINING)) < _SAFE_CHAIN:
        return False
    return _has_long_chain(text)


def _has_long_chain(text: str) -> bool:
    tokens = rf"[fF][rR]?(?:{STRING_OR_COMMENT})|{STRING_OR_COMMENT}|\\\n|[][(){{}},\n.+*/%@&|^<>-]"
    chain = longest = 0  # The current and the longest item within the innermost bracket.
    outer: list[tuple[int, int]] = []
    for token in re.findall(tokens, text, re.S):
        if token in "([{":
            outer.append((chain, longest))
            chain = longest = 0
        elif token in ")]}":
            before, earlier = outer.pop() if outer else (0, 0)
            chain, longest = max(before, chain, longest) + 1, earlier
        elif token == "," or (token == "\n" and not outer):
            chain, longest = 0, max(chain, longest)
        elif token in _CHAINING:
            chain += 1
        elif token[0] in "fF" and len(token) > _SAFE_CHAIN:
            fields = re.findall(r"\{[^{}]*", token)
            chain += max((sum(map(field.count, _CHAINING)) for field in fields), default=0)
        if chain > _SAFE_CHAIN:
            return True
    return False
