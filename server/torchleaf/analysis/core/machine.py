"""The machine that every handler is given: the state, the call stack, and what is recorded."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

from torchleaf.analysis.core import dispatch
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Atom, Choice, Path, Tree, leaves, prune
from torchleaf.analysis.core.entries import Coverage, Entry
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.events import Backward, Event, Turn
from torchleaf.analysis.core.joins import blur
from torchleaf.analysis.core.places import Node, Place, Site
from torchleaf.analysis.core.snapshots import occurs
from torchleaf.analysis.core.state import Side, State
from torchleaf.analysis.core.tensors import CPU, MODES, Input, Modes, Step, StepKind, Tensor
from torchleaf.analysis.core.unknowns import Reason, Why
from torchleaf.analysis.core.values import (
    NONE,
    Absent,
    Class,
    Function,
    Instance,
    Items,
    Kind,
    List,
    Module,
    Obj,
    Scope,
    Stream,
    Unknown,
    Value,
)
from torchleaf.analysis.resolver import Resolver
from torchleaf.analysis.results import Surroundings, Visit
from torchleaf.source.effects import effects_of
from torchleaf.source.text import Source

E = TypeVar("E", bound=Event)

EXIT, RESULT = "<exit>", "<result>"
_expression = dispatch.expression.get
_NONE_ERRORS = frozenset({"AttributeError", "TypeError"})


class Frame(Scope):
    """One run of a body. Its `EXIT` slot says where a path has met return, break or continue."""

    function: Function | None = None
    receiver: Value | None = None
    caller: Frame | None = None
    depth = 0
    doubted: frozenset[str] = frozenset()
    """The names of objects that may never get here: a test that is not understood has let them
    through, or this is the fallback for code that failed on them."""
    on_yield: Callable[[Items], None] | None = None
    on_return: Callable[[Value], None] | None = None

    def __init__(self, born: int, scope: Scope, site: Site) -> None:
        self.born = born
        self.slots = {EXIT: None}
        self.scope = scope
        self.site = site
        self.path: Path = {}

    def building(self) -> Instance | None:
        """The module whose method is running, perhaps through helpers."""
        for frame in self.stack():
            owner = frame.receiver if frame.function and frame.function.owner else None
            if isinstance(owner, Instance) and owner.is_module:
                return owner
        return None

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller


class Machine(State):
    is_survey = False
    """Whether this is the closer look at models that `params` takes."""
    sampling = 0
    """How many stacks of unknown length are being built."""

    def __init__(self, source: Source, resolver: Resolver) -> None:
        super().__init__()
        self.source = source
        self.resolver = resolver
        self.main = Module(source, source.path, on_demand=False)
        self.frame = Frame(0, self.main, Site(source))
        self.node: Node = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        """The syntax whose effect is being worked out."""
        self.world = Obj(0)
        self.world.slots[MODES] = Modes()

        self.entry = Entry("top level")
        self.coverage: Coverage = {}
        """Of all entries so far."""
        self.variants: dict[Node, list[set[str]]] = {}
        """For each function: the words of those that nothing calls, and that end by calling it."""
        self.nesting = 0
        self.entered = 0
        """When the running function that nothing calls was entered. Zero at the top level."""
        self.observer: Callable[[Node, Value], None] | None = None
        """Told the value of each expression and binding of the watched file."""
        self.watched = source
        self.on_statement: Callable[[ast.stmt], None] | None = None
        """Told of each statement of the checked file, before an entry first runs it."""
        self.reached = True
        self.general = False
        """Whether a loop's pass stands for all later ones, with what changes made unknown."""
        self.turns: tuple[Turn, ...] = ()
        self.gpu_branch = False
        self.is_mac = False
        """Whether the machine has `mps` in place of two CUDA GPUs."""
        self.uses_mps = False
        """Whether the program is worth running on such a machine too."""
        self.handled: frozenset[str] = frozenset()
        self.supposed: Path = {}
        """The conditions that pick one of a value's alternatives, rather than a branch."""
        self.unseen_backward = 0
        """The last time that unfollowed code may have filled or cleared gradients."""
        self.unseen_retain = 0
        """The last time that a tensor of unknown identity was made to keep its gradient."""
        self.early: list[range] = []
        """The times at which code ran that really runs later, when an iterator is consumed."""
        self.altered: list[int] = []
        """Since the first of those: the age of each tensor whose flag, device or dtype changed."""
        self.on_gpu = Atom("", (True,), gpu=True)
        """The condition that the typical caller has put everything on a GPU."""
        self.has_frozen = False
        """Whether parameters that cannot be seen may have been frozen."""
        self.last_backward: Backward | None = None
        self.numbers_tested = 0
        """Counts decisions made by constant numbers, which a later pass might make otherwise."""

        self.packages: dict[str, Value] = {}
        self.classes: dict[str, Class | None] = {}
        self.modules: dict[str, Module] = {}
        self.resolving: list[Value] = []
        """The imports being followed, in which a cycle must end."""
        self.replica: Place | None = None
        """The `DataParallel` whose second replica is running."""

    @property
    def here(self) -> Place:
        return Place(self.node, self.frame.site)

    def resume_at(self, place: Place) -> None:
        """For an iterator's item, which another file may ask for than the one that made it."""
        if place.site.source is self.frame.site.source:
            self.node = place.node

    @property
    def presumes(self) -> bool:
        """The probe's run does not: it has torch to ask."""
        return self.listener is None

    @property
    def remoteness(self) -> int:
        """0 in a run that the program makes, 1 in a glance, and more in leftover code."""
        return (not self.reached) + 2 * (self.entry.kind == "leftover")

    @property
    def is_sure(self) -> bool:
        """Whether a mistake here would count: this runs, and not for some doubtful alternative."""
        return self.reached and all(occurs(atom, on, {}) for atom, on in self.supposed.items())

    @property
    def modes(self) -> Tree[Modes]:
        modes: Tree[Modes] = self.world.slots[MODES]
        return prune(modes, self.path) if type(modes) is Choice else modes

    @property
    def common_modes(self) -> Modes:
        modes: Tree[Modes] = self.world.slots[MODES]
        if not isinstance(modes, Choice):
            return modes
        blurred: Modes = blur(self, leaves(prune(modes, self.path)))
        return blurred

    def switch(self, change: Callable[..., Modes], *trees: Any) -> None:
        self.write(self.world, MODES, self.lift(change, self.modes, *trees))

    def unknown(self, kind: Kind | None = None) -> Unknown:
        return Unknown(self.birth, kind)

    def unknown_for(self, reason: Reason, name: str) -> Unknown:
        """The value of a name or attribute."""
        symbol = self.unknown()
        symbol.name, symbol.why = name, Why(reason, self.here, name)
        return symbol

    def blank_tensor(self) -> Tensor:
        """Its facts are still to be set."""
        return Tensor(self.birth, self.time, Place(self.node, self.frame.site))

    def new_list(self, items: Items) -> List:
        return List(self.birth, items)

    def step(self, name: str, kind: StepKind, inputs: tuple[Input, ...] = ()) -> Step:
        time = self.tick()
        return Step(self.birth, time, name, kind, Place(self.node, self.frame.site), inputs)

    def record(self, event: E) -> E:
        if self.listener is not None:
            self.listener.recording(event)
        key = type(event), event.place.node
        # A general pass mixes what different passes know, so it speaks only where none has.
        if self.general and key in self.entry.eventful and not event.is_always_kept:
            return event
        if self.reached:
            self.entry.eventful.add(key)
        event.time = self.time
        event.handled = self.handled
        event.gpu_branch = self.gpu_branch
        event.reached = self.reached
        event.entered = self.entered
        event.turns = self.turns
        event.supposed = self.supposed
        if self.frame.doubted:
            event.doubted = not self.frame.doubted.isdisjoint(
                effects_of(event.place.node).variables
            )
        self.entry.events.append(event)
        return event

    def note(self, kind: Literal["adopted", "applied", "listed"], obj: Tensor | Instance) -> None:
        """Records a deed that may bear on the findings of other entries."""
        setattr(obj, kind, True)
        self.entry.notes[kind, obj] = None

    def note_made(self, member: Instance | Tensor) -> None:
        """A module or a parameter has been made. Only a survey keeps track."""

    def sees_all_of(self, module: Instance, as_layers: bool = False) -> bool:
        """Only a survey takes unknown attributes that are never called to hold no parameters."""
        return False

    def note_gap(self, why: Why) -> None:
        """Records that the call at a place was not followed, or not to its end."""
        place: Place | None = why.place
        if why.reason in ("out of steps", "too deep"):
            place = why.place.seen_from(self.source)  # Its own file's check would not show these.
        if self.reached and place is not None and place.site.source is self.source:
            self.entry.gaps.setdefault(place.node, why)

    def cover(self, visit: Visit, node: Node) -> None:
        if (visit, node) not in self.entry.coverage:
            modes = self.common_modes
            has_defaults = (
                modes.device == CPU and modes.dtype == "float32" and modes.autocast is False
            )
            around = Surroundings(modes.records, has_defaults, self.handled)
            self.entry.coverage[visit, node] = around
            self.coverage.setdefault((visit, node), around)

    def observe(self, node: Node, value: Value) -> None:
        """For a binding. `eval` does the same for an expression."""
        if self.listener is not None:
            self.listener.binding(node, value)
        if self.observer is not None and self.frame.site.source is self.watched:
            self.observer(node, value)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Runs code and then forgets its effects. What it records stays."""
        saved = self.unseen_backward, self.unseen_retain, self.last_backward, self.dead
        point = self.checkpoint()
        self.dead = False
        yield
        self.rewind(point)
        self.unseen_backward, self.unseen_retain, self.last_backward, self.dead = saved

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        entry = self.entry
        saved, entry.events, entry.eventful = (entry.events, entry.eventful), [], set()
        yield
        entry.events, entry.eventful = saved

    @contextmanager
    def unreached(self) -> Iterator[None]:
        saved, self.reached = self.reached, False
        yield
        self.reached = saved

    def split(self, tree: Any, action: Callable[[Any], Any]) -> Any:
        """Does something with side effects to each alternative, on its own path."""
        if type(tree) is not Choice:
            return action(tree)
        return self._split(action, len(self.path), self.supposed, tree)

    def _split(self, action: Callable[[Any], Any], known: int, supposed: Path, tree: Any) -> Any:
        tree = prune(tree, self.path)
        if type(tree) is Choice:
            side = partial(self._split, action, known, supposed)
            return self.fork(tree.atom, True, partial(side, tree.yes), partial(side, tree.no))
        self.supposed = supposed | dict(islice(self.path.items(), known, None))
        result = action(tree)
        self.supposed = supposed
        return result

    def scope_left(self, side: Side) -> Scope | None:
        frame = self.frame
        exits = side.writes.get((frame, EXIT), frame.slots[EXIT])
        if exits is None or prune(exits, side.path) != "return":
            return None
        # A `finally` block or a closure may still read the names.
        is_watched = self._history is not None or frame.scope.closures or frame.scope.captured
        return None if is_watched or frame.function is None else frame.scope

    def after_join(self) -> None:
        if self.lost:
            lost, self.lost = self.lost, []
            escape(self, lost)

    def misuse(self, value: Value) -> None:
        """Notes that the value is used in a way that raises if it is None."""
        is_absent = type(value) is Absent or (
            type(value) is Choice and Absent in map(type, value.leaves)
        )
        if not is_absent or not self.reached:
            return
        hit = self.snapshot(value).find(lambda option: isinstance(option, Absent))
        if hit is None or not self.is_sure:
            return
        if isinstance(hit.value, Absent) and (use := hit.value.use).raised is None:
            use.raised = self.here
            use.caught = expects(self.handled, *_NONE_ERRORS)
            use.always = not hit.conditions and not self.supposed

    def eval(self, node: ast.expr) -> Value:
        self.budget -= 1
        handler = _expression(type(node))
        if handler and self.listener is None and self.observer is None:
            return handler(self, node)
        if self.listener is not None:
            self.listener.evaluating(node)
        value = handler(self, node) if handler else self.unknown()
        if self.listener is not None:
            self.listener.evaluated(node, value)
        if self.observer is not None and self.frame.site.source is self.watched:
            self.observer(node, value)
        return value

    def run(self, block: Sequence[ast.stmt]) -> None:
        if self.listener is None:
            dispatch.statement[list](self, block)
        else:
            with self.listener.running_block():
                dispatch.statement[list](self, block)

    def lookup(self, scope: Scope, name: str) -> Value:
        return dispatch.getter[Scope](self, scope, name)

    def get(self, value: Value, name: str) -> Value:
        if self.listener is not None:
            self.listener.getting(value, name)
        handler = dispatch.getter.get(type(value))
        return handler(self, value, name) if handler else self.unknown()

    def set(self, target: Value, name: str, value: Value) -> None:
        if self.listener is not None:
            self.listener.setting(target, name, value)
        if handler := dispatch.setter.get(type(target)):
            handler(self, target, name, value)
        else:
            self.misuse(target)
            escape(self, [value])

    def get_item(self, value: Value, index: Value) -> Value:
        if handler := dispatch.item_getter.get(type(value)):
            return handler(self, value, index)
        self.misuse(value)
        return self.unknown()

    def set_item(self, target: Value, index: Value, value: Value) -> None:
        if self.listener is not None:
            self.listener.setting_item(target)
        if handler := dispatch.item_setter.get(type(target)):
            handler(self, target, index, value)
        else:
            self.misuse(target)
            escape(self, [value])

    def iterate(self, value: Value) -> Stream:
        if handler := dispatch.iterator.get(type(value)):
            return handler(self, value)
        self.misuse(value)
        escape(self, [value])
        return Stream(lambda _: self.unknown())

    def items(self, value: Value) -> Items:
        """All that iterating over the value gives."""
        items = getattr(value, "items", None)
        if isinstance(items, Items):
            return items.each(value.taken) if type(value) is List and value.taken else items
        stream = self.iterate(value)
        values = [stream.item(position) for position in range(stream.samples)]
        if stream.endless and not stream.exact:
            values.append(stream.item(None))
        return Items(tuple(values), stream.sure, stream.exact)

    def call(self, callee: Value, call: Call) -> Value:
        handler = dispatch.caller.get(type(callee)) or dispatch.caller[Value]
        if self.listener is None:
            return handler(callee, call)
        self.listener.calling(callee, call)
        result = handler(callee, call)
        self.listener.called(callee, call, result)
        return result

    def apply(self, callee: Value | None, *args: Value) -> Value:
        return NONE if callee is None else self.call(callee, Call(self, list(args)))


def expects(handled: frozenset[str], *errors: str) -> bool:
    """Whether handlers for these exception names catch any of the errors."""
    return not handled.isdisjoint(("BaseException", "Exception", *errors))
