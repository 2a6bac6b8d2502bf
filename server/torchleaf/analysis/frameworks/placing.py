"""What the frameworks that choose the device do with models, loaders and batches."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import presume_move
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Device
from torchleaf.analysis.core.values import Instance, Unknown, Value
from torchleaf.analysis.presume import names
from torchleaf.analysis.presume.models import as_module
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.data import LOADER, SENT_TO
from torchleaf.analysis.pytorch.modules import move_module
from torchleaf.analysis.pytorch.moves import Destination
from torchleaf.source.syntax import last_name


def chosen_device(owner: Unknown, name: str) -> Device:
    """It is a GPU wherever there is one."""
    symbol = owner.part("device")
    symbol.name = name
    return Device(None, symbol=symbol)


def place_model(m: Machine, model: Value, device: Device | None) -> None:
    """The device is None if it is not known. The framework may also cast, for mixed precision."""

    def place(option: Value) -> None:
        if isinstance(option, Instance) and option.is_module:
            move_module(m, option, Destination(True, device, casts=True))
        elif isinstance(option, Unknown) and not option.kind and not option.dotted:
            target = device or Device(None, symbol=m.unknown())
            presume_move.run(Call(m, [as_module(option), target], name="to"))

    m.split(model, place)


def is_model(m: Machine, value: Value, position: int) -> bool:
    """For an argument of the current call. One that is not known goes by its use or its name."""
    if not isinstance(value, Unknown):
        return isinstance(value, Instance) and value.is_module
    given = m.node.args[position:] if isinstance(m.node, ast.Call) else []
    name = last_name(given[0]) if given and isinstance(given[0], ast.Name | ast.Attribute) else ""
    is_named = names.MODEL.search(name) and not names.NO_MODEL.search(name)
    return value.role == "module" or bool(is_named and "opt" not in name and "sched" not in name)


def placed_loader(m: Machine, loader: Value, device: Device | None) -> Value:
    """A new loader, whose batches come on the device. Anything else is given back."""
    sent_to = device or m.unknown()
    if isinstance(loader, Instance) and loader.cls.derives(LOADER):
        copy = Instance(m.birth, loader.cls, loader.place)
        copy.slots.update({**loader.slots, SENT_TO: sent_to})
        return copy
    if not isinstance(loader, Unknown) or loader.kind:
        return loader
    escape(m, [loader])
    symbol = m.unknown()
    symbol.why, symbol.derived[SENT_TO] = loader.why, sent_to
    return symbol


def gathered(call: Call, helper: Instance) -> Value:
    """One process gets its own tensor back, and several get a new one that has no graph."""
    expose(call)
    return call.m.unknown()
