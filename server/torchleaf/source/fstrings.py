"""Splits f-strings and t-strings into text and fields, as Python does since 3.12.

A field may hold any expression, with the string's own quotes, comments and line ends.
"""

from __future__ import annotations

import re
from typing import NamedTuple

PREFIX = r"(?<!\w)(?:[fFtT][rR]?|[rR][fFtT])"

_STRING = "|".join(
    rf"{q * 3}(?:[^\\]|\\.)*?{q * 3}|{q}(?:[^{q}\\\r\n]|\\\r\n|\\.)*{q}" for q in "'\""
)
_SPACE = r"(?:\s|#[^\r\n]*[\r\n])*"
_OPENING = re.compile(rf"({PREFIX})('''|\"\"\"|'|\")")
_IN_TEXT = re.compile(r"""\\N\{[\w -]*\}|\\\r\n|\\[^{}]|[{}'"\r\n]""")
_IN_FIELD = re.compile(
    rf"""(?P<nested>{PREFIX}(?=['"]))|{_STRING}|#[^\r\n]*|[=!<>]=|[][(){{}}'"!:=]""", re.S
)
_FIELD_END = re.compile(rf"(={_SPACE})?(?:!([rsa]){_SPACE})?([:}}])")
# It also bounds how often the text after an unclosed field is read again.
_MAX_NESTING = 20


class Field(NamedTuple):
    start: int
    """Where its expression starts."""
    end: int
    echo: str
    """The text that `{x = }` puts before the value."""
    conversion: str | None
    spec: list[str | Field] | None


class Formatted(NamedTuple):
    parts: list[str | Field]
    """Text has its braces undoubled, and its escapes as written."""
    quote: str
    raw: bool
    end: int


def read_formatted(text: str, start: int, depth: int = 0) -> Formatted | None:
    """The string whose prefix is at `start`. None if there is none, or if it is not closed."""
    opening = _OPENING.match(text, start)
    if opening is None:
        return None
    quote, raw = opening[2], "r" in opening[1].lower()
    found = _Reader(text, quote, raw).parts(opening.end(), depth, in_spec=False)
    return Formatted(found[0], quote, raw, found[1]) if found else None


class _Reader(NamedTuple):
    """Each method gives what it read and where that ends, or None for a mistake."""

    text: str
    quote: str
    raw: bool

    def parts(self, at: int, depth: int, in_spec: bool) -> tuple[list[str | Field], int] | None:
        text, start = self.text, at
        parts: list[str | Field] = []
        while depth < _MAX_NESTING and (match := _IN_TEXT.search(text, at)):
            token, here, at = match[0], match.start(), match.end()
            if token.startswith("\\N") and self.raw:
                at = here + 2
            elif token in "{}" and not in_spec and text.startswith(token, at):
                parts.append(text[start:at])
                start = at = at + 1
            elif token == "{":
                field = self.field(at, depth + 1)
                if field is None:
                    return None
                parts += [text[start:here], field[0]]
                start = at = field[1]
            elif token == "}":
                return ([*parts, text[start:here]], at) if in_spec else None
            elif text.startswith(self.quote, here):
                return None if in_spec else ([*parts, text[start:here]], here + len(self.quote))
            elif token in "\r\n" and len(self.quote) == 1:
                return None
        return None

    def field(self, start: int, depth: int) -> tuple[Field, int] | None:
        end = self.expression_end(start, depth)
        match = _FIELD_END.match(self.text, end) if end else None
        if match is None:
            return None
        echo = self.text[start : match.end(1)] if match[1] else ""
        field = Field(start, match.start(), echo, match[2], None)
        if match[3] == "}":
            return field, match.end()
        spec = self.parts(match.end(), depth, in_spec=True)
        return (field._replace(spec=spec[0]), spec[1]) if spec else None

    def expression_end(self, at: int, depth: int) -> int | None:
        brackets = 0
        while match := _IN_FIELD.search(self.text, at):
            token, at = match[0], match.end()
            if match["nested"]:
                nested = read_formatted(self.text, match.start(), depth)
                if nested is None:
                    return None
                at = nested.end
            elif token in ("'", '"'):
                return None
            elif token in ("(", "[", "{"):
                brackets += 1
            elif token in (")", "]", "}") and brackets:
                brackets -= 1
            elif token in (")", "]", "}", "!", ":", "=") and not brackets:
                return match.start()
        return None
