"""The built-in layers and losses."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, any_of, combine, leaves
from torchleaf.analysis.core.escape import BUFFER, TRAINING
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import FACTS, WRITTEN, Device, Facts, Mark, Modes, Step, Tensor
from torchleaf.analysis.core.values import (
    NONE,
    OPEN,
    TRUE,
    Class,
    Const,
    Instance,
    Items,
    Native,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import described
from torchleaf.analysis.pytorch.devices import as_device, as_dtype, settled
from torchleaf.analysis.pytorch.module_calls import foreign_forward
from torchleaf.analysis.pytorch.modules import LAYER, PARAMETER, initialise
from torchleaf.analysis.pytorch.operations import realise
from torchleaf.operators import layers
from torchleaf.operators.outcome import Constant, Layer, Member


def layer_class(name: str, module: Class) -> Class:
    cls = Class(0, name, module.lineage)
    for method, run in (("__init__", _build), ("forward", _forward), ("__getattr__", _setting)):
        cls.slots[method] = Native(name, run, binds=True)
    return cls


def _build(call: Call) -> Value:
    m, module, given = call.m, call.arg(0), call.rest()
    if not isinstance(module, Instance):
        return NONE
    initialise(call, module)
    layer = layers.build(call.name, *described(given))
    if call.more_args or call.more_keywords or {"_weight", "_freeze"} & call.keywords.keys():
        layer = Layer(call.name, (), False, ())
    m.write(module, LAYER, layer)
    if not layer.complete:
        m.write(module, OPEN, TRUE)
    if layer.members:
        step = m.step(call.short_name, "parameter")
        trees = [m.modes, *(call.keywords.get(name, NONE) for name in ("device", "dtype"))]
        base = combine(lambda *each: _base(m, step, *each), trees, m.path)
        for member in layer.members:
            m.write(module, (PARAMETER if member.is_parameter else BUFFER) + member.name, TRUE)
            m.write(module, member.name, _member(given, module, member, base))
    return NONE


def _base(m: Machine, step: Step, modes: Modes, device: Value, dtype: Value) -> Tree[Facts]:
    def facts(where: Device | None) -> Facts:
        return Facts(
            leaf=True,
            retains=False,
            device=settled(m, where, modes),
            dtype=modes.dtype if dtype == NONE else as_dtype(dtype),
            contiguous=True,
            step=step,
            placed=step.place,
        )

    where = modes.device if device == NONE else as_device(m, device)
    base: Tree[Facts] = combine(facts, [where], m.path)
    return base


def _member(call: Call, module: Instance, member: Member, base: Tree[Facts]) -> Value:
    m = call.m
    if member.given is not None:
        key = member.given
        return (call.given(key) if isinstance(key, int) else call.given(None, key)) or NONE
    if member.present is False:
        return NONE
    tensor = m.blank_tensor()
    m.note_made(tensor)
    tensor.adopted, tensor.layer, tensor.parent = True, module, (module, member.name)

    def facts(facts: Facts) -> Facts:
        return facts._replace(
            tensor=tensor,
            requires_grad=member.is_parameter,
            parameter=member.is_parameter,
            dtype=facts.dtype if member.dtype == "default" else member.dtype,
            rank=member.rank,
            flagged=facts.placed if member.is_parameter else None,
        )

    tensor.slots[FACTS] = m.lift(facts, base)
    value: Value = tensor if member.present else any_of([tensor, NONE])
    return value


def _forward(call: Call) -> Value:
    m, module, given = call.m, call.arg(0), call.rest()
    layer = module.slots.get(LAYER) if isinstance(module, Instance) else None
    if not isinstance(module, Instance) or not isinstance(layer, Layer) or given.more_args:
        return foreign_forward(call)
    if given.args and all(map(kind_of, leaves(given.args[0]))):
        return m.unknown()  # Such as a total that no pass of a loop has added to.
    members = {member.name: m.read(module, member.name) for member in layer.members}
    tensors = [value for value in members.values() if value != NONE]
    if not layer.complete:
        tensors.append(m.unknown())
    dtype = common(facts_of(m, tensors[0])).dtype if tensors else None
    training = known_truth(m, m.get(module, TRAINING))
    own_dtype = dtype if isinstance(dtype, str) else None
    outcome = layers.forward(layer, *described(given), training, own_dtype, m.common_modes.dtype)
    if outcome is None or any(
        name in module.stored for name, _ in layer.settings if name not in members
    ):
        return foreign_forward(call)

    def own(saved: bool) -> Value:
        weights = [value for name, value in members.items() if "weight" in name]
        return Tuple(Items.of(weights if saved else tensors))

    result = realise(given, outcome, call.short_name, (), layer.settings, own)
    if outcome.in_place and isinstance(result, Tensor):
        # The edit that cures an overwrite is to the layer's `inplace=True`.
        m.write(result.memory or result, WRITTEN, Mark(module.place, m.time))
    return result


def _setting(call: Call) -> Value:
    """An attribute such as `in_features`, or an inner layer."""
    module, name = call.arg(0), call.arg(1)
    if not (
        isinstance(module, Instance) and isinstance(name, Const) and isinstance(name.value, str)
    ):
        return call.m.unknown()
    layer = module.slots.get(LAYER)
    settings = dict(layer.settings) if isinstance(layer, Layer) else {}
    part: Unknown = module.unbound.part(name.value)
    if name.value in settings and name.value not in ("weight", "bias"):
        value = settings[name.value]
        part.kind = "plain" if isinstance(value, Constant) or "layer" not in name.value else None
    return part
