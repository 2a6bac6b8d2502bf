"""The built-ins that ask about objects, or reach their attributes by name."""

from __future__ import annotations

import re
from functools import partial

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, combine, either, leaves
from torchleaf.analysis.core.dispatch import module_store, native
from torchleaf.analysis.core.escape import Reach, escape, forget_name
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import by_position
from torchleaf.analysis.core.tensors import Device, Dtype, Tensor
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    OPEN,
    TRUE,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    List,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.classes import find
from torchleaf.analysis.python.dicts import entries
from torchleaf.analysis.python.packages import CONCRETE_CLASSES, dotted_name, package_name
from torchleaf.analysis.python.truth import as_value, condition
from torchleaf.operators.calls import tensor_attributes

_EXACT_TYPES: dict[type, str] = {
    Tuple: "builtins.tuple",
    Device: "torch.device",
    Dtype: "torch.dtype",
}

_MPS = re.compile(r"torch\.(has_mps|(backends\.)?mps(\.is_available|\.is_built)?)")


def _name(value: Value) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


@native("builtins.isinstance")
def _isinstance(call: Call) -> Value:
    m, wanted = call.m, call.arg(1)
    classes = wanted.items.values if isinstance(wanted, Tuple) else (wanted,)

    def test(value: Value) -> Tree[bool]:
        if isinstance(value, Unknown):
            return condition(value, ("isinstance", wanted), f"the type of {value.name} fits")
        answers = [_is_instance(m, value, cls) for cls in classes]
        return True in answers or either(None if None in answers else False)

    return as_value(m, combine(test, [call.arg(0)], m.path))


def _is_instance(m: Machine, value: Value, cls: Value) -> bool | None:
    name = dotted_name(cls)
    name = "torch.Tensor" if name == "torch.autograd.Variable" else name
    if isinstance(value, Instance):
        if cls in value.cls.lineage or (name and value.cls.derives(name)):
            return True
        is_comparable = name in CONCRETE_CLASSES or isinstance(cls, Class)
        return False if is_comparable and not value.cls.partly_known else None
    if name not in CONCRETE_CLASSES:
        return False if isinstance(cls, Class) and isinstance(value, (Const, Tensor)) else None
    if isinstance(value, Tensor):
        if name == "torch.nn.Parameter":
            answers = {facts.parameter for facts in leaves(facts_of(m, value))}
            return answers.pop() if len(answers) == 1 else None
        return name == "torch.Tensor"
    if isinstance(value, Const):
        return any(f"builtins.{base.__name__}" == name for base in type(value.value).__mro__)
    if isinstance(value, List):
        # Generators and sets are kept as lists too.
        return None if name in ("builtins.list", "builtins.set") else False
    if isinstance(value, Dict):
        return None if value.cls else name == "builtins.dict"
    return name == _EXACT_TYPES[type(value)] if type(value) in _EXACT_TYPES else None


@native("torch.is_tensor")
def _is_tensor(call: Call) -> Value:
    return _isinstance(
        call.with_args([call.arg(0), call.m.get(call.m.packages["torch"], "Tensor")])
    )


@native("builtins.hasattr")
def _hasattr(call: Call) -> Value:
    m, name = call.m, _name(call.arg(1))
    return as_value(m, combine(lambda value: _has(m, value, name), [call.arg(0)], m.path))


def _has(m: Machine, value: Value, name: str | None) -> Tree[bool]:
    if name is not None and isinstance(value, Instance):
        lineage = value.cls.lineage
        dynamic = isinstance(find(m, lineage, "__getattr__"), Function)
        # Not all that torch gives a module is modelled, but these it has only if they were set.
        inherits = value.is_module and name not in ("weight", "bias", "requires_grad", "device")
        vague = OPEN in value.slots or dynamic or inherits
        elsewhere = either(True if find(m, lineage, name) else None if vague else False)
        stored = value.slots.get(name, MISSING)
        answer: Tree[bool] = combine(
            lambda option: option is not MISSING or elsewhere, [stored], m.path
        )
        return answer
    if m.is_mac and _MPS.fullmatch(f"{dotted_name(value)}.{name}"):
        return True
    if isinstance(value, Unknown):
        return condition(value, ("hasattr", name), f"{value.name} has {name}")
    if name is not None and isinstance(value, Const):
        return hasattr(value.value, name)
    return either(True if isinstance(value, Tensor) and name in tensor_attributes() else None)


@native("builtins.getattr")
def _getattr(call: Call) -> Value:
    m, owner, default = call.m, call.arg(0), call.given(2)

    def get(key: Value) -> Value:
        name = _name(key)
        if name is None:
            escape(m, [owner])
            return m.unknown()
        m.numbers_tested += any(map(str.isdigit, name))  # It may come from a loop's counter.
        if default is None:
            return m.get(owner, name)
        has = combine(lambda option: _has(m, option, name), [owner], m.path)
        value: Value = m.branch(has, lambda: m.get(owner, name), lambda: default)
        return value

    result: Value = m.split(call.arg(1), get)
    return result


@native("builtins.setattr", "builtins.delattr")
def _setattr(call: Call) -> Value:
    m, owner = call.m, call.arg(0)
    value = call.arg(2) if call.short_name == "setattr" else MISSING

    def put(key: Value) -> None:
        if (name := _name(key)) is not None:
            m.set(owner, name, value)
        else:
            m.split(owner, lambda option: store_anywhere(m, option, value))

    m.split(call.arg(1), put)
    return NONE


def store_anywhere(m: Machine, owner: Value, value: Value) -> None:
    """Sets an attribute whose name is not known."""
    if isinstance(owner, Instance) and owner.is_module:
        module_store.run(m, owner, None, value)
        return
    if isinstance(owner, Instance):
        m.write(owner, OPEN, TRUE)
        for name, old in owner.attributes():
            if isinstance(old, Const):
                m.write(owner, name, m.unknown())
    escape(m, [value])


@native("builtins.len")
def _len(call: Call) -> Value:
    m = call.m

    def length(value: Value) -> Value:
        m.misuse(value)
        if isinstance(value, Unknown):
            known = value.rank if value.kind == "size" else None
            number = value.part("<length>")
            number.kind, number.name = "int", f"len({value.name})"
            return number if known is None else Const(known)
        if isinstance(value, Instance) and find(m, value.cls.lineage, "__len__"):
            return m.apply(m.get(value, "__len__"))
        if isinstance(value, (List, Tuple, Dict)):
            items = entries(m, value) if isinstance(value, Dict) else value.items
            return Const(len(items.values)) if by_position(items).exact else m.unknown("int")
        return m.unknown("int")

    result: Value = m.split(call.arg(0), length)
    return result


@native("builtins.type")
def _type(call: Call) -> Value:
    m = call.m
    found: Value = m.lift(partial(_type_of, m), call.arg(0)) if len(call.args) == 1 else m.unknown()
    return found


def _type_of(m: Machine, value: Value) -> Value:
    if isinstance(value, Instance) and not value.cls.opaque:
        return value.cls
    name = _EXACT_TYPES.get(type(value)) if isinstance(value, (Device, Dtype)) else None
    if isinstance(value, Const):
        name = f"builtins.{type(value.value).__name__}"
    elif isinstance(value, Unknown) and value.kind == "array" and value.rank:
        name = "numpy.ndarray"
    elif isinstance(value, Tensor):
        is_parameter = common(facts_of(m, value)).parameter
        name = {True: "torch.nn.Parameter", False: "torch.Tensor", None: None}[is_parameter]
    if name in CONCRETE_CLASSES:
        return package_name(m, name)
    if not isinstance(value, Unknown):
        return m.unknown("plain")
    # One symbol for each value, so that two tests of its type agree.
    symbol = value.part("<type>")
    symbol.name = f"type({value.name})"
    return symbol


@native("builtins.vars")
def _vars(call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, Unknown) and value.kind is not None:
        return value
    escape(call.m, [value], Reach.ANYTHING)
    return call.m.unknown()


@native("builtins.exec", "builtins.globals")
def _anything(call: Call) -> Value:
    """Code in a string, or a write to the namespace, may change any variable."""
    m = call.m
    scope = m.frame.scope if call.short_name == "exec" else m.frame.scope.module
    for name, value in list(scope.slots.items()):
        if any(isinstance(option, (Tensor, Const)) for option in leaves(value)):
            forget_name(m, scope, str(name), "may change", Reach.ANYTHING)
            if m.is_survey and kind_of(value) == "int":  # A size is taken to stay a number.
                scope.slots[name].kind = "int"
    return m.unknown()
