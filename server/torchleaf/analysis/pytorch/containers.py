"""`Sequential`, `ModuleList`, `ModuleDict`, `ParameterList` and `ParameterDict`."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native, presume_layer
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import by_position
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    CHILDREN,
    ITEMS,
    NONE,
    Const,
    Dict,
    Instance,
    Items,
    List,
    Slice,
    Value,
)
from torchleaf.analysis.python.dicts import entries
from torchleaf.analysis.python.loops import loop
from torchleaf.analysis.pytorch.constructors import parameter
from torchleaf.analysis.pytorch.modules import Method, initialise, module_method
from torchleaf.analysis.pytorch.registry import adopt

SEQUENTIAL = "torch.nn.Sequential"
LISTS = (SEQUENTIAL, "torch.nn.ModuleList", "torch.nn.ParameterList")
DICTS = ("torch.nn.ModuleDict", "torch.nn.ParameterDict")


def _for_each(owners: tuple[str, ...], *names: str) -> Callable[[Method], Method]:
    def register(method: Method) -> Method:
        for owner in owners:
            module_method(*names, owner=owner)(method)
        return method

    return register


def _children(m: Machine, module: Instance) -> Value:
    held = module.slots.get(CHILDREN)
    return held if isinstance(held, (List, Dict)) else module.unbound.part("children")


def _register(m: Machine, module: Instance) -> None:
    """Takes in what has been put in the container. Plain tensors become Parameters."""
    held = _children(m, module)

    def taken(value: Value, key: object = None) -> Value:
        if isinstance(value, Tensor) and common(facts_of(m, value)).parameter is False:
            value = parameter(Call(m, [value]))
        adopt(m, value, module, str(key.value) if isinstance(key, Const) else None)
        if m.presumes and "Parameter" not in module.cls.name:
            presume_layer.run(m, module, value)
        return value

    if isinstance(held, List):
        m.write(held, ITEMS, held.unseen_items.each(taken))
    elif isinstance(held, Dict):
        for key, value in list(held.slots.items()):
            m.write(held, key, taken(value, key))


@_for_each(LISTS + DICTS, "__init__")
def _build(call: Call, module: Instance) -> Value:
    m, given = call.m, call.args[1:]
    initialise(call, module)
    first = given[0] if given else next(iter(call.keywords.values()), NONE)
    held: Value
    if call.name.startswith(DICTS):
        held = native["builtins.dict"](Call(m, [] if first == NONE else [first]))
    elif not call.name.startswith(SEQUENTIAL):
        held = m.new_list(Items.of(()) if first == NONE else m.items(first))
    elif isinstance(first, Dict):
        pairs = [m.items(entry).values for entry in entries(m, first).values]
        held = m.new_list(entries(m, first).each(lambda entry: m.get_item(entry, Const(1))))
        for name, layer in pairs:
            if isinstance(name, Const) and isinstance(name.value, str):
                m.write(module, name.value, layer)
                adopt(m, layer, module, name.value)
    else:
        more = Items.some(call.others or [m.unknown()]) if call.more_args else Items.of(())
        held = m.new_list(Items.of(given).then(more))
    m.write(module, CHILDREN, held)
    _register(m, module)
    return NONE


@_for_each(LISTS, "append", "extend", "insert", "pop", "__iadd__")
@_for_each(DICTS, "update", "pop", "get", "keys", "values", "items")
def _delegate(call: Call, module: Instance) -> Value:
    m, name = call.m, "extend" if call.short_name == "__iadd__" else call.short_name
    result = m.call(m.get(_children(m, module), name), call.rest())
    if name in ("append", "extend", "insert", "update"):
        _register(m, module)
        return module
    return result


@_for_each(LISTS + DICTS, "__setitem__")
def _set_item(call: Call, module: Instance) -> Value:
    call.m.set_item(_children(call.m, module), call.arg(1), call.arg(2))
    _register(call.m, module)
    return NONE


@_for_each(LISTS + DICTS, "__getitem__")
def _get_item(call: Call, module: Instance) -> Value:
    m, index = call.m, call.arg(1)
    item = m.get_item(_children(m, module), index)
    if not isinstance(index, Slice):
        return item
    part = Instance(m.birth, module.cls, m.here)
    initialise(call, part)
    part.slots[CHILDREN] = item
    return part


@_for_each(LISTS + DICTS, "__iter__")
def _iterate(call: Call, module: Instance) -> Value:
    return call.m.iterate(_children(call.m, module))


@_for_each(LISTS + DICTS, "__len__")
def _length(call: Call, module: Instance) -> Value:
    m, held = call.m, _children(call.m, module)
    items = by_position(m.items(held))
    return Const(len(items.values)) if items.exact else m.unknown("int")


@_for_each(LISTS + DICTS, "__getattr__")
def _by_name(call: Call, module: Instance) -> Value:
    m, name, held = call.m, call.arg(1), _children(call.m, module)
    if not isinstance(name, Const) or not isinstance(name.value, str):
        escape(m, [module])
        return m.unknown()
    if isinstance(held, Dict) and name in held.slots:
        return m.get_item(held, name)
    if isinstance(held, List) and name.value.isdigit():
        return m.get_item(held, Const(int(name.value)))
    return module.unbound.part(name.value)


@module_method("forward", owner=SEQUENTIAL)
def _forward(call: Call, module: Instance) -> Value:
    m, node = call.m, call.m.node
    current = m.new_list(Items.of([call.arg(1, "input")]))

    def through(layer: Value) -> None:
        m.node = node
        m.write(current, ITEMS, Items.of([m.apply(layer, current.items.values[0])]))

    loop(m, m.iterate(_children(m, module)), through)
    return current.items.values[0]
