"""Attributes, items and calls of values that are not known."""

from __future__ import annotations

from functools import partial

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.dispatch import (
    caller,
    duck,
    duck_item,
    duck_method,
    duck_set_item,
    duck_store,
    getter,
    item_getter,
    item_setter,
    iterator,
    native,
    package_call,
    presume_call,
    presume_part,
    setter,
)
from torchleaf.analysis.core.escape import DEVICE, escape
from torchleaf.analysis.core.facts import shadow
from torchleaf.analysis.core.keeping import note_keeping
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    CHILDREN,
    INSTANCE,
    MISSING,
    NONE,
    RETURNS,
    Absent,
    Const,
    Function,
    Kind,
    Slice,
    Stream,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.functions import unfollowed
from torchleaf.analysis.python.packages import INERT, known_class, of_type, package_name, root_of
from torchleaf.analysis.python.strings import shown

_READS_SETTINGS = frozenset(
    ["parse_args", "parse_known_args", "load", "safe_load", "loads", "getenv", "full_load"]
)
_ARRAY_VIEWS = frozenset("reshape ravel view squeeze transpose swapaxes asarray".split())
_ARRAY_WRITES = frozenset("fill put place putmask copyto fill_diagonal shuffle at".split())
_ITEM_KINDS: dict[Kind | None, Kind | None] = {None: None, "size": "int", "array": "array"}


def _duck(m: Machine, key: str, *args: Value) -> Value | None:
    """What torch makes of this use of a value that may be a tensor."""
    handler = duck.get(key)
    return handler(Call(m, list(args), name=key)) if handler else None


@getter(Unknown)
def _get(m: Machine, symbol: Unknown, name: str) -> Value:
    stored: Value = m.read(symbol, name) if symbol.slots else MISSING
    if stored is not MISSING and MISSING not in leaves(stored):
        return stored
    if symbol.dotted is not None and symbol.dotted != "builtins":
        part = package_name(m, f"{symbol.dotted}.{name}")
    else:
        part = _duck(m, f".{name}", symbol) or member(m, symbol, name, symbol.type_name)
    return _or_else(m, stored, part)


def _or_else(m: Machine, stored: Value, default: Value) -> Value:
    if stored is MISSING and type(default) is not Choice:
        return default
    value: Value = m.lift(lambda option: default if option is MISSING else option, stored)
    return value


def member(m: Machine, symbol: Unknown, name: str, type_name: str | None) -> Value:
    """An attribute, typed by the installed class that it belongs to."""
    if name not in symbol.derived and m.presumes:
        presume_part.run(m, symbol, symbol.part(name), name)
    part = symbol.part(name)
    found = m.resolver.installed(f"{type_name}.{name}") if type_name else None
    if found is not None and found.kind == "instance":
        return of_type(m, part, found.lineage)
    if found is not None:
        part.derived[RETURNS] = found.lineage
    return part


@setter(Unknown)
def _set(m: Machine, symbol: Unknown, name: str, value: Value) -> None:
    if symbol.kind is None and duck_store.run(Call(m, [symbol, value], name=name)) is not None:
        return
    m.write(symbol, name, value)


@item_getter(Unknown)
def _get_item(m: Machine, symbol: Unknown, index: Value) -> Value:
    is_for_tensor = isinstance(index, (Tuple, Slice)) or index == NONE
    if symbol.likely and is_for_tensor:
        shadow(m, symbol)
    is_holder = symbol.role in ("output", "batch") and not (is_for_tensor or type(index) is Tensor)
    if (
        symbol.shadow
        and not is_holder
        and (found := duck_item.run(Call(m, [symbol, index]))) is not None
    ):
        return found
    if symbol.dotted is not None and root_of(symbol.dotted) == "typing":
        return symbol
    kind = symbol.kind if isinstance(index, Slice) else _ITEM_KINDS.get(symbol.kind, "plain")
    key = ("item", index) if isinstance(index, Const) else None
    item: Unknown | None = symbol.derived.get(key)
    if item is None:
        item = Unknown(symbol.born if key else m.birth, kind)
        item.free, item.cut, item.why = symbol.free, symbol.cut, symbol.why
        item.dtype, item.memory = symbol.dtype, symbol.memory
        if isinstance(index, Const):
            item.name = f"{symbol.name}[{index.value!r}]"
            symbol.derived[key] = item
        if m.presumes:
            presume_part.run(m, symbol, item, index)
    return _or_else(m, m.read(symbol, key), item)


@item_setter(Unknown)
def _set_item(m: Machine, symbol: Unknown, index: Value, value: Value) -> None:
    symbol.overwrite()
    if symbol.role == "batch":
        symbol.role = None  # As in `batch[key] = batch[key].to(device)`.
    elif symbol.likely and isinstance(index, (Tuple, Slice)):
        shadow(m, symbol)
    if symbol.shadow is not None and duck_set_item.run(Call(m, [symbol, index, value])) is not None:
        return
    if isinstance(index, Const) and symbol.kind != "array":
        m.write(symbol, ("item", index), m.unknown() if symbol.kind is None else value)
    escape(m, [value] if symbol.kind is None else [])


@iterator(Unknown)
def _iterate(m: Machine, symbol: Unknown) -> Stream:
    return Stream(lambda _: _get_item(m, symbol, m.unknown("int")))


@caller(Unknown)
def _call(callee: Unknown, call: Call) -> Value:
    m = call.m
    if callee.dotted is not None:
        return _call_by_name(callee, callee.dotted, call)
    owner = callee.owner
    if callee.member.startswith("assert"):
        _expected(call)
    if owner is not None and (handler := duck.get(callee.member)):
        call.name = callee.member
        if (result := handler(call.with_args([owner, *call.args]))) is not None:
            return result
    if owner is not None and (owner.shadow or owner.likely) and owner.role != "module":
        call.name = callee.member
        if (result := duck_method.run(call.with_args([owner, *call.args]))) is not None:
            return result
    if callee.member.startswith("assert"):
        return m.unknown("plain")
    if callee.kind is not None:
        return inert(call, callee.member, owner)
    return presume_call.run(callee, call, partial(_call_unseen, callee, call))


def _call_unseen(callee: Unknown, call: Call) -> Value:
    m, owner = call.m, callee.owner
    result = unfollowed(owner or callee, call)
    if owner is not None and INSTANCE not in owner.slots:
        _forget_members(m, owner)
    elif owner is not None and (held := owner.slots[INSTANCE].slots.get(CHILDREN)):
        escape(m, [held])  # A method that was attached from outside may add layers.
    assert isinstance(result, Unknown)
    return of_type(m, result, callee.derived.get(RETURNS, ()))


def _expected(call: Call) -> None:
    """A test that asserts something of a None expects it."""
    for value in call.values():
        for option in leaves(value):
            if isinstance(option, Absent):
                option.use.tested = True


def _forget_members(m: Machine, symbol: Unknown) -> None:
    """A method may have changed its object."""
    for key, value in list(symbol.slots.items()):
        if not hasattr(value, "index") and key != DEVICE:  # A device is trusted to stay.
            m.write(symbol, key, m.unknown())


def _call_by_name(callee: Unknown, dotted: str, call: Call) -> Value:
    m, root = call.m, root_of(dotted)
    call.name = dotted
    if handler := native.get(dotted):
        return handler(call)
    if cls := known_class(m, dotted):
        return m.call(cls, call)
    package = package_call.get(root)
    if package is not None and (result := package(call)) is not None:
        return result
    if root in INERT:
        owner = package_name(m, dotted.rpartition(".")[0] or dotted)
        return inert(call, call.short_name, owner if isinstance(owner, Unknown) else None)
    found = m.resolver.installed(dotted)
    result = presume_call.run(callee, call, partial(unfollowed, callee, call, "package"))
    assert isinstance(result, Unknown)
    return of_type(m, result, found.lineage) if found and found.kind != "instance" else result


def inert(call: Call, name: str, owner: Unknown | None) -> Unknown:
    """The result of code that neither changes tensors nor returns any."""
    m = call.m
    for value in call.values():
        shown(m, value)
    escape(m, [value for value in call.values() if isinstance(value, Function)])
    result = m.unknown("plain")
    result.free = name in _READS_SETTINGS or (name == "get" and owner is not None and owner.free)
    result.cut = owner.cut if owner is not None else None
    is_method = owner is not None and owner.memory is not None
    first = owner if is_method else call.given(0) if call.args else None
    if isinstance(first, Unknown) and (name or call.short_name) in _ARRAY_VIEWS:
        result.memory = first.memory
    writes = (name or call.short_name) in _ARRAY_WRITES or (is_method and name == "sort")
    for written in (first if writes else None, call.keywords.get("out")):
        if isinstance(written, Unknown):
            written.overwrite()
    return result


@duck("append")
def _append(call: Call) -> None:
    note_keeping(call.m, call.args[0], call.arg(1))


@duck("parse_args", "parse_known_args")
def _parse_arguments(call: Call) -> Value:
    return inert(call, call.name, None)
