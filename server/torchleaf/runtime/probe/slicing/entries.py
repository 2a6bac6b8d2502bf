"""Calls a function that nothing in the program calls, with stand-ins for its arguments."""

from __future__ import annotations

import ast

from torchleaf.runtime.errors import Undecidable
from torchleaf.runtime.probe.slicing.rewriting import Plan
from torchleaf.runtime.probe.slicing.substitutes import quote
from torchleaf.runtime.probe.tracing.runs import Run
from torchleaf.runtime.probe.tracing.tracer import Tracer
from torchleaf.source.index import index_of
from torchleaf.source.syntax import (
    FUNCTIONS,
    last_name,
)
from torchleaf.source.text import Source


def entries_for(trace: Tracer, entry: Run) -> list[Run]:
    """An entry, after the one that builds its instance if it is a method's."""
    function, instance = trace.entries.get(entry, (None, None))
    if not isinstance(function, FUNCTIONS):
        raise Undecidable("nothing calls the code that holds it")
    around = index_of(trace.source).around(owner_of(trace, entry) or function)
    if any(isinstance(statement, FUNCTIONS) for statement in around):
        raise Undecidable(f"nothing calls `{function.name}`, and it is inside another function")
    builders = [
        run
        for run, (entered, receiver) in trace.entries.items()
        if instance is not None
        and receiver is instance
        and getattr(entered, "name", "") == "__init__"
    ]
    return list(dict.fromkeys([*builders[:1], entry]))


def owner_of(trace: Tracer, entry: Run) -> ast.ClassDef | None:
    function, instance = trace.entries[entry]
    assert isinstance(function, FUNCTIONS)
    parent = instance.cls.node if instance else index_of(trace.source).parents.get(function)
    return parent if isinstance(parent, ast.ClassDef) else None


def source_of(trace: Tracer, entry: Run) -> Source:
    """An inherited `__init__` may be another file's."""
    function = trace.entries[entry][0]
    return next((run.source for run in entry.children if run.function is function), trace.source)


def call_of(plan: Plan, entries: list[Run]) -> ast.stmt:
    trace, entry = plan.trace, entries[-1]
    function, instance = trace.entries[entry]
    assert isinstance(function, FUNCTIONS)
    owner = owner_of(trace, entry)
    callee: ast.expr = ast.Name(owner.name if owner else function.name)
    if owner is not None and function.name != "__init__":
        if instance is not None:
            callee = _call(plan, callee, entries[0] if len(entries) > 1 else None)
        callee = ast.Attribute(callee, function.name)
    is_property = any(last_name(node).endswith("property") for node in function.decorator_list)
    where = plan.where(trace.source, function)
    if trace.absences.hydra_of(function) is None:
        plan.substitutes.note(where, f"nothing calls `{function.name}`, so a call is added")
    return ast.Expr(callee if is_property else _call(plan, callee, entry))


def _call(plan: Plan, callee: ast.expr, entry: Run | None) -> ast.Call:
    call = ast.Call(callee, [], [])
    function = plan.trace.entries[entry][0] if entry else None
    if entry is not None and isinstance(function, FUNCTIONS):
        args, where = function.args, plan.where(source_of(plan.trace, entry), function)
        for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs):
            if arg in plan.trace.absences.replaced:
                subject = f"the argument {quote(arg)}"
                value = plan.substitutes.expression(arg, arg.arg, where, subject)
                if arg in args.kwonlyargs:
                    call.keywords.append(ast.keyword(arg.arg, value))
                else:
                    call.args.append(value)
    return call
