"""Classes and their instances."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.dispatch import (
    caller,
    getter,
    item_getter,
    item_setter,
    iterator,
    module_built,
    module_store,
    named_tuple,
    native,
    native_property,
    setter,
    statement,
)
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import (
    MISSING,
    MODULE,
    NONE,
    OPEN,
    TRUE,
    Bound,
    Class,
    Const,
    Descriptor,
    Function,
    Instance,
    Native,
    Stream,
    Super,
    Unknown,
    Value,
)
from torchleaf.analysis.python.assignments import bind
from torchleaf.analysis.python.functions import ClassScope, decorated, unfollowed
from torchleaf.analysis.python.packages import base_class, linearised
from torchleaf.analysis.python.symbols import member


@statement(ast.ClassDef)
def _class(m: Machine, node: ast.ClassDef) -> None:
    bases = [cls for base in node.bases if (cls := base_class(m, m.eval(base)))]
    cls = Class(m.birth, node.name, linearised([cls for base in bases for cls in base.lineage]))
    cls.node, cls.source = node, m.frame.site.source
    frame = m.frame
    outer, scope = frame.scope, ClassScope(m.birth, frame.scope, cls)
    frame.scope = scope
    m.run(node.body)
    frame.scope = outer
    cls.slots = {name: m.lookup(scope, str(name)) for name in scope.slots}
    if m.reached and cls.source is m.source:
        m.entry.defined.append(cls)
    value: Value = cls
    if any(base.name.startswith("enum.") for base in cls.lineage):
        value = m.unknown("plain")
    elif cls.derives("typing.NamedTuple"):
        value = named_tuple.run(Call(m, [cls]))
    made = decorated(m, value, node.decorator_list)
    # Decorators that cannot be followed nearly always register the class and return it.
    bind(m, node.name, value if isinstance(made, Unknown) else made)


def find(m: Machine, lineage: list[Class], name: str) -> Value | None:
    """A class attribute, not yet bound."""
    for cls in lineage:
        if name in cls.slots:
            value: Value = m.read(cls, name)
            return value
        if cls.node is not None:
            continue
        full = f"{cls.name}.{name}"
        if cls.opaque and name in ("__init__", "forward"):
            run = _foreign_init if name == "__init__" else native[f"{MODULE}.forward"]
            return Native(name, run, binds=True)
        if full in native:
            return Native(full, native[full], binds=True)
        if full in native_property:
            return Descriptor("property", Native(full, _read_property))
    return None


def _read_property(call: Call) -> Value:
    return native_property[call.name](call.m, call.args[0])


def _bound(m: Machine, value: Value, receiver: Value, cls: Class) -> Value:
    if isinstance(value, Choice):
        either: Value = m.split(value, lambda option: _bound(m, option, receiver, cls))
        return either
    if isinstance(value, Descriptor):
        if value.kind == "property":
            return value if receiver is cls else m.apply(value.function, receiver)
        return Bound(value.function, cls) if value.kind == "classmethod" else value.function
    if receiver is cls:
        return value
    if isinstance(value, Unknown) and value.kind is None and not value.dotted:
        # Probably a method behind a decorator that was not followed.
        return Bound(value, receiver) if not value.name else value
    is_method = isinstance(value, Function) or (isinstance(value, Native) and value.binds)
    return Bound(value, receiver) if is_method else value


@getter(Instance)
def _attribute(m: Machine, instance: Instance, name: str) -> Value:
    stored: Value = m.read(instance, name)
    if stored is MISSING:
        return _inherited(m, instance, name)
    if type(stored) is Choice and MISSING in leaves(stored):
        stored = m.split(
            stored, lambda option: _inherited(m, instance, name) if option is MISSING else option
        )
    return stored


def _inherited(m: Machine, instance: Instance, name: str) -> Value:
    cls = instance.cls
    if (found := find(m, cls.lineage, name)) is not None:
        return _bound(m, found, instance, cls)
    if name == "__class__":
        return cls
    if name == "__dict__":
        escape(m, [instance], Reach.ANYTHING)
    if not name.startswith("__") and (fallback := find(m, cls.lineage, "__getattr__")):
        return m.apply(fallback, instance, Const(name))
    foreign = next((base.name for base in cls.lineage if base.opaque), None)
    return member(m, instance.unbound, name, foreign)


@setter(Instance)
def _set_attribute(m: Machine, instance: Instance, name: str, value: Value) -> None:
    lineage = instance.cls.lineage
    found = next((cls.slots[name] for cls in lineage if name in cls.slots), None)
    if isinstance(found, Descriptor) and found.setter is not None and value is not MISSING:
        m.apply(found.setter, instance, value)
    elif instance.is_module:
        module_store.run(m, instance, name, value)
    else:
        store(m, instance, name, value)


def store(m: Machine, instance: Instance, name: str, value: Value) -> None:
    instance.stored[name] = m.here
    m.write(instance, name, value)


@getter(Class)
def _class_attribute(m: Machine, cls: Class, name: str) -> Value:
    if name in ("__name__", "__qualname__"):
        return m.unknown("str") if cls.opaque else Const(cls.name.rpartition(".")[2])
    found = find(m, cls.lineage, name)
    return m.unknown() if found is None else _bound(m, found, cls, cls)


@setter(Class)
def _set_class_attribute(m: Machine, cls: Class, name: str, value: Value) -> None:
    m.write(cls, name, value)


@item_getter(Class)
def _parameterised(m: Machine, cls: Class, index: Value) -> Value:
    return cls


@caller(Class)
def construct(cls: Class, call: Call) -> Value:
    m = call.m
    if any("__new__" in base.slots for base in cls.lineage):
        return unfollowed(cls, call, "untracked")
    if cls.node is not None and m.is_sure:
        m.cover("called", cls.node)
    instance = Instance(m.birth, cls, m.here)
    instance.builder = m.frame.building()
    if instance.is_module:
        m.note_made(instance)
    if cls.partly_known:
        instance.slots[OPEN] = TRUE
    if (initialise := find(m, cls.lineage, "__init__")) is not None:
        m.call(Bound(initialise, instance), call)
    if instance.is_module and cls.node is not None:
        module_built.run(m, instance)
    return instance


def _foreign_init(call: Call) -> Value:
    unfollowed(NONE, call.rest(), "package")
    return NONE


def _special(m: Machine, instance: Instance, name: str) -> Value | None:
    found = find(m, instance.cls.lineage, name)
    return found and _bound(m, found, instance, instance.cls)


@caller(Instance)
def _call_instance(instance: Instance, call: Call) -> Value:
    method = _special(call.m, instance, "__call__")
    return call.m.call(method, call) if method else unfollowed(instance, call)


@item_getter(Instance)
def _get_item(m: Machine, instance: Instance, index: Value) -> Value:
    method = _special(m, instance, "__getitem__")
    return m.apply(method, index) if method else m.unknown()


@item_setter(Instance)
def _set_item(m: Machine, instance: Instance, index: Value, value: Value) -> None:
    method = _special(m, instance, "__setitem__")
    if method is None or value is MISSING:
        escape(m, [instance, value])
    else:
        m.apply(method, index, value)


@iterator(Instance)
def _iterate(m: Machine, instance: Instance) -> Stream:
    if method := _special(m, instance, "__iter__"):
        items = m.apply(method)
        if not isinstance(items, Instance):
            return m.iterate(items)
        return Stream(lambda _: m.apply(m.get(items, "__next__")), holds=(items,))
    return Stream(lambda _: _get_item(m, instance, m.unknown("int")), holds=(instance,))


@native("builtins.super")
def _super(call: Call) -> Value:
    frame = next(
        (frame for frame in call.m.frame.stack() if frame.function and frame.function.owner), None
    )
    if len(call.args) == 2 and isinstance(call.args[0], Class):
        return Super(call.args[0], call.args[1])
    if frame and frame.function and frame.function.owner and frame.receiver:
        return Super(frame.function.owner, frame.receiver)
    return call.m.unknown()


@getter(Super)
def _super_attribute(m: Machine, proxy: Super, name: str) -> Value:
    receiver = proxy.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    if not isinstance(cls, Class) or proxy.after not in cls.lineage:
        cls = proxy.after
    later = cls.lineage[cls.lineage.index(proxy.after) + 1 :]
    if (found := find(m, later, name)) is not None:
        return _bound(m, found, receiver, cls)
    if name == "__init__":
        return Native(name, lambda call: NONE)
    return Bound(m.unknown(), receiver)


@native("builtins.property", "functools.cached_property")
def _property(call: Call) -> Value:
    return Descriptor("property", call.arg(0, "fget"), call.given(1, "fset"))


@native("builtins.staticmethod")
def _staticmethod(call: Call) -> Value:
    return Descriptor("staticmethod", call.arg(0))


@native("builtins.classmethod")
def _classmethod(call: Call) -> Value:
    return Descriptor("classmethod", call.arg(0))


@getter(Descriptor)
def _accessor(m: Machine, descriptor: Descriptor, name: str) -> Value:
    def with_setter(call: Call) -> Value:
        setter = call.arg(0) if name == "setter" else descriptor.setter
        return Descriptor(descriptor.kind, descriptor.function, setter)

    return Native(name, with_setter) if name in ("setter", "deleter") else m.unknown()
