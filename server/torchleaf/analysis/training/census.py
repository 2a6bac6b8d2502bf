"""A model's parameters at one moment, by the names that `named_parameters()` gives them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torchleaf.analysis.core.choices import Path, leaves, prune, routes
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import FACTS, Facts, Tensor
from torchleaf.analysis.core.values import CHILDREN, Dict, Instance, List, Unknown, Value
from torchleaf.analysis.frameworks.prebuilt import is_opened, weights_of
from torchleaf.analysis.pytorch.modules import LAYER, PARAMETER
from torchleaf.analysis.pytorch.registry import contents
from torchleaf.source.effects import effects_of


class Member(NamedTuple):
    name: str
    owner: Instance
    tensor: Tensor | None = None
    """None for a part that cannot be seen."""
    facts: Facts = Facts()
    given: Path = {}  # noqa: RUF012
    """The conditions under which it exists."""


class Census(NamedTuple):
    members: list[Member]
    modules: dict[Instance, str]
    """With what the names of their members start with."""


def census(
    m: Machine, root: Instance, made_on: Mapping[Value, Path], unseen_flags: set[bool | None]
) -> Census:
    """`unseen_flags` have been given to tensors that are not known, and may be its own."""
    budget, found = m.budget, contents(m, root)
    modules: dict[Instance, str] = {}
    for entry in found.modules:
        assert isinstance(entry.value, Instance)
        is_root = entry.value is root
        modules[entry.value] = "" if is_root else f"{modules[entry.owner]}{entry.key or '*'}."
    members = []
    for _, tensor, _, owner, key in found.parameters:
        assert isinstance(tensor, Tensor)
        ways = [way for way, value in routes(m.read(owner, key)) if value is tensor]
        given = {**made_on.get(tensor, {}), **(ways[0] if len(ways) == 1 else {})}
        facts = common(prune(tensor.slots[FACTS], {**m.path, **given}))
        is_exposed = is_opened(owner) if tensor is weights_of(owner) else tensor.escaped
        if is_exposed and unseen_flags - {facts.requires_grad}:
            facts = facts._replace(requires_grad=None)
        members.append(Member(modules[owner] + (key or "*"), owner, tensor, facts, given))
    for module, start in modules.items():
        names = _unseen_parts(module)
        members += [Member(start + name, module) for name in dict.fromkeys(names)]
    m.budget = budget
    return Census(members, modules)


def _unseen_parts(module: Instance) -> Iterator[str]:
    called = {name for cls in module.cls.lineage if cls.node for name in effects_of(cls.node).calls}
    layer = module.slots.get(LAYER)
    absent = {one.name for one in getattr(layer, "members", ()) if one.present is False}
    for name, stored in module.attributes():
        for value in leaves(stored):
            if isinstance(value, Unknown) and not value.kind and not value.dotted:
                if PARAMETER + name in module.slots:
                    yield from [] if name in absent else [name]
                elif value.role == "module" or name in called:
                    yield f"{name}.*"
            elif isinstance(value, Tensor) and common(value.slots[FACTS]).parameter is None:
                yield from [name] if value.parent else []
    if weights_of(module) is not None:
        return
    is_open = module.cls.partly_known or not getattr(layer, "complete", True)
    for held in leaves(module.slots.get(CHILDREN)):
        if isinstance(held, List | Dict):
            values = held.items.values if isinstance(held, List) else held.slots.values()
            is_open |= any(type(one) is Unknown for value in values for one in leaves(value))
    # A layer that it has made may be registered under a name that is not known.
    if is_open or any(layer.adopted and layer.parent is None for layer in module.made):
        yield "*"
