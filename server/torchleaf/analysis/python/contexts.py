"""`with` and `try`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Atom, Choice, either, leaves
from torchleaf.analysis.core.dispatch import caller, duck, getter, native, other_context, statement
from torchleaf.analysis.core.escape import forget_modes
from torchleaf.analysis.core.joins import join
from torchleaf.analysis.core.machine import EXIT, Frame, Machine, expects
from torchleaf.analysis.core.state import Slot
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    Context,
    Function,
    Instance,
    Items,
    List,
    Native,
    Scope,
    Unknown,
    Value,
)
from torchleaf.analysis.python.assignments import assign
from torchleaf.analysis.python.blocks import Narrowing, glance, names_tensor
from torchleaf.analysis.python.functions import invoke
from torchleaf.source.effects import effects_of

Body = Callable[[Value], None]
ANY_ERROR = frozenset({"BaseException"})


@statement(ast.With, ast.AsyncWith)
def _with(m: Machine, node: ast.With | ast.AsyncWith) -> None:
    def enter(depth: int) -> None:
        if depth == len(node.items):
            m.run(node.body)
            return
        item = node.items[depth]

        def body(value: Value) -> None:
            if (
                trains
                and not any(isinstance(option, Context) for option in leaves(manager))
                and m.common_modes.recording is None
            ):
                # Whatever this manager does, no one trains under `no_grad`.
                m.switch(lambda modes: modes._replace(recording=True, presumed="typical"))
            if item.optional_vars is not None:
                assign(m, item.optional_vars, value)
            enter(depth + 1)

        manager = m.eval(item.context_expr)
        m.node = item.context_expr
        trains = m.common_modes.records and "backward" in effects_of(node).calls
        m.split(manager, lambda option: within(m, option, body))

    enter(0)


def within(m: Machine, manager: Value, body: Body) -> None:
    if isinstance(manager, Context):
        manager.around(body)
    elif isinstance(manager, Instance) and not manager.cls.partly_known:
        body(m.apply(m.get(manager, "__enter__")))
        m.apply(m.get(manager, "__exit__"), NONE, NONE, NONE)
    elif isinstance(manager, Unknown) and manager.kind is not None:
        body(m.unknown("plain"))
    else:
        # A device, or a manager of unknown effect: either may switch torch's modes.
        within(m, other_context.run(m, manager), body)


@caller(Context)
def _decorate(context: Context, call: Call) -> Value:
    function = call.arg(0)

    def run(inner: Call) -> Value:
        result = context.result_of(lambda: inner.m.call(function, inner))
        if isinstance(result, List):
            result.taken = None  # torch's modes hold inside a generator whenever it runs.
        return result

    return Native("decorated", run, (function,), binds=True)


@getter(Context)
def _by_hand(m: Machine, context: Context, name: str) -> Value:
    """`__enter__` and `__exit__` are followed only as a `with` pairs them."""
    forget_modes(m)
    return m.unknown()


@native("contextlib.contextmanager")
def _contextmanager(call: Call) -> Value:
    m, function = call.m, call.arg(0)

    def make(arguments: Call) -> Value:
        def around(body: Body) -> None:
            outer, node, ran = m.frame, m.node, False

            def on_yield(items: Items) -> None:
                nonlocal ran
                inner, m.frame, m.node, ran = (m.frame, m.node), outer, node, True
                body(items.values[0] if items.values else m.unknown())
                m.frame, m.node = inner

            if isinstance(function, Function):
                invoke(function, arguments, on_yield)
            if not ran:
                m.dead = False
                within(m, m.unknown(), body)

        return Context(around)

    return Native("contextmanager", make, (function,), binds=True)


@native("contextlib.nullcontext", "contextlib.closing")
def no_context(call: Call) -> Value:
    return Context(lambda body: body(call.given(0) or NONE))


def expecting(m: Machine, errors: frozenset[str], run: Callable[[], object]) -> None:
    saved, m.handled = m.handled, m.handled | errors
    run()
    m.handled = saved


@native("contextlib.suppress", "pytest.raises", "pytest.warns")
@duck("assertRaises", "assertRaisesRegex", "assertRaisesRegexp", "assertWarns", "assertWarnsRegex")
def _expects_failure(call: Call) -> Value:
    m = call.m

    def around(body: Body) -> None:
        expecting(m, ANY_ERROR | {"Warning"}, lambda: body(m.unknown("plain")))
        m.dead = False

    return Context(around)


@statement(ast.Try, *([ast.TryStar] if hasattr(ast, "TryStar") else []))
def _try(m: Machine, node: ast.Try) -> None:
    if not node.finalbody:
        _attempt(m, node)
        return
    started = m.tick()
    with m.history() as held:
        _attempt(m, node)
    # An exception on its way out runs the block too. That counts for facts, but is no mistake.
    with m.aside(), m.unrecorded():
        _stop_anywhere(m, held, started)
        m.write(m.frame, EXIT, None)
        m.run(node.finalbody)
    exits, dead, m.dead = m.frame.slots[EXIT], m.dead, False
    m.write(m.frame, EXIT, None)
    m.run(node.finalbody)
    m.write(m.frame, EXIT, m.lift(lambda new, old: new or old, m.frame.slots[EXIT], exits))
    m.dead |= dead


def _attempt(m: Machine, node: ast.Try) -> None:
    if not node.handlers or _imports_torch(node):
        m.run(node.body + node.orelse)
        for handler in node.handlers:
            glance(m, handler.body, partial(m.run, handler.body))
    else:
        _try_with_handlers(m, node)


def _imports_torch(node: ast.Try) -> bool:
    """Whether the `try` guards imports of torch, which is taken to be installed."""
    names = [
        alias.name
        for statement in node.body
        if isinstance(statement, ast.Import)
        for alias in statement.names
    ]
    names += [line.module or "" for line in node.body if isinstance(line, ast.ImportFrom)]
    return any(name.partition(".")[0] == "torch" for name in names)


def _try_with_handlers(m: Machine, node: ast.Try) -> None:
    succeeds = Atom("", (True,))
    started = m.tick()
    point = m.enter(succeeds, True)
    with m.history() as held:
        expecting(m, _caught(node), lambda: m.run(node.body))
    tried = m.rewind(point)

    def succeeded() -> None:
        m.replay(tried)
        paths = Narrowing(m)
        if node.orelse and paths.only_running():
            m.run(node.orelse)
        paths.end()

    def failed() -> None:
        frame, doubted = m.frame, m.frame.doubted
        if expects(_caught(node), "TypeError", "AttributeError", "ValueError"):
            # Such a fallback is for values of other types than those that the `try` works on.
            used = (name for line in node.body for name in effects_of(line).variables)
            frame.doubted = doubted.union(filter(partial(names_tensor, m), used))
        _stop_anywhere(m, held, started)
        _handle(m, node.handlers)
        frame.doubted = doubted

    m.branch(Choice(succeeds, True, False), succeeded, failed)


def _caught(node: ast.Try) -> frozenset[str]:
    names: set[str] = set()
    for handler in node.handlers:
        if isinstance(handler.body[-1], ast.Raise):
            continue
        if handler.type is None:
            return ANY_ERROR
        for part in ast.walk(handler.type):
            names.add(getattr(part, "id", None) or getattr(part, "attr", ""))
    return frozenset(names)


def _stop_anywhere(m: Machine, held: dict[Slot, list[Any]], started: int) -> None:
    """Brings the state to where an exception may have left it: any write may have been the last."""
    # Names last: a join of them may have to look at their tensors' slots.
    for (obj, key), values in sorted(held.items(), key=lambda item: isinstance(item[0][0], Scope)):
        if isinstance(obj, Frame) or (isinstance(obj, Scope) and obj.born >= started):
            continue
        if isinstance(obj, Scope):
            values = [value for value in values if value is not MISSING] or values
        if obj is m.world:
            values = [*values, obj.slots[key]]  # A `with` on the way out has put its modes back.
        m.write(obj, key, reduce(lambda old, new: join(m, Atom(), new, old), values))
    m.after_join()


def _handle(m: Machine, handlers: list[ast.ExceptHandler]) -> None:
    def run() -> None:
        if handlers[0].name:
            m.write(m.frame.scope, handlers[0].name, m.unknown("plain"))
        m.run(handlers[0].body)

    m.branch(either(None if handlers[1:] else True), run, lambda: _handle(m, handlers[1:]))
