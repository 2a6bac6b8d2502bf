"""Reading, assigning and clearing `.grad`."""

from __future__ import annotations

from functools import partial

from torchleaf.analysis.core.choices import Tree, combine, leaves
from torchleaf.analysis.core.dispatch import native_property
from torchleaf.analysis.core.events import GradRead, GradState
from torchleaf.analysis.core.facts import (
    OWNER,
    as_tensor,
    common,
    facts_of,
    grad_of,
    note_kept,
    set_grad,
)
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import (
    FACTS,
    UNKNOWN_FACTS,
    UNKNOWN_GRAD,
    Facts,
    Grad,
    Input,
    Tensor,
)
from torchleaf.analysis.core.updates import GradTouched
from torchleaf.analysis.core.values import MISSING, NONE, Absent, Const, NoneUse, Unknown, Value

_NEVER_SET = Grad("unset")


def grad_state(m: Machine, value: Value) -> Tree[GradState]:
    state: Tree[GradState] = combine(partial(_with_grad, m), [facts_of(m, value)], m.path)
    return state


def _with_grad(m: Machine, facts: Facts) -> Tree[GradState]:
    grad = _NEVER_SET if _never_gets_grad(m, facts) else grad_of(m, facts)
    state: Tree[GradState] = combine(partial(GradState, facts), [grad], m.path)
    return state


def _never_gets_grad(m: Machine, facts: Facts) -> bool:
    """Whatever backward did on the paths where the tensor is a leaf, it did nothing on this one."""
    tensor = facts.tensor
    if tensor is None or facts.leaf is not False or facts.retains is not False:
        return False
    return not tensor.given_grad and not (tensor.escaped and m.unseen_retain >= tensor.time)


def give_grad(m: Machine, tensor: Tensor) -> None:
    """Notes that a tensor gets a gradient whether or not it is a leaf."""
    note_kept(m, tensor)
    for other in (tensor, *tensor.doubles()):
        other.given_grad = True


def gradient_for(m: Machine, facts: Facts, has_graph: bool | None) -> Tensor:
    """A new gradient of a tensor."""
    tensor = m.blank_tensor()
    is_plain = has_graph is False
    tensor.slots[FACTS] = Facts(
        tensor=tensor,
        leaf=is_plain or None,
        requires_grad=False if is_plain else None,
        retains=False,
        parameter=False,
        device=facts.device,
        dtype=facts.dtype,
        rank=facts.rank,
        step=m.step("grad", "gradient", () if is_plain else (Input(UNKNOWN_FACTS, sure=False),)),
        placed=facts.placed,
    )
    return tensor


@native_property("Tensor.grad")
def read_grad(m: Machine, owner: Value) -> Value:
    state, use = grad_state(m, owner), NoneUse()
    m.record(GradRead(m.here, m.snapshot(state), use, m.last_backward))
    made: dict[object, Value] = {}

    def value(current: GradState) -> Value:
        grad = current.grad
        key = grad.is_none or (grad.state, grad.has_graph, grad.value)
        if key not in made:
            made[key] = Absent(use) if grad.is_none else grad.value or _gradient(m, state, grad)
        return made[key]

    result: Value = m.lift(value, state)
    m.after_join()
    return result


def _gradient(m: Machine, state: Tree[GradState], grad: Grad) -> Value:
    facts = common(combine(lambda current: current.facts, [state], m.path))
    tensor = gradient_for(m, facts, grad.has_graph)
    if facts.tensor is not None:
        tensor.slots[OWNER] = facts.tensor
    if grad.state == "filled":
        return tensor
    perhaps = m.unknown()
    perhaps.shadow = tensor
    return perhaps


def write_grad(m: Machine, tensor: Tensor, value: Value) -> None:
    place, time = m.here, m.tick()
    m.record(GradTouched(place, True, tensor))

    def state(value: Value) -> Grad:
        if value is MISSING or isinstance(value, Const):
            return Grad("cleared", place, time)
        if isinstance(value, Unknown):
            return UNKNOWN_GRAD
        return Grad("filled", place, time, value, common(facts_of(m, value)).requires_grad)

    set_grad(m, tensor, m.lift(state, value))
    if value != NONE:
        give_grad(m, tensor)


def zero_grad(m: Machine, target: Value, to_none: bool | None) -> None:
    cleared = Grad("cleared", m.here, m.tick())

    def handle(option: Value) -> None:
        tensor = as_tensor(option)
        if tensor is None:
            m.unseen_backward = m.tick()
        elif to_none:
            set_grad(m, tensor, cleared)
        elif to_none is None:
            grads = leaves(grad_of(m, common(facts_of(m, tensor))))
            if not all(grad.is_none for grad in grads):
                set_grad(m, tensor, UNKNOWN_GRAD)

    m.split(target, handle)
