"""The calls and the statements around a place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.places import Place
from torchleaf.source.index import index_of
from torchleaf.source.syntax import SCOPES


def outwards(place: Place | None) -> Iterator[Place]:
    """A place, and the calls that led to it."""
    while place is not None:
        yield place
        place = place.site.caller


def around(place: Place) -> Iterator[ast.AST]:
    """The node and those that hold it, within its function."""
    yield place.node
    for node in index_of(place.site.source).ancestors(place.node):
        if isinstance(node, SCOPES):
            return
        yield node


def statement_at(place: Place) -> ast.stmt | None:
    """None in a lambda."""
    return next((node for node in around(place) if isinstance(node, ast.stmt)), None)


def guards(place: Place) -> set[ast.If]:
    """The `if` statements around a place and around the calls that led to it."""
    return {node for outer in outwards(place) for node in around(outer) if isinstance(node, ast.If)}


def function_name(place: Place) -> str:
    return getattr(place.site.function, "name", "")
