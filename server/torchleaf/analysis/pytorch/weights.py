"""A module's weights in other forms: `state_dict()`, and the old `weight_norm`."""

from __future__ import annotations

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.events import WeightsShared
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import NONE, OPEN, TRUE, Const, Dict, Instance, Native, Value
from torchleaf.analysis.pytorch.constructors import parameter
from torchleaf.analysis.pytorch.flags import detach
from torchleaf.analysis.pytorch.modules import LAYER, module_method
from torchleaf.analysis.pytorch.operations import operator
from torchleaf.analysis.pytorch.registry import Contents, contents


def note_shared(m: Machine, place: Place, module: Instance, found: Contents) -> None:
    tensors = [entry.value for entry in found.parameters if isinstance(entry.value, Tensor)]
    m.record(WeightsShared(place, module, tensors))


@module_method("state_dict")
def _state_dict(call: Call, module: Instance) -> Value:
    """Its values are detached. Buffers, and shared tensors' other names, are left unknown."""
    m, found = call.m, contents(call.m, module)
    call.m.note("listed", module)
    note_shared(m, m.here, module, found)
    owners = [entry.value for entry in found.modules if isinstance(entry.value, Instance)]
    is_plain = not any(
        "state_dict" in cls.slots for module in owners[1:] for cls in module.cls.lineage
    )
    if len(call.values()) > 1 or call.more_keywords or not is_plain or not found.complete:
        return m.unknown()
    entries = Dict(m.birth)
    for entry in [] if found.buffers else found.parameters[: limits.MOST_DESCRIBED]:
        if entry.name is not None and entry.sure:
            entries.slots[Const(entry.name)] = detach(Call(m, [entry.value]))
    entries.slots[OPEN] = TRUE
    return entries


@native("torch.nn.utils.weight_norm")
def _weight_norm(call: Call) -> Value:
    """It leaves `weight` a plain tensor that is computed now, and again before each `forward`."""
    m, module = call.m, call.arg(0, "module")
    is_layer = isinstance(module, Instance) and LAYER in module.slots
    weight = m.get(module, "weight") if is_layer and call.given(1, "name") is None else None
    data = detach(Call(m, [weight])) if isinstance(weight, Tensor) else None
    escape(m, [module], Reach.ANYTHING)
    if data is None or not isinstance(module, Instance) or not common(facts_of(m, data)).dtype:
        return module

    def forget(hook: Call) -> Value:
        if isinstance(layer := hook.arg(0), Instance):  # It may be a copy of this one.
            m.write(layer, "weight", m.unknown())
        return NONE

    direction = parameter(Call(m, [data]))
    m.write(module, "weight_v", direction)
    m.write(module, "weight", operator(m, "Tensor.__mul__", direction, Const(1.0)))
    m.apply(m.get(module, "register_forward_pre_hook"), Native("weight_norm", forget))
    return module
