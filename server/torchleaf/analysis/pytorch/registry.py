"""What a module has registered: its parameters, buffers and submodules."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torchleaf.analysis.core.choices import leaves, prune
from torchleaf.analysis.core.escape import BUFFER, is_registered
from torchleaf.analysis.core.facts import facts_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    CHILDREN,
    OPEN,
    Const,
    Dict,
    Instance,
    List,
    Unknown,
    Value,
)


class Entry(NamedTuple):
    name: str | None
    """The dotted path from the root, if it is known."""
    value: Tensor | Instance
    sure: bool
    owner: Instance
    key: str | None
    """Its attribute name in its owner."""


@dataclass
class Contents:
    modules: list[Entry] = field(default_factory=list)
    parameters: list[Entry] = field(default_factory=list)
    buffers: list[Entry] = field(default_factory=list)
    complete: bool = True


def contents(m: Machine, root: Instance, deep: bool = True) -> Contents:
    """In the order of `named_parameters()`. Unless `deep`, submodules are not entered."""
    found = Contents()
    seen: set[Value] = {root}
    pending = [Entry("", root, True, root, None)]
    while pending:
        entry = pending.pop()
        found.modules.append(entry)
        if deep or entry.value is root:
            pending += reversed(_enter(m, entry, found, seen))
    return found


def _enter(m: Machine, entry: Entry, found: Contents, seen: set[Value]) -> list[Entry]:
    module = entry.value
    assert isinstance(module, Instance)
    m.budget -= 1
    if OPEN in module.slots:
        found.complete = False
    children = []
    for key, stored, present in _members(module, found):
        options = leaves(prune(stored, m.path))
        name = None if entry.name is None or key is None else f"{entry.name}.{key}".lstrip(".")
        for value in options:
            if isinstance(value, Unknown) and value.kind is None:
                found.complete = False
            if not isinstance(value, (Tensor, Instance)) or value in seen:
                continue
            child = Entry(name, value, entry.sure and present and len(options) == 1, module, key)
            if isinstance(value, Instance):
                found.complete &= value.is_module or not value.cls.partly_known
                if value.is_module:
                    children.append(child)
            elif f"{BUFFER}{key}" in module.slots and not is_registered(module, "", value):
                found.buffers.append(child)
            elif is_registered(module, "", value):
                found.parameters.append(child)
            else:
                found.complete &= all(f.parameter is False for f in leaves(facts_of(m, value)))
                continue
            seen.add(value)
    return children


def _members(module: Instance, found: Contents) -> list[tuple[str | None, Value, bool]]:
    members: list[tuple[str | None, Value, bool]] = [
        (name, value, True) for name, value in module.attributes()
    ]
    held = module.slots.get(CHILDREN)
    if isinstance(held, List):
        items = held.items
        found.complete &= items.exact
        first = next((n for n, one in enumerate(items.values) if _starts_stack(one, module)), None)
        members += [
            (_index(n, first) if n < items.sure else None, value, n < items.sure)
            for n, value in enumerate(items.values)
        ]
    elif isinstance(held, Dict):
        for key, value in held.slots.items():
            is_named = isinstance(key, Const)
            found.complete &= is_named
            members.append((str(key.value) if isinstance(key, Const) else None, value, is_named))
    return members


def _starts_stack(value: Value, holder: Instance) -> bool:
    """A list inside a sample has its own, known length, unless a loop of its own has filled it."""
    return any(getattr(option, "sampled", 0) > holder.sampled for option in leaves(value))


def _index(position: int, first_sample: int | None) -> str:
    return str(position) if first_sample is None or position < first_sample else "*"


def adopt(m: Machine, value: Value, parent: Instance, name: str | None) -> None:
    for option in leaves(value):
        if isinstance(option, (Tensor, Instance)):
            m.note("adopted", option)
            if option.parent is None and option not in lineage(parent):
                option.parent = parent, name


def lineage(member: Tensor | Instance) -> list[Instance]:
    """The modules that hold it, innermost first. A module itself comes before them."""
    found = [member] if isinstance(member, Instance) else []
    while member.parent is not None:
        member = member.parent[0]
        found.append(member)
    return found
