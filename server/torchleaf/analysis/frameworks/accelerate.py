"""Accelerate's `Accelerator`."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native, native_property, package_class
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Device
from torchleaf.analysis.core.values import (
    FALSE,
    NONE,
    TRUE,
    Class,
    Const,
    Instance,
    Items,
    Tuple,
    Value,
)
from torchleaf.analysis.python.contexts import no_context
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.data import LOADER, SENT_TO
from torchleaf.analysis.pytorch.modes import autocast
from torchleaf.analysis.pytorch.modules import module_method, move_module
from torchleaf.analysis.pytorch.moves import Destination
from torchleaf.analysis.pytorch.optimizers import OPTIMIZER, SKIPS, SKIPS_WITH
from torchleaf.analysis.pytorch.scaling import harmless, run_backward

ACCELERATOR = "accelerate.Accelerator"
_PLACES, _ON_CPU = "<places>", "<on cpu>"


@package_class("accelerate")
def _accelerator(m: Machine, dotted: str) -> Class | None:
    return Class(0, ACCELERATOR) if dotted.endswith(".Accelerator") else None


_HARMLESS = "print", "log", "wait_for_everyone", "clip_grad_norm_"
module_method(*_HARMLESS, owner=ACCELERATOR)(harmless)
module_method("backward", owner=ACCELERATOR)(run_backward)


@module_method("__init__", owner=ACCELERATOR)
def _build(call: Call, accelerator: Instance) -> Value:
    m = call.m
    m.write(accelerator, _PLACES, call.given(1, "device_placement") or TRUE)
    m.write(accelerator, _ON_CPU, call.given(5, "cpu") or FALSE)
    return NONE


@native_property(f"{ACCELERATOR}.device")
def _accelerator_device(m: Machine, accelerator: Value) -> Device:
    assert isinstance(accelerator, Instance)
    if known_truth(m, accelerator.slots.get(_ON_CPU)):
        return CPU
    symbol = accelerator.unbound.part("device")
    symbol.name = "accelerator.device"
    return Device(None, symbol=symbol)


@module_method("prepare", "prepare_model", "prepare_data_loader", owner=ACCELERATOR)
def _prepare(call: Call, accelerator: Instance) -> Value:
    m, device = call.m, _accelerator_device(call.m, accelerator)
    is_single = call.short_name != "prepare"
    given = call.args[1:2] if is_single else call.args[1:]
    asked = call.given(2 if is_single else None, "device_placement") or NONE
    for position, value in enumerate(given):
        wish = asked if is_single or asked == NONE else m.get_item(asked, Const(position))
        places = known_truth(m, accelerator.slots.get(_PLACES, TRUE) if wish == NONE else wish)
        if isinstance(value, Instance) and value.is_module:
            # It may use mixed precision.
            target = Destination(places is not False, device if places else None, casts=True)
            move_module(m, value, target)
        elif isinstance(value, Instance) and value.cls.derives(LOADER) and places is not False:
            m.write(value, SENT_TO, device if places else m.unknown())
        elif isinstance(value, Instance) and value.cls.derives(OPTIMIZER):
            m.write(value, SKIPS_WITH, accelerator)
        elif not isinstance(value, Instance):
            escape(m, [value])
    if call.more_args or not given:
        return m.unknown()
    return given[0] if len(given) == 1 else Tuple(Items.of(given))


@module_method("accumulate", owner=ACCELERATOR)
def _accumulate(call: Call, accelerator: Instance) -> Value:
    call.m.write(accelerator, SKIPS, TRUE)
    return no_context(Call(call.m))


@module_method("unwrap_model", owner=ACCELERATOR)
def _unwrap(call: Call, accelerator: Instance) -> Value:
    return call.arg(1, "model")


native(f"{ACCELERATOR}.no_sync")(no_context)
native(f"{ACCELERATOR}.autocast")(autocast)
