"""Respells the syntax of Python 3.11 to 3.15 so that 3.10 parses it, and nothing moves.

What an older Python cannot say in the same room is marked, for `newer` to put into the tree.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from keyword import iskeyword
from typing import NamedTuple

from torchleaf.source.fstrings import PREFIX, read_formatted
from torchleaf.source.lexing import STRING_OR_COMMENT
from torchleaf.source.limits import utf8_length

_QUOTES = ("'", '"')
_TOKEN = re.compile(
    rf"(?P<formatted>{PREFIX}(?=['\"]))|(?:[bBrRuU]{{1,2}}(?=['\"]))?(?:{STRING_OR_COMMENT})"
    r"|\w+|\\\n|\*\*|[^ \t\f]",
    re.S,
)


class Token(NamedTuple):
    text: str
    start: int
    end: int

    @property
    def is_string(self) -> bool:
        return self.text.endswith(_QUOTES)


class Lowering:
    """The text must have only `\\n` for line ends. Marks are kept by their offset in it."""

    def __init__(self, text: str) -> None:
        self.holes: dict[int, list[Token]] = {}
        """Formatted strings, the `A, B` of an `except`, and unpackings. `{}` stands in for each."""
        self.statements: dict[int, int] = {}
        """For each statement that lost its first word, the columns that this took."""
        self.checks: list[str] = []
        """Code that parses if the type parameters, which are left out, are valid."""
        self._text = text
        self._tokens, self._closers = _tokenize(text)
        self._pieces: list[str] = []
        self._done = 0
        self._run()
        self.text = "".join([*self._pieces, text[self._done :]])

    def _word(self, index: int) -> str:
        return self._tokens[index].text if 0 <= index < len(self._tokens) else "\n"

    def _is_name(self, index: int) -> bool:
        return self._word(index).isidentifier() and not iskeyword(self._word(index))

    def _replace(self, start: int, end: int, new: str) -> None:
        self._pieces += [self._text[self._done : start], new]
        self._done = end

    def _level(self, index: int, end: int) -> list[int]:
        """The tokens from one up to `end` or the line's end, without the insides of brackets."""
        found = []
        while index < end and self._word(index) != "\n":
            found.append(index)
            index = self._closers.get(index, index) + 1
        return found

    def _run(self) -> None:
        unpackings: dict[int, int] = {}
        for index, token in enumerate(self._tokens):
            word, before = token.text, self._word(index - 1)
            if token.start < self._done:
                continue
            if index in unpackings:
                self._hole(index, unpackings[index])
            elif token.is_string and not before.endswith(_QUOTES):
                self._strings(index)
            elif word == "except" and before == "\n":
                self._handler(index)
            elif word in ("type", "lazy") and before in ("\n", ";", ":"):
                self._soft_keyword(index)
            elif word == "*" and before == ":" and self._word(index - 3) == "*":
                self._replace(token.start, token.end, " ")  # As in `*args: *Ts`.
            elif index in self._closers:
                is_defined = self._word(index - 2) in ("def", "class", "type")
                if word == "[" and is_defined and self._is_name(index - 1):
                    self._type_parameters(index)
                else:
                    unpackings.update(self._unpackings(index))

    def _strings(self, index: int) -> None:
        """Neighbouring strings are one expression."""
        end = index
        while self._word(end).endswith(_QUOTES):
            end += 1
        if any(re.match(PREFIX, token.text) for token in self._tokens[index:end]):
            self._hole(index, end)

    def _hole(self, index: int, end: int) -> None:
        tokens = self._tokens[index:end]
        start, end = tokens[0].start, tokens[-1].end
        self.holes[start] = tokens
        self._replace(start, end, "{" + _blank(self._text[start:end])[1:-1] + "}")

    def _handler(self, index: int) -> None:
        if self._word(index + 1) == "*":
            index += 1
            if sys.version_info < (3, 11) and self._word(index + 1) != ":":
                self._replace(self._tokens[index].start, self._tokens[index].end, " ")
        level = self._level(index + 1, len(self._tokens))
        words = [self._word(inner) for inner in level]
        if ":" in words and "," in words[1 : words.index(":")]:
            self._hole(index + 1, level[words.index(":")])

    def _soft_keyword(self, index: int) -> None:
        """A `type` statement becomes an assignment, and a lazy import an ordinary one."""
        if self._word(index) == "lazy":
            applies = self._word(index + 1) in ("import", "from")
        else:
            after = self._closers.get(index + 2, index + 1) + 1
            applies = self._is_name(index + 1) and self._word(after) == "="
        if not applies:
            return
        start, end = self._tokens[index].start, self._tokens[index + 1].start
        if "\n" not in self._text[start:end]:
            line = self._tokens[index - 1].end if index else 0
            # Python counts indentation from the last form feed.
            self._replace(line, end, "\f" * (end - start) + self._text[line:start])
            self.statements[end] = end - start

    def _type_parameters(self, index: int) -> None:
        opener, closer = self._tokens[index], self._tokens[self._closers[index]]
        # Without their stars, they have the form of keyword-only parameters.
        pieces, at = [], opener.end
        for inner in self._level(index + 1, self._closers[index]):
            if self._word(inner) in ("*", "**") and self._word(inner - 1) in ("[", ",", "="):
                pieces.append(self._text[at : self._tokens[inner].start])
                at = self._tokens[inner].end
        self.checks.append(f"def _(*, {''.join(pieces)}{self._text[at : closer.start]}): pass")
        blank = _blank(self._text[opener.start : closer.end])
        self._replace(opener.start, closer.end, blank.replace("\n", "\\\n"))

    def _unpackings(self, opener: int) -> Iterator[tuple[int, int]]:
        """The first and the next token of `*a` in `[*a for a in b]`, and in `b[*a]`."""
        subject = self._word(opener - 1)
        is_keyword = subject in ("case", "match") and self._word(opener - 2) == "\n"
        has_subject = subject[-1] in ")]}" or (self._is_name(opener - 1) and not is_keyword)
        is_subscript = has_subject and self._word(opener) == "["
        start, closer = opener + 1, self._closers[opener]
        for index in [*self._level(start, closer), closer]:
            loops = self._word(index) in ("for", "async")
            if loops or index == closer or self._word(index) == ",":
                stars = ("*", "**") if loops else ("*",) if is_subscript else ()
                if self._word(start) in stars and index > start + 1:
                    yield start, index
                start = index + 1


def _tokenize(text: str) -> tuple[list[Token], dict[int, int]]:
    """Also gives each bracket's partner. Comments, and line ends that end nothing, are left out."""
    tokens: list[Token] = []
    closers, openers, at = {}, [], 0
    while match := _TOKEN.search(text, at):
        start, at = match.span()
        if match["formatted"] and (string := read_formatted(text, start)):
            at = string.end
        word = text[start:at]
        if word in ("(", "[", "{"):
            openers.append(len(tokens))
        elif word in (")", "]", "}") and openers:
            closers[openers.pop()] = len(tokens)
        if word[0] != "#" and word != "\\\n" and not (word == "\n" and openers):
            tokens.append(Token(word, start, at))
    return tokens, closers


def _blank(text: str) -> str:
    """Python counts columns in UTF-8 bytes."""
    return "\n".join(" " * utf8_length(line) for line in text.split("\n"))
