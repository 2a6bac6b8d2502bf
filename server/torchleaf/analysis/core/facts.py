"""Reading, making and changing what is known of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, filterfalse
from typing import TYPE_CHECKING, Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Choice, Tree, combine, leaves, prune
from torchleaf.analysis.core.joins import blur, blur_facts
from torchleaf.analysis.core.tensors import (
    FACTS,
    GRAD,
    NUMBER,
    UNKNOWN_FACTS,
    UNKNOWN_GRAD,
    Device,
    Facts,
    Grad,
    Tensor,
    traits,
)
from torchleaf.analysis.core.values import OFF_CPU, Instance, Role, Unknown, Value

if TYPE_CHECKING:
    from torchleaf.analysis.core.machine import Machine

_FROM_OUTSIDE = ("argument", "may change", "leftover", "not run")
OWNER = "<owner>"
"""The slot of a gradient that holds the tensor that it was read from."""


def new_tensor(m: Machine, make: Callable[..., Tree[Facts]], *trees: Any) -> Tensor:
    """A tensor whose facts are `make(tensor, *alternatives)`."""
    tensor = m.blank_tensor()
    tensor.slots[FACTS] = m.lift(lambda *options: make(tensor, *options), *trees)
    return tensor


def vague_tensor(m: Machine, facts: Facts = UNKNOWN_FACTS) -> Tensor:
    """A tensor from code that was not followed."""
    tensor = m.blank_tensor()
    tensor.slots = {FACTS: facts._replace(tensor=tensor), GRAD: UNKNOWN_GRAD}
    tensor.used = tensor.escaped = True
    return tensor


def shadow(m: Machine, symbol: Unknown) -> Tensor:
    """The tensor that a symbol is, if it is one."""
    if symbol.shadow is None:
        symbol.shadow = tensor_for(m, symbol)
    return symbol.shadow


def tensor_for(m: Machine, symbol: Unknown) -> Tensor:
    """A tensor of which nothing is known but that its device and dtype are its own."""
    facts = symbol.likely or UNKNOWN_FACTS
    device = facts.device or Device(None, symbol=symbol.part("device"))
    tensor = vague_tensor(m, facts._replace(device=device, dtype=symbol.part("dtype")))
    tensor.born, tensor.why, tensor.name = symbol.born, symbol.why, symbol.name * bool(symbol.role)
    if symbol.role == "parameter":
        tensor.model, tensor.time = symbol.owner, age_of(symbol)
    return tensor


def age_of(symbol: Unknown) -> int:
    """Zero for what a caller has made."""
    return 0 if symbol.why is None or symbol.why.root.reason in _FROM_OUTSIDE else symbol.born


def presumed_device(m: Machine, role: Role, name: str = "") -> Device:
    """All that is presumed to be on a GPU is on the same one, so a test of one is a test of all."""
    symbol = m.unknown("plain")
    symbol.role, symbol.name, symbol.member = role, name, "device"
    if role == "on a gpu":
        symbol.derived[OFF_CPU] = m.on_gpu
    return Device(None, symbol=symbol)


def as_tensor(value: Value) -> Tensor | None:
    if isinstance(value, Unknown):
        return value.shadow
    return value if isinstance(value, Tensor) else None


def is_tensor(value: Value) -> bool:
    """Whether the value is a tensor on every path."""
    if type(value) is Choice:
        return all(type(option) is Tensor for option in value.leaves)
    return type(value) is Tensor


def may_be_tensor(value: Value) -> bool:
    """Whether the value is known to be a tensor on some path."""
    if type(value) is Choice:
        return Tensor in map(type, value.leaves)
    return type(value) is Tensor


def facts_of(m: Machine, value: Value) -> Tree[Facts]:
    """The facts of any value, taken as an operand."""
    if type(value) is Tensor:
        facts: Tree[Facts] = value.slots[FACTS]
        if type(facts) is Choice:
            facts = prune(facts, m.path)
        return facts
    if type(value) is Choice:
        of_each: Tree[Facts] = combine(partial(facts_of, m), [value], m.path)
        return of_each
    if isinstance(value, Unknown):
        if value.kind is not None:
            return NUMBER._replace(cut=value.cut) if value.cut else NUMBER
        if value.shadow is None and (value.likely is None or value.role == "argument"):
            return UNKNOWN_FACTS
        return facts_of(m, shadow(m, value))
    return UNKNOWN_FACTS if isinstance(value, Instance) else NUMBER


def common(facts: Tree[Facts]) -> Facts:
    """What holds on every path."""
    return blur_facts(facts.leaves) if isinstance(facts, Choice) else facts


def update(m: Machine, tensor: Tensor, change: Callable[..., Facts], *trees: Any) -> None:
    """Changes a tensor's facts. For tensors that may be the same one, they become unknown."""
    old = tensor.slots[FACTS]
    m.write(tensor, FACTS, m.lift(change, old, *trees))
    update_perhaps(m, tensor.doubles(), change, *trees)
    if m.early and _is_altered(leaves(old)[0], leaves(tensor.slots[FACTS])[0]):
        m.altered.append(tensor.time)
    if OWNER in tensor.slots and traits(common(old)) != traits(common(tensor.slots[FACTS])):
        _forget_gradient(m, tensor.slots[OWNER])


def _is_altered(old: Facts, new: Facts) -> bool:
    placed = (old.device, new.device), (old.dtype, new.dtype)
    return old.requires_grad != new.requires_grad or any(a and a != b for a, b in placed)


def _forget_gradient(m: Machine, owner: Tensor) -> None:
    """Each read of `.grad` makes a tensor afresh, which would not show this change."""

    def changed(grad: Grad) -> Grad:
        return grad if grad.is_none else grad._replace(value=m.unknown(), has_graph=None)

    set_grad(m, owner, m.lift(changed, owner.slots[GRAD]))


def update_all(m: Machine, tensors: Sequence[Tensor], change: Callable[[Facts], Facts]) -> None:
    """Like `update` for each, but visits the doubles, which they mostly share, only once."""
    originals: dict[Tensor, None] = dict.fromkeys(tensors)
    for tensor in tensors:
        old = tensor.slots[FACTS]
        if (new := m.lift(change, old)) != old:
            m.write(tensor, FACTS, new)
        originals.update(dict.fromkeys(tensor.may_be))
    doubles = dict.fromkeys(chain.from_iterable([(one, *one.stand_ins) for one in originals]))
    update_perhaps(m, [*filterfalse(set(tensors).__contains__, doubles)], change)


def update_each(m: Machine, value: Value, change: Callable[..., Facts], *trees: Any) -> None:
    """Updates whichever tensor the value is on each path."""

    def handle(option: Value) -> None:
        if (tensor := as_tensor(option)) is not None:
            update(m, tensor, change, *trees)

    m.split(value, handle)


def update_perhaps(
    m: Machine, tensors: Sequence[Tensor], change: Callable[..., Facts], *trees: Any
) -> None:
    """Makes unknown what the change would alter."""

    def perhaps(facts: Facts, *options: Any) -> Facts:
        changed = change(facts, *options)
        return facts if changed == facts else blur_facts([facts, changed])

    if not tensors:
        return
    m.budget -= len(tensors) // limits.DOUBLES_PER_STEP
    # There may be hundreds, nearly all alike and with nothing left to forget.
    unaffected: set[tuple[object, ...]] = set()
    for tensor in tensors:
        old = tensor.slots[FACTS]
        state = (old,) if type(old) is Choice else (*traits(old), old.step is None)
        if state in unaffected:
            continue
        m.budget -= 1
        new = m.lift(perhaps, old, *trees)
        if new == old:
            unaffected.add(state)
        else:
            m.write(tensor, FACTS, new)


def note_kept(m: Machine, tensor: Tensor) -> None:
    for other in (tensor, *tensor.doubles()) if m.reached else ():
        other.kept = other.kept or m.here
        m.entry.notes.setdefault(("kept", other), m.here)


def set_grad(m: Machine, tensor: Tensor, grad: Tree[Grad]) -> None:
    m.write(tensor, GRAD, grad)
    for other in tensor.doubles():
        if (old := other.slots[GRAD]) is not UNKNOWN_GRAD:
            m.write(other, GRAD, blur(m, leaves(old) + leaves(grad)))


def grad_of(m: Machine, facts: Facts) -> Tree[Grad]:
    """The state of `.grad`, given all that unfollowed code may have done."""
    tensor = facts.tensor
    if tensor is None:
        return UNKNOWN_GRAD
    if tensor.escaped and m.unseen_retain >= tensor.time:
        return UNKNOWN_GRAD
    fillable = facts.requires_grad is not False and (facts.leaf, facts.retains) != (False, False)

    def current(grad: Grad) -> Grad:
        exposed = (tensor.used or facts.parameter) and (fillable or not grad.is_none)
        return UNKNOWN_GRAD if exposed and m.unseen_backward >= grad.time else grad

    grad: Tree[Grad] = combine(current, [tensor.slots[GRAD]], m.path)
    return grad
