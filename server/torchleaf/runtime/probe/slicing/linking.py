"""Follows imports of the project's own files, whose statements join the slice under one roof."""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchleaf.analysis.resolver import ProjectModule, Resolver
from torchleaf.source.index import index_of
from torchleaf.source.syntax import (
    IMPORTS,
)
from torchleaf.source.text import Source

_LONGEST_CHAIN = 20


class Global(NamedTuple):
    source: Source
    name: str


Meaning = Global | ProjectModule | None


class Linker:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def meaning(self, source: Source, statement: ast.stmt, node: ast.expr) -> Meaning:
        """The global or project module that a name, or a dotted name, refers to."""
        if isinstance(node, ast.Name):
            return self._named(source, index_of(source).scope_of(statement, node.id), node.id, 0)
        if isinstance(node, ast.Attribute):
            owner = self.meaning(source, statement, node.value)
            if isinstance(owner, ProjectModule):
                return self._member(owner, node.attr, 0)
        return None

    def module(self, source: Source, node: ast.stmt, alias: ast.alias) -> ProjectModule | None:
        """The project module that an import reads, if it is one."""
        if isinstance(node, ast.ImportFrom):
            return self._resolver.module(source, node.module or "", node.level)
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        return self._resolver.module(source, name, 0)

    def _named(self, source: Source, scope: ast.stmt | None, name: str, depth: int) -> Meaning:
        binders = index_of(source).binders(scope, name)
        if depth > _LONGEST_CHAIN:
            return None
        for node in binders:
            for alias in node.names if isinstance(node, IMPORTS) else ():
                is_it = name == (alias.asname or alias.name.partition(".")[0])
                if is_it and (module := self.module(source, node, alias)):
                    if isinstance(node, ast.Import):
                        return module
                    return self._member(module, alias.name, depth + 1)
        if scope is not None:
            return None
        if binders:
            return Global(source, name)
        for node in reversed(index_of(source).binders(None, "*")):
            assert isinstance(node, ast.ImportFrom)
            module = self.module(source, node, node.names[0])
            home = module.source if module else None
            if home and (found := self._named(home, None, name, depth + 1)):
                return found
        return None

    def _member(self, module: ProjectModule, name: str, depth: int) -> Meaning:
        found = self._named(module.source, None, name, depth + 1) if module.source else None
        return found or self._resolver.submodule(module, name)
