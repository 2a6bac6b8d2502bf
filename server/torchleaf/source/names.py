"""Guesses what code that does not parse may do to names. In doubt, it says more."""

from __future__ import annotations

import re
from keyword import iskeyword

_NAME = r"(?<![\w.])[^\W\d]\w*"
# A name that is stored to, unlike those in `a.b = `, `a[0] = ` and `f(x).b = `.
_TARGET = rf"{_NAME}\b(?![ \t]*[.(\[])"
_BRACKET_OR_ASSIGNMENT = r"[][(){};\n]|[=!]=|(?<![<>])[<>]=|="
_BINDING_FORMS = (
    rf"\b(?:def|class|type)[ \t]+({_NAME})",
    rf"\bas[ \t]*(\([^()]*|{_NAME})",
    rf"({_NAME})\s*:=",
    r"\bfor\b(.*?)(?:\bin\b|$)",
    r"\b(?:import|del|global|nonlocal)\b[ \t]*(\([^()]*|.*)",
    r"^[ \t]*case\b(.*)",
    rf"^[ \t]*except\b.*,[ \t]*({_NAME})[ \t]*:",
    # After an open bracket this may be a keyword argument, or the next statement.
    rf"^[ \t]*({_NAME})[ \t]+[-+*/%@&|^]*=(?!=)",
)


def mentioned(code: str) -> frozenset[str]:
    """The variables in code that has no strings or comments left."""
    return _names(re.findall(_NAME, code))


def attributes(code: str) -> frozenset[str]:
    return _names(re.findall(r"\.\s*([^\W\d]\w*)", code))


def bound(code: str) -> frozenset[str]:
    """The variables that such code may assign, import, define or delete."""
    names = _assigned(code)
    for form in _BINDING_FORMS:
        for part in re.findall(form, code, re.M):
            names += re.findall(_NAME, part)
    return _names(names)


def imports_everything(code: str) -> bool:
    return re.search(r"\bimport\s*\*", code) is not None


def parameters(header: str) -> list[str]:
    """The parameters in a broken `def` line, in order."""
    names = re.findall(rf"[(,*]\s*({_NAME})\b(?![.(\[])", header)
    return [name for name in dict.fromkeys(names) if name.isidentifier() and not iskeyword(name)]


def _assigned(code: str) -> list[str]:
    names: list[str] = []
    depth = start = 0
    for match in re.finditer(_BRACKET_OR_ASSIGNMENT, code):
        token = match.group()
        if token in "([{":
            depth += 1
        elif token in ")]}":
            depth = max(depth - 1, 0)
        elif depth == 0 and token in ("=", ";", "\n"):
            if token == "=":
                names += re.findall(_TARGET, code[start : match.start()])
            start = match.end()
    return names


def _names(words: list[str]) -> frozenset[str]:
    names = {word for word in words if not iskeyword(word)}
    if all(name.isascii() for name in names):
        return frozenset(names)
    from unicodedata import normalize

    # Python does the same: the micro sign and the Greek mu are one name.
    return frozenset(normalize("NFKC", name) for name in names)
