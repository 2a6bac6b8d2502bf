"""Analysing a file: its top level, then each unit that nothing calls, then what is left over."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules

from torchleaf.analysis import frameworks, limits, presume, python, pytorch
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import framework_hook
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.machine import EXIT, Machine
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.stack import with_deep_stack
from torchleaf.analysis.core.timeline import Timeline
from torchleaf.analysis.core.values import MODULE, Class, Function, Instance, Value
from torchleaf.analysis.python.classes import construct
from torchleaf.analysis.pytorch.mac import names_mps
from torchleaf.analysis.pytorch.transforms import FUNCTION
from torchleaf.analysis.resolver import Isolated, Resolver
from torchleaf.analysis.results import EntryKind
from torchleaf.analysis.schedule.budgets import fund
from torchleaf.analysis.schedule.leftovers import leftovers, run_leftover
from torchleaf.analysis.schedule.observations import Observations
from torchleaf.analysis.schedule.states import allow_for_any_mode, allow_for_any_time
from torchleaf.analysis.schedule.units import Unit, as_method, callable_of, callers_first, name_of
from torchleaf.source.text import Source

for _package in (python, pytorch, presume, frameworks):
    for _module in iter_modules(_package.__path__):
        import_module(f"{_package.__name__}.{_module.name}")  # Each files its handlers.


@dataclass(frozen=True)
class Analysis:
    source: Source
    entries: list[Entry]
    """In the order in which they ran."""
    observations: Observations
    on_mac: tuple[Entry, ...] = ()
    """If the program uses `mps`: the same entries, run as on a Mac."""

    @cached_property
    def events(self) -> list[Event]:
        runs = (entry.events for entry in self.entries)
        return sorted((event for events in runs for event in events), key=lambda event: event.time)


def analyse(
    source: Source,
    resolver: Resolver | None = None,
    observe: bool = False,
    watched: Source | None = None,
) -> Analysis:
    """`observe` also keeps the value of every expression, which hover needs and rules do not.
    Given a `watched` file, the values are those of its expressions.
    """
    m = Machine(source, resolver or Isolated())
    m.watched = watched or source
    return run_machine(m, observe or watched is not None)


def run_machine(m: Machine, observe: bool) -> Analysis:
    observations, schedule = Observations(m), Schedule(m, observe)
    if observe:
        observations.timeline = Timeline(m)
        m.observer, m.on_statement = observations.add, observations.timeline.note
    with_deep_stack(schedule.run)
    on_mac: tuple[Entry, ...] = ()
    if m.listener is None and (m.uses_mps or names_mps(m.source)):
        mac = _MacSchedule(Machine(m.source, m.resolver), schedule.entered)
        with_deep_stack(mac.run)
        on_mac = tuple(mac.entries)
    return Analysis(m.source, schedule.entries, observations, on_mac)


class Schedule:
    top_level_steps = limits.TOP_LEVEL_STEPS, limits.TOP_LEVEL_DETOUR_STEPS

    def __init__(self, m: Machine, for_hover: bool) -> None:
        self.m = m
        self.for_hover = for_hover
        self.entries: list[Entry] = [m.entry]
        self.entered: set[ast.AST] = set()

    def run(self) -> None:
        m = self.m
        self.run_top_level()
        allow_for_any_time(m)
        self.enter_all(m.entry.defined, depth=0)
        if m.listener is None:  # A slice cannot be made of code that the program does not come to.
            self.sweep()
        if self.for_hover:
            self.enter_as_typical(m.entry.defined)

    def run_top_level(self) -> None:
        m = self.m
        m.budget, m.entry.detour = self.top_level_steps
        for node in m.source.parsed.tree.body:
            m.budget = max(m.budget, limits.LEAST_STEPS)
            m.run([node])
            if m.dead and m.is_mac:
                return  # As after `assert torch.cuda.is_available()`.
            m.dead, m.frame.slots[EXIT] = False, None

    @contextmanager
    def entry(self, kind: EntryKind | None, unit: Node) -> Iterator[None]:
        """Runs code aside. A closure has no kind: it is part of its maker's entry."""
        m, outer = self.m, self.m.entry
        with m.aside():
            if kind is not None:
                m.entry = Entry(kind, unit, outer, m.time)
                self.entries.append(m.entry)
            m.entered = m.unseen_backward = m.tick()
            m.node, m.last_backward = unit, None
            fund(m, unit)
            yield
        m.entry = outer

    def call(self, callee: Value, *known: Value) -> Value:
        m = self.m
        with m.listener.entering() if m.listener else nullcontext():
            call = Call(m, list(known), more_args=True, more_keywords=True)
            return construct(callee, call) if isinstance(callee, Class) else m.call(callee, call)

    def is_waiting(self, unit: Unit) -> bool:
        if isinstance(unit, Class):
            return any(map(self.is_waiting, unit.methods))
        # Hover merges all calls, so one that was not followed must be made up for.
        node, coverage = unit.node, self.m.coverage
        is_seen = ("called", node) in coverage and ("cut short", node) not in coverage
        return not is_seen and node not in self.entered

    def enter_all(self, defined: list[Unit], depth: int) -> None:
        # A second round enters what was called, but not followed for want of steps.
        for _ in range(2):
            for unit in callers_first(list(filter(self.is_waiting, defined))):
                if isinstance(unit, Class):
                    self.enter_class(unit, depth)
                else:
                    self.enter(unit, callable_of(unit), depth)

    def enter(self, function: Function, callee: Value, depth: int) -> None:
        if not self.is_waiting(function):
            return
        self.entered.add(function.node)
        with self.entry(None if depth else "uncalled", function.node), self.closures(depth):
            allow_for_any_mode(self.m, function.node)
            bases = function.owner.lineage if function.owner else []
            hooks = [framework_hook[base.name] for base in bases if base.name in framework_hook]
            self.call(callee, *(hooks[0](self.m, function) if hooks else ()))

    @contextmanager
    def closures(self, depth: int) -> Iterator[None]:
        """Afterwards, enters the functions and classes that the block has defined."""
        m, defined = self.m, self.m.entry.defined
        known = len(defined)
        yield
        closures = list(filter(self.is_waiting, defined[known:]))
        del defined[known:]
        m.dead = False
        if closures and depth < limits.DEEPEST_CLOSURE:
            # They may run at any time, so what they share with their maker is no longer sure.
            escape(m, [unit for unit in closures if isinstance(unit, Function)])
            m.switch(lambda modes: modes._replace(presumed="typical"))
            self.enter_all(closures, depth + 1)

    def enter_class(self, cls: Class, depth: int) -> None:
        if cls.node is None or not self.is_waiting(cls):
            return
        with self.entry(None if depth else "constructor", cls.node), self.closures(depth):
            instance = self.build(cls)
            for method in callers_first(cls.methods):
                self.enter(method, as_method(method, cls, instance), depth)

    def build(self, cls: Class) -> Value:
        """An instance as its methods may find it."""
        m = self.m
        # If the program builds one itself, that run has said all there is to say of `__init__`.
        with m.unreached() if ("called", cls.node) in m.coverage else nullcontext():
            instance = self.call(cls)
        if m.dead or not isinstance(instance, Instance):
            m.dead, instance = False, m.unknown()
        self.entered.update(unit.node for unit in cls.methods if name_of(unit) == "__init__")
        escape(m, [instance], Reach.LATER)
        on = None if cls.derives(FUNCTION) else True
        m.switch(lambda modes: modes._replace(recording=on and modes.recording, presumed="typical"))
        return instance

    def sweep(self) -> None:
        for leftover in leftovers(self.m):
            with self.entry("leftover", leftover.block[0]), self.closures(depth=0):
                run_leftover(self.m, leftover)

    def enter_as_typical(self, defined: list[Unit]) -> None:
        """A `forward` that is only ever called under `no_grad` is still there to be trained."""
        modules = [unit for unit in defined if isinstance(unit, Class) and unit.derives(MODULE)]
        methods = [(cls, method) for cls in modules for method in cls.methods]
        for cls, method in methods:
            node = method.node
            is_known = ("recorded", node) in self.m.coverage or node in self.entered
            if name_of(method) == "forward" and not is_known:
                with self.entry("typical", node):
                    instance = self.build(cls)
                    fund(self.m, node)
                    self.call(as_method(method, cls, instance))


class _MacSchedule(Schedule):
    """Runs nothing that a Mac does not come to, such as a function that is called only for CUDA."""

    def __init__(self, m: Machine, uncalled: set[ast.AST]) -> None:
        super().__init__(m, for_hover=False)
        self.uncalled = uncalled
        m.is_mac = True

    def run(self) -> None:
        m = self.m
        self.run_top_level()
        if not m.dead:
            allow_for_any_time(m)
            self.enter_all(m.entry.defined, depth=0)

    def is_waiting(self, unit: Unit) -> bool:
        return (isinstance(unit, Class) or unit.node in self.uncalled) and super().is_waiting(unit)
