"""How, and in which order, the functions and classes that nothing calls are entered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from torchleaf.analysis.core.values import Bound, Class, Descriptor, Function, Native, Value
from torchleaf.source.effects import effects_of

Unit: TypeAlias = Function | Class
U = TypeVar("U", bound=Unit)


def callable_of(function: Function) -> Value:
    """The function with those of its decorators that can be followed."""
    wrapper = function.decorated
    return wrapper if isinstance(wrapper, Native) and wrapper.name == "decorated" else function


def as_method(function: Function, cls: Class, instance: Value) -> Value:
    wrapper = function.decorated
    if isinstance(wrapper, Descriptor) and wrapper.kind != "property":
        inner = wrapper.function if isinstance(wrapper.function, Native) else function
        return inner if wrapper.kind == "staticmethod" else Bound(inner, cls)
    return Bound(callable_of(function), instance)


def name_of(unit: Unit) -> str:
    return str(getattr(unit.node, "name", ""))


def callers_first(defined: Sequence[U]) -> list[U]:
    """An order in which a function that another one calls gets its real arguments."""
    by_name = {name_of(unit): unit for unit in defined}
    finished: dict[U, None] = {}
    started: set[U] = set()
    for root in reversed(defined):
        stack = [root]
        while stack:
            top = stack[-1]
            if top in started:
                finished.setdefault(stack.pop())
                continue
            started.add(top)
            mentioned = sorted(effects_of(top.node).words) if top.node else []
            stack += [by_name[n] for n in mentioned if n in by_name and by_name[n] not in started]
    return list(reversed(finished))
