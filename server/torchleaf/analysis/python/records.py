"""Dataclasses, named tuples and namespaces."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import named_tuple, native
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    OPEN,
    TRUE,
    Class,
    Const,
    Instance,
    Items,
    Native,
    Tuple,
    Value,
)
from torchleaf.analysis.python.classes import find


def _declared_fields(cls: Class) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    for base in reversed(cls.lineage[1:]):
        fields.update(base.fields or {})
    for node in cls.node.body if cls.node else ():
        is_field = isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.dump(node.annotation)
        if is_field and isinstance(target := getattr(node, "target", None), ast.Name):
            fields[target.id] = cls.slots.get(target.id, MISSING)
    return fields


def _field_values(call: Call, fields: dict[str, Value]) -> list[Value]:
    values = []
    for position, (name, default) in enumerate(fields.items()):
        value = call.given(position, name)
        if value is None and isinstance(default, Native) and default.name == "field":
            value = call.m.apply(default)
        values.append(value or (call.m.unknown() if default is MISSING else default))
    return values


@native("dataclasses.dataclass")
def _dataclass(call: Call) -> Value:
    if not call.args:
        return Native("dataclass", _dataclass)
    cls = call.args[0]
    if not isinstance(cls, Class):
        return cls
    fields = cls.fields = _declared_fields(cls)

    def initialise(inner: Call) -> Value:
        m, instance = inner.m, inner.arg(0)
        for name, value in zip(fields, _field_values(inner.rest(), fields), strict=True):
            m.set(instance, name, value)
        if isinstance(instance, Instance):
            m.apply(find(m, instance.cls.lineage, "__post_init__"), instance)
        return NONE

    if "__init__" not in cls.slots:
        call.m.write(cls, "__init__", Native("__init__", initialise, binds=True))
    return cls


@native("dataclasses.field")
def _field(call: Call) -> Value:
    factory = call.keywords.get("default_factory")
    if factory is None:
        return call.keywords.get("default") or call.m.unknown()
    return Native("field", lambda inner: inner.m.apply(factory))


def _tuple_maker(fields: dict[str, Value]) -> Native:
    return Native("tuple", lambda call: Tuple(Items.of(_field_values(call, fields)), tuple(fields)))


@named_tuple.supply
def _named_tuple_class(call: Call) -> Value:
    cls = call.args[0]
    assert isinstance(cls, Class)
    return _tuple_maker(_declared_fields(cls))


@native("collections.namedtuple")
def _namedtuple(call: Call) -> Value:
    names = call.arg(1, "field_names")
    if isinstance(names, Const) and isinstance(names.value, str):
        return _tuple_maker(dict.fromkeys(names.value.replace(",", " ").split(), MISSING))
    items = call.m.items(names)
    known = [str(name.value) for name in items.values if isinstance(name, Const)]
    is_known = items.exact and len(known) == len(items.values)
    return _tuple_maker(dict.fromkeys(known, MISSING)) if is_known else call.m.unknown()


@native("types.SimpleNamespace", "argparse.Namespace")
def _namespace(call: Call) -> Value:
    m = call.m
    instance = Instance(m.birth, Class(0, call.name), m.here)
    instance.slots.update(call.keywords.items())
    if call.more_keywords:
        instance.slots[OPEN] = TRUE
    return instance
