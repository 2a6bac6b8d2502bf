"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

from typing import Any

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.events import DeepCopied
from torchleaf.analysis.core.facts import common, facts_of, grad_of, is_tensor, new_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import GRAD, UNKNOWN_GRAD, Facts, Grad, Modes, Tensor
from torchleaf.analysis.core.values import (
    Bound,
    Dict,
    Instance,
    Items,
    List,
    Obj,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.classes import find
from torchleaf.analysis.python.functions import unfollowed

_OWN_WAYS = ("__copy__", "__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")


def _blank(m: Machine, value: Value) -> Obj | None:
    """An empty object of the same kind, if it is copied slot by slot."""
    if isinstance(value, List):
        return List(m.birth, value.items)
    if isinstance(value, Dict):
        return value.empty_copy(m.birth)
    if isinstance(value, Instance) and not any(find(m, value.cls.lineage, n) for n in _OWN_WAYS):
        copy = Instance(m.birth, value.cls, value.place)
        copy.stored = dict(value.stored)
        copy.builder, copy.copied = m.frame.building(), True
        return copy
    return None


def _copied_tensor(m: Machine, tensor: Tensor, keeps_grad: bool) -> Tensor:
    step = m.step("deepcopy", "factory")

    def make(copy: Tensor, old: Facts, modes: Modes) -> Facts:
        facts = old._replace(tensor=copy, leaf=True, retains=False, step=step, cut=None)
        if keeps_grad or old.inference is None:
            facts = facts._replace(inference=modes.inferring)
        return facts._replace(gpu_only=False)

    facts = facts_of(m, tensor)
    copy = new_tensor(m, make, facts, m.modes)
    copy.model = tensor.model
    grads = leaves(grad_of(m, common(facts)))
    if keeps_grad and not all(grad.is_none for grad in grads) and not common(facts).parameter:
        states = {(grad.state, grad.value, grad.has_graph) for grad in grads}
        is_sure = states == {("filled", None, False)} and common(facts).parameter is False
        copy.slots[GRAD] = Grad("filled", m.here, m.time) if is_sure else UNKNOWN_GRAD
    return copy


@native("copy.copy")
def _copy(call: Call) -> Value:
    m = call.m

    def shallow(value: Value) -> Value:
        if isinstance(value, Tensor):
            return _copied_tensor(m, value, keeps_grad=False)
        if (copy := _blank(m, value)) is not None and isinstance(value, Obj):
            copy.slots.update(value.slots)
            return copy
        return unfollowed(value, Call(m)) if isinstance(value, (Instance, Unknown)) else value

    result: Value = m.split(call.arg(0), shallow)
    return result


@native("copy.deepcopy")
def _deepcopy(call: Call) -> Value:
    m = call.m
    copies: dict[Value, Value] = {}
    event = DeepCopied(m.here, [], is_tensor(call.arg(0)))

    def deep(value: Any, seen_as: Any = None) -> Any:
        m.budget -= 1
        if isinstance(value, Choice):
            if all(isinstance(option, Tensor) for option in leaves(value)):
                event.tensors.append(m.snapshot(facts_of(m, value)))
            return m.lift(lambda option: deep(option, value), value)
        if isinstance(value, Items):
            return value.each(deep)
        if isinstance(value, Tuple):
            return Tuple(deep(value.items), value.fields)
        if isinstance(value, Bound):
            return Bound(value.function, deep(value.receiver))
        if not isinstance(value, (Tensor, List, Dict, Instance, Unknown)):
            return value
        if value not in copies:
            if isinstance(value, Tensor) and seen_as is None:
                event.tensors.append(m.snapshot(facts_of(m, value)))
            fill(value)
        return copies[value]

    def fill(value: Obj) -> None:
        if isinstance(value, Tensor):
            copies[value] = _copied_tensor(m, value, keeps_grad=True)
        elif isinstance(value, Unknown):
            copies[value] = value if value.kind or value.dotted else m.unknown()
        elif m.budget > 0 and (copy := _blank(m, value)) is not None:
            copies[value] = copy
            copy.slots = {key: deep(item) for key, item in list(value.slots.items())}
        else:
            copies[value] = m.unknown()

    result: Value = deep(call.arg(0))
    for old, new in copies.items():
        if isinstance(old, Tensor | Instance) and isinstance(new, Tensor | Instance):
            new.sampled = old.sampled
            m.note_made(new)
        if isinstance(old, Tensor | Instance) and isinstance(new, Tensor | Instance) and old.parent:
            holder = copies.get(old.parent[0])
            new.parent = (holder, old.parent[1]) if isinstance(holder, Instance) else None
    m.record(event)
    return result
