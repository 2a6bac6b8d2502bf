"""A closer look at a file's models, for `params`.

It is the usual run with more steps, in which stacks of layers are unrolled and Lightning's loop
is followed. A model that nothing trains is run as its typical caller would.
"""

from __future__ import annotations

import ast
import gc
import re
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Atom, Choice, Path, assume, leaves, prune, routes, size
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.escape import escape, holder
from torchleaf.analysis.core.events import Backward, FlagSet
from torchleaf.analysis.core.machine import E, Machine
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.stack import with_deep_stack
from torchleaf.analysis.core.state import Side
from torchleaf.analysis.core.tensors import Facts, Presumed, Tensor
from torchleaf.analysis.core.updates import UnseenCall
from torchleaf.analysis.core.values import (
    INSTANCE,
    MODULE,
    NONE,
    OPEN,
    Class,
    Dict,
    Instance,
    Items,
    List,
    Tuple,
    Value,
)
from torchleaf.analysis.frameworks.lightning import fit
from torchleaf.analysis.frameworks.prebuilt import weights_of
from torchleaf.analysis.pytorch.backward import presumed_backward
from torchleaf.analysis.pytorch.parallel import DATA_PARALLEL, DISTRIBUTED
from torchleaf.analysis.pytorch.registry import lineage
from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.results import EntryKind
from torchleaf.analysis.schedule.entry import Schedule
from torchleaf.analysis.schedule.states import allow_for_any_time
from torchleaf.analysis.training.census import Census, census
from torchleaf.analysis.training.certainty import are_exclusive
from torchleaf.source.text import Source

_WRAPPERS = DATA_PARALLEL, DISTRIBUTED
_FREEZES = re.compile(r"(?i)freez|frozen|requires_grad|adapter|lora|trainable")


@dataclass(eq=False)
class Model:
    module: Instance
    made: Place
    entry: Entry
    passes: list[tuple[Backward, Census]] = field(default_factory=list)
    """The program's own, each with the model as it was then."""
    presumed: list[tuple[Backward, Census]] = field(default_factory=list)
    last: Census | None = None
    """As its entry left it."""


class _TooLong(BaseException):
    """No handler of the analysis may catch it."""


class Survey(Machine):
    is_survey = True

    def __init__(self, source: Source, resolver: Resolver, is_lean: bool) -> None:
        super().__init__(source, resolver)
        self.is_lean = is_lean
        self.most_alternatives = limits.MOST_ALTERNATIVES if is_lean else limits.SURVEY_ALTERNATIVES
        self.work = 0
        self.entries: list[Entry] = []
        self.made_on: dict[Value, Path] = {}
        self.tracked: list[Model] = []
        self.mentions: dict[Node, dict[Instance, None]] = {}
        """The objects that each expression and binding of the file was."""
        self.passed_over: set[Instance] = set()
        """Other ways to build a model of the same class."""
        self.unseen_flags: set[bool | None] = set()
        """What `requires_grad` has been set to, on parts of a model that are not known."""
        self.observer = self._mention

    def _count(self, work: int) -> None:
        self.work += work
        if self.work > limits.SURVEY_WORK and not self.is_lean:
            raise _TooLong

    def eval(self, node: ast.expr) -> Value:
        self._count(1)
        return super().eval(node)

    def lift(self, function: Callable[..., Any], *trees: Any) -> Any:
        self._count(prod(map(size, trees)))
        return super().lift(function, *trees)

    def merge(self, atom: Atom, yes: Side, no: Side) -> None:
        self._count(len(yes.writes) + len(no.writes))
        super().merge(atom, yes, no)

    def _mention(self, node: Node, value: Value) -> None:
        for option in leaves(value) if self.reached else ():
            if isinstance(option, Instance):
                self.mentions.setdefault(node, {})[option] = None
        if type(value) is Choice and self.reached and not self.supposed:
            self._pick_model(node, value)

    def _pick_model(self, node: Node, value: Choice[Value]) -> None:
        """Of models that are built in place of one another, the run goes on with the first."""
        tracked = [model.module for model in self.models()]
        ways = {one: way for way, one in routes(prune(value, self.path)) if one in tracked}
        if len(ways) < 2:
            return
        first, *others = [one for one in tracked if one in ways]
        if any(are_exclusive(self.made_on[first], self.made_on[one]) for one in others):
            self.passed_over.update(one for one in others if one.cls is first.cls)
            for atom, outcome in ways[first].items():
                self.path = assume(self.path, atom, outcome)
            if isinstance(node, ast.Name) and (scope := holder(self.frame.scope, node.id)):
                self.write(scope, node.id, first)

    def note_made(self, member: Instance | Tensor) -> None:
        if member not in self.made_on and self.reached:
            self.made_on[member] = self.path
            member.sampled += self.sampling
            if isinstance(member, Instance) and member.is_module and member.builder is None:
                self._track(member)
            elif isinstance(member, Instance) and isinstance(member.builder, Instance):
                member.builder.made += (member,)

    def _track(self, module: Instance) -> None:
        if sum(one.entry is self.entry for one in self.models()) < limits.MOST_SURVEYED:
            self.tracked.append(Model(module, self.here, self.entry))

    def models(self) -> list[Model]:
        """The outermost modules. A wrapper that spreads one over devices does not count."""
        self.tracked = [
            model
            for model in self.tracked
            if model.module.cls.name not in _WRAPPERS
            and all(outer.cls.name in _WRAPPERS for outer in lineage(model.module)[1:])
        ]
        return list(self.tracked)

    def census(self, model: Model) -> Census:
        found = census(self, model.module, self.made_on, self.unseen_flags)
        self._count(len(found.members) + len(found.modules))
        return found

    def sees_all_of(self, module: Instance, as_layers: bool = False) -> bool:
        members = census(self, module, self.made_on, self.unseen_flags).members
        return all(one.tensor and not (as_layers and one.tensor.model) for one in members)

    def record(self, event: E) -> E:
        # What only a later epoch does, such as to thaw a layer, shows only in a general pass.
        general, self.general = self.general, False
        super().record(event)
        self.general = general
        if (
            isinstance(event, FlagSet)
            and event.reached
            and any(map(_is_unseen, event.tensor.values()))
        ):
            self.unseen_flags.add(event.value)
        elif isinstance(event, UnseenCall) and _FREEZES.search(getattr(event.callee, "member", "")):
            self.unseen_flags.add(None)
        elif isinstance(event, Backward) and event.fills and event.reached:
            for model in self.models():
                is_absent = are_exclusive(self.made_on[model.module], self.path)
                if model.entry in (self.entry, self.entry.parent) and not is_absent:
                    model.passes.append((event, found := self.census(model)))
                    self.budget -= len(found.members)
        return event


def _is_unseen(facts: Facts) -> bool:
    """An input whose flag is set is no part of a model, and known weights keep their own flag."""
    tensor = facts.tensor
    is_weights = (
        tensor and tensor.model and weights_of(tensor.model.slots.get(INSTANCE, NONE)) is tensor
    )
    return facts.step is None and not is_weights and facts.guess is not Presumed.BATCH


def survey(source: Source, resolver: Resolver, only: Set[Node] | None = None) -> Survey:
    """`only` has those of the functions and classes that nothing calls that are to be run."""
    with suppress(_TooLong):
        return _Schedule(Survey(source, resolver, is_lean=False), only).result()
    gc.collect(0)  # Or both attempts would be held at once.
    return _Schedule(Survey(source, resolver, is_lean=True), only).result()


class _Schedule(Schedule):
    m: Survey

    def __init__(self, m: Survey, only: Set[Node] | None) -> None:
        super().__init__(m, for_hover=False)
        self.only = only
        if not m.is_lean:
            self.top_level_steps = limits.SURVEY_STEPS, limits.SURVEY_STEPS

    def result(self) -> Survey:
        with_deep_stack(self.run)
        return self.m

    def run(self) -> None:
        m = self.m
        m.entries.append(m.entry)
        self.run_top_level()
        self.finish()
        allow_for_any_time(m)
        units = [unit for unit in m.entry.defined if self.only is None or unit.node in self.only]
        self.enter_all([unit for unit in units if not isinstance(unit, Class)], depth=0)
        for cls in [unit for unit in units if isinstance(unit, Class)]:
            if not cls.derives(MODULE):
                self.enter_class(cls, depth=0)
            elif cls.node and not any(model.module.cls is cls for model in m.models()):
                with self.entry("typical", cls.node):
                    self.call(cls)

    @contextmanager
    def entry(self, kind: EntryKind | None, unit: Node) -> Iterator[None]:
        m = self.m
        with super().entry(kind, unit):
            if kind is not None:
                m.entries.append(m.entry)
                if not m.is_lean:
                    m.budget = m.entry.detour = limits.SURVEY_UNIT_STEPS
            yield
            if kind is not None:
                self.finish()

    def finish(self) -> None:
        m = self.m
        for model in m.models():
            if model.entry is m.entry:
                model.last = m.census(model)
                if not model.passes and model.last.members:
                    self.train(model, model.last)

    def train(self, model: Model, before: Census) -> None:
        m, module = self.m, model.module
        others = [(other, len(other.passes)) for other in m.tracked if other is not model]
        with m.aside():
            m.path = m.made_on[module]
            entered, m.entered, m.node = m.entered, m.tick(), model.made.node
            steps = limits.TRAINING_STEPS if m.is_lean else limits.SURVEY_UNIT_STEPS
            m.budget = m.entry.detour = steps
            m.switch(lambda modes: modes._replace(recording=True, inference=False, presumed=None))
            if not fit(m, module):
                m.apply(m.get(module, "train"))
                result = self.call(m.get(module, "forward"))
                if not m.dead:
                    model.presumed.append((presumed_backward(m, _outputs(m, result)), before))
            m.entered = entered
        for other, count in others:
            del other.passes[count:]


def _outputs(m: Machine, result: Value, depth: int = 0) -> Value:
    """With tuples in place of dicts and objects, which backward does not look into."""
    inner = partial(_outputs, m, depth=depth + 1)
    if type(result) is Choice:
        found: Value = m.split(result, partial(_outputs, m, depth=depth))
        return found
    if not isinstance(result, List | Tuple | Dict | Instance):
        return result
    is_open = depth >= limits.DEEPEST_CONTAINER or OPEN in getattr(result, "slots", ())
    if is_open or (isinstance(result, Instance) and not result.attributes()):
        escape(m, [result])
        return m.unknown()
    if isinstance(result, List | Tuple):
        return Tuple(result.items.each(inner))
    return Tuple(Items.of(map(inner, result.slots.values())))
