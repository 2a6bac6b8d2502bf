"""Finds strings, comments and brackets in text that need not be Python.

`tokenize` gives up at the first error, and its errors differ between Python versions.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from torchleaf.source.fstrings import PREFIX, read_formatted

# A quote that is never closed ends with its line, unless it is tripled.
_SHORT_STRING = "|".join(rf"{q}[^{q}\\\r\n]*(?:\\(?:\r\n|.)[^{q}\\\r\n]*)*{q}?" for q in "'\"")
_LONG_STRING = "|".join(
    rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*{q * 3}" for q in "'\""
)
STRING_OR_COMMENT = rf"#[^\r\n]*|{_LONG_STRING}|{_SHORT_STRING}"
"""A pattern, to be compiled with `re.DOTALL`."""

_TOKEN = rf"""[][(){{}}]|\r\n?|\n|\\(?:\r\n?|\n|['"])|#[^\r\n]*|'''|\"\"\"|{_SHORT_STRING}"""
_FORMATTED = re.compile(PREFIX + r"\Z")
_OPENER_OF = {")": "(", "]": "[", "}": "{"}
# These words cannot occur inside brackets, so they show that a bracket was left open.
_STATEMENT = (
    r"[ \t\f]*(?:assert|break|class|continue|def|del|elif|except|finally|global|import|nonlocal"
    r"|pass|raise|return|try|while|with)\b"
)
_MAX_RESCANS = 4


class Row:
    """A line, and the lines joined to it by backslashes or strings. It has one comment at most."""

    __slots__ = ("code_end", "end", "open", "reach", "start")

    def __init__(self, start: int, index: int) -> None:
        self.start = start
        self.code_end = start
        """Where the comment starts, or else `end`."""
        self.end = start
        """Where the line end starts."""
        self.reach = index
        """The last row that closes a bracket opened here."""
        self.open = 0
        """How many brackets opened here are never closed."""


def split_rows(text: str, opaque_end: Callable[[str, int], int] | None = None) -> list[Row]:
    """`opaque_end` gives, for the start of a row, the end of any text there that is not Python."""
    unclosed: set[int] = set()
    for _ in range(_MAX_RESCANS):
        rows, culprit = _scan(text, unclosed, opaque_end)
        if culprit is None:
            break
        unclosed.add(culprit)
    return rows


def _scan(
    text: str, unclosed: set[int], opaque_end: Callable[[str, int], int] | None
) -> tuple[list[Row], int | None]:
    """Also gives the place of a triple quote that was probably paired with the wrong one."""
    search, starts_statement = re.compile(_TOKEN, re.S).search, re.compile(_STATEMENT).match
    long_string = re.compile(_LONG_STRING, re.S).match
    row = Row(0, 0)
    rows = [row]
    brackets: list[tuple[str, Row]] = []
    suspects: dict[str, int] = {}
    endless: set[str] = set()
    comment = None
    at = opaque_end(text, 0) if opaque_end else 0
    while match := search(text, at):
        token, at = match.group(), match.end()
        if token in "([{":
            brackets.append((token, row))
            row.open += 1
        elif token in _OPENER_OF:
            _close(brackets, _OPENER_OF[token], len(rows) - 1)
        elif token in "\r\n":
            row.end = match.start()
            row.code_end = row.end if comment is None else comment
            row, comment = Row(at, len(rows)), None
            rows.append(row)
            if brackets and starts_statement(text, at):
                brackets.clear()
            if opaque_end:
                at = opaque_end(text, at)
        elif token[0] == "#":
            comment = match.start()
        elif token[0] in "'\"" and (end := _formatted_end(text, match.start())):
            at = end
        elif token in ("'''", '"""'):
            start = match.start()
            string = None if start in unclosed or token in endless else long_string(text, start)
            if string:
                at = string.end()
                if token not in suspects and _ends_like_a_start(string):
                    suspects[token] = start
            else:
                if start not in unclosed:
                    endless.add(token)
                at = line_end(text, at)
    row.end = len(text)
    row.code_end = row.end if comment is None else comment
    return rows, min((suspects[quote] for quote in endless if quote in suspects), default=None)


def _formatted_end(text: str, quote: int) -> int | None:
    """The end of the f-string or t-string that a quote opens, if it is one and is sound."""
    prefix = _FORMATTED.search(text, max(quote - 2, 0), quote)
    string = read_formatted(text, prefix.start()) if prefix else None
    return string.end if string else None


def _close(brackets: list[tuple[str, Row]], opener: str, index: int) -> None:
    # In `f(a[0)`, the `[` is the mistake. A closer with no opener nearby is one itself.
    for depth in range(1, min(len(brackets), 3) + 1):
        kind, row = brackets[-depth]
        if kind == opener:
            row.open -= 1
            row.reach = index
            del brackets[-depth:]
            return


def _ends_like_a_start(string: re.Match[str]) -> bool:
    """One triple quote too many turns all the later strings inside out."""
    after = string.string[string.end() : string.end() + 1]
    before = string.group()[:-3].rstrip("rRfFbB")
    if "\n" not in before and "\r" not in before:
        return False
    return after.isalnum() or before.rstrip().endswith((":", "=", "("))


def line_end(text: str, start: int) -> int:
    match = re.compile(r"[\r\n]").search(text, start)
    return match.start() if match else len(text)


def code_only(text: str) -> str:
    """The text without its comments, and with an empty string in place of each string."""
    pattern = rf"(?:\b[rRbBuUfFtT]{{1,2}}(?=['\"]))?(?:{STRING_OR_COMMENT})|\\\n"
    return re.sub(pattern, lambda found: " " if found[0][0] in "#\\" else '""', text, flags=re.S)
