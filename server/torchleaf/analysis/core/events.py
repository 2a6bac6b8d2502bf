"""What the interpreter records for the rules. Each event holds the facts as they were then."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from torchleaf.analysis.core.choices import Path, Tree
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.snapshots import Snapshot
from torchleaf.analysis.core.tensors import (
    Cut,
    Device,
    Facts,
    Grad,
    Input,
    Mark,
    Modes,
    Presumed,
    Step,
    Tensor,
)
from torchleaf.analysis.core.values import Instance, Memory, NoneUse, Unknown, Value
from torchleaf.operators.outcome import Keywords


class Turn(NamedTuple):
    """One pass of a `for` or `while` statement."""

    loop: Place
    started: int


@dataclass(slots=True)
class Event:
    is_always_kept: ClassVar[bool] = False
    """Whether a loop's general pass records it too, since it can only avert a finding."""
    place: Place
    time: int = field(default=0, init=False)
    handled: frozenset[str] = field(default=frozenset(), init=False)
    """The exceptions that the program expects here."""
    gpu_branch: bool = field(default=False, init=False)
    """Whether it happens only because the machine is assumed to have GPUs."""
    reached: bool = field(default=True, init=False)
    """False in a branch that constants rule out."""
    supposed: Path = field(default_factory=dict, init=False)
    """If it happens for only one alternative of some value: the conditions of that."""
    doubted: bool = field(default=False, init=False)
    """Whether it happens to an object that a test which was not understood has just let through."""
    entered: int = field(default=0, init=False)
    """If this runs in a function that nothing calls: the time at which that was entered."""
    turns: tuple[Turn, ...] = field(default=(), init=False)
    """The loops that are under way, in any function, outermost first."""


@dataclass(slots=True)
class Assigned(Event):
    """A tensor is bound to a name, attribute or item. The place is the target."""

    value: ast.expr | None
    tensor: Snapshot[Facts]
    previous: Snapshot[Facts] | None
    """What the target held before, if that was a tensor."""


@dataclass(slots=True)
class TupleAssigned(Event):
    """A tuple of tensors, such as an LSTM's state, is bound to a name or attribute."""

    tensors: list[Tensor]


class GradState(NamedTuple):
    facts: Facts
    grad: Grad


@dataclass(slots=True)
class GradRead(Event):
    state: Snapshot[GradState]
    use: NoneUse
    backward: Backward | None
    """The last backward before it."""


@dataclass(slots=True)
class OptimizerBuilt(Event):
    tensors: list[Snapshot[Facts]]
    complete: bool
    """Whether it has no others."""
    optimizer: Instance
    is_empty: bool
    """Whether it is surely given a plain list with nothing in it."""
    is_bare: bool = False
    """Whether it is given one tensor in place of a list."""
    sure: set[Value] = field(default_factory=set, init=False)
    """Those that it is given on every path."""


@dataclass(slots=True)
class OptimizerStepped(Event):
    optimizer: Instance | Unknown
    tensors: list[Facts]
    starved: Grad | None
    """If surely none of them has a gradient: the state of one."""
    backward: Backward | None
    """The last backward before it."""
    path: Path
    closure: Value | None = None
    result: Value | None = None
    """What the closure has returned."""


@dataclass(slots=True)
class VariableMade(Event):
    data: Snapshot[Facts]
    asks_grad: bool | None


class Stale(NamedTuple):
    """A step that backward cannot pass, and the earlier backward or write that spoiled it."""

    step: Step
    mark: Snapshot[Mark | Value]
    tensor: Tensor | None = None
    presumed: Presumed | None = None


@dataclass(slots=True)
class Backward(Event):
    """`backward()` or `autograd.grad()` runs."""

    loss: Snapshot[Facts]
    modes: Snapshot[Modes]
    result: NoneUse | None
    """What became of the None that `backward()` returned."""
    needs_scalar: bool = field(default=False, kw_only=True)
    """Whether it is surely given no gradient to start from."""
    roots: list[Tree[Facts]] = field(default_factory=list, kw_only=True)
    leaves: list[Facts] = field(default_factory=list)
    """The leaves that may get a gradient."""
    through: set[Tensor] = field(default_factory=set)
    """Every tensor that the gradient may pass."""
    surely: set[Tensor] = field(default_factory=set)
    """Those that it passes on every path."""
    users: dict[Step | Tensor, list[Step]] = field(default_factory=dict)
    """The steps from which the gradient comes to each tensor, and to each step."""
    early: Sequence[range] = ()
    """The times of steps that really run later, when an iterator is consumed."""
    fills: bool = False
    """Whether it stores its gradients in `.grad`."""
    is_blind: bool = False
    """Whether it meets the result of code that is not followed."""
    is_blurred: bool = False
    """Whether it meets a tensor whose history was lost where paths joined."""
    complete: bool = True
    """Whether the whole graph is known."""
    seems_complete: bool = True
    """The same, if what is presumed not to require grad does not."""
    is_presumed: bool = False
    """Whether the program shows none, and this is the typical caller's."""
    given: Place | None = None
    """The loss, if a helper is given it, as in `accelerator.backward(loss)`."""
    is_loss: bool = False
    is_only_result: bool = False
    """For the typical caller's: whether the function is a loss, and returns nothing else."""
    cuts: list[Cut] = field(default_factory=list)
    """Where the way back ended early."""
    freed: list[Stale] = field(default_factory=list)
    modified: list[Stale] = field(default_factory=list)
    wanted: list[Snapshot[Facts]] = field(default_factory=list)
    """The inputs of `autograd.grad`."""
    unused: list[Facts] = field(default_factory=list)
    """Those of them that the graph surely does not hold, where that raises."""
    gives_zeros: bool = False
    """Whether the derivative for such an input is zero instead, as in `torch.func`."""


class Overwrite(NamedTuple):
    target: Facts
    base: Facts | None
    modes: Modes


@dataclass(slots=True)
class Overwritten(Event):
    """A tensor is changed in place."""

    state: Snapshot[Overwrite]
    takes_grad: bool
    """Whether what flows in surely requires grad."""
    inputs: tuple[Input, ...] = ()


@dataclass(slots=True)
class Kept(Event):
    """A value that may have a graph goes into a list, a dict display, or a module's attribute."""

    holder: Value
    name: str
    """That of the attribute."""
    value: Value
    tensors: list[Facts]


@dataclass(slots=True)
class ModelRun(Event):
    """A model that may be in `eval()` mode is called while autograd records."""

    model: Value
    results: list[Facts]
    """Those that may have a graph."""


@dataclass(slots=True)
class FlagSet(Event):
    """`requires_grad` is given a value."""

    tensor: Snapshot[Facts]
    value: bool | None
    how: Literal["attribute", "method", "constructor"]


@dataclass(slots=True)
class OddAttribute(Event):
    """An attribute or keyword that torch gives no meaning is used on a tensor or module."""

    name: str
    owner: Literal["tensor", "module", "call", "unknown"]
    stored: bool
    tensor: Tensor | None = None
    is_presumed: bool = False
    """Whether the owner is only presumed to be of its kind."""


@dataclass(slots=True)
class DeepCopied(Event):
    tensors: list[Snapshot[Facts]]
    is_tensor: bool
    """Whether the argument is the tensor itself."""


@dataclass(slots=True)
class ModuleStored(Event):
    """A tensor is stored on a module."""

    module: Instance
    name: str | None
    tensor: Snapshot[Facts]
    over_parameter: bool
    """Whether the name is registered for a Parameter, so that nothing else is accepted."""
    in_init: bool


@dataclass(slots=True)
class LayersHeld(Event):
    """A module has been built with layers or Parameters of its own in a plain container."""

    module: Instance
    name: str
    held: list[Instance | Tensor]
    tensors: list[Tensor]
    """The parameters among them and in them."""
    container: Literal["list", "tuple", "dict", "object"]
    is_flat: bool
    """Whether the container holds nothing but them."""


@dataclass(slots=True)
class LayerRebuilt(Event):
    """`forward` applies a layer with parameters that it has just built."""

    layer: Instance
    tensors: list[Tensor]


@dataclass(slots=True)
class InferenceSaved(Event):
    """An operation that is being recorded needs to save an inference tensor."""

    tensor: Facts


@dataclass(slots=True)
class Unused(Event):
    """A statement works out a tensor and drops it."""

    tensor: Snapshot[Facts]


@dataclass(slots=True)
class Compared(Event):
    """A loss, a difference or a test of equality is worked out."""

    name: str
    keywords: Keywords
    operands: list[Tree[Facts]]


@dataclass(slots=True)
class Checkpointed(Event):
    """A reentrant checkpoint runs while autograd records, and no input requires grad."""

    step: Step
    """Its inputs are the results that the function would give without the checkpoint."""
    earlier: Cut | None
    presumed: Presumed | None


@dataclass(slots=True)
class Unscaled(Event):
    """An enabled `GradScaler` steps an optimizer."""

    optimizer: Instance
    tensors: list[Snapshot[GradState]]


@dataclass(slots=True)
class WeightsShared(Event):
    """A module gives its `state_dict()`, or gets the name of a copy. The place is the value."""

    module: Instance | Unknown
    tensors: list[Tensor]


@dataclass(slots=True)
class GradientsMisused(Event):
    """The tuple that `autograd.grad` gave is used as a tensor."""

    call: Place
    is_single: bool


@dataclass(slots=True)
class SamplesLoaded(Event):
    """A `DataLoader` is built whose batches have one sample."""


class Operands(NamedTuple):
    first: Facts
    second: Facts


@dataclass(slots=True)
class DevicesMixed(Event):
    operation: str
    operands: Snapshot[Operands | None]
    replica: Place | None
    """The `DataParallel` in whose second replica it happens."""


@dataclass(slots=True)
class MpsAsked(Event):
    """On a Mac, the program finds that `mps` is available."""

    path: Path


class Placing(NamedTuple):
    device: Device | None
    dtype: object


@dataclass(slots=True)
class Placed(Event):
    """On a Mac, a tensor or module is made on a GPU, moved to one, or cast on one."""

    placing: Snapshot[Placing]
    chosen: str | None
    """The variable that holds `mps` here."""


@dataclass(slots=True)
class SwappedReplicated(Event):
    """`DataParallel` runs a module in which a plain tensor took a deleted attribute's place."""

    stored: Place
    wrapper: Place


class Conversion(NamedTuple):
    facts: Facts
    modes: Modes


@dataclass(slots=True)
class Converted(Event):
    """A tensor is handed to NumPy."""

    state: Snapshot[Conversion]
    argument: ast.expr | None
    """The expression whose value is the tensor itself, if there is one."""
    memory: Memory | None = None
    """What the program does to the array, if that shares the tensor's data."""
