"""The abstract values of plain Python. Tensors and their kin are in `tensors`.

The records among them never change. They are not `frozen` only because that triples their cost.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast

from torchleaf.analysis.core.places import FunctionNode, Place
from torchleaf.analysis.core.unknowns import Why
from torchleaf.source.text import Source

if TYPE_CHECKING:
    from torchleaf.analysis.core.calls import Call
    from torchleaf.analysis.core.choices import Atom
    from torchleaf.analysis.core.tensors import Cut, Facts, Tensor


class Value:
    __slots__ = ()


MISSING = Value()
"""The content of a slot that is not set."""


class Const(Value):
    """A number, bool, string, bytes, None or Ellipsis."""

    __slots__ = ("assumed", "value")

    def __init__(self, value: Any, assumed: bool = False) -> None:
        self.value = value
        self.assumed = assumed  # It rests on the assumption that the machine has GPUs.

    def __eq__(self, other: object) -> bool:
        if type(other) is not Const or type(self) is not Const:
            return self is other
        return type(self.value) is type(other.value) and bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash(self.value)


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


@dataclass(slots=True)
class NoneUse:
    """What the program went on to do with an unwanted None."""

    tested: bool = False
    named: Place | None = None
    passed: Place | None = None
    raised: Place | None = None
    always: bool = True
    """Whether it raises on every path that gets there."""
    caught: bool = False


class Absent(Const):
    """A None that the program may have taken for something else, such as a gradient."""

    __slots__ = ("use",)

    def __init__(self, use: NoneUse) -> None:
        super().__init__(None)
        self.use = use


class Obj(Value):
    """Something with identity. Its slots change only through `State.write`."""

    __slots__ = ("born", "slots")

    def __init__(self, born: int) -> None:
        self.born = born
        self.slots: dict[Hashable, Any] = {}


Kind: TypeAlias = Literal["bool", "int", "float", "str", "size", "array", "plain"]


Role: TypeAlias = Literal[
    "argument",  # Of a function that nothing calls. It counts as a tensor once it is used as one.
    "batch",  # All that a loader gives on one pass.
    "item",  # A tensor of a batch.
    "module",
    "output",  # Of a module: a tensor, or something that holds some.
    "result",  # Of another call that was given tensors, or a part of an output.
    "parameter",
    "setting",  # Or an object that holds settings.
    "on a gpu",  # A device.
    "on the cpu",
]
"""What an unknown value is presumed to be, from its origin and its use."""

# What may be derived from a symbol: the object that it is, the conditions that it is true and that
# it names a GPU, and the type that calling it gives.
INSTANCE, TRUTH, OFF_CPU, RETURNS = "<instance>", "<truth>", "<gpu>", "<returns>"


@dataclass(slots=True)
class Memory:
    is_written: bool = False


class Unknown(Obj):
    """A symbol: a value that is not known, but is the same wherever this object turns up."""

    name = ""
    """How the program refers to it, such as `args.device`."""
    why: Why | None = None
    kind: Kind | None = None
    """Set when it is known to hold no tensor or module; "plain" says nothing more than that."""
    role: Role | None = None
    likely: Facts | None = None
    """What is presumed of it, should it be a tensor."""
    free = False
    """Whether whoever starts the program chooses it, so that any value may really occur."""
    dotted: str | None = None
    """Its full name, if it comes from an installed package."""
    type_name: str | None = None
    """The full name of its class, if that comes from an installed package."""
    owner: Unknown | None = None
    member = ""
    """It is the attribute `member` of `owner`."""
    shadow: Tensor | None = None
    """What is known of it, should it be a tensor."""
    cut: Cut | None = None
    """For a number or array: how it came from a tensor that required grad."""
    memory: Memory | None = None
    """For an array that shares a tensor's data."""
    dtype: str | None = None
    """For an array."""
    rank: int | None = None
    """For an array, its dimensions; for a size, its length."""
    prefix: tuple[str, Value] | None = None
    """For a string: its known start, and the value that is formatted after it."""
    guesses: tuple[tuple[Atom, Const], ...] = ()
    """The constants that the program has compared it with, each with the condition."""

    def __init__(self, born: int, kind: Kind | None = None) -> None:
        self.born = born
        self.slots = {}
        self.kind = kind
        # Attributes, items and conditions that were made on demand, so that they repeat.
        self.derived: dict[Hashable, Any] = {}

    def overwrite(self) -> None:
        if self.memory is not None:
            self.memory.is_written = True

    def part(self, name: str) -> Unknown:
        """The symbol for one of its attributes."""
        part: Unknown | None = self.derived.get(name)
        if part is None:
            part = self.derived[name] = Unknown(self.born, self.kind and "plain")
            part.name = f"{self.name}.{name}" if self.name else name
            part.memory = self.memory
            part.owner, part.member, part.free, part.why = self, name, self.free, self.why
        return part


class Items(NamedTuple):
    """What a sequence holds. Unless it is exact, the values after the first `sure` are samples of
    any number of further items."""

    values: tuple[Value, ...]
    sure: int
    exact: bool

    @staticmethod
    def of(values: Iterable[Value]) -> Items:
        values = tuple(values)
        return Items(values, len(values), True)

    @staticmethod
    def some(samples: Iterable[Value]) -> Items:
        return Items(tuple(samples), 0, False)

    def then(self, other: Items) -> Items:
        sure = self.sure + other.sure if self.exact else self.sure
        return Items(self.values + other.values, sure, self.exact and other.exact)

    def each(self, change: Callable[[Value], Value]) -> Items:
        return Items(tuple(map(change, self.values)), self.sure, self.exact)


@dataclass(slots=True, unsafe_hash=True)
class Tuple(Value):
    items: Items
    fields: tuple[str, ...] = ()


def pair(first: Value, second: Value) -> Tuple:
    return Tuple(Items((first, second), 2, True))


ITEMS = "<items>"


class List(Obj):
    """A list. Sets and deques are lists that are never exact."""

    __slots__ = ("last_look", "taken")
    next_look = count().__next__

    def __init__(self, born: int, items: Items) -> None:
        self.born = born
        self.slots = {ITEMS: items}
        self.last_look = 0  # Tells a loop whether its passes only add to the list.
        self.taken: Callable[[Value], Value] | None = None  # A generator's check of each item.

    @property
    def items(self) -> Items:
        self.last_look = List.next_look()
        return self.unseen_items

    @property
    def unseen_items(self) -> Items:
        """For code that adds to them, and whose effect does not depend on them."""
        items: Items = self.slots[ITEMS]
        return items


OPEN = "<open>"
"""The slot that is set once a dict or an instance may hold more than its other slots show."""


class Dict(Obj):
    """Its slots are keyed by values."""

    __slots__ = ("cls", "default", "symbols")

    def __init__(self, born: int, default: Value | None = None, cls: str = "") -> None:
        super().__init__(born)
        self.cls = cls  # Of a package's mapping: the key under which its getter is filed.
        self.default = default  # The factory of a defaultdict.
        self.symbols: dict[Unknown, None] = {}  # Those that have been keys, on any path.

    def empty_copy(self, born: int) -> Dict:
        """One that this one's slots can be copied into."""
        copy = Dict(born, self.default, self.cls)
        copy.symbols.update(self.symbols)
        return copy


@dataclass(slots=True, unsafe_hash=True)
class Slice(Value):
    start: Value
    stop: Value
    step: Value


@dataclass(slots=True, eq=False)
class Stream(Value):
    """Something to iterate over, whose items are made on demand."""

    item: Callable[[int | None], Value]
    """The item at a position, or one that stands for any of them."""
    samples: int = 2
    """How many items to run one by one."""
    sure: int = 0
    """How many of these surely exist."""
    exact: bool = False
    """Whether there are no others."""
    endless: bool = True
    """Whether `item` also answers for positions past the samples."""
    holds: tuple[Value, ...] = ()
    is_listed: bool = False
    """Whether the item at each position is, but for a number, the one in `holds`."""
    length: int | None = None
    """Of a range that only a survey would unroll."""
    stack: Literal["whole", "sampled"] | None = None
    """Set if a survey runs it to build or apply layers."""


class Scope(Obj):
    def __init__(self, born: int, parent: Scope | None = None) -> None:
        self.born = born
        self.slots = {}
        self.parent = parent
        self.module: Module = parent.module if parent else cast(Module, self)
        # The functions that may read its names. Their words move to `captured` on demand.
        self.closures: list[FunctionNode] = []
        self.captured: set[str] = set()
        self.outer: dict[str, Scope] = {}  # Where `global` and `nonlocal` names live.


class Module(Scope):
    """A file of the project."""

    def __init__(self, source: Source | None, key: str, on_demand: bool) -> None:
        super().__init__(0)
        self.source = source
        self.key = key
        self.on_demand = on_demand  # Its statements run only when a name they bind is needed.
        self.asked: set[str] = set()
        self.ran: set[ast.stmt] = set()
        self.stars: list[Value] = []
        self.unbound = Unknown(0)


class Function(Obj):
    def __init__(
        self,
        born: int,
        node: FunctionNode,
        scope: Scope,
        source: Source,
        defaults: dict[str, Value],
    ) -> None:
        super().__init__(born)
        self.node = node
        self.scope = scope
        self.source = source
        self.defaults = defaults
        self.owner: Class | None = None
        self.decorated: Value = self


@dataclass(slots=True, unsafe_hash=True)
class Native(Value):
    """A callable that the interpreter implements itself."""

    name: str
    run: Callable[[Call], Value]
    holds: tuple[Value, ...] = ()
    """The values that it wraps."""
    binds: bool = False
    """Whether, as a class attribute, it is a method."""


@dataclass(slots=True, unsafe_hash=True)
class Bound(Value):
    function: Value
    receiver: Value


@dataclass(slots=True, unsafe_hash=True)
class Descriptor(Value):
    kind: Literal["property", "staticmethod", "classmethod"]
    function: Value
    setter: Value | None = None


class Class(Obj):
    """A class of the project, or (without a node) of an installed package."""

    def __init__(self, born: int, name: str, bases: Iterable[Class] = ()) -> None:
        super().__init__(born)
        self.name = name
        self.node: ast.ClassDef | None = None
        self.source: Source | None = None
        self.lineage: list[Class] = [self, *bases]
        self.opaque = False  # It has members, and perhaps bases, that are not known.
        self.methods: list[Function] = []
        self.fields: dict[str, Value] | None = None  # Of a dataclass, with their defaults.

    def derives(self, name: str) -> bool:
        return any(base.name == name and base.node is None for base in self.lineage)

    @property
    def partly_known(self) -> bool:
        return any(base.opaque for base in self.lineage)


MODULE = "torch.nn.Module"
CHILDREN = "<children>"
"""The slot of a container module that holds its layers."""


class Instance(Obj):
    """Attributes are the slots with plain names; the interpreter's own are in angle brackets."""

    name = ""
    """The first name that the program gave it."""

    # What has happened to a module on any path so far.
    builder: Value | None = None
    """The module whose method made it."""
    made: tuple[Instance, ...] = ()
    """The inverse of `builder`. Only a survey keeps it."""
    parent: tuple[Instance, str | None] | None = None
    """The module that first registered it, and its name there. None in a list."""
    is_synced = False
    """Whether processes share its gradients, and so wait for every one of them."""
    sampled = 0
    """How many stacks of unknown length it lies in. It stands for its like in each layer."""
    is_optional = False
    """Whether a survey has listed it although it may not exist."""
    copied = False
    adopted = False
    """Whether some module, or code that is not followed, may have registered it."""
    applied = False
    """Whether it has been called while autograd was recording."""
    listed = False
    """Whether its parameters have been asked for."""
    swapped: tuple[Tensor | None, Place] | None = None
    """After one of its attributes was deleted by a name that is not known: the plain tensor that
    was stored in the same way, and where."""

    def __init__(self, born: int, cls: Class, place: Place) -> None:
        super().__init__(born)
        self.cls = cls
        self.place = place
        self.is_module = cls.derives(MODULE)
        self.unbound = Unknown(born)  # Gives symbols for the attributes that are not known.
        self.unbound.name = "self"
        self.unbound.slots[INSTANCE] = self  # A method that is not known may still change it.
        self.stored: dict[str, Place] = {}  # Where each attribute was last assigned.

    def attributes(self) -> list[tuple[str, Any]]:
        return [
            (name, value)
            for name, value in self.slots.items()
            if isinstance(name, str) and not name.startswith("<")
        ]


@dataclass(slots=True, unsafe_hash=True)
class Super(Value):
    after: Class
    receiver: Value


@dataclass(slots=True, eq=False)
class Context(Value):
    """A context manager that the interpreter implements. It is also a decorator."""

    around: Callable[[Callable[[Value], None]], None]
    """Runs the block that it is given, handing it the value for `as`."""

    def result_of(self, run: Callable[[], Value]) -> Value:
        results: list[Value] = []
        self.around(lambda _: results.append(run()))
        return results[0] if len(results) == 1 else Unknown(0)
