"""Optimizers and their parameter groups."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.events import OptimizerBuilt, OptimizerStepped
from torchleaf.analysis.core.facts import common, facts_of, grad_of, is_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.updates import Cleared
from torchleaf.analysis.core.values import (
    ITEMS,
    NONE,
    OPEN,
    Const,
    Dict,
    Instance,
    Items,
    List,
    Tuple,
    Value,
)
from torchleaf.analysis.python.dicts import copied, keyword_dict
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import tensors_in
from torchleaf.analysis.pytorch.gradients import zero_grad
from torchleaf.analysis.pytorch.modes import recording
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.overwriting import mark_written

OPTIMIZER = "torch.optim.Optimizer"
OPTIMIZERS = frozenset(
    f"torch.optim.{name}"
    for name in (
        "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD LBFGS Muon NAdam RAdam RMSprop Rprop "
        "SGD SparseAdam".split()
    )
)
SKIPS_WITH, SKIPS = "<skips with>", "<skips>"
"""An optimizer's slot for the framework that wraps it, and the slot that is set on that one once
it makes `step` and `zero_grad` do nothing on some passes."""
_PARAMS, _GROUPS = Const("params"), "<groups>"


def _group(m: Machine, given: Value) -> Dict:
    """A parameter group whose `params` is a list, and whose other keys are not known."""
    group = copied(Call(m, [given])) if isinstance(given, Dict) else keyword_dict(m, {}, True)
    assert isinstance(group, Dict)
    tensors = m.get_item(given, _PARAMS) if isinstance(given, Dict) else given
    items = Items.of([tensors]) if is_tensor(tensors) else m.items(tensors)
    named = [isinstance(value, Tuple) and len(value.items.values) == 2 for value in items.values]
    if named and all(named):
        items = items.each(lambda value: m.get_item(value, Const(1)))
    group.slots.update({_PARAMS: m.new_list(items), OPEN: Const(True)})
    return group


def _add(
    call: Call, optimizer: Instance, groups: Items, is_empty: bool = False, is_bare: bool = False
) -> None:
    m, held = call.m, optimizer.slots.get(_GROUPS)
    if isinstance(held, List):
        m.write(held, ITEMS, held.items.then(groups))
    if known_truth(m, call.keywords.get("differentiable")) is False:
        items = _tensors_of(m, groups)
        snapshots = [m.snapshot(facts_of(m, value)) for value in items.values]
        event = OptimizerBuilt(
            m.here, snapshots, _all_known(m, items), optimizer, is_empty, is_bare
        )
        for group in groups.values[: groups.sure]:
            given = m.items(m.get_item(group, _PARAMS))
            event.sure.update(given.values[: given.sure])
        m.record(event)


def _all_known(m: Machine, items: Items) -> bool:
    return all(is_tensor(value) and common(facts_of(m, value)).step for value in items.values)


@module_method("__init__", owner=OPTIMIZER)
def _build(call: Call, optimizer: Instance) -> Value:
    m = call.m
    given = call.arg(1, "params")
    is_bare = is_tensor(given) and common(facts_of(m, given)).step is not None
    items = Items.of([given]) if is_bare else m.items(given)
    held = m.new_list(Items.of(()))
    m.write(optimizer, _GROUPS, held)
    m.write(optimizer, "param_groups", held)
    if any(isinstance(value, Dict) for value in items.values):
        _add(call, optimizer, items.each(lambda value: _group(m, value)))
    else:
        groups = Items.of([_group(m, Tuple(items))])
        _add(call, optimizer, groups, items == Items.of(()), is_bare)
    return NONE


@module_method("add_param_group", owner=OPTIMIZER)
def _add_group(call: Call, optimizer: Instance) -> Value:
    _add(call, optimizer, Items.of([_group(call.m, call.arg(1, "param_group"))]))
    return NONE


def _tensors_of(m: Machine, groups: Items) -> Items:
    items = Items.of(())
    for group in groups.values:
        items = items.then(m.items(m.get_item(group, _PARAMS)))
    return items if groups.exact else Items.some(items.values)


def _tensors(m: Machine, optimizer: Instance) -> Items:
    held = optimizer.slots.get(_GROUPS)
    return _tensors_of(m, held.items) if isinstance(held, List) else Items.some([m.unknown()])


def _may_skip(optimizer: Instance) -> bool:
    wrappers = leaves(optimizer.slots.get(SKIPS_WITH))
    return any(isinstance(wrapper, Instance) and SKIPS in wrapper.slots for wrapper in wrappers)


@module_method("zero_grad", owner=OPTIMIZER)
def _zero_grad(call: Call, optimizer: Instance) -> Value:
    to_none = known_truth(call.m, call.given(1, "set_to_none"), default=True)
    to_none = None if to_none and _may_skip(optimizer) else to_none
    items = _tensors(call.m, optimizer)
    known = set(tensors_in(Tuple(items))) if _all_known(call.m, items) else None
    call.m.record(Cleared(call.m.here, optimizer, known, call.m.path))
    for tensor in items.values:
        zero_grad(call.m, tensor, to_none)
    return NONE


@module_method("step", owner=OPTIMIZER)
def _step(call: Call, optimizer: Instance) -> Value:
    m, node = call.m, call.m.node
    result: Value = NONE
    if (closure := call.given(1, "closure") or NONE) != NONE:
        result = recording(m, True).result_of(lambda: m.apply(closure))
        m.node = node
    items = _tensors(m, optimizer)
    facts = [common(facts_of(m, value)) for value in items.values]
    grads = [leaves(grad_of(m, other)) for other in facts]
    is_starved = facts and all(grad.is_none for options in grads for grad in options)
    starved = grads[0][0] if is_starved else None
    event = OptimizerStepped(m.here, optimizer, facts, starved, m.last_backward, m.path)
    event.closure, event.result = None if closure == NONE else closure, result
    if closure == NONE and (call.more_args or call.more_keywords):
        event.closure = event.result = m.unknown()
    m.record(event)
    if _may_skip(optimizer):
        return result
    time = m.tick()
    for value, options in zip(items.values, grads, strict=True):
        if isinstance(value, Tensor) and all(grad.state == "filled" for grad in options):
            mark_written(m, value, time)
    return result


@module_method("state_dict", "load_state_dict", owner=OPTIMIZER)
def _state(call: Call, optimizer: Instance) -> Value:
    return call.m.unknown()


@native(
    "torch.nn.utils.clip_grad_norm_",
    "torch.nn.utils.clip_grad_value_",
    "torch.nn.utils.clip_grad_norm",
)
def _clip(call: Call) -> Value:
    return call.m.unknown()
