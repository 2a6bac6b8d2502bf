"""Cures as data. `fixes` turns each kind into edits, on request."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.rules.base.chains import Chain


@dataclass(frozen=True)
class Cure:
    place: Place
    """The code to change."""
    along: tuple[Cure, ...] = field(default=(), kw_only=True)
    """Changes in the same file without which this one would only uncover the next mistake."""


@dataclass(frozen=True)
class MakeLeaf(Cure):
    """Make the end of a chain of moves, casts, views and scalings the leaf."""

    chain: Chain
    """It has no links if the leaf is changed in place."""
    is_dense: bool = False
    """Whether the leaf must be contiguous, as for LBFGS."""
    read: Place | None = None
    """A read of `.grad` that may be meant for the leaf or for the end of the chain."""

    @property
    def at_once(self) -> bool:
        return self.chain.leaf.flagged is not None and self.place.holds(self.chain.leaf.flagged)


@dataclass(frozen=True)
class SetFlag(Cure):
    """Call `requires_grad_()` on a variable before the statement at the place."""

    variable: str


@dataclass(frozen=True)
class DropStatement(Cure):
    """Take out the statement at the place."""


@dataclass(frozen=True)
class EnableGrad(Cure):
    """Put the statements from the place to `last` under `enable_grad`."""

    last: Place


@dataclass(frozen=True)
class EnableGradIn(Cure):
    """Decorate the function around the place with `enable_grad`."""


@dataclass(frozen=True)
class DropMode(Cure):
    """Take away the `with` around the statement at the place."""


@dataclass(frozen=True)
class MoveIntoLoop(Cure):
    """Run the assignment at the place on every pass of a later loop."""

    loop: Place


@dataclass(frozen=True)
class MoveAfter(Cure):
    """Move the statement at the place below another."""

    other: Place


@dataclass(frozen=True)
class UseLocal(Cure):
    """Assign to a local variable in place of the attribute at the place."""


@dataclass(frozen=True)
class InList(Cure):
    """`x` to `[x]`."""


@dataclass(frozen=True)
class AddToList(Cure):
    """Add a variable to the list display at the place."""

    variable: str


@dataclass(frozen=True)
class MoveTo(Cure):
    """Call `.to(device)` on an expression."""

    device: str
    other: str = ""
    """The tensor whose device that is, if it is one's."""


@dataclass(frozen=True)
class RetainGrad(Cure):
    """Call `retain_grad()` on an assignment's target, right after it."""

    is_guarded: bool
    """Whether it may at times not require grad, where the call would raise."""


@dataclass(frozen=True)
class RetainGradOfArgument(Cure):
    """Call `retain_grad()` on an argument, at the top of its function."""


@dataclass(frozen=True)
class IndexGrad(Cure):
    """`x[k].grad` to `x.grad[k]`."""


@dataclass(frozen=True)
class DropVariable(Cure):
    """`Variable(...)` in today's form."""

    data: Facts
    asks_grad: bool | None


@dataclass(frozen=True)
class UpdateInPlace(Cure):
    """`w = w - step` to `w -= step` under `no_grad`."""

    recording: bool
    later: tuple[Place, ...] = ()
    """The targets of the statements that go on with the update, such as a projection."""


@dataclass(frozen=True)
class FreshLeaf(Cure):
    """Append `.detach().requires_grad_()` to an expression."""


@dataclass(frozen=True)
class StopRecording(Cure):
    """Put a statement under `no_grad`."""

    target: Place
    safe: bool


@dataclass(frozen=True)
class Append(Cure):
    """Write something after an expression, such as `.clone()` or `[0]`."""

    suffix: str
    title: str


@dataclass(frozen=True)
class AssignFlag(Cure):
    """`p.requires_grad == False` to `p.requires_grad = False`."""


@dataclass(frozen=True)
class DeepCopy(Cure):
    """Pass an expression to `copy.deepcopy`."""


@dataclass(frozen=True)
class NotReentrant(Cure):
    """Pass `use_reentrant=False` to a checkpoint."""


@dataclass(frozen=True)
class Rename(Cure):
    """Call another function or method of the same owner."""

    name: str


@dataclass(frozen=True)
class DropActivation(Cure):
    """`F.softmax(x, 1)` or `x.softmax(1)` to `x`."""


@dataclass(frozen=True)
class OutOfPlace(Cure):
    """An in-place operation to its out-of-place form."""


@dataclass(frozen=True)
class Detach(Cure):
    """Detach an expression, or each tensor of the tuple that it gives."""

    to_cpu: bool = False
    detaches: bool = True
    safe: bool = False
    is_copied: bool = False
    """Whether a copy is then made of it, which would have kept a leaf's flag."""


@dataclass(frozen=True)
class DetachAfter(Cure):
    """Detach what a target holds after this statement, so that no graph is carried on."""

    target: Place
    is_tuple: bool


@dataclass(frozen=True)
class GuardNone(Cure):
    """Run the statement only if this `.grad` is not None."""

    only_clearing: bool
    """Whether skipping anything but the clearing of the gradient would hide a mistake."""


@dataclass(frozen=True)
class KeepZeros(Cure):
    """Pass `set_to_none=False` to a `zero_grad()`."""


@dataclass(frozen=True)
class Respell(Cure):
    """An attribute to `requires_grad`, or to a call of `requires_grad_`."""

    name: str
    as_method: bool
    safe: bool


@dataclass(frozen=True)
class FloatDtype(Cure):
    """Give integer data a float dtype before it is asked to require grad."""


@dataclass(frozen=True)
class Wrap(Cure):
    """Pass an expression to a class of `torch.nn`, such as `ModuleList`."""

    name: str


@dataclass(frozen=True)
class RegisterBuffer(Cure):
    """`self.x = t` to `self.register_buffer("x", t, persistent=False)`."""


@dataclass(frozen=True)
class CopyInto(Cure):
    """`self.p = t` to `self.p.data = t`."""


@dataclass(frozen=True)
class Stack(Cure):
    """`torch.tensor([a, b])` to `torch.stack([a, b])`."""

    are_scalars: bool = True
    """If not, the items may have dimensions of size one, which `torch.tensor` drops."""


@dataclass(frozen=True)
class KeepGraph(Cure):
    """Remove what cuts the graph, such as `.detach()`, `.item()` or `Variable(...)`."""

    is_wrapper: bool


@dataclass(frozen=True)
class AssignResult(Cure):
    """`x.to(d)` to `x = x.to(d)`."""

    variable: Place


@dataclass(frozen=True)
class OnDeviceOf(Cure):
    """Make a factory, or a move, use the device of another tensor."""

    other: str
    use: Place | None
    """Where, in the same call, the two meet."""


@dataclass(frozen=True)
class OnChosenDevice(Cure):
    """`.cuda()` or `"cuda"` to the variable that holds the program's device."""

    variable: str


@dataclass(frozen=True)
class AsFloat32(Cure):
    """Make a factory, a cast or a move give float32 in place of float64 or float16."""


@dataclass(frozen=True)
class RetainGraph(Cure):
    """Pass `retain_graph=True` to a backward."""


@dataclass(frozen=True)
class CreateGraph(Cure):
    """Pass `create_graph=True` to `autograd.grad`."""


@dataclass(frozen=True)
class UnderNoGrad(Cure):
    """Put a whole statement, such as a loop, under `no_grad`."""


@dataclass(frozen=True)
class UseNoGrad(Cure):
    """`inference_mode` to `no_grad`."""


@dataclass(frozen=True)
class FlagItself(Cure):
    """`x.data.requires_grad = ...` to `x.requires_grad = ...`. The place is `x.data`."""


@dataclass(frozen=True)
class UseTorch(Cure):
    """`np.sin(x)` to `torch.sin(x)`, or `np.sum(xs, 0)` to `torch.stack(xs).sum(0)`."""


@dataclass(frozen=True)
class AddLine(Cure):
    """Put a statement before or after this one."""

    line: str
    is_after: bool


@dataclass(frozen=True)
class AddBrackets(Cure):
    """`loss.backward` to `loss.backward()`."""
