"""Which names one pass of a loop may hand on to the next."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TypeAlias

from torchleaf.analysis.core.values import Scope
from torchleaf.source.effects import effects_of, variables_in
from torchleaf.source.index import per_node

Loop: TypeAlias = ast.For | ast.AsyncFor | ast.While


@per_node
def carried_names(loop: Loop) -> set[str]:
    """The names that a pass may read before it has assigned them."""
    reader = _Reader()
    reader.block([loop], set())
    return reader.exposed


def targets_of(loop: Loop) -> list[str]:
    return [] if isinstance(loop, ast.While) else _plain_names(loop.target)


@per_node
def ignores_item(loop: ast.For | ast.AsyncFor) -> bool:
    """Whether the loop binds one name, and never mentions it again."""
    body = effects_of(ast.Module(loop.body + loop.orelse, []))
    return isinstance(loop.target, ast.Name) and loop.target.id not in body.variables


def is_captured(scope: Scope, name: str) -> bool:
    """Whether a function that has been defined in a scope may read one of its names."""
    while scope.closures:
        scope.captured.update(effects_of(scope.closures.pop()).variables)
    return name in scope.captured


def _plain_names(target: ast.expr) -> list[str]:
    """The names that a target binds. Empty if it also stores an attribute or an item."""
    if isinstance(target, ast.Name):
        return [target.id]
    parts = [_plain_names(part) for part in getattr(target, "elts", ())]
    return [name for part in parts for name in part] if all(parts) else []


class _Reader:
    def __init__(self) -> None:
        self.exposed: set[str] = set()

    def block(self, block: Sequence[ast.stmt], assigned: set[str]) -> set[str]:
        """Gives the names that are surely assigned after it."""
        assigned = set(assigned)
        for node in block:
            if isinstance(node, ast.Assign):
                self._read(node.value, assigned)
                for target in node.targets:
                    self._bind(target, assigned)
            elif isinstance(node, (ast.If, ast.While)):
                self._read(node.test, assigned)
                body, orelse = self.block(node.body, assigned), self.block(node.orelse, assigned)
                assigned = body & orelse if isinstance(node, ast.If) else assigned
            elif isinstance(node, (ast.For, ast.AsyncFor)):
                self._read(node.iter, assigned)
                self.block(node.body, self._bind(node.target, set(assigned)))
                self.block(node.orelse, assigned)
            elif isinstance(node, ast.With):
                for item in node.items:
                    self._read(item.context_expr, assigned)
                    if item.optional_vars is not None:
                        self._bind(item.optional_vars, assigned)
                assigned = self.block(node.body, assigned)
            else:
                self._read(node, assigned)
        return assigned

    def _bind(self, target: ast.expr, assigned: set[str]) -> set[str]:
        if names := _plain_names(target):
            assigned.update(names)
        else:
            self._read(target, assigned)
        return assigned

    def _read(self, node: ast.stmt | ast.expr, assigned: set[str]) -> None:
        self.exposed |= variables_in(node) - assigned
