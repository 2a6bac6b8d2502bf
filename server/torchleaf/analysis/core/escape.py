"""What becomes unknown when values reach code that is not followed."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.facts import presumed_device, update, update_all, vague_tensor
from torchleaf.analysis.core.tensors import FACTS, Device, Facts, Presumed, Tensor, weakest
from torchleaf.analysis.core.unknowns import Reason, Why
from torchleaf.analysis.core.updates import Leaked
from torchleaf.analysis.core.values import (
    CHILDREN,
    ITEMS,
    MISSING,
    OPEN,
    TRUE,
    Bound,
    Const,
    Context,
    Descriptor,
    Dict,
    Function,
    Instance,
    Items,
    List,
    Native,
    Obj,
    Scope,
    Stream,
    Super,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.source.effects import Effects, effects_of
from torchleaf.source.index import changed_attributes
from torchleaf.source.syntax import last_name

if TYPE_CHECKING:
    from torchleaf.analysis.core.machine import Machine


TRAINING, DEVICE, BUFFER = "training", "<device>", "<buffer>"
_SWITCHED = {
    "set_grad_enabled": ("recording",),
    "set_default_dtype": ("dtype",),
    "set_default_device": ("device",),
    "set_default_tensor_type": ("device", "legacy_device", "dtype"),
    "set_device": ("gpu",),
}
DEFAULTS = {name for name in _SWITCHED if name.startswith("set_default")}

_ADOPTS = re.compile(
    r"^[A-Z]|(?i:opt|param|regist|add|append|wrap|group|prepar|train|fit|set|build)"
)
_REGISTERS = frozenset(
    "parameters named_parameters add_module register_module register_parameter setattr __setattr__ "
    "__dict__ _modules _parameters ModuleList ModuleDict ParameterList ParameterDict Sequential "
    "optim".split()
)
FREEZES = re.compile(r"(?i)fr(ee|o)z|grad|requir|fix|lock|toggle|peft|lora|quantiz|inference")

_HELD: dict[type, Callable[[Any], Iterable[Any]]] = {
    Choice: lambda value: value.leaves,
    Tuple: lambda value: value.items.values,
    Items: lambda value: value.values,
    Bound: lambda value: (value.function, value.receiver),
    Native: lambda value: value.holds,
    Stream: lambda value: value.holds,
    Descriptor: lambda value: (value.function,),
    Super: lambda value: (value.receiver,),
}


class Reach(IntEnum):
    """How much the unseen code may have done."""

    LATER = 0
    """Time passes before a call that we do not see: modules move, and methods run."""
    FOREIGN = 1
    """Other people's code may also flip flags and fill containers."""
    PROJECT = 2
    """The project's own code may also set any attribute, and compute on a tensor in place."""
    ANYTHING = 3
    """It may even move a tensor through `.data`, or detach it in place."""


def escape(
    m: Machine, values: Iterable[Value], reach: Reach = Reach.FOREIGN, why: Why | None = None
) -> None:
    """`why` is given for a call. Its name says whether it could be the cure for a finding."""
    if pending := [value for value in values if not _is_bare(value)]:
        _Escape(m, reach, pending, why).finish()


def note_leak(m: Machine, values: Collection[Value]) -> None:
    tensors: list[Facts] = []
    objects: list[Instance] = []
    for value in values:
        if isinstance(value, Tensor):
            tensors += [one for one in leaves(value.slots[FACTS]) if one.requires_grad is not False]
        elif isinstance(value, Instance) and not value.is_module:
            objects.append(value)
    if m.presumes and (tensors or objects):
        m.record(Leaked(m.here, tensors, objects))


@lru_cache(maxsize=4096)
def _hints_of(name: str) -> tuple[bool, bool]:
    """Whether a function's name suggests that it adopts, and that it freezes, what it is given."""
    return bool(_ADOPTS.search(name)), bool(FREEZES.search(name))


def _may_register(m: Machine) -> bool:
    """Whether the running code could register or optimise what the analysis loses sight of."""
    function = m.frame.site.function
    return function is None or not _REGISTERS.isdisjoint(effects_of(function).words)


def _is_bare(value: Value) -> bool:
    """Whether it holds nothing that could change, as most arguments do."""
    if type(value) is Unknown:
        return value.shadow is None and not value.slots
    return type(value) is Const


def forget_name(
    m: Machine, scope: Scope, name: str, reason: Reason, reach: Reach = Reach.FOREIGN
) -> None:
    """Makes a name unknown."""
    symbol = m.unknown_for(reason, name)
    old = scope.slots.get(name)
    m.write(scope, name, symbol)
    if old is not None:
        escape(m, [old], reach)


def forget_modes(m: Machine) -> None:
    """A grad mode has been entered, and it is not known when it is left."""
    m.switch(lambda modes: modes._replace(recording=None, inference=None, autocast=None))


def forget_switches(m: Machine, effects: Effects) -> None:
    """Code with these effects was not followed, and may have left torch's modes changed."""
    switched = [fields for name, fields in _SWITCHED.items() if name in effects.lasting_calls]
    if vague := dict[str, Any].fromkeys(field for fields in switched for field in fields):
        m.switch(lambda modes: modes._replace(**vague))


def holder(scope: Scope | None, name: str) -> Scope | None:
    while scope is not None and name not in scope.slots:
        scope = scope.parent
    return scope


class _Escape:
    def __init__(self, m: Machine, reach: Reach, values: list[Value], why: Why | None) -> None:
        self.m = m
        self.why = why
        self.reach = reach
        self.pending: list[Any] = values
        self.seen: dict[Value, None] = {}
        self.devices: dict[bool, Device] = {}
        self.touched: list[Tensor] = []
        call = why.place.node if why else None
        name = last_name(call.func) if isinstance(call, ast.Call) else ""
        adopts, freezes = _hints_of(name)
        self.may_adopt = bool(reach) and (adopts if name else _may_register(m))
        is_telling = (name and m.presumes) or m.is_survey
        self.may_freeze = not is_telling or freezes

    def finish(self) -> None:
        looked_at, pending, seen = 0, self.pending, self.seen
        while pending:
            value = pending.pop()
            looked_at += 1
            kind = type(value)
            if kind is Const or (kind is Unknown and value.shadow is None and not value.slots):
                continue  # As `_is_bare`, without a call for each of a model's settings.
            if isinstance(value, Obj):
                if value not in seen:
                    seen[value] = None
                    self.visit(value)
            elif (held := _HELD.get(kind)) is not None:
                pending += held(value)
            elif kind is Context and self.reach:
                forget_modes(self.m)
        self.m.budget -= looked_at // 8
        if self.reach:
            note_leak(self.m, seen)
        if self.touched:
            kept = _with_any_flag_presumed if self.m.is_survey else _with_flag_presumed
            change = {Reach.ANYTHING: _blank, Reach.PROJECT: _overwritten}.get(
                self.reach, _without_flag if self.may_freeze else kept
            )
            update_all(self.m, self.touched, change)
            for tensor in self.touched:
                tensor.why = tensor.why or self.why

    def visit(self, value: Value) -> None:
        m = self.m
        if isinstance(value, Unknown):
            self.pending += value.slots.values()
            if value.shadow is not None:
                self.pending.append(value.shadow)
            return
        m.budget -= 1
        if isinstance(value, Tensor):
            self.tensor(value)
        elif isinstance(value, List):
            self.list(value)
        elif isinstance(value, Dict):
            self.pending += value.slots.values()
            if self.reach and OPEN not in value.slots:
                m.write(value, OPEN, TRUE)
        elif isinstance(value, Instance):
            self.instance(value)
        elif isinstance(value, Function) and self.reach:
            self.function(value)

    def tensor(self, tensor: Tensor) -> None:
        tensor.used = tensor.escaped = True
        if self.may_adopt:
            self.m.note("adopted", tensor)
        if self.reach >= Reach.PROJECT:
            self.touched.append(tensor)
            for relative in (tensor.base, *tensor.views):
                if relative is not None:
                    self.pending.append(relative)
        elif self.reach and any(_has_flag(facts) for facts in leaves(tensor.slots[FACTS])):
            self.touched.append(tensor)

    def list(self, value: List) -> None:
        items = value.items
        self.pending += items.values
        # An empty list is there to be filled, by whichever code runs first.
        if (self.reach or not items.values) and (
            items.exact or not isinstance(items.values[-1:] and items.values[-1], Unknown)
        ):
            # Foreign code may add to a list, but is trusted to leave its items where they are.
            sure = 0 if self.reach >= Reach.PROJECT else items.sure
            self.m.write(value, ITEMS, Items((*items.values, self.m.unknown()), sure, False))

    def instance(self, instance: Instance) -> None:
        m = self.m
        if self.may_adopt:
            m.note("adopted", instance)
        changed: set[str] = set()
        for cls in instance.cls.lineage:
            if cls.node is not None:
                changed |= changed_attributes(cls.node)
                if "retain_grad" in effects_of(cls.node).words:
                    m.unseen_retain = m.tick()
        everything = self.reach >= Reach.PROJECT
        for key, value in list(instance.slots.items()):
            if not isinstance(key, str) or key.startswith("<"):
                # The interpreter's own containers are not the program's to change.
                is_own = type(value) is List and (key != CHILDREN or value.items.values)
                self.pending.append(value.items if is_own else value)
                continue
            self.pending.append(value)
            if everything or key in changed or (type(value) is Const and value.value is None):
                self.forget_attribute(instance, key, value)
        if OPEN not in instance.slots and (self.reach or not changed <= instance.slots.keys()):
            m.write(instance, OPEN, TRUE)
        if instance.is_module:
            self.module(instance)

    def forget_attribute(self, instance: Instance, name: str, value: Value) -> None:
        stored = instance.stored.get(name, self.m.here)
        symbol = self.m.unknown()
        symbol.name, symbol.member = f"self.{name}", name
        symbol.why = self.why or Why("may change", stored, symbol.name)
        if isinstance(value, Instance) and value.is_module and self.reach < Reach.PROJECT:
            return  # A layer that is replaced is nearly always replaced by another layer.
        if isinstance(value, Tensor) and self.stays_parameter(instance, value):
            self.m.write(instance, name, vague_tensor(self.m, Facts(leaf=True, parameter=True)))
        else:
            self.m.write(instance, name, symbol)

    def stays_parameter(self, instance: Instance, tensor: Tensor) -> bool:
        """A module accepts nothing else in a Parameter's place, unless that is deleted first."""
        if self.reach or not instance.is_module or not is_registered(instance, "", tensor):
            return False
        classes = [effects_of(cls.node) for cls in instance.cls.lineage if cls.node is not None]
        return not any(
            ast.Delete in effects.kinds or effects.words & {"delattr", "_parameters"}
            for effects in classes
        )

    def module(self, module: Instance) -> None:
        """A module may have been moved or cast, all of it to one device."""
        m = self.m
        # Nobody moves a module back from a GPU, and a typical caller puts it on one.
        was = module.slots.get(DEVICE, MISSING)
        is_on_gpu = not self.reach or all(
            isinstance(device, Device) and device.kind != "cpu" for device in leaves(was)
        )
        if is_on_gpu not in self.devices:
            gpu = presumed_device(m, "on a gpu")
            self.devices[is_on_gpu] = (
                gpu if is_on_gpu and m.presumes else Device(None, symbol=m.unknown())
            )
        device = self.devices[is_on_gpu]
        m.write(module, TRAINING, m.unknown("bool"))
        m.write(module, DEVICE, device if device.role else MISSING)
        inside: list[Value] = []
        for held in leaves(module.slots.get(CHILDREN)):
            if isinstance(held, List | Dict):
                inside += held.items.values if isinstance(held, List) else held.slots.values()
        for name, value in (*module.attributes(), *(("", value) for value in inside)):
            for tensor in leaves(value):
                if isinstance(tensor, Tensor) and is_registered(module, name, tensor):
                    update(m, tensor, lambda facts: self.member(facts, device))

    def member(self, facts: Facts, device: Device) -> Facts:
        """A caller that is not seen may also have frozen a parameter, or thawed it."""
        if facts.parameter and not self.reach and self.m.presumes:
            facts = facts._replace(presumed=weakest(facts.presumed, Presumed.MODE))
        return facts._replace(device=device, dtype=None, placed=None)

    def function(self, function: Function) -> None:
        """A callback may run at any time, and touch whatever its body names."""
        m, effects = self.m, effects_of(function.node)
        if effects.gives_grad:
            m.unseen_retain = m.tick()
        if self.reach >= Reach.PROJECT:
            forget_switches(m, effects)
        if function.scope is function.scope.module and function.scope.module.on_demand:
            return  # What another file's globals hold was made unknown when they were first read.
        for name in effects.variables:
            if scope := holder(function.scope, name):
                self.pending.append(scope.slots[name])
        for name in effects.outer:
            m.write(holder(function.scope, name) or function.scope.module, name, m.unknown())


def is_registered(module: Instance, name: str, tensor: Tensor) -> bool:
    """Whether a tensor attribute is one of the module's parameters or buffers."""
    return BUFFER + name in module.slots or all(
        facts.parameter for facts in leaves(tensor.slots[FACTS])
    )


def _blank(facts: Facts) -> Facts:
    return Facts(tensor=facts.tensor)


def _overwritten(facts: Facts) -> Facts:
    if facts.guess in (Presumed.ARGUMENT, Presumed.CALL):
        return facts
    if facts.parameter is not False:
        return _blank(facts)  # Its module may have been moved.
    if facts.leaf is False:
        return facts
    return Facts(tensor=facts.tensor, device=facts.device, dtype=facts.dtype, placed=facts.placed)


def _has_flag(facts: Facts) -> bool:
    return facts.leaf is not False and facts.requires_grad is not None


def _without_flag(facts: Facts) -> Facts:
    return facts.shown._replace(requires_grad=None, flagged=None) if _has_flag(facts) else facts


def _with_any_flag_presumed(facts: Facts) -> Facts:
    if _has_flag(facts) and facts.parameter:
        return facts._replace(presumed=weakest(facts.presumed, Presumed.KEPT))
    return _with_flag_presumed(facts)


def _with_flag_presumed(facts: Facts) -> Facts:
    """A flag that is off may be what the call was there to change."""
    if _has_flag(facts) and (facts.requires_grad or facts.guess):
        return facts._replace(presumed=weakest(facts.presumed, Presumed.KEPT))
    return _without_flag(facts)
