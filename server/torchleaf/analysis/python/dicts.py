"""Dictionaries."""

from __future__ import annotations

import ast

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, any_of, leaves
from torchleaf.analysis.core.dispatch import (
    expression,
    getter,
    item_getter,
    item_setter,
    iterator,
    native,
)
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.joins import limit, one_of
from torchleaf.analysis.core.keeping import note_keeping
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    OPEN,
    TRUE,
    Const,
    Dict,
    Instance,
    Items,
    Stream,
    Tuple,
    Unknown,
    Value,
    pair,
)
from torchleaf.analysis.python.sequences import method, stream_of


def _key(m: Machine, key: Value) -> Value:
    """Keys are constants, objects, or symbols that may equal any other key."""
    if isinstance(key, Tuple) or (isinstance(key, Const) and any(map(str.isdigit, str(key.value)))):
        m.numbers_tested += 1  # A loop's counter may be part of it.
    if isinstance(key, Tuple) and all(type(part) is Const for part in key.items.values):
        return key if key.items.exact else m.unknown()
    return m.unknown("plain") if isinstance(key, (Choice, Tuple)) else key


def _rivals(mapping: Dict, key: Value) -> list[Value]:
    """The other keys that may equal this one."""
    if isinstance(key, Unknown):
        return [other for other in mapping.slots if isinstance(other, Value) and other is not key]
    return [other for other in mapping.symbols if other in mapping.slots]


@item_setter(Dict)
def store(m: Machine, mapping: Dict, key: Value, value: Value) -> None:
    if isinstance(key, Choice) and all(type(option) is Const for option in leaves(key)):
        m.split(key, lambda option: store(m, mapping, option, value))
        return
    key = _key(m, key)
    rivals = _rivals(mapping, key)
    if len(rivals) > limits.LARGEST_CONDITION:
        _forget_entries(m, mapping, rivals, value)
        rivals, value = [], value if isinstance(key, Const) else MISSING
    for other in rivals:
        m.budget -= 1
        m.write(mapping, other, limit(m, any_of([value, mapping.slots[other]])))
    m.after_join()
    if isinstance(key, Unknown) and value is not MISSING:
        mapping.symbols[key] = None
    m.write(mapping, key, value)


def _forget_entries(m: Machine, mapping: Dict, keys: list[Value], new: Value) -> None:
    """Keeping track of which of many keys may be equal would cost each store more than the last."""
    m.budget -= len(keys)
    escape(m, [new, *(mapping.slots[key] for key in keys)])
    for key in keys:
        m.write(mapping, key, MISSING)
    m.write(mapping, OPEN, TRUE)


def lookup(m: Machine, mapping: Dict, key: Value, default: Value | None) -> Value:
    """The value under a key. Without a default, paths on which it is missing are left out."""
    if isinstance(key, Choice):
        value: Value = m.split(key, lambda option: lookup(m, mapping, option, default))
        return value
    key = _key(m, key)
    stored: Value = m.read(mapping, key)
    if MISSING not in leaves(stored):
        return stored
    options = [leaf for other in _rivals(mapping, key) for leaf in leaves(mapping.slots[other])]
    options = [option for option in options if option is not MISSING]
    if OPEN in mapping.slots:
        options.append(m.unknown())
    if default is not None:
        options.append(default)
    fallback = one_of(m, options or [option for option in leaves(stored) if option is not MISSING])
    found: Value = m.lift(lambda option: fallback if option is MISSING else option, stored)
    m.after_join()
    return found


@item_getter(Dict)
def _get_item(m: Machine, mapping: Dict, key: Value) -> Value:
    if mapping.default is not None and MISSING in leaves(m.read(mapping, key)):
        return _set_default(Call(m, [mapping, key, m.apply(mapping.default)]))
    return lookup(m, mapping, key, None)


def entries(m: Machine, mapping: Value) -> Items:
    """The (key, value) pairs of a mapping."""
    if isinstance(mapping, Choice):
        items: Items = m.split(mapping, lambda option: entries(m, option))
        return items
    if not isinstance(mapping, Dict):
        escape(m, [mapping])
        return Items.some([pair(m.unknown("plain"), m.unknown())])
    sure: list[Value] = []
    perhaps: list[Value] = []
    for key in mapping.slots:
        stored = m.read(mapping, key)
        present = [option for option in leaves(stored) if option is not MISSING]
        if not isinstance(key, Value):
            perhaps.append(pair(m.unknown("plain"), m.unknown()))
        elif len(present) == len(leaves(stored)) and not isinstance(key, Unknown):
            sure.append(pair(key, stored))
        elif present:
            perhaps.append(pair(key, one_of(m, present)))
    return Items((*sure, *perhaps), len(sure), not perhaps)


def update(m: Machine, mapping: Dict, pairs: Items) -> None:
    for position, item in enumerate(pairs.values):
        parts = m.items(item)
        if not parts.exact or len(parts.values) != 2:
            m.write(mapping, OPEN, TRUE)
            continue
        key, value = parts.values
        if position >= pairs.sure and not isinstance(key, Unknown):
            value = limit(m, any_of([value, mapping.slots.get(key, MISSING)]))
        store(m, mapping, key, value)
    if not pairs.exact and pairs.sure == len(pairs.values):
        m.write(mapping, OPEN, TRUE)


def dict_of(m: Machine, pairs: Items) -> Dict:
    mapping = Dict(m.birth)
    update(m, mapping, pairs)
    return mapping


def keyword_dict(m: Machine, keywords: dict[str, Value], more: bool) -> Dict:
    mapping = Dict(m.birth)
    mapping.slots.update({Const(name): value for name, value in keywords.items()})
    if more:
        mapping.slots[OPEN] = TRUE
    return mapping


@expression(ast.Dict)
def _display(m: Machine, node: ast.Dict) -> Value:
    mapping = Dict(m.birth)
    is_literal = all(isinstance(key, ast.Constant) for key in node.keys)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            update(m, mapping, entries(m, m.eval(value)))
        elif is_literal:  # No key has rivals, and a search for them would take long in a table.
            m.write(mapping, m.eval(key), item := m.eval(value))
            note_keeping(m, mapping, item, at=value)
        else:
            store(m, mapping, m.eval(key), m.eval(value))
    return mapping


@native("builtins.dict", "collections.OrderedDict")
def _dict(call: Call) -> Value:
    mapping = Dict(call.m.birth)
    _update(call.with_args([mapping, *call.args]))
    return mapping


@native("collections.defaultdict")
def _defaultdict(call: Call) -> Value:
    mapping = Dict(call.m.birth, call.given(0))
    _update(call.with_args([mapping, *call.args[1:]]))
    return mapping


@getter(Dict)
def _member(m: Machine, mapping: Dict, name: str) -> Value:
    if mapping.cls:
        return getter[mapping.cls](m, mapping, name)
    found = method("dict", mapping, name)
    if found is None:
        escape(m, [mapping])
    return found or m.unknown()


def _column(m: Machine, mapping: Value, side: int) -> Items:
    return entries(m, mapping).each(lambda entry: m.get_item(entry, Const(side)))


@iterator(Dict)
def _each_key(m: Machine, mapping: Dict) -> Stream:
    return stream_of(m, _column(m, mapping, 0))


def _receiver(call: Call) -> Dict:
    mapping = call.args[0]
    assert isinstance(mapping, Dict)
    return mapping


@native("dict.items")
def _items(call: Call) -> Value:
    return Tuple(entries(call.m, call.args[0]))


@native("dict.keys", "dict.values")
def _view(call: Call) -> Value:
    return Tuple(_column(call.m, call.args[0], int(call.short_name == "values")))


@native("dict.get")
def _get(call: Call) -> Value:
    return lookup(call.m, _receiver(call), call.arg(1), call.given(2) or NONE)


@native("dict.pop")
def _pop(call: Call) -> Value:
    value = lookup(call.m, _receiver(call), call.arg(1), call.given(2))
    store(call.m, _receiver(call), call.arg(1), MISSING)
    return value


@native("dict.setdefault")
def _set_default(call: Call) -> Value:
    value = _get(call)
    store(call.m, _receiver(call), call.arg(1), value)
    return value


@native("dict.update")
def _update(call: Call) -> Value:
    m, mapping = call.m, _receiver(call)
    if (other := call.given(1)) is not None:
        is_mapping = any(isinstance(option, (Dict, Unknown, Instance)) for option in leaves(other))
        update(m, mapping, entries(m, other) if is_mapping else m.items(other))
    for name, value in call.keywords.items():
        store(m, mapping, Const(name), value)
    if call.more_keywords:
        update(m, mapping, entries(m, m.unknown()))
    return NONE


@native("dict.copy")
def copied(call: Call) -> Value:
    mapping = _receiver(call)
    copy = mapping.empty_copy(call.m.birth)
    copy.slots.update(mapping.slots)
    return copy


@native("dict.clear")
def _clear(call: Call) -> Value:
    mapping = _receiver(call)
    for key in [key for key in mapping.slots if key != OPEN]:
        call.m.write(mapping, key, MISSING)
    return NONE
