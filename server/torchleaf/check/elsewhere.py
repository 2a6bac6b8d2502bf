"""What the project's other files do with a file, as far as their imports and names tell."""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.results import Note
from torchleaf.check.callers import is_called_under_no_grad
from torchleaf.check.hardware import is_program, mentions_gpu, project_mentions_gpu
from torchleaf.rules.base.notes import (
    CALLED_UNDER_NO_GRAD,
    CLEARED_BY_CALLER,
    DEFAULT_DEVICE,
    NO_GPU,
    ONLY_ON_CPU,
    TRAINED_BY_NAME,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.errors import SourceError
from torchleaf.source.index import file_effects, index_of, per_node
from torchleaf.source.syntax import DEFINITIONS, IMPORTS, bound_names, last_name, within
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
    if note == NO_GPU:
        return not project_mentions_gpu(resolver, source)
    if note.kind == ONLY_ON_CPU:
        users = users_of(resolver, note.made[0])
        files = [one for one in (source, note.made[0].source, *(users or ())) if not _is_test(one)]
        files = [one for one in files if not _is_example(one, note.made[0].source)]
        return (
            users is not None and any(map(is_program, files)) and not any(map(mentions_gpu, files))
        )
    if note.kind.startswith(CLEARED_BY_CALLER):
        name = note.kind.removeprefix(CLEARED_BY_CALLER)
        others = map(file_effects, _others(resolver, source, name) or ())
        # A file that steps an optimizer of its own clears for that one.
        return any(
            {name, "zero_grad"} <= one.calls and "backward" not in one.calls for one in others
        )
    if note.kind.startswith(CALLED_UNDER_NO_GRAD):
        return is_called_under_no_grad(
            note.kind.removeprefix(CALLED_UNDER_NO_GRAD),
            lambda word: [source, *(_others(resolver, source, word) or ())],
        )
    if not note.kind.startswith(TRAINED_BY_NAME):
        return False
    name = note.kind.removeprefix(TRAINED_BY_NAME)
    return any(_trains(other, name) for other in _others(resolver, source, f".{name}") or ())


def _others(resolver: Resolver, source: Source, *words: str) -> list[Source] | None:
    found = resolver.others(words)
    return found and [other for other in found if other.path != source.path and parses(other)]


def parses(source: Source) -> bool:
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
    if _is_test(script) or file_effects(script).lasting_calls.isdisjoint(_SETTERS):
        return False
    resolver, reached = resolver.for_file(script), [script]
    for importer in reached:
        if len(reached) < _MOST_IMPORTED and parses(importer):
            reached += [
                one for one in dict.fromkeys(_imported(resolver, importer)) if one not in reached
            ]
    return any(other.path == source.path for other in reached)


def _is_test(source: Source) -> bool:
    """A test says little of how the code is used."""
    return stem_of(source).startswith(("test_", "conftest")) or stem_of(source).endswith("_test")


def _is_example(source: Source, of: Source) -> bool:
    """Nor does a library's example, which is kept small enough for any machine."""
    own, other = (set(re.split(r"[\\/]", one.path)) for one in (source, of))
    return not {"examples", "example", "tutorials", "docs"}.isdisjoint(own - other)


def stem_of(source: Source) -> str:
    return _stem(source.path)


@lru_cache(maxsize=64)
def _stem(path: str) -> str:
    *folders, name = re.split(r"[\\/]", path)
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


def statements_at(span: Span) -> list[ast.stmt]:
    """Those of the top level."""
    source, body = span.source, span.source.parsed.tree.body
    first, last = (
        bisect_right(body, at, key=lambda top: source.span(top).start) for at in span[1:]
    )
    return body[max(first - 1, 0) : last]


def _names_around(span: Span) -> set[str]:
    """The names through which the code at a place can be run, or its result be had."""
    names = frozenset(bound_names(*statements_at(span)))
    known = _names_by_start(span.source.parsed.tree)
    if names not in known:
        known[names] = _leading_to(span.source, set(names))
    return known[names]


@per_node
def _names_by_start(tree: ast.Module) -> dict[frozenset[str], set[str]]:
    """A script that binds one name again and again asks the same for each of its fixes."""
    return {}


def _leading_to(source: Source, names: set[str]) -> set[str]:
    """With those of the file's own names whose code uses one of them."""
    using = _statements_by_word(source.parsed.tree)
    pending = list(names)
    for name in pending:
        for node in using.get(name, ()):
            if isinstance(node, IMPORTS):
                new = {alias.asname for alias in node.names if alias.asname and alias.name == name}
            else:
                new = set(bound_names(node))
            pending += new - names
            names |= new
    return names


@per_node
def _statements_by_word(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """Those that bind the names that other files import, also under `if` and `try`."""
    found = defaultdict(list)
    guards = (node for node in tree.body if "__name__" in effects_of(node).variables)
    private = {inner for node in guards if isinstance(node, ast.If) for inner in within(node)}
    for node in within(tree):
        is_binding = isinstance(node, (*IMPORTS, *DEFINITIONS, ast.Assign, ast.AnnAssign))
        for word in effects_of(node).words if is_binding and node not in private else ():
            found[word].append(node)
    return found


def importers_of(resolver: Resolver, span: Span) -> list[tuple[Source, set[str]]] | None:
    """A place's file and all that import its code, each with the names that lead there.

    None if there are too many to tell.
    """
    found = {span.source.path: (span.source, _names_around(span))}
    pending = list(found.values())
    for source, names in pending:
        others = resolver.others(signs_of_import(source), ["import *", *names]) if names else []
        if others is None:
            return None
        for other in others:
            if other.path in found or not parses(other):
                continue
            imported = _imported(resolver.for_file(other), other)
            words = file_effects(other).words
            if words & {"*", *names} and any(one.path == source.path for one in imported):
                found[other.path] = other, _leading_to(other, set(names))
                pending.append(found[other.path])
        if len(found) > 4 * _MOST_USERS:
            return None
    return pending


def users_of(resolver: Resolver, span: Span) -> list[Source] | None:
    """The other files that may run the code at a place. None if there are too many to tell."""
    if (importers := importers_of(resolver, span)) is None:
        return None
    # A file that only passes the names on, as a package's `__init__.py` does, runs nothing.
    users = [
        other
        for other, names in importers[1:]
        if any(
            not isinstance(node, IMPORTS) and not names.isdisjoint(effects_of(node).words)
            for node in other.parsed.tree.body
        )
    ]
    return users if len(users) <= _MOST_USERS else None


def signs_of_import(source: Source) -> list[str]:
    """A file that imports this one holds one of these words."""
    # A package's own modules need not name it.
    return [stem_of(source), *([". import"] if source.path.endswith("__init__.py") else [])]
