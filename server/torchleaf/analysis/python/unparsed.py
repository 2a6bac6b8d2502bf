"""What text that is not Python may have done: a line with a mistake, or one of IPython's magics."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.dispatch import statement
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.python.assignments import bind
from torchleaf.analysis.python.blocks import forget
from torchleaf.analysis.python.imports import Imported, loaded
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of, local_names
from torchleaf.source.parsing import Skipped
from torchleaf.source.syntax import DEFINITIONS, IMPORTS
from torchleaf.source.text import Source


@statement(Skipped)
def _unparsed(m: Machine, node: Skipped) -> None:
    m.node = node
    source = m.frame.site.source
    if node.script:
        name = node.script.lstrip(".")
        found = m.resolver.module(source, name, len(node.script) - len(name))
        if found and found.source and "*" not in local_names(found.source.parsed.tree):
            module, tree = loaded(m, found), found.source.parsed.tree
            names = sorted(local_names(tree) | effects_of(tree).outer.keys())
            fixed = [name for name in names if _is_bound_by(found.source, name, DEFINITIONS)]
            forget(m, [], [name for name in names if name not in fixed])
            for name in fixed:
                bind(m, name, Imported(module, name))
            return
    binds = sorted(node.binds)
    if node.binds_anything:
        # No script gives another meaning to `torch` or `nn`.
        names = [str(name) for name in m.frame.scope.slots]
        binds += [name for name in names if not (node.magic and _is_bound_by(source, name))]
    if binds or node.mentions or not node.magic:
        forget(m, sorted(node.mentions), binds)


def _is_bound_by(source: Source, name: str, others: tuple[type[ast.stmt], ...] = ()) -> bool:
    """Whether only imports, and these other kinds of statement, bind a global."""
    binders = index_of(source).binders(None, name)
    return bool(binders) and all(isinstance(node, IMPORTS + others) for node in binders)
