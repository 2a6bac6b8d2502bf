"""Which imported names new code can use at a place, and importing torch if none will do."""

from __future__ import annotations

import ast
from functools import cached_property

from torchleaf.analysis.core.places import Node
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of, per_node
from torchleaf.source.syntax import IMPORTS, blocks_of, start_of
from torchleaf.source.text import Edit, Source


class Imports:
    def __init__(self, source: Source, node: Node) -> None:
        self.source = source
        self.node = node
        self._index = index_of(source)
        self._around = [node, *self._index.ancestors(node)]
        self._statement = next(outer for outer in self._around if isinstance(outer, ast.stmt))

    def name_of(self, module: str) -> str | None:
        """A name that surely means the module here."""
        for node in self._ran:
            for name, meaning in _meanings(node):
                if meaning == module and self._means_only(name, module):
                    return name
        return None

    def is_free(self, module: str) -> bool:
        """Whether an import at the top of the file would give the name its meaning here."""
        is_global = self._index.scope_of(self._statement, module) is None
        return is_global and self._means_only(module, module)

    @cached_property
    def first_of_torch(self) -> ast.stmt | None:
        """The import at the top level that loads torch before this place."""
        above = (node for node in self.source.parsed.tree.body if node.lineno < self.node.lineno)
        imports = (node for node in above if isinstance(node, IMPORTS))
        return next((node for node in imports if "torch" in effects_of(node).words), None)

    @cached_property
    def _ran(self) -> list[ast.stmt]:
        """The imports before this place that no condition, such as `TYPE_CHECKING`, keeps out."""
        owners = filter(_has_names_to_share, (self.source.parsed.tree, *reversed(self._around)))
        return [
            node
            for owner in owners
            for block, imports in _imports_by_block(owner)
            if not block.isdisjoint(self._around)
            for node in imports
            if start_of(node) <= start_of(self.node)
        ]

    def _means_only(self, name: str, module: str) -> bool:
        index = self._index
        scope = index.scope_of(self._statement, name)
        binders = index.binders(scope, name)
        if scope is not None and set(binders).isdisjoint(self._ran):
            return False
        return all(
            (name, module) in _meanings(node)
            or any(isinstance(outer, ast.ExceptHandler) for outer in index.ancestors(node))
            for node in binders
        )

    def add(self, module: str) -> Edit:
        body = self.source.parsed.tree.body
        code = [
            node
            for node in body
            if getattr(node, "module", None) != "__future__"
            and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        ]
        first = self.first_of_torch or code[0]
        line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
        start = self.source.line_starts[line - 1]
        return Edit(start, start, f"import {module}" + self.source.newline)


def _has_names_to_share(owner: ast.AST) -> bool:
    return isinstance(owner, ast.Module | ast.stmt) and not isinstance(owner, ast.ClassDef)


def _meanings(node: ast.stmt) -> list[tuple[str, str]]:
    """Each name that an absolute import binds, and the full name of what it then means."""
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [(one.asname or one.name, f"{node.module}.{one.name}") for one in node.names]
    return [
        (one.asname, one.name) if one.asname else (top := one.name.partition(".")[0], top)
        for one in (node.names if isinstance(node, ast.Import) else ())
    ]


@per_node
def _imports_by_block(owner: ast.AST) -> list[tuple[set[ast.stmt], list[ast.stmt]]]:
    found: list[tuple[set[ast.stmt], list[ast.stmt]]] = []
    for block in blocks_of(owner):
        # If a `try` around an import of torch has failed, no tensor gets here.
        lines = (n for line in block for n in (line.body if type(line) is ast.Try else [line]))
        found.append((set(block), [node for node in lines if isinstance(node, IMPORTS)]))
    return found
