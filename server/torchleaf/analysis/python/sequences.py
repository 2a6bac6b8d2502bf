"""Lists, tuples and sets."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves, prune
from torchleaf.analysis.core.dispatch import (
    expression,
    getter,
    item_getter,
    item_setter,
    iterator,
    native,
)
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.joins import one_of
from torchleaf.analysis.core.keeping import note_keeping
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import by_position
from torchleaf.analysis.core.values import (
    ITEMS,
    MISSING,
    NONE,
    Bound,
    Const,
    Items,
    List,
    Native,
    Slice,
    Stream,
    Tuple,
    Value,
)
from torchleaf.analysis.python.arithmetic import compact
from torchleaf.analysis.python.assignments import another
from torchleaf.analysis.python.strings import python_slice, shown
from torchleaf.analysis.python.tuples import used_as_tensor


def method(owner: str, receiver: Value, name: str) -> Value | None:
    """A method that the interpreter implements, bound to its receiver."""
    full = f"{owner}.{name}"
    return Bound(Native(full, native[full]), receiver) if full in native else None


@expression(ast.Constant)
def _constant(m: Machine, node: ast.Constant) -> Value:
    return Const(node.value)


def spread(m: Machine, nodes: Sequence[ast.expr]) -> Items:
    """The values of a display or an argument list, with `*` expanded."""
    items: Items | None = None
    run: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            more = Items.of(run).then(m.items(m.eval(node.value)))
            items, run = items.then(more) if items else more, []
        else:
            run.append(m.eval(node))
    if items is None:
        return Items.of(run)
    items = items.then(Items.of(run))
    return compact(items) if len(items.values) > max(limits.LONGEST_UNROLLED, len(nodes)) else items


@expression(ast.Tuple)
def _tuple(m: Machine, node: ast.Tuple) -> Value:
    return tuple_of(m, spread(m, node.elts))


def tuple_of(m: Machine, items: Items) -> Tuple:
    """Tuples are compared by content, which `t = (t, t)` doubles: past a size, it is forgotten."""
    pending, weight = list(items.values), 0
    while pending and weight <= limits.HEAVIEST_TUPLE:
        value = pending.pop()
        if isinstance(value, (Tuple, Choice)):
            inner = value.items.values if isinstance(value, Tuple) else leaves(value)
            pending += inner
            weight += len(inner)
    if weight <= limits.HEAVIEST_TUPLE:
        return Tuple(items)
    escape(m, [value for value in items.values if isinstance(value, (Tuple, Choice))])
    return Tuple(
        items.each(lambda value: m.unknown() if isinstance(value, (Tuple, Choice)) else value)
    )


@expression(ast.List)
def _list(m: Machine, node: ast.List) -> Value:
    return m.new_list(spread(m, node.elts))


@expression(ast.Set)
def _set(m: Machine, node: ast.Set) -> Value:
    return m.new_list(Items.some(spread(m, node.elts).values))


@expression(ast.Slice)
def _slice(m: Machine, node: ast.Slice) -> Value:
    return Slice(*(m.eval(part) if part else NONE for part in (node.lower, node.upper, node.step)))


@expression(ast.Subscript)
def _subscript(m: Machine, node: ast.Subscript) -> Value:
    value, index = m.eval(node.value), m.eval(node.slice)
    m.node = node
    return m.get_item(value, index)


def stream_of(m: Machine, items: Items) -> Stream:
    values = items.values
    plain = all(type(value) is Const for value in values)
    samples = min(len(values), limits.MOST_PLAIN_PASSES if plain else limits.LONGEST_UNROLLED)
    exact = items.exact and samples == len(values)

    def item(position: int | None) -> Value:
        if position is None or position >= len(values):
            return another(m, values)
        value: Value = prune(values[position], m.path)
        return value

    return Stream(
        item, samples, min(items.sure, samples), exact, endless=False, holds=values, is_listed=True
    )


@iterator(List, Tuple)
def _each_item(m: Machine, sequence: List | Tuple) -> Stream:
    stream = stream_of(m, sequence.items)
    if isinstance(sequence, List) and (taken := sequence.taken):
        return replace(stream, item=lambda position: taken(stream.item(position)))
    return stream


@iterator(Stream)
def _itself(m: Machine, stream: Stream) -> Stream:
    return stream


@iterator(Choice)
def _each_of_either(m: Machine, choice: Choice[Value]) -> Stream:
    return stream_of(m, m.split(choice, m.items))


def _position(m: Machine, items: Items, index: Value) -> int | None:
    """The place that an index surely means."""
    if not isinstance(index, Const) or not isinstance(index.value, int):
        return None
    m.numbers_tested += 1
    position = index.value + len(items.values) if index.value < 0 and items.exact else index.value
    return position if 0 <= position < items.sure else None


def item_at(m: Machine, items: Items, index: Value) -> Value:
    value: Value
    items = by_position(items) if m.is_survey else items
    if isinstance(index, Choice):
        value = m.split(index, lambda option: item_at(m, items, option))
    elif (position := _position(m, items, index)) is not None:
        value = prune(items.values[position], m.path)
    elif items.exact and not isinstance(index, Const):
        value = one_of(m, items.values)
        m.after_join()
    else:
        value = m.unknown() if items.exact else another(m, items.values)
    return value


def sliced(items: Items, index: Slice) -> Items:
    cut, items = python_slice(index), by_position(items)
    return Items.of(items.values[cut]) if cut and items.exact else Items.some(items.values)


@item_getter(List, Tuple)
def _get(m: Machine, sequence: List | Tuple, index: Value) -> Value:
    if not isinstance(index, Slice):
        return item_at(m, sequence.items, index)
    m.numbers_tested += 1
    items = sliced(sequence.items, index)
    return Tuple(items) if isinstance(sequence, Tuple) else m.new_list(items)


@item_getter(Stream)
def _get_any(m: Machine, stream: Stream, index: Value) -> Value:
    return Tuple(Items.some([stream.item(None)])) if isinstance(index, Slice) else stream.item(None)


@item_setter(List)
def _set_item(m: Machine, sequence: List, index: Value, value: Value) -> None:
    items = sequence.items
    position = _position(m, items, index)
    if position is not None:
        added = () if value is MISSING else (value,)
        values = items.values[:position] + added + items.values[position + 1 :]
        items = Items(values, items.sure - 1 + len(added), items.exact)
    elif value is MISSING:
        items = Items.some(items.values)
    else:
        more = m.items(value).values if isinstance(index, Slice) else (value,)
        items = Items.some(dict.fromkeys(items.values + more))
    m.write(sequence, ITEMS, items)


@getter(List)
def _list_member(m: Machine, sequence: List, name: str) -> Value:
    return method("list", sequence, name) or Bound(Native(name, _other_method), sequence)


@getter(Tuple)
def _tuple_member(m: Machine, value: Tuple, name: str) -> Value:
    if name in value.fields and value.items.exact:
        return item_at(m, value.items, Const(value.fields.index(name)))
    if not hasattr(tuple, name):
        used_as_tensor(m, value)
    return Bound(Native(name, _other_method), value) if value.fields else m.unknown("plain")


def _receiver(call: Call) -> List:
    sequence = call.args[0]
    assert isinstance(sequence, List)
    return sequence


@native("list.append", "list.add")
def _append(call: Call) -> Value:
    sequence = _receiver(call)
    shown(call.m, call.arg(1))
    note_keeping(call.m, sequence, call.arg(1))
    call.m.write(sequence, ITEMS, sequence.unseen_items.then(Items.of([call.arg(1)])))
    return NONE


@native("list.extend", "list.update")
def _extend(call: Call) -> Value:
    sequence = _receiver(call)
    items = sequence.unseen_items.then(call.m.items(call.arg(1)))
    call.m.write(
        sequence, ITEMS, compact(items) if len(items.values) > limits.LONGEST_UNROLLED else items
    )
    return NONE


@native("list.insert")
def _insert(call: Call) -> Value:
    sequence, index = _receiver(call), call.arg(1)
    values = list(sequence.items.values)
    if sequence.items.exact and isinstance(index, Const) and isinstance(index.value, int):
        values.insert(index.value, call.arg(2))
        call.m.write(sequence, ITEMS, Items.of(values))
    else:
        call.m.write(sequence, ITEMS, Items.some([*values, call.arg(2)]))
    return NONE


@native("list.pop", "list.popleft")
def _pop(call: Call) -> Value:
    m, sequence = call.m, _receiver(call)
    index = call.given(1) or Const(-1 if call.short_name == "pop" else 0)
    value = item_at(m, sequence.items, index)
    _set_item(m, sequence, index, MISSING)
    return value


@native("list.copy")
def _copy(call: Call) -> Value:
    return call.m.new_list(_receiver(call).items)


@native("list.clear")
def _clear(call: Call) -> Value:
    sequence = _receiver(call)
    # Code that is not followed may hold a list that is not exact, and fill it again.
    items = Items.of(()) if sequence.items.exact else Items.some([call.m.unknown()])
    call.m.write(sequence, ITEMS, items)
    return NONE


@native("list.index", "list.count")
def _search(call: Call) -> Value:
    return call.m.unknown("int")


def _other_method(call: Call) -> Value:
    """Sorts, removes or combines: the order is lost, and the arguments may have got in."""
    m, (sequence, *args) = call.m, call.args
    if isinstance(sequence, List):
        m.write(sequence, ITEMS, Items.some((*sequence.items.values, *args)))
    return m.unknown()
