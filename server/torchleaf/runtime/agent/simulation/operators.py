"""The mode below autograd: it refuses mixed devices, runs the CPU kernel and labels the result."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode

from . import mixing, no_data, processes, randomness
from .labels import LABELS, common_device, device_of, label, real_device, storages_of, tensors_in
from .state import CPU, Placement, machine, resolve, thread
from .unmodelled import not_modelled


class _Operator(NamedTuple):
    name: str
    # The position and name of each argument that it writes to.
    writes: tuple[tuple[int, str], ...]
    is_random: bool
    is_composite: bool


@functools.cache
def _describe(func: Any) -> _Operator:
    def has_kernel(key: DispatchKey) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)

    return _Operator(
        name=func._schema.name.partition("::")[2],
        writes=tuple(
            (position, argument.name)
            for position, argument in enumerate(func._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ),
        is_random=torch.Tag.nondeterministic_seeded in func.tags,
        is_composite=torch._C._dispatch_has_kernel(func.name())
        and has_kernel(DispatchKey.CompositeImplicitAutograd)
        and not has_kernel(DispatchKey.CPU)
        and not has_kernel(DispatchKey.CompositeExplicitAutograd),
    )


class OperatorMode(TorchDispatchMode):
    supports_higher_order_operators = True  # Only to refuse them in plain words.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Saves importing torch._dynamo, which takes as long as torch itself.
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise not_modelled(f"higher-order operators ({func.name()})")
        operator = _describe(func)
        with torch._C.DisableTorchFunction():
            if not operator.is_composite:
                return _run(func, operator, args, kwargs)
            # Only inference mode lets these through whole. Take them apart, as autograd does.
            torch._C._push_on_torch_dispatch_stack(self)
            try:
                # Without this key, `w.T` would not be known as a view of `w`.
                with torch._C._SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False):
                    return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            finally:
                torch._C._pop_torch_dispatch_stack(None)


def _run(func: Any, operator: _Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands = tensors_in([*args, *kwargs.values()])
    written = tensors_in(
        args[position] if position < len(args) else kwargs.get(name)
        for position, name in operator.writes
    )
    placement = thread.placement
    requested = kwargs.get("device")
    if requested is not None and requested.type == "cuda":
        # Python code inside torch passed on a tensor's `.device`, unseen by the call mode.
        placement = Placement(resolve(requested), named=True)
        kwargs = {**kwargs, "device": CPU}
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}

    # `torch.tensor` hands its new tensor to this operator, which returns it unchanged.
    inputs = [] if operator.name == "lift_fresh" else operands
    if placement and (placement.named or not inputs):
        device = placement.device
    else:
        device = common_device(inputs)
    if device.type == "cuda":
        processes.use_gpu()
    if placement and len(operands) > 1:
        mixing.check(operator.name, args, operands, written)
    shared = {storage._cdata for tensor in inputs for storage in storages_of(tensor)}

    outer, thread.in_kernel = thread.in_kernel, True
    try:
        if not machine.has_data and device.type != "meta":
            result = no_data.run(func, operator.name, args, kwargs, operands, written)
        elif operator.is_random and device.type == "cuda":
            with randomness.drawing_on(device):
                result = func(*args, **kwargs)
        else:
            result = func(*args, **kwargs)
    finally:
        thread.in_kernel = outer

    if operator.name.startswith("_foreach_"):
        # These leave it to their inner calls to tell autograd, which cannot hear them from here.
        for tensor in written:
            torch.autograd.graph.increment_version(tensor)
    if operator.name == "set_":
        return result  # It takes the label of the storage that it is given.
    if mixing.works_per_element(operator.name):
        for output, row in zip(tensors_in([result]), mixing.rows(args)):
            _label_new(output, common_device(row), shared)
    elif operator.name == "_pack_padded_sequence":
        _label_new(result[0], device, shared)  # The batch sizes stay on the CPU.
    else:
        for output in tensors_in([result]):
            _label_new(output, device, shared)
    if placement is None and device.type == "cuda" and written:
        _adopt(written[0], device, operator.name)
    return result


def _label_new(output: torch.Tensor, device: torch.device, shared: set[int]) -> None:
    if machine.has_data and (device.type == "meta" or real_device(output) != CPU):
        return
    for storage in storages_of(output):
        if storage._cdata not in shared:
            LABELS.set(storage, device)


def _adopt(target: torch.Tensor, device: torch.device, name: str) -> None:
    """C++ believes all tensors are on the CPU, so that is where it makes the ones it fills."""
    if not mixing.works_per_element(name) and device_of(target) == CPU:
        label(target, device)
