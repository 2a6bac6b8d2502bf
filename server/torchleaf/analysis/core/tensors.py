"""Tensors, the facts that are known of them, and the autograd graph. None means "not known"."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

from torchleaf.analysis.core.choices import Atom, Tree
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.unknowns import Why
from torchleaf.analysis.core.values import OFF_CPU, Instance, Obj, Role, Unknown, Value
from torchleaf.operators.outcome import Argument, Keywords


@dataclass(slots=True, unsafe_hash=True)
class Device(Value):
    """A known kind of device, or a symbol that stands for one."""

    kind: str | None
    index: int | Unknown | None = None
    symbol: Unknown | None = None
    is_any_gpu: bool = field(default=False, compare=False)
    """Whether the program leaves the kind to the machine, as a bare index does."""

    @property
    def name(self) -> str | None:
        if self.kind is None or isinstance(self.index, Unknown):
            return None
        return f"{self.kind}:{self.index}" if self.index else self.kind

    @property
    def role(self) -> Role | None:
        """Where a device that is not known is presumed to be."""
        return self.symbol.role if self.symbol else None


CPU = Device("cpu")


def off_cpu(symbol: Unknown) -> Atom:
    """The condition that a symbolic device is an accelerator."""
    atom: Atom | None = symbol.derived.get(OFF_CPU)
    if atom is None:
        atom = symbol.derived[OFF_CPU] = Atom(symbol.name, (True,), gpu=True)
    return atom


@dataclass(slots=True, unsafe_hash=True)
class Dtype(Value):
    name: str


StepKind: TypeAlias = Literal[
    "factory", "parameter", "move", "cast", "view", "compute", "in-place", "detach", "gradient"
]


class Input(NamedTuple):
    """An edge of the autograd graph: an argument, as it was when the operation ran."""

    facts: Tree[Facts]
    sure: bool = True
    """Whether the gradient surely flows along it."""
    saves: tuple[Tensor, ...] = ()
    """What backward needs unchanged in order to follow it."""
    frees: bool | None = None


FREED = "<freed>"
FROM_SEQUENCE = "<from sequence>"
"""The slot that is set on a factory's step if its data is a list or tuple, and so no scalar."""


class Step(Obj):
    """An operation that made a tensor. Its `FREED` slot holds the backward that consumed it."""

    __slots__ = ("args", "inputs", "keywords", "kind", "name", "place", "presumed", "time")

    def __init__(
        self,
        born: int,
        time: int,
        name: str,
        kind: StepKind,
        place: Place,
        inputs: tuple[Input, ...] = (),
    ) -> None:
        self.born = born
        self.slots = {}
        self.time = time
        self.name = name
        self.kind = kind
        self.place = place
        self.inputs = inputs
        self.args: tuple[Argument, ...] = ()
        self.keywords: Keywords = ()  # For a layer, those of its constructor.
        self.presumed: Presumed | None = None  # Set if it stands for a call that is not followed.


class Presumed(IntEnum):
    """What a fact rests on, if nothing shows it. The weakest comes first."""

    CALL = 1
    """A call that is not followed keeps the graph, or an unknown factor is a number."""
    ARGUMENT = 2
    """The float arguments of code that is meant to be trained require grad."""
    BATCH = 3
    """A batch, a label or a setting does not require grad, and a batch comes on the CPU."""
    KEPT = 4
    """A call that is not followed has left a flag on."""
    ADAPTER = 5
    """An adapter that is loaded for inference leaves nothing to train, not even biases."""
    MODEL = 6
    """A module that cannot be seen has trainable parameters, and its result depends on them."""
    MODE = 7
    """A caller that is not seen has left gradients enabled, and the flags of parameters alone."""


def weakest(*levels: Presumed | None) -> Presumed | None:
    found = None
    for level in levels:
        if level and (found is None or level < found):
            found = level
    return found


class Cut(NamedTuple):
    """How a value that came from a tensor that required grad lost its link to it."""

    step: Step
    reason: Literal[
        "detached", "not differentiable", "not recording", "left torch", "copied", "frozen"
    ]
    mode: Place | None = None
    """Where recording was turned off."""
    presumed: Presumed | None = None
    """What it rests on that there was a link to lose."""


class Mark(NamedTuple):
    """A moment at which something was surely done to a tensor or a step."""

    place: Place
    time: int


class Facts(NamedTuple):
    """One tensor on one path at one moment."""

    tensor: Tensor | None = None
    leaf: bool | None = None
    requires_grad: bool | None = None
    retains: bool | None = None
    parameter: bool | None = None
    device: Device | None = None
    dtype: str | Unknown | None = None
    rank: int | None = None
    contiguous: bool | None = None
    step: Step | None = None
    """The operation that made it, or last changed its history."""
    flagged: Place | None = None
    """Where `requires_grad` was last set."""
    placed: Place | None = None
    """Where its device was chosen."""
    cut: Cut | None = None
    inference: Place | Literal["perhaps"] | None = None
    """The `inference_mode` under which it was made."""
    gpu_only: bool = False
    """On a machine without a GPU it would be a leaf."""
    presumed: Presumed | None = None
    """What `requires_grad` rests on, and `leaf` too unless `is_leaf_sure`."""

    @property
    def guess(self) -> Presumed | None:
        """A presumption about values, rather than about the caller's mode."""
        return None if self.presumed is Presumed.MODE else self.presumed

    @property
    def is_leaf_sure(self) -> bool:
        return not self.presumed or bool(self.leaf and (self.parameter or self.flagged))

    @property
    def is_foreign(self) -> bool:
        """Whether it comes from code that is not followed, and so may be any other tensor."""
        return self.step is None or self.step.presumed is not None

    @property
    def is_firm(self) -> Literal[True] | None:
        is_shown = self.presumed is None or self.presumed is Presumed.MODE
        return True if is_shown and self.requires_grad is not None else None

    @property
    def shown(self) -> Facts:
        """Without what is only guessed."""
        if not self.guess:
            return self
        leaf = self.leaf if self.is_leaf_sure else None
        return self._replace(leaf=leaf, requires_grad=None, presumed=None)


traits: Callable[[Facts], tuple[object, ...]] = attrgetter(
    "leaf",
    "requires_grad",
    "retains",
    "parameter",
    "device",
    "dtype",
    "rank",
    "contiguous",
    "is_firm",
)
"""What a tensor is like, without its identity and its history."""

UNKNOWN_FACTS = Facts()
NUMBER = Facts(leaf=True, requires_grad=False, retains=False, parameter=False, rank=0)
"""Stands for an operand that is no tensor."""


class Grad(NamedTuple):
    """The state of a tensor's `.grad`."""

    state: Literal["unset", "cleared", "filled", "unknown"]
    place: Place | None = None
    time: int = 0
    value: Value | None = None
    """The gradient itself, where the program assigned it."""
    has_graph: bool | None = False

    @property
    def is_none(self) -> bool:
        return self.state in ("unset", "cleared")


UNKNOWN_GRAD = Grad("unknown", has_graph=None)


class Home(NamedTuple):
    """A module that holds a tensor as a plain attribute."""

    module: Instance
    name: str
    place: Place
    is_free: bool
    """Whether `register_buffer` would have accepted the name there."""


FACTS, GRAD, WRITTEN = "<facts>", "<grad>", "<written>"


class Tensor(Obj):
    """Its slots hold trees of `Facts`, of `Grad`, and of the `Mark` of its last in-place write."""

    name = ""
    """The first name that the program gave it."""
    base: Tensor | None = None
    """The tensor that it is, or may be, a view of."""
    surely_view = False
    memory: Tensor | None = None
    """The tensor whose version counter it surely shares."""
    views: tuple[Tensor, ...] = ()
    may_be: tuple[Tensor, ...] = ()
    """Tensors that may be this very object, as after a move that may have changed nothing."""
    stand_ins: tuple[Tensor, ...] = ()
    """The inverse of `may_be`."""
    used = False
    """Whether any graph or unfollowed code may have reached it."""
    adopted = False
    """Whether some module may have registered it."""
    parent: tuple[Instance, str | None] | None = None
    """The module that first registered it, and its name there. None in a list."""
    sampled, is_optional = 0, False
    """As for a module."""
    home: Home | None = None
    layer: Instance | None = None
    """The built-in layer that made it."""
    model: Unknown | None = None
    """The module that cannot be seen, if this stands for its parameters."""
    given_grad = False
    """Whether its `.grad` has been assigned, or asked of a backward by `inputs=`."""
    kept: Place | None = None
    """Where, on any path, it is given a gradient of its own although it may be no leaf."""
    escaped = False
    """Whether an unknown value may be this tensor."""

    why: Why | None = None
    """Why its facts are not known, if it came from or went to code that is not followed."""

    def __init__(self, born: int, time: int, place: Place) -> None:
        self.born = born
        self.place = place
        self.time = time
        self.slots = {GRAD: Grad("unset", None, time)}

    def doubles(self) -> list[Tensor]:
        """Every other tensor that may be the same object."""
        if not self.may_be and not self.stand_ins:
            return []
        found = dict.fromkeys((*self.may_be, *self.stand_ins))
        for original in self.may_be:
            found.update(dict.fromkeys(original.stand_ins))
        found.pop(self, None)
        return list(found)


class Modes(NamedTuple):
    """torch's global switches."""

    recording: bool | None = True
    switched: Place | None = None
    """Where recording was last switched."""
    inference: bool | None = False
    presumed: Literal["needed", "typical"] | None = None
    """Set in code that nothing calls, where recording is only presumed to be on: because the code
    would fail without it, or because it usually is."""
    autocast: bool | None = False
    device: Device | None = CPU
    legacy_device: Device | None = CPU
    """Where `torch.Tensor(...)` puts its result."""
    dtype: str | None = "float32"
    gpu: int | Unknown | None = 0
    """The index of the current GPU."""
    transformed: int | None = None
    """When the innermost `torch.func` transform began. It hides the flags of older tensors."""

    @property
    def inferring(self) -> Place | Literal["perhaps"] | None:
        """The `inference` of a tensor that is made now."""
        return None if self.inference is False else (self.inference and self.switched) or "perhaps"

    @property
    def records(self) -> bool | None:
        if self.inference or self.recording is False:
            return False
        return None if self.inference is None else self.recording


MODES = "<modes>"
