"""Splits text into logical lines, and finds out which of them are Python."""

from __future__ import annotations

import re
from functools import lru_cache, partial

from torchleaf.source import magics
from torchleaf.source.lexing import Row, split_rows
from torchleaf.source.magics import Dialect
from torchleaf.source.newer import parse_any_version

_KEYWORD = (
    r"@|(?:async[ \t]+)?(def|for|with)\b|(class|elif|else|except|finally|if|try|while)\b"
    r"|(match|case)\b(?![ \t]*[=.,:])"
)
# What must come before and after a header for it to parse alone.
_CONTEXT = {
    "@": ("", "\ndef _(): pass"),
    "elif": ("if _: pass\n", ""),
    "else": ("if _: pass\n", ""),
    "try": ("", "\nfinally: pass"),
    "except": ("try: pass\n", ""),
    "finally": ("try: pass\n", ""),
    "case": ("match _:\n ", ""),
}
_MAX_HEADER_ROWS = 200


class Line:
    """One simple statement, or one header, however many lines it takes."""

    __slots__ = ("code", "indent", "keyword", "magic", "number", "prefix", "valid")

    def __init__(self, number: int, prefix: str, indent: tuple[int, int], code: str) -> None:
        self.number = number
        self.prefix = prefix
        """All that comes before `code` on its first line."""
        self.indent = indent
        """Its width with tabs of 8 and of 1: Python wants the two to agree."""
        self.code = code
        """Without the final comment."""
        self.keyword = _keyword(code)
        """The word that makes it a header or a decorator, or else empty."""
        self.valid = False
        self.magic: magics.Magic | None = None

    @property
    def wants_block(self) -> bool:
        return self.code.endswith(":") or (not self.valid and self.keyword not in ("", "@"))


def logical_lines(text: str, dialect: Dialect) -> list[Line]:
    """The text must have only `\\n` for line ends."""
    opaque_end = None if dialect.kind == "python" else partial(magics.opaque_end, dialect=dialect)
    rows = _Rows(text, split_rows(text, opaque_end), dialect)
    lines = []
    index, number, counted = 0, 1, 0
    while index < len(rows.rows):
        if rows.codes[index]:
            start = rows.rows[index].start
            number, counted = number + text.count("\n", counted, start), start
            line, index = rows.read_line(index, number)
            lines.append(line)
        index += 1
    return lines


class _Rows:
    def __init__(self, text: str, rows: list[Row], dialect: Dialect) -> None:
        self.text = text
        self.rows = rows
        self.dialect = dialect
        self.codes = [text[row.start : row.code_end].strip(" \t\f\n") for row in rows]

    def read_line(self, first: int, number: int) -> tuple[Line, int]:
        """The logical line that starts at a row, and its last row."""
        prefix = self._prefix(first)
        indent = _measure(prefix)
        closing = self._closing_row(first)
        line = Line(number, prefix, indent, self._code(first, closing or first))
        if _check(line):
            return line, closing or first
        if self.dialect.kind != "python":
            if timed := magics.without_timing(line.code):
                code = timed.lstrip(" ")
                inner = Line(number, prefix + " " * (len(timed) - len(code)), indent, code)
                if _check(inner) and not inner.wants_block:
                    return inner, closing or first
            if magic := magics.recognise(self.codes[first], self.dialect):
                line.code, line.keyword, line.magic = self.codes[first], "", magic
                return line, first
        if closing is not None and self._looks_joined(first, closing):
            return line, closing
        last = (
            self._header_end(first) if line.keyword not in ("", "@") else self._hanging_end(first)
        )
        line = Line(number, prefix, indent, self._code(first, last))
        _check(line)
        return line, last

    def _prefix(self, index: int) -> str:
        row = self.rows[index]
        text = self.text[row.start : row.code_end]
        return text[: len(text) - len(text.lstrip(" \t\f"))]

    def _width(self, index: int) -> int:
        return _measure(self._prefix(index))[0]

    def _code(self, first: int, last: int) -> str:
        if first == last:
            return self.codes[first]
        return self.text[self.rows[first].start : self.rows[last].code_end].strip(" \t\f\n")

    def _closing_row(self, first: int) -> int | None:
        """The row on which no bracket is open any more."""
        index = last = first
        while index <= last:
            row = self.rows[index]
            if row.open:
                return None
            last = max(last, row.reach)
            index += 1
        return last

    def _hangs(self, index: int, width: int) -> bool:
        """Whether a row is laid out as part of an earlier line of that indentation."""
        return self._width(index) > width or self.codes[index][0] in ")]}"

    def _looks_joined(self, first: int, last: int) -> bool:
        """False if one mistake's bracket merely happens to be closed by another's."""
        width, previous = self._width(first), self.codes[first]
        for index in range(first + 1, last + 1):
            if self.codes[index]:
                if not self._hangs(index, width) and previous[-1] not in ",([{":
                    return False
                previous = self.codes[index]
        return True

    def _hanging_end(self, first: int) -> int:
        width, last = self._width(first), first
        for index in range(first + 1, len(self.rows)):
            if self.codes[index]:
                if not self._hangs(index, width):
                    break
                last = index
        return last

    def _header_end(self, first: int) -> int:
        """The body is indented too, so only a final colon shows that a header went on."""
        width, last = self._width(first), first
        for index in range(first + 1, min(first + _MAX_HEADER_ROWS, len(self.rows))):
            code = self.codes[index]
            if self.codes[last].endswith(":"):
                break
            if code:
                follows = self.codes[last][-1] in ",([{" or re.match(r"[])}]|(and|or)\b", code)
                if not follows or not self._hangs(index, width) or _keyword(code):
                    break
                last = index
        return last if self.codes[last].endswith(":") else first


def _measure(prefix: str) -> tuple[int, int]:
    indentation = prefix.rpartition("\f")[2]
    return len(indentation.expandtabs(8)), len(indentation)


def _keyword(code: str) -> str:
    match = re.match(_KEYWORD, code)
    return match[match.lastindex or 0] if match else ""


def _check(line: Line) -> bool:
    if line.keyword in ("match", "case") and not line.code.endswith(":") and _parses(line.code, ""):
        line.keyword = ""  # An ordinary name.
    # Typing changes one line at a time, so the verdicts on the others are worth keeping.
    parses = _parses if len(line.code) < 1000 else _parses.__wrapped__
    line.valid = parses(line.code, line.keyword)
    return line.valid


@lru_cache(maxsize=20_000)
def _parses(code: str, keyword: str) -> bool:
    before, after = _CONTEXT.get(keyword, ("", ""))
    if keyword and code.endswith(":"):
        code += "\n case _: pass" if keyword == "match" else "\n  pass"
    try:
        return bool(parse_any_version(f"{before}{code}{after}\n").body)
    except (SyntaxError, ValueError):
        return False
