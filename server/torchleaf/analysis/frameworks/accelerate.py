"""Accelerate's `Accelerator`."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native, native_property, package_class
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Device
from torchleaf.analysis.core.values import Class, Instance, Items, Tuple, Value
from torchleaf.analysis.python.contexts import no_context
from torchleaf.analysis.pytorch.data import LOADER, SENT_TO
from torchleaf.analysis.pytorch.modes import autocast
from torchleaf.analysis.pytorch.modules import module_method, move_module
from torchleaf.analysis.pytorch.moves import Destination
from torchleaf.analysis.pytorch.scaling import harmless, run_backward

ACCELERATOR = "accelerate.Accelerator"


@package_class("accelerate")
def _accelerator(m: Machine, dotted: str) -> Class | None:
    return Class(0, ACCELERATOR) if dotted.endswith(".Accelerator") else None


_HARMLESS = "__init__", "print", "log", "wait_for_everyone", "clip_grad_norm_"
module_method(*_HARMLESS, owner=ACCELERATOR)(harmless)
module_method("backward", owner=ACCELERATOR)(run_backward)


@native_property(f"{ACCELERATOR}.device")
def _accelerator_device(m: Machine, accelerator: Value) -> Device:
    assert isinstance(accelerator, Instance)
    symbol = accelerator.unbound.part("device")
    symbol.name = "accelerator.device"
    return Device(None, symbol=symbol)


@module_method("prepare", "prepare_model", "prepare_data_loader", owner=ACCELERATOR)
def _prepare(call: Call, accelerator: Instance) -> Value:
    m, device = call.m, _accelerator_device(call.m, accelerator)
    for value in call.args[1:]:
        if isinstance(value, Instance) and value.is_module:
            move_module(
                m, value, Destination(True, device, casts=True)
            )  # It may use mixed precision.
        elif isinstance(value, Instance) and value.cls.derives(LOADER):
            m.write(value, SENT_TO, device)
        elif not isinstance(value, Instance):
            escape(m, [value])
    if call.more_args:
        return m.unknown()
    return call.args[1] if len(call.args) == 2 else Tuple(Items.of(call.args[1:]))


@module_method("unwrap_model", owner=ACCELERATOR)
def _unwrap(call: Call, accelerator: Instance) -> Value:
    return call.arg(1, "model")


native(f"{ACCELERATOR}.accumulate", f"{ACCELERATOR}.no_sync")(no_context)
native(f"{ACCELERATOR}.autocast")(autocast)
