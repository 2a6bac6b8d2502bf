"""Wrappers that spread a module over devices."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, agreed, leaves
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.events import SwappedReplicated
from torchleaf.analysis.core.facts import is_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Device
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    Const,
    Dict,
    Instance,
    List,
    Tuple,
    Unknown,
    Value,
    pair,
)
from torchleaf.analysis.python.dicts import dict_of, entries
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import tensors_in
from torchleaf.analysis.pytorch.devices import as_device
from torchleaf.analysis.pytorch.modules import initialise, module_method, move_module
from torchleaf.analysis.pytorch.moves import Destination, move
from torchleaf.analysis.pytorch.registry import adopt, contents

DATA_PARALLEL = "torch.nn.DataParallel"
DISTRIBUTED = "torch.nn.parallel.DistributedDataParallel"
SHARDED = "torch.distributed.fsdp.FullyShardedDataParallel"
GATHER = "DataParallel"
"""The name of the step that joins the results of several replicas."""
_GPUS, _OUTPUT = "<gpus>", "<output>"


def each_tensor(
    m: Machine,
    value: Value,
    change: Callable[[Value], Value],
    depth: int = 0,
    with_unknown: bool = False,
) -> Value:
    """A batch, with every tensor in it changed."""
    if is_tensor(value) or (with_unknown and isinstance(value, Unknown) and not value.kind):
        return change(value)
    if depth < limits.DEEPEST_CONTAINER and isinstance(value, (List, Tuple)):
        items = value.items.each(lambda item: each_tensor(m, item, change, depth + 1, with_unknown))
        return Tuple(items, value.fields) if isinstance(value, Tuple) else m.new_list(items)
    if depth < limits.DEEPEST_CONTAINER and isinstance(value, Dict):

        def entry(item: Value) -> Value:
            key, inner = m.items(item).values
            return pair(key, each_tensor(m, inner, change, depth + 1, with_unknown))

        return dict_of(m, entries(m, value).each(entry))
    if tensors_in(value):
        # It may be a tensor, and then what was known of it no longer holds.
        escape(m, [value])
        return m.unknown()
    return value


def _scattered(call: Call, target: Tree[Destination]) -> Call:
    m = call.m

    def moved(value: Value) -> Value:
        return each_tensor(m, value, lambda tensor: move(m, tensor, target, "scatter"))

    scattered = call.with_args([moved(value) for value in call.args])
    scattered.keywords = {name: moved(value) for name, value in call.keywords.items()}
    return scattered


def _wrap(call: Call, wrapper: Instance) -> Value:
    m, module = call.m, call.arg(1, "module")
    initialise(call, wrapper)
    adopt(m, module, wrapper, "module")
    lenient = (call.keywords.get(name) for name in ("find_unused_parameters", "static_graph"))
    is_strict = not call.more_keywords and all(known_truth(m, one) is False for one in lenient)
    wrapper.is_synced = call.name.startswith(DISTRIBUTED) and is_strict
    m.write(wrapper, "module", module)
    if call.name.startswith(SHARDED):
        escape(m, [module], Reach.ANYTHING)  # Its parameters are flattened, and become views.
    elif call.name.startswith(DATA_PARALLEL):
        ids = call.given(2, "device_ids") or NONE
        m.write(wrapper, _OUTPUT, call.given(3, "output_device") or NONE)
        m.write(wrapper, _GPUS, pair(Const(0), Const(1)) if ids == NONE else Tuple(m.items(ids)))
        if len(_gpus(m, wrapper) or "..") == 1 and isinstance(module, Instance):
            move_module(m, module, Destination(True, Device("cuda", (_gpus(m, wrapper) or [0])[0])))
    return NONE


for _owner in (DATA_PARALLEL, DISTRIBUTED, SHARDED):
    module_method("__init__", owner=_owner)(_wrap)


def _gpus(m: Machine, wrapper: Instance) -> list[int] | None:
    ids = wrapper.slots.get(_GPUS)
    if not isinstance(ids, Tuple) or not ids.items.exact:
        return None
    known = [
        constant.value
        for constant in ids.items.values
        if isinstance(constant, Const) and type(constant.value) is int
    ]
    return known if known and len(known) == len(ids.items.values) else None


@module_method("forward", owner=DISTRIBUTED)
@module_method("forward", owner=SHARDED)
def _forward(call: Call, wrapper: Instance) -> Value:
    return call.m.call(
        call.m.get(wrapper, "module"), _scattered(call.rest(), Destination(True, None))
    )


@module_method("forward", owner=DATA_PARALLEL)
def _replicate(call: Call, wrapper: Instance) -> Value:
    m, gpus = call.m, _gpus(call.m, wrapper)
    module = m.get(wrapper, "module")
    if gpus is not None and len(gpus) > 1 and m.replica is None:
        _second_replica(call.rest(), wrapper, module, gpus[1])
    target = Destination(True, Device("cuda", gpus[0]) if gpus else None, copies=None)
    result = m.call(module, _scattered(call.rest(), target))
    # The replicas' results are gathered into new tensors. A single replica's stay where they are.
    if (output := m.read(wrapper, _OUTPUT)) not in (NONE, MISSING) and len(gpus or "..") > 1:
        target = target._replace(device=(gpus and agreed(leaves(as_device(m, output)))) or None)
    return each_tensor(m, result, lambda tensor: _gathered(m, tensor, target, gpus))


def _gathered(m: Machine, tensor: Value, target: Destination, gpus: list[int] | None) -> Value:
    moved = move(m, tensor, target, GATHER if len(gpus or "..") > 1 else "gather")
    return m.apply(m.get(m.packages["torch"], "atleast_1d"), moved)


def _second_replica(call: Call, wrapper: Instance, module: Value, gpu: int) -> None:
    """Runs the replica on another GPU, where whatever was not replicated is out of place."""
    m, node = call.m, call.m.node
    for entry in contents(m, wrapper).modules:
        swapped = entry.value.swapped if isinstance(entry.value, Instance) else None
        if swapped is not None and swapped[0] is not None:
            m.record(SwappedReplicated(m.here, swapped[1], wrapper.place))
    if not isinstance(module, Instance):
        return
    target = Destination(True, Device("cuda", gpu))
    with m.aside():
        m.replica = wrapper.place
        m.switch(lambda modes: modes._replace(gpu=gpu))
        move_module(m, module, target)
        m.call(module, _scattered(call, target))
        m.replica, m.node = None, node
