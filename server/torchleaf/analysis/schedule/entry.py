"""Analysing a file: its top level first, then each function and method that nothing calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from torchleaf.analysis import frameworks, python, pytorch
from torchleaf.analysis.core import outline
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.escape import Reach, escape, forget_name
from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.machine import EXIT, Machine
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.stack import with_deep_stack
from torchleaf.analysis.core.tensors import Modes
from torchleaf.analysis.core.values import (
    Bound,
    Class,
    Descriptor,
    Dict,
    Function,
    Instance,
    List,
    Native,
    Value,
)
from torchleaf.analysis.limits import OVERDRAFT
from torchleaf.analysis.python.blocks import skip
from torchleaf.analysis.python.budgets import Budget, hold_back, lines_of, release
from torchleaf.analysis.python.classes import construct
from torchleaf.analysis.python.relevance import handles_tensors
from torchleaf.analysis.pytorch.transforms import FUNCTION
from torchleaf.analysis.resolver import Isolated, Resolver
from torchleaf.analysis.schedule.observations import Observations
from torchleaf.source.text import Source

for _package in (python, pytorch, frameworks):
    for _module in iter_modules(_package.__path__):
        import_module(f"{_package.__name__}.{_module.name}")  # Each files its handlers.


_TOP_LEVEL = Budget(200_000, 40)
_STATEMENT = Budget(80_000, 0)
_UNCALLED = Budget(30_000, 4)
_FUNCTION = Budget(3000, 250)
_LEAST = Budget(300, 15)
"""What an entry point gets even when its file's budget is spent."""
_DEEPEST_CLOSURE = 4
_SWITCHES_INSIDE = re.compile(r"^[ \t]+[\w.]*(set_default_\w+|set_device)\(", re.MULTILINE)


@dataclass(frozen=True)
class Analysis:
    source: Source
    events: list[Event]
    observations: Observations


def analyse(source: Source, resolver: Resolver | None = None, observe: bool = False) -> Analysis:
    """`observe` also keeps the value of every expression, which hover needs and rules do not."""
    return run_machine(Machine(source, resolver or Isolated()), observe)


def run_machine(m: Machine, observe: bool) -> Analysis:
    observations = Observations(m)
    if observe:
        m.observer = observations.add
    with_deep_stack(_Entries(m).run)
    return Analysis(m.source, m.events, observations)


class _Entries:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self.left = _TOP_LEVEL.of(len(m.source.line_starts))
        self.entered: set[ast.AST] = set()

    def run(self) -> None:
        m = self.m
        for node in m.source.parsed.tree.body:
            self.budgeted(_STATEMENT, node, partial(m.run, [node]))
            m.dead, m.frame.slots[EXIT] = False, None
            if m.budget < -OVERDRAFT:
                skip(m, node)  # It was abandoned half way.
        self.left = _UNCALLED.of(len(m.source.line_starts))
        if self.waiting(m.defined) and outline.is_about_tensors(m.source):
            self.let_time_pass()
            self.enter_all(list(m.defined), depth=0)

    def budgeted(self, budget: Budget, node: Node, run: Callable[[], object]) -> None:
        m, lines = self.m, lines_of(node)
        m.budget = given = max(min(budget.of(lines), self.left), _LEAST.of(lines))
        if m.entered:
            hold_back(m, node)
        with m.listener.entering() if m.listener and m.entered else nullcontext():
            run()
        release(m)
        self.left -= given - m.budget

    def let_time_pass(self) -> None:
        """Code that nothing calls may run at any moment: no call order is invented."""
        m, text = self.m, self.m.source.text
        rebound = [name for name in outline.rebound_names(m.source) if name in m.main.slots]
        for name in outline.file_outer_names(m.source) + rebound:
            forget_name(m, m.main, name, Reach.LATER)
        containers = [item for item in m.main.slots.items() if isinstance(item[1], (List, Dict))]
        escape(
            m, [one for name, one in containers if outline.is_changed_container(text, str(name))]
        )
        escape(m, list(m.main.slots.values()), Reach.LATER)
        if "retain_grad" in text:
            m.unseen_retain = m.tick()
        switches = " ".join(_SWITCHES_INSIDE.findall(text))

        def later(modes: Modes) -> Modes:
            if "set_default" in switches:
                modes = modes._replace(device=None, legacy_device=None, dtype=None)
            if "set_device" in switches:
                modes = modes._replace(gpu=m.unknown("int"))
            return modes._replace(recording=modes.recording or None, presumed="function")

        m.switch(later)

    def is_waiting(self, function: Function) -> bool:
        node = function.node
        # Hover merges all calls, so one that was not followed must always be made up for.
        is_optional = self.left <= 0 and node not in self.m.called
        if (
            is_optional
            and not handles_tensors(function.source, node)
            and _name(function) != "forward"
        ):
            return False
        return node not in self.entered and (node not in self.m.called or node in self.m.cut_short)

    def waiting(self, defined: list[Function | Class]) -> list[Function | Class]:
        return [
            one
            for one in defined
            if any(map(self.is_waiting, one.methods if isinstance(one, Class) else [one]))
        ]

    def enter_all(self, defined: list[Function | Class], depth: int) -> None:
        # A second round enters what was called, but not followed for want of budget.
        for _ in range(2):
            for one in _callers_first(self.m.source, self.waiting(defined)):
                if isinstance(one, Class):
                    self.enter_class(one, depth)
                elif self.is_waiting(one):
                    self.enter(one, _callable(one), depth)

    def enter(self, function: Function, callee: Value, depth: int) -> None:
        m = self.m
        self.entered.add(function.node)
        known = len(m.defined)
        with m.aside():
            m.entered = m.unseen_backward = m.tick()
            m.node, m.last_backward = function.node, None
            self.budgeted(_FUNCTION, function.node, lambda: m.call(callee, _any_arguments(m)))
            self.enter_closures(known, depth)

    def enter_closures(self, known: int, depth: int) -> None:
        m = self.m
        closures = self.waiting(m.defined[known:])
        del m.defined[known:]
        m.dead = False
        if closures and depth < _DEEPEST_CLOSURE:
            # They may run at any time, so what they share with their maker is no longer sure.
            escape(m, [one for one in closures if isinstance(one, Function)])
            m.switch(lambda modes: modes._replace(presumed="method"))
            self.enter_all(closures, depth + 1)

    def enter_class(self, cls: Class, depth: int) -> None:
        m = self.m
        if not any(map(self.is_waiting, cls.methods)) or cls.node is None:
            return
        known = len(m.defined)
        with m.aside():
            instance = self.build(cls, cls.node)
            escape(m, [instance], Reach.LATER)
            on = None if cls.derives(FUNCTION) else True
            m.switch(
                lambda modes: modes._replace(recording=on and modes.recording, presumed="method")
            )
            for method in _callers_first(m.source, list(cls.methods)):
                if isinstance(method, Function) and self.is_waiting(method):
                    self.enter(method, _method(method, cls, instance), depth)
            self.enter_closures(known, depth)

    def build(self, cls: Class, node: ast.ClassDef) -> Value:
        m, made = self.m, []
        m.node = node
        m.entered = m.unseen_backward = m.tick()
        # If the program builds one itself, that run has said all there is to say of `__init__`.
        saved, m.reached = m.reached, node not in m.called
        self.budgeted(_FUNCTION, node, lambda: made.append(construct(cls, _any_arguments(m))))
        m.reached, failed, m.dead = saved, m.dead, False
        self.entered.update(one.node for one in cls.methods if _name(one) == "__init__")
        return m.unknown() if failed or not isinstance(made[0], Instance) else made[0]


def _any_arguments(m: Machine) -> Call:
    return Call(m, more_args=True, more_keywords=True)


def _callable(function: Function) -> Value:
    """The function with those of its decorators that can be followed."""
    wrapper = function.decorated
    return wrapper if isinstance(wrapper, Native) and wrapper.name == "decorated" else function


def _method(function: Function, cls: Class, instance: Value) -> Value:
    wrapper = function.decorated
    if isinstance(wrapper, Descriptor) and wrapper.kind != "property":
        inner = wrapper.function if isinstance(wrapper.function, Native) else function
        return inner if wrapper.kind == "staticmethod" else Bound(inner, cls)
    return Bound(_callable(function), instance)


def _name(one: Function | Class) -> str:
    return str(getattr(one.node, "name", ""))


def _callers_first(source: Source, defined: list[Function | Class]) -> list[Function | Class]:
    """An order in which a function that another one calls gets its real arguments."""
    by_name = {_name(one): one for one in defined}
    finished: dict[Function | Class, None] = {}
    started: set[Function | Class] = set()
    for root in reversed(defined):
        stack = [root]
        while stack:
            one = stack[-1]
            if one in started:
                finished.setdefault(stack.pop())
                continue
            started.add(one)
            mentioned = outline.words(source, one.node) if one.node else {}
            stack += [by_name[n] for n in mentioned if n in by_name and by_name[n] not in started]
    return list(reversed(finished))
