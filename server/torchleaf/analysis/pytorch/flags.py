"""`requires_grad`, `detach`, `.data` and `retain_grad`."""

from __future__ import annotations

from typing import Literal

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, agreed, leaves
from torchleaf.analysis.core.dispatch import native, native_property
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.events import FlagSet
from torchleaf.analysis.core.facts import (
    as_tensor,
    common,
    facts_of,
    new_tensor,
    note_kept,
    set_grad,
    update,
    update_each,
    update_perhaps,
)
from torchleaf.analysis.core.joins import blur_facts
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import (
    GRAD,
    UNKNOWN_GRAD,
    Cut,
    Facts,
    Grad,
    Input,
    Modes,
    Presumed,
    Step,
    Tensor,
)
from torchleaf.analysis.core.updates import DataSet
from torchleaf.analysis.core.values import NONE, Items, Tuple, Value
from torchleaf.analysis.pytorch.arguments import tensors_in
from torchleaf.analysis.pytorch.factories import flag_of, forgive_integer
from torchleaf.analysis.pytorch.gradients import gradient_for
from torchleaf.analysis.pytorch.overwriting import descendants


def set_flag(
    m: Machine, target: Value, flag: Tree[bool | None], how: Literal["attribute", "method"]
) -> None:
    place = m.here

    def change(facts: Facts, on: bool | None) -> Facts:
        facts = facts.shown  # Setting a flag is evidence against what was presumed of it.
        if facts.leaf is False:
            return facts
        facts = facts._replace(presumed=None) if facts.is_leaf_sure else facts
        if facts.requires_grad is on is not None:
            return facts
        # Only a leaf gets past these. `requires_grad_(True)` also lets a non-leaf through.
        leaf = True if how == "attribute" or on is False else facts.leaf
        return facts._replace(leaf=leaf, requires_grad=on, flagged=place)

    m.record(FlagSet(place, m.snapshot(facts_of(m, target)), agreed(leaves(flag)), how))
    before = facts_of(m, target)
    if flag is not True and any(facts.is_foreign for facts in leaves(before)):
        m.has_frozen = True
    update_each(m, target, change, flag)
    _share_flag(m, target, changed=facts_of(m, target) != before or None in leaves(flag))
    forgive_integer(m, target)


def _share_flag(m: Machine, target: Value, changed: bool) -> None:
    """A view that has no history of its own requires grad whenever its base does."""

    def forget(facts: Facts) -> Facts:
        # Once the base is written to, even without recording, such a view gets a history.
        return facts if facts.leaf is False else facts._replace(leaf=None, requires_grad=None)

    for tensor in tensors_in(target):
        base = tensor.base
        if base is not None and common(facts_of(m, base)).requires_grad is not False:
            update_perhaps(m, [tensor], forget)
        if changed and not tensor.surely_view:
            views = [view for other in (tensor, *tensor.doubles()) for view in other.views]
            update_perhaps(m, descendants(views), forget)


@native("Tensor.requires_grad_")
def requires_grad_(call: Call) -> Value:
    flag = flag_of(call.m, call.given(1, "requires_grad"), default=True)
    set_flag(call.m, call.args[0], flag, "method")
    return call.args[0]


def _detached(m: Machine, source: Value, name: str) -> Tensor:
    before = facts_of(m, source)
    step = m.step(name, "detach", (Input(before),))
    return new_tensor(
        m,
        lambda tensor, facts: _cut_off(facts, step)._replace(tensor=tensor, parameter=False),
        before,
    )


def cut_from(facts: Facts, step: Step, reason: Literal["detached", "left torch"]) -> Cut | None:
    """Nobody cuts off a tensor that has no graph, so one of unknown state is presumed to."""
    if facts.requires_grad is False:
        return facts.cut
    return Cut(step, reason, None, facts.presumed if facts.requires_grad else Presumed.CALL)


def _cut_off(facts: Facts, step: Step) -> Facts:
    return facts._replace(
        leaf=True,
        requires_grad=False,
        retains=False,
        step=step,
        flagged=None,
        cut=cut_from(facts, step, "detached"),
        gpu_only=False,
        presumed=None,
    )


@native("Tensor.detach", "torch.detach")
def detach(call: Call) -> Value:
    source = call.arg(0, "input")
    tensor = _detached(call.m, source, "detach")
    if isinstance(source, Tensor):
        tensor.memory = source.memory or source
    return tensor


@native_property("Tensor.data")
def data(m: Machine, source: Value) -> Value:
    return _detached(m, source, "data")


@native("Tensor.detach_", "torch.detach_")
def _detach_in_place(call: Call) -> Value:
    m, target = call.m, call.arg(0, "input")
    step = m.step("detach_", "detach", (Input(facts_of(m, target)),))

    def change(facts: Facts, modes: Modes) -> Facts:
        # Under `inference_mode`, or to a tensor made there, it does nothing.
        detached = _cut_off(facts, step)
        if modes.inference is None or facts.inference == "perhaps":
            return blur_facts([facts, detached])
        return facts if modes.inference or facts.inference else detached

    update_each(m, target, change, m.modes)
    _share_flag(m, target, changed=True)
    return target


def set_data(m: Machine, tensor: Tensor, value: Value) -> None:
    def change(facts: Facts, new: Facts) -> Facts:
        return facts._replace(
            device=new.device,
            dtype=new.dtype,
            rank=new.rank,
            contiguous=new.contiguous,
            placed=new.placed,
            inference=new.inference,
        )

    m.record(DataSet(m.here, tensor))
    if _is_own_data(m, tensor, value):
        return
    old = common(facts_of(m, tensor))
    update(m, tensor, change, facts_of(m, value))
    new = common(facts_of(m, tensor))
    if None in (old.device, old.dtype) or (old.device, old.dtype) != (new.device, new.dtype):
        if old.device != new.device:
            old = old._replace(device=None)  # Where it stays has not been seen on a real GPU.
        m.write(tensor, GRAD, m.lift(lambda grad: _left_behind(m, grad, old), tensor.slots[GRAD]))


def _left_behind(m: Machine, grad: Grad, owner: Facts) -> Grad:
    """A gradient keeps its dtype when its tensor gets other data."""
    if grad.is_none or (grad.value is not None and owner.device is not None):
        return grad
    is_filled = grad.state == "filled"
    return grad._replace(value=gradient_for(m, owner, grad.has_graph) if is_filled else m.unknown())


def _is_own_data(m: Machine, tensor: Tensor, value: Value) -> bool:
    """Whether this is the store that ends `w.data -= ...`, which changes nothing."""
    new, old = common(facts_of(m, value)), common(facts_of(m, tensor))
    if new.step is None or new.step.name != "data":
        return False
    is_same = (new.device, new.dtype, new.rank) == (old.device, old.dtype, old.rank)
    return is_same and common(new.step.inputs[0].facts).tensor is tensor


@native("Tensor.retain_grad")
def retain_grad(call: Call) -> Value:
    m = call.m

    def change(facts: Facts) -> Facts:
        return facts if facts.leaf else facts._replace(retains=facts.leaf is False or None)

    def handle(option: Value) -> None:
        tensor = as_tensor(option)
        if tensor is not None:
            update(m, tensor, change)
            note_kept(m, tensor)
        if tensor is None or common(facts_of(m, tensor)).is_foreign:
            m.unseen_retain = m.tick()

    m.split(call.args[0], handle)
    return NONE


@native("torch.utils.swap_tensors")
def _swap(call: Call) -> Value:
    escape(call.m, call.values(), Reach.ANYTHING)
    for tensor in tensors_in(Tuple(Items.of(call.values()))):
        set_grad(call.m, tensor, UNKNOWN_GRAD)
    return NONE
