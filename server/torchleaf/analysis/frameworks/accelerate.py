"""Accelerate's `Accelerator`."""

from __future__ import annotations

from functools import partial

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import duck, native, native_property, package_class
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
    Unknown,
    Value,
)
from torchleaf.analysis.frameworks.placing import (
    chosen_device,
    gathered,
    is_model,
    place_model,
    placed_loader,
)
from torchleaf.analysis.python.contexts import no_context
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.modes import autocast
from torchleaf.analysis.pytorch.modules import module_method, move_module
from torchleaf.analysis.pytorch.moves import Destination
from torchleaf.analysis.pytorch.optimizers import OPTIMIZER, SKIPS, SKIPS_WITH
from torchleaf.analysis.pytorch.scaling import harmless, run_backward

ACCELERATOR = "accelerate.Accelerator"
_PLACES, _ON_CPU, _HANDLERS = "<places>", "<on cpu>", "<handlers>"


@package_class("accelerate")
def _accelerator(m: Machine, dotted: str) -> Class | None:
    return Class(0, ACCELERATOR) if dotted.endswith(".Accelerator") else None


_HARMLESS = (
    "print log wait_for_everyone clip_grad_norm_ clip_grad_value_ init_trackers end_training "
    "save save_state save_model"
)
_GATHERS = "gather", "gather_for_metrics", "reduce", "pad_across_processes"
module_method(*_HARMLESS.split(), owner=ACCELERATOR)(harmless)
module_method(*_GATHERS, owner=ACCELERATOR)(gathered)
module_method("backward", owner=ACCELERATOR)(run_backward)


@module_method("__init__", owner=ACCELERATOR)
def _build(call: Call, accelerator: Instance) -> Value:
    m = call.m
    m.write(accelerator, _PLACES, call.given(1, "device_placement") or TRUE)
    if "kwargs_handlers" in call.keywords or call.more_keywords:
        m.write(accelerator, _HANDLERS, TRUE)  # They may allow unused parameters.
    m.write(accelerator, _ON_CPU, call.given(5, "cpu") or FALSE)
    return NONE


@native_property(f"{ACCELERATOR}.device")
def _accelerator_device(m: Machine, accelerator: Value) -> Device:
    assert isinstance(accelerator, Instance)
    if known_truth(m, accelerator.slots.get(_ON_CPU)):
        return CPU
    return chosen_device(accelerator.unbound, "accelerator.device")


@module_method("prepare", "prepare_model", "prepare_data_loader", owner=ACCELERATOR)
def _prepare(call: Call, accelerator: Instance) -> Value:
    m, device = call.m, _accelerator_device(call.m, accelerator)
    is_single = call.short_name != "prepare"
    given = call.args[1:2] if is_single else call.args[1:]
    asked = call.given(2 if is_single else None, "device_placement") or NONE

    def prepare(position: int, value: Value) -> Value:
        wish = asked if is_single or asked == NONE else m.get_item(asked, Const(position))
        places = known_truth(m, accelerator.slots.get(_PLACES, TRUE) if wish == NONE else wish)
        if isinstance(value, Instance) and value.cls.derives(OPTIMIZER):
            m.write(value, SKIPS_WITH, accelerator)
        elif places is False:
            if isinstance(value, Instance) and value.is_module:
                move_module(m, value, Destination(casts=True))  # It may use mixed precision.
        elif call.short_name == "prepare_model" or is_model(m, value, position):
            place_model(m, value, device if places else None)
            if isinstance(value, Instance):
                value.is_synced = _HANDLERS not in accelerator.slots
        else:
            return placed_loader(m, value, device if places else None)
        return value

    made = [m.split(value, partial(prepare, n)) for n, value in enumerate(given)]
    if call.more_args or not made:
        for value in call.others:
            prepare(len(made), value)
        return m.unknown()
    return made[0] if len(made) == 1 else Tuple(Items.of(made))


@duck("prepare")
def _prepare_by_name(call: Call) -> Value | None:
    """For an accelerator that was built elsewhere, so that its settings are not known."""
    m, owner = call.m, call.args[0]
    if not (m.presumes and isinstance(owner, Unknown) and owner.name.endswith("accelerator")):
        return None
    accelerator = Instance(m.birth, Class(0, ACCELERATOR), m.here)
    accelerator.slots.update({_PLACES: m.unknown("bool"), _HANDLERS: TRUE})
    return _prepare(call, accelerator)


@module_method("accumulate", owner=ACCELERATOR)
def _accumulate(call: Call, accelerator: Instance) -> Value:
    call.m.write(accelerator, SKIPS, TRUE)
    return no_context(Call(call.m))


@module_method("unwrap_model", owner=ACCELERATOR)
def _unwrap(call: Call, accelerator: Instance) -> Value:
    return call.arg(1, "model")


for _name in ("no_sync", "main_process_first", "local_main_process_first"):
    native(f"{ACCELERATOR}.{_name}")(no_context)
native(f"{ACCELERATOR}.autocast")(autocast)
