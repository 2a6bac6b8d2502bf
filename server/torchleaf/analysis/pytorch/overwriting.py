"""In-place changes to tensors."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.analysis.core.choices import Tree, combine, leaves
from torchleaf.analysis.core.events import Overwrite, Overwritten
from torchleaf.analysis.core.facts import as_tensor, common, facts_of, update, update_perhaps
from torchleaf.analysis.core.joins import blur_facts
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import WRITTEN, Facts, Input, Mark, Step, Tensor
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.pytorch.flow import Flow, both, can_require_grad, flow_of
from torchleaf.operators.outcome import Result


def mark_written(m: Machine, tensor: Tensor, time: int) -> None:
    m.write(tensor.memory or tensor, WRITTEN, Mark(m.here, time))


def overwrite(
    m: Machine,
    target: Value,
    name: str,
    inputs: tuple[Input, ...],
    result: Result | None = None,
    surely: bool = True,
) -> None:
    """`inputs` are the edges to what flows in; `result` is the target's new shape."""

    def handle(option: Value) -> None:
        if (tensor := as_tensor(option)) is not None:
            _overwrite(m, tensor, name, inputs, result, surely)

    m.split(target, handle)


def _overwrite(
    m: Machine,
    tensor: Tensor,
    name: str,
    inputs: tuple[Input, ...],
    result: Result | None,
    surely: bool,
) -> None:
    own, base = facts_of(m, tensor), tensor.base
    takes_grad = any(edge.facts != own and common(edge.facts).requires_grad for edge in inputs)
    if not any(edge.facts == own for edge in inputs):
        inputs = (Input(own), *inputs)
    flow = flow_of(m, inputs)
    if base is not None:
        inputs += (Input(facts_of(m, base), tensor.surely_view),)
    step = m.step(name, "in-place", inputs)
    if surely:
        viewed = facts_of(m, base) if base is not None and tensor.surely_view else None
        state = combine(Overwrite, [own, viewed, m.modes], m.path)
        m.record(Overwritten(m.here, m.snapshot(state), takes_grad, inputs))
        mark_written(m, tensor, step.time)

    def change(facts: Facts, flow: Flow) -> Facts:
        return _after(facts, step, flow)

    if surely:
        update(m, tensor, change, flow)
    else:
        update_perhaps(m, [tensor], change, flow)
    if result is not None and result.rank != common(own).rank:
        update(m, tensor, lambda facts: facts._replace(rank=result.rank))
    if result is not None and common(own).contiguous not in (None, result.contiguous):
        update(m, tensor, lambda facts: facts._replace(contiguous=result.contiguous))
    if any(
        both(option.wanted, option.recording) is not False or option.cut or option.presumed
        for option in leaves(flow)
    ):
        _update_relatives(m, tensor, step, flow, surely)


def _update_relatives(
    m: Machine, tensor: Tensor, step: Step, flow: Tree[Flow], surely: bool
) -> None:
    """A base and its views share one history."""

    def change(facts: Facts, flow: Flow) -> Facts:
        return _after(facts, step, flow)

    base = tensor.base or tensor
    is_sure = surely and (tensor is base or tensor.surely_view)
    sure = [
        tensor
        for tensor in (base, *base.views)
        if is_sure and (tensor is base or tensor.surely_view)
    ]
    for relative in sure:
        if relative is not tensor:
            m.budget -= 1
            update(m, relative, change, flow)
    done = {tensor, *sure}
    update_perhaps(m, [other for other in relatives(tensor) if other not in done], change, flow)


def relatives(tensor: Tensor) -> list[Tensor]:
    """Every tensor that may be a view of the same base as this one, or that base itself."""
    origins = _reach(
        [tensor], lambda tensor: (*tensor.may_be, tensor.base) if tensor.base else tensor.may_be
    )
    return descendants(origins)


def descendants(tensors: list[Tensor]) -> list[Tensor]:
    """The tensors, and all that may be one of them or a view of one."""
    return _reach(tensors, lambda tensor: tensor.views + tensor.stand_ins)


def _reach(start: list[Tensor], step: Callable[[Tensor], tuple[Tensor, ...]]) -> list[Tensor]:
    found, seen = list(start), set(start)
    for tensor in found:
        more = step(tensor)
        if not seen.issuperset(more):
            found += [tensor for tensor in dict.fromkeys(more) if tensor not in seen]
            seen.update(more)
    return found


def _after(facts: Facts, step: Step, flow: Flow) -> Facts:
    if facts.leaf and facts.requires_grad and (facts.tensor is None or facts.tensor.base is None):
        return facts  # While recording this raises, and otherwise it changes only values.
    differentiable = True if facts.leaf is False else can_require_grad(facts.dtype)
    joins = both(both(flow.wanted, flow.recording), differentiable)
    if joins is False:
        lost = flow.cut if facts.requires_grad is False and facts.cut is None else None
        if facts.requires_grad is False and flow.recording is not False and flow.presumed:
            facts = facts._replace(presumed=flow.presumed)
        return facts._replace(cut=lost) if lost else facts
    joined = facts._replace(
        leaf=False,
        requires_grad=True,
        step=step,
        cut=None,
        gpu_only=facts.gpu_only and facts.leaf is False,
        presumed=facts.presumed if facts.leaf is False and not facts.guess else flow.presumed,
    )
    return joined if joins else blur_facts([facts._replace(step=step), joined])
