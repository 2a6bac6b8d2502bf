"""Names and imports. Of another file, only the statements behind a name that is used are run."""

from __future__ import annotations

import ast
import builtins

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Choice, prune
from torchleaf.analysis.core.dispatch import expression, getter, package_value, setter, statement
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.escape import DEFAULTS, Reach, escape
from torchleaf.analysis.core.facts import may_be_tensor
from torchleaf.analysis.core.machine import Frame, Machine
from torchleaf.analysis.core.places import Site
from torchleaf.analysis.core.tensors import MODES, Modes
from torchleaf.analysis.core.values import (
    Const,
    Dict,
    Instance,
    List,
    Module,
    Scope,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.assignments import bind
from torchleaf.analysis.python.packages import package_name, root_of
from torchleaf.analysis.resolver import ProjectModule
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.text import Source

_BUILTINS = frozenset(vars(builtins))


class Imported(Value):
    """A name from another file, which is looked up when it is first used."""

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name


_INDIRECT = frozenset({Choice, Imported})


@expression(ast.Name)
def _name(m: Machine, node: ast.Name) -> Value:
    scope = m.frame.scope
    value: Value | None = scope.slots.get(node.id)
    if scope.parent is None or type(value) in _INDIRECT:
        return _lookup(m, scope, node.id)
    return value or _lookup(m, scope, node.id)


@getter(Scope)
def _lookup(m: Machine, scope: Scope, name: str) -> Value:
    module = scope.module
    while scope.parent is not None and name not in scope.slots:
        scope = scope.parent
    value: Value | None = scope.slots.get(name)
    if scope is module and (value is None or module.on_demand):
        value = _global(m, module, name)
    if value is None:
        return _undefined(m, module, name)
    if type(value) is Choice:
        either: Value = prune(value, m.path)
        if Imported in map(type, value.leaves):
            either = m.lift(lambda option: _resolved(m, option), either)
        return either
    return _resolved(m, value) if type(value) is Imported else value


def _resolved(m: Machine, value: Value) -> Value:
    if not isinstance(value, Imported):
        return value
    if value in m.resolving or len(m.resolving) > limits.DEEPEST_IMPORT:
        return _submodule(m, value.module, value.name) or value.module.unbound.part(value.name)
    m.resolving.append(value)
    found = _module_member(m, value.module, value.name)
    m.resolving.pop()
    return found


def _undefined(m: Machine, module: Module, name: str) -> Value:
    if name == "__name__":
        return Const("__main__" if module is m.main else module.key)
    if name in _BUILTINS:
        return package_name(m, f"builtins.{name}")
    if name == "torch" and module.stars:
        return package_name(m, name)
    return module.unbound.part(name)


def _global(m: Machine, module: Module, name: str) -> Value | None:
    if module.on_demand and name not in module.asked and module.source is not None:
        module.asked.add(name)
        _run_for(m, module, module.source, name)
    value: Value | None = module.slots.get(name)
    if value is None and module.on_demand and "*" not in module.asked and module.source:
        module.asked.add("*")
        _run_for(m, module, module.source, "*")
    if value is None and not name.startswith("_"):
        return next(
            filter(None, (_exported(m, value, name) for value in reversed(module.stars))), None
        )
    return value


def _exported(m: Machine, star: Value, name: str) -> Value | None:
    """What `from star import *` binds to the name, if anything."""
    if isinstance(star, Module):
        if star in m.resolving:
            return None
        m.resolving.append(star)
        value = _global(m, star, name)
        m.resolving.pop()
        return value
    dotted = star.dotted if isinstance(star, Unknown) else None
    if dotted and (has := package_value.get(f"{root_of(dotted)}.*")) and has(m, f"{dotted}.{name}"):
        return package_name(m, f"{dotted}.{name}")
    return None


def _run_for(m: Machine, module: Module, source: Source, name: str) -> None:
    nodes = [node for node in index_of(source).statements_for(name) if node not in module.ran]
    if not nodes or m.frame.depth > limits.DEEPEST_IMPORT:
        return
    module.ran.update(nodes)
    saved = m.entry, m.frame, m.node, m.budget, m.reached, m.general, m.gpu_branch
    site, depth = Site(source, None, m.here), m.frame.depth + 1
    # What another file does by itself is reported when that file is checked.
    m.budget, m.reached, m.general, m.gpu_branch = limits.IMPORT_STEPS, True, False, False
    m.entry = Entry("top level", notes=m.entry.notes, parked=limits.IMPORT_STEPS)
    with m.timeless():
        modes = m.world.slots[MODES]
        m.write(m.world, MODES, Modes())
        for node in nodes:
            m.frame, m.node = Frame(0, module, site), node
            m.frame.depth, m.dead = depth, False
            m.run([node])
        _allow_for_the_rest(m, module, source, name)
        m.write(m.world, MODES, modes)
    m.entry, m.frame, m.node, m.budget, m.reached, m.general, m.gpu_branch = saved


def _allow_for_the_rest(m: Machine, module: Module, source: Source, name: str) -> None:
    """The statements that were not run, and other importers, may change what the name holds."""
    value = module.slots.get(name)
    if isinstance(value, (List, Dict, Instance)):
        is_layer = isinstance(value, Instance) and value.is_module
        escape(m, [value], Reach.LATER if is_layer else Reach.FOREIGN)
    elif value is not None:
        escape(m, [value], Reach.FOREIGN if may_be_tensor(value) else Reach.LATER)
    if isinstance(value, (Instance, List, Dict, Tuple)) or (value and may_be_tensor(value)):
        m.unseen_backward = m.tick()
        if "retain_grad" in file_effects(source, "retain_grad").words:
            m.unseen_retain = m.time
    if name in file_effects(source, "global").outer:
        m.write(module, name, module.unbound.part(name))


def loaded(m: Machine, found: ProjectModule) -> Module:
    if found.source is m.source:
        return m.main
    module = m.modules.get(found.key)
    if module is None:
        module = m.modules[found.key] = Module(found.source, found.key, on_demand=True)
        if found.source and DEFAULTS & file_effects(found.source, *DEFAULTS).lasting_calls:
            m.switch(lambda modes: modes._replace(device=None, legacy_device=None, dtype=None))
    return module


def _submodule(m: Machine, module: Module, name: str) -> Module | None:
    found = m.resolver.submodule(ProjectModule(module.key, module.source), name)
    return loaded(m, found) if found else None


@getter(Module)
def _module_member(m: Machine, module: Module, name: str) -> Value:
    value = _global(m, module, name) or _submodule(m, module, name) or module.unbound.part(name)
    found: Value = m.lift(lambda option: _resolved(m, option), value)
    return found


@setter(Module)
def _set_module_member(m: Machine, module: Module, name: str, value: Value) -> None:
    _global(m, module, name)
    m.write(module, name, value)


def _import(m: Machine, name: str, level: int) -> Value:
    found = m.resolver.module(m.frame.site.source, name, level)
    if found is not None:
        return loaded(m, found)
    return m.unknown() if level else package_name(m, name)


@statement(ast.Import)
def _import_module(m: Machine, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else root_of(alias.name)
        bind(m, alias.asname or name, _import(m, name, 0))


@statement(ast.ImportFrom)
def _import_from(m: Machine, node: ast.ImportFrom) -> None:
    module = _import(m, node.module or "", node.level)
    for alias in node.names:
        if alias.name == "*":
            m.frame.scope.module.stars.append(module)
        elif isinstance(module, Module):
            bind(m, alias.asname or alias.name, Imported(module, alias.name))
        else:
            bind(m, alias.asname or alias.name, m.get(module, alias.name))
