"""The built-ins that make and consume iterables."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import combine, either, leaves, size
from torchleaf.analysis.core.dispatch import native, package_call
from torchleaf.analysis.core.facts import may_be_tensor
from torchleaf.analysis.core.joins import kind_of, one_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import first_sample
from torchleaf.analysis.core.values import Const, Items, List, Stream, Tuple, Unknown, Value, pair
from torchleaf.analysis.python.arithmetic import binary
from torchleaf.analysis.python.assignments import another
from torchleaf.analysis.python.generators import generated
from torchleaf.analysis.python.sequences import item_at, tuple_of
from torchleaf.analysis.python.stacks import uncountable
from torchleaf.analysis.python.truth import as_value, truth


def _whole_number(value: Value) -> int | None:
    return value.value if isinstance(value, Const) and type(value.value) is int else None


def _is_computed(call: ast.AST) -> bool:
    return not all(isinstance(arg, ast.Constant) for arg in getattr(call, "args", ()))


def _counter(m: Machine, start: int | None, step: int | None) -> Callable[[int | None], Value]:
    def number(position: int | None) -> Value:
        if position is None or start is None or (step is None and position):
            return m.unknown("int")
        return Const(start + position * (step or 0))

    return number


@native("builtins.range", "tqdm.trange", "tqdm.auto.trange", "tqdm.notebook.trange")
def _range(call: Call) -> Value:
    bounds = [_whole_number(arg) for arg in call.args[:3]] or [None]
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    if call.more_args:
        start = None
    number = _counter(call.m, start, step)
    call.m.numbers_tested += stop is not None and _is_computed(call.m.node)
    if start is None or stop is None or not step:
        return Stream(number)
    length = len(range(start, stop, step)[: limits.LONGEST_STACK + 1])
    if length <= limits.LONGEST_UNROLLED_RANGE:
        return Stream(number, length, length, exact=True, endless=False)
    return Stream(number, sure=2, length=length if length <= limits.LONGEST_STACK else None)


@native("itertools.count")
def _count(call: Call) -> Value:
    start, step = (_whole_number(call.given(n) or Const(n)) for n in (0, 1))
    return Stream(_counter(call.m, None if call.keywords else start, step), sure=2)


@native("builtins.enumerate")
def _enumerate(call: Call) -> Value:
    m = call.m
    stream = m.iterate(call.arg(0))
    number = _counter(m, _whole_number(call.given(1, "start") or Const(0)), 1)
    placed = uncountable(stream).sure if m.is_survey else stream.sure

    def item(position: int | None) -> Value:
        # The samples of a list that is not exact are not at known positions.
        is_placed = position is not None and (stream.endless or position < placed)
        return pair(number(position if is_placed else None), stream.item(position))

    return replace(stream, item=item)


def _zipped(m: Machine, iterables: list[Value]) -> Stream:
    streams = [m.iterate(iterable) for iterable in iterables]
    if m.is_survey and not all(first_sample(stream.holds) == 0 for stream in streams):
        streams = list(map(uncountable, streams))
    bounded = [stream for stream in streams if not stream.endless]
    samples = min((stream.samples for stream in bounded), default=2)
    # Samples pair up only with as many others. Past its sure items, a list may hold any of them.
    aligned = len({(stream.samples, stream.sure, stream.exact) for stream in bounded}) == 1

    def item(stream: Stream, position: int | None) -> Value:
        is_placed = aligned or stream.endless or (position is not None and position < stream.sure)
        return stream.item(position if is_placed else None)

    return Stream(
        lambda position: Tuple(Items.of(item(stream, position) for stream in streams)),
        samples,
        min(samples, *(stream.sure for stream in streams)),
        any(stream.exact and stream.samples == samples for stream in bounded),
        not bounded,
        tuple(iterables),
    )


@native("builtins.zip")
def _zip(call: Call) -> Value:
    m = call.m
    if call.more_args or not call.args:
        rows = [another(m, m.items(value).values) for value in (*call.args, *call.others)]
        return Stream(lambda _: Tuple(Items.some(rows or [m.unknown()])), holds=tuple(rows))
    return _zipped(m, call.args)


@native("builtins.map")
def _map(call: Call) -> Value:
    m = call.m
    rows = m.items(_zipped(m, call.args[1:] or [m.unknown()]))

    def run() -> Items:
        return rows.each(lambda row: m.apply(call.arg(0), *m.items(row).values))

    return generated(m, run, m.frame.scope, ())


@native("builtins.filter")
def _filter(call: Call) -> Value:
    return Tuple(_perhaps(call.m, call.m.items(call.arg(1))))


def _perhaps(m: Machine, items: Items) -> Items:
    """Some of the items. No single one is surely among them, so none is known by itself."""
    return Items.some([another(m, items.values)] if items.values else ())


@native("builtins.list", "builtins.tuple")
def _collect(call: Call) -> Value:
    source = call.given(0)
    if isinstance(source, Unknown) and source.kind not in (None, "array"):
        return source if source.kind == "size" else call.m.unknown("plain")
    items = call.m.items(source) if source else Items.of(())
    return tuple_of(call.m, items) if call.short_name == "tuple" else call.m.new_list(items)


@native("builtins.set", "builtins.frozenset", "builtins.sorted", "collections.deque")
def _unordered(call: Call) -> Value:
    source = call.given(0)
    return call.m.new_list(Items.some(call.m.items(source).values if source else ()))


@native("builtins.reversed")
def _reversed(call: Call) -> Value:
    items = call.m.items(call.arg(0))
    return Tuple(Items.of(items.values[::-1]) if items.exact else Items.some(items.values[::-1]))


@native("itertools.chain")
def _chain(call: Call) -> Value:
    items = Items.of(())
    for part in (*call.args, *call.others):
        items = items.then(call.m.items(part))
    return Tuple(Items.some(items.values) if call.more_args else items)


@native("builtins.iter", "tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.tqdm_notebook")
def _iter(call: Call) -> Value:
    source = call.given(0, "iterable")
    return call.m.iterate(source) if source else call.m.unknown("plain")


@native("builtins.next")
def _next(call: Call) -> Value:
    m = call.m
    is_fresh = isinstance(m.node, ast.Call) and list(map(type, m.node.args[:1])) == [ast.Call]
    stream = m.iterate(call.arg(0))
    item = stream.item(0 if is_fresh and stream.sure else None)
    return one_of(m, [item, *call.args[1:2]]) if len(call.args) > 1 else item


@native("numpy.random.choice", "numpy.random.permutation")
def _picked_by_numpy(call: Call) -> Value:
    """An array can hold any objects, such as the clients of federated learning."""
    given = call.arg(0, "a")
    parts = given.items.values if isinstance(given, List | Tuple) else leaves(given)
    is_data = isinstance(given, Stream) or all(map(kind_of, parts))
    return (is_data and package_call["numpy"](call)) or call.m.unknown()


@native("random.choice")
def _choice(call: Call) -> Value:
    return item_at(call.m, call.m.items(call.arg(0, "seq")), call.m.unknown("int"))


@native("builtins.sum")
def _sum(call: Call) -> Value:
    m = call.m
    items = m.items(call.arg(0))
    total = call.given(1, "start") or Const(0)
    for item in items.values[: items.sure]:
        total = binary(m, ast.Add, total, item)
    if items.exact:
        return total
    more = binary(m, ast.Add, total, another(m, items.values[items.sure :]))
    if isinstance(more, Const):
        return m.unknown(kind_of(more))
    return one_of(m, [total, more]) if may_be_tensor(total) else more


@native("builtins.min", "builtins.max")
def _extreme(call: Call) -> Value:
    m = call.m
    items = m.items(call.args[0]) if len(call.args) == 1 else Items.of(call.args)
    numbers = [
        constant.value
        for constant in items.values
        if kind_of(constant) in ("int", "float") and isinstance(constant, Const)
    ]
    if items.exact and numbers and len(numbers) == len(items.values) and not call.keywords:
        return Const(min(numbers) if call.short_name == "min" else max(numbers))
    kinds = {kind_of(value) for value in items.values}
    if any(map(may_be_tensor, items.values)):
        return another(m, items.values)
    return m.unknown(
        None if None in kinds or not kinds else kinds.pop() if len(kinds) == 1 else "plain"
    )


@native("builtins.any", "builtins.all")
def _any_or_all(call: Call) -> Value:
    m = call.m
    items = m.items(call.arg(0))
    decisive = call.short_name == "any"
    answer = either(not decisive if items.exact else None)
    for position, item in enumerate(items.values):
        is_true = truth(m, item)
        if position < items.sure and size(answer) <= limits.LARGEST_CONDITION:
            answer = combine(
                lambda a, b: decisive if decisive in (a, b) else a, [answer, is_true], m.path
            )
    return as_value(m, answer if size(answer) <= limits.LARGEST_CONDITION else None)
