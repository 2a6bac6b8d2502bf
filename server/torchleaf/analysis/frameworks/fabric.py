"""Lightning's `Fabric`."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native, native_property
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Device
from torchleaf.analysis.core.values import NONE, OPEN, TRUE, Const, Instance, Items, Tuple, Value
from torchleaf.analysis.frameworks.placing import (
    chosen_device,
    gathered,
    place_model,
    placed_loader,
)
from torchleaf.analysis.python.contexts import no_context
from torchleaf.analysis.python.functions import unfollowed
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.data import sent_to
from torchleaf.analysis.pytorch.modes import autocast, switching
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.scaling import harmless, run_backward

FABRIC = "lightning.Fabric"
_ON_CPU = "<on cpu>"

_HARMLESS = "print log log_dict barrier seed_everything clip_gradients save"
module_method(*_HARMLESS.split(), owner=FABRIC)(harmless)
module_method("all_gather", "all_reduce", "broadcast", owner=FABRIC)(gathered)
module_method("backward", owner=FABRIC)(run_backward)
native(f"{FABRIC}.no_backward_sync", f"{FABRIC}.rank_zero_first")(no_context)
native(f"{FABRIC}.autocast")(autocast)


@module_method("__init__", owner=FABRIC)
def _build(call: Call, fabric: Instance) -> Value:
    escape(call.m, call.values()[1:])
    call.m.write(fabric, OPEN, TRUE)
    call.m.write(fabric, _ON_CPU, Const(call.given(1, "accelerator") == Const("cpu")))
    return NONE


@native_property(f"{FABRIC}.device")
def _device(m: Machine, fabric: Value) -> Device:
    assert isinstance(fabric, Instance)
    is_on_cpu = known_truth(m, fabric.slots.get(_ON_CPU))
    return CPU if is_on_cpu else chosen_device(fabric.unbound, "fabric.device")


@module_method("launch", owner=FABRIC)
def _launch(call: Call, fabric: Instance) -> Value:
    if len(call.args) > 1:
        return call.m.call(call.args[1], call.with_args([fabric, *call.args[2:]]))
    return unfollowed(NONE, call.rest(), "package") if call.keywords else NONE


def _moves(call: Call) -> bool | None:
    return known_truth(call.m, call.given(None, "move_to_device"), default=True)


def _each(call: Call, values: list[Value]) -> Value:
    if call.more_args or not values:
        return call.m.unknown()
    return values[0] if len(values) == 1 else Tuple(Items.of(values))


@module_method("setup", "setup_module", owner=FABRIC)
def _setup(call: Call, fabric: Instance) -> Value:
    """The wrappers that it returns act as the model and the optimizers do."""
    m, model, moves = call.m, call.arg(1, "module"), _moves(call)
    if call.short_name == "setup_module" and len(call.args) > 2:
        moves = known_truth(m, call.args[2])
    place_model(m, model, _device(m, fabric) if moves else None)
    if call.short_name == "setup_module":
        return model
    scheduler = [call.keywords["scheduler"]] if "scheduler" in call.keywords else []
    return _each(call, [model, *call.args[2:], *scheduler])


@module_method("setup_optimizers", owner=FABRIC)
def _setup_optimizers(call: Call, fabric: Instance) -> Value:
    return _each(call, call.args[1:])


@module_method("setup_dataloaders", owner=FABRIC)
def _setup_loaders(call: Call, fabric: Instance) -> Value:
    m, moves, loaders = call.m, _moves(call), call.args[1:]
    device = _device(m, fabric) if moves else None
    if moves is not False:
        loaders = [m.split(value, lambda one: placed_loader(m, one, device)) for value in loaders]
    return _each(call, loaders)


@module_method("to_device", owner=FABRIC)
def _to_device(call: Call, fabric: Instance) -> Value:
    m, device = call.m, _device(call.m, fabric)

    def send(value: Value) -> Value:
        is_module = isinstance(value, Instance) and value.is_module
        if is_module or getattr(value, "role", None) == "module":
            place_model(m, value, device)
            return value
        return sent_to(m, value, device)

    result: Value = m.split(call.arg(1, "obj"), send)
    return result


@module_method("init_module", "init_tensor", owner=FABRIC)
def _init_module(call: Call, fabric: Instance) -> Value:
    """What is made inside goes to the device, or to `meta`, in the chosen precision."""
    return switching(call.m, ("device", "dtype"), lambda old: old._replace(device=None, dtype=None))
