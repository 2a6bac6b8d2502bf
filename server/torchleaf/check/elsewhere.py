"""What the project's other files do with a file, as far as their imports and names tell."""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.results import Note
from torchleaf.rules.base.notes import DEFAULT_DEVICE, TRAINED_BY_NAME
from torchleaf.source.effects import effects_of
from torchleaf.source.errors import SourceError
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.syntax import DEFINITIONS, IMPORTS, bound_names, last_name
from torchleaf.source.text import Source, Span

_MOST_USERS = 8
"""Each costs an analysis before a fix, and one after it."""
_MOST_IMPORTED = 100
_SETTERS = ("set_default_device", "set_default_tensor_type")
_TRAINS = re.compile(r"(named_)?parameters|params|optim\w*")


def is_done_elsewhere(resolver: Resolver, source: Source, note: Note) -> bool:
    if note == DEFAULT_DEVICE:
        setters = _others(resolver, source, *_SETTERS) or ()
        return any(_sets_default_for(resolver, script, source) for script in setters)
    if not note.kind.startswith(TRAINED_BY_NAME):
        return False
    name = note.kind.removeprefix(TRAINED_BY_NAME)
    return any(_trains(other, name) for other in _others(resolver, source, f".{name}") or ())


def _others(resolver: Resolver, source: Source, *words: str) -> list[Source] | None:
    found = resolver.others(lambda text: any(word in text for word in words))
    return found and [other for other in found if other.path != source.path and _parses(other)]


def _parses(source: Source) -> bool:
    try:
        return source.parsed is not None
    except SourceError:
        return False


def _trains(source: Source, name: str) -> bool:
    """Whether a statement takes `model.name`, and gathers parameters for an optimizer."""
    index = index_of(source)
    for use in index.attributes(name):
        statement = next(node for node in index.ancestors(use) if isinstance(node, ast.stmt))
        words = effects_of(statement).words
        is_freezing = not words.isdisjoint(("requires_grad", "requires_grad_"))
        if (
            last_name(use.value) != "self"
            and not is_freezing
            and any(map(_TRAINS.fullmatch, words))
        ):
            return True
    return False


def _sets_default_for(resolver: Resolver, script: Source, source: Source) -> bool:
    if _stem(script).startswith(("test_", "conftest")):
        return False  # A test says little of how the code is used.
    if file_effects(script).lasting_calls.isdisjoint(_SETTERS):
        return False
    resolver, reached = resolver.for_file(script), [script]
    for importer in reached:
        if len(reached) < _MOST_IMPORTED and _parses(importer):
            reached += [
                one for one in dict.fromkeys(_imported(resolver, importer)) if one not in reached
            ]
    return any(other.path == source.path for other in reached)


def _stem(source: Source) -> str:
    *folders, name = re.split(r"[\\/]", source.path)
    stem = name.rpartition(".")[0]
    return folders[-1] if stem == "__init__" and folders else stem


def _imported(resolver: Resolver, importer: Source) -> Iterator[Source]:
    for node in index_of(importer).parents:
        for alias in node.names if isinstance(node, IMPORTS) else ():
            whole = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            level = getattr(node, "level", 0)
            for length in range(not level, len(whole) + 1):
                module = resolver.module(importer, ".".join(whole[:length]), level)
                if module and module.source:
                    yield module.source


def _names_around(span: Span) -> set[str]:
    """The names through which the code at a place can be run, or its result be had."""
    source, body = span.source, span.source.parsed.tree.body
    first, last = (
        bisect_right(body, at, key=lambda top: source.span(top).start) for at in span[1:]
    )
    return _leading_to(source, set(bound_names(*body[max(first - 1, 0) : last])))


def _leading_to(source: Source, names: set[str]) -> set[str]:
    """With those of the file's own names whose code uses one of them."""
    waiting = list(source.parsed.tree.body)
    while using := [node for node in waiting if not names.isdisjoint(effects_of(node).words)]:
        waiting = [node for node in waiting if node not in using]
        for node in using:
            if isinstance(node, IMPORTS):
                names |= {
                    alias.asname for alias in node.names if alias.asname and alias.name in names
                }
            elif isinstance(node, (*DEFINITIONS, ast.Assign, ast.AnnAssign)):
                names.update(bound_names(node))
    return names


def users_of(resolver: Resolver, span: Span) -> list[Source] | None:
    """The other files that may run the code at a place. None if there are too many to tell."""
    found = {span.source.path: (span.source, _names_around(span))}
    pending = list(found.values())
    for source, names in pending:
        others = resolver.others(partial(_may_use, _stem(source), names)) if names else []
        if others is None:
            return None
        for other in others:
            if other.path in found or not _parses(other):
                continue
            imported = _imported(resolver.for_file(other), other)
            words = file_effects(other).words
            if any(one.path == source.path for one in imported) and words & {"*", *names}:
                found[other.path] = other, _leading_to(other, set(names))
                pending.append(found[other.path])
        if len(found) > 4 * _MOST_USERS:
            return None
    # A file that only passes the names on, as a package's `__init__.py` does, runs nothing.
    users = [
        other
        for other, names in pending[1:]
        if any(
            not isinstance(node, IMPORTS) and not names.isdisjoint(effects_of(node).words)
            for node in other.parsed.tree.body
        )
    ]
    return users if len(users) <= _MOST_USERS else None


def _may_use(stem: str, names: set[str], text: str) -> bool:
    return stem in text and ("import *" in text or any(name in text for name in names))
