"""The states from which code that nothing calls is run."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.escape import DEFAULTS, Reach, escape, forget_name
from torchleaf.analysis.core.machine import Frame, Machine
from torchleaf.analysis.core.places import FunctionNode, Site
from torchleaf.analysis.core.tensors import Modes
from torchleaf.analysis.core.values import Class, Dict, Function, List, Module, Native, Scope
from torchleaf.analysis.presume.names import ABOUT_DEVICES
from torchleaf.analysis.python.imports import Imported
from torchleaf.analysis.results import Surroundings
from torchleaf.source.effects import effects_of
from torchleaf.source.index import imports_of, index_of, local_names, per_node
from torchleaf.source.syntax import FUNCTIONS, bound_names, start_of


def allow_for_any_time(m: Machine) -> None:
    """Code that nothing calls may run at any moment: no call order is invented."""
    tree, index, names = m.source.parsed.tree, index_of(m.source), m.main.slots
    effects = effects_of(tree)
    for name in [*effects.outer, *(name for name in index.rebound_names() if name in names)]:
        m.node = next(iter(index.statements_for(name)), m.node)
        forget_name(m, m.main, name, "may change", Reach.LATER)
    filled = [value for name, value in names.items() if name in effects.filled]
    escape(m, [value for value in filled if isinstance(value, (List, Dict))])
    escape(m, list(names.values()), Reach.LATER)
    if "retain_grad" in effects.words:
        m.unseen_retain = m.tick()
    # A switch in a plain statement of the top level has surely been made.
    inner = (node for node in tree.body if hasattr(node, "body"))
    switches = set().union(*(effects_of(node).lasting_calls for node in inner))

    def later(modes: Modes) -> Modes:
        if DEFAULTS & switches:
            modes = modes._replace(device=None, legacy_device=None, dtype=None)
        if "set_device" in switches:
            modes = modes._replace(gpu=m.unknown("int"))
        return modes._replace(recording=modes.recording or None, presumed="needed")

    m.switch(later)


def allow_for_any_mode(m: Machine, function: FunctionNode) -> None:
    """A caller may run it under `no_grad`, unless it always comes to a `backward`."""
    if not _always_trains(function.body if isinstance(function.body, list) else []):
        m.switch(lambda modes: modes._replace(presumed="typical"))


def _always_trains(block: list[ast.stmt]) -> bool:
    for node in block:
        if isinstance(node, ast.For | ast.While | ast.With) and _always_trains(node.body):
            return True
        if isinstance(node, ast.Expr | ast.Assign) and "backward" in effects_of(node).calls:
            return True
        if ast.Return in effects_of(node).kinds and not isinstance(node, FUNCTIONS):
            break
    return False


def start_blank(m: Machine, block: Sequence[ast.stmt], before: ast.stmt | None) -> None:
    """Sets the machine up for leftover statements. Of their names, only code is known.

    `before` is the statement before or around them.
    """
    index, first = index_of(m.source), block[0]
    around = list(index.around(first))
    functions = [node for node in around if isinstance(node, FUNCTIONS)]
    site = Site(m.source, functions[0] if functions else None)
    m.frame, m.node = Frame(m.birth, Scope(m.birth, m.main), site), first
    blank = {
        name: None
        for name in effects_of(ast.Module(list(block), [])).variables
        if any(name in local_names(function) for function in functions) or not _is_code(m, name)
    }
    for name in blank:
        m.frame.scope.slots[name] = m.unknown_for("leftover", name)
    units = [m.source.parsed.tree, *reversed(functions)]
    with m.unreached():
        for imports in map(_imports_by_name, units):
            m.run(sorted({node for name in blank for node in imports.get(name, ())}, key=start_of))

    known = m.coverage.get(("ran", before), Surroundings()) if before else Surroundings()
    m.handled = known.handled
    if not known.records:
        m.switch(lambda modes: modes._replace(recording=None, inference=None))
    if not known.has_defaults:
        m.switch(
            lambda old: old._replace(device=None, legacy_device=None, dtype=None, autocast=None)
        )
    tests = [
        getattr(node, "test", None) or getattr(node, "subject", None) for node in (before, *around)
    ]
    words = (word for test in tests if test for word in effects_of(test).words)
    m.entry.is_guarded = any(map(ABOUT_DEVICES.search, words))


@per_node
def _imports_by_name(unit: ast.AST) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for node in imports_of(unit):
        for name in bound_names(node):
            found.setdefault(name, []).append(node)
    return found


def _is_code(m: Machine, name: str) -> bool:
    """Whether a global is a function, a class or a module, which no path can be wrong about."""
    if name not in m.main.slots:
        return name not in local_names(m.source.parsed.tree)  # Such as a built-in.
    return all(
        isinstance(value, (Function, Class, Module, Imported, Native))
        or getattr(value, "dotted", None)
        for value in leaves(m.main.slots[name])
    )
