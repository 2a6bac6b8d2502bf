"""torch's global switches: grad modes, autocast, and the default device and dtype."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native, other_context
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Device, Dtype, Modes
from torchleaf.analysis.core.values import (
    NONE,
    TRUE,
    Const,
    Context,
    Function,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.python.packages import dotted_name
from torchleaf.analysis.python.truth import as_value, truth
from torchleaf.analysis.pytorch.devices import as_device, as_dtype, legacy_type, names_device
from torchleaf.source.index import index_of
from torchleaf.source.syntax import DEFINITIONS

_GRAD_FIELDS = ("recording", "switched", "inference", "presumed")


class _ChosenCpu(Device):
    """The CPU as a default that the program set. Unlike no default, it moves `as_tensor(t)`."""


def _as_default(m: Machine, value: Value) -> Any:
    return m.lift(
        lambda option: _ChosenCpu("cpu") if option == CPU else option, as_device(m, value)
    )


def switching(
    m: Machine, fields: tuple[str, ...], change: Callable[..., Modes], *trees: Any
) -> Context:
    """A context that changes some of the modes, and puts those back when it ends."""

    def restore(now: Modes, before: Modes) -> Modes:
        return now._replace(**{field: getattr(before, field) for field in fields})

    def around(body: Callable[[Value], None]) -> None:
        before = m.modes
        with m.off_the_record():
            m.switch(change, *trees)
        with m.restoring(m.world, lambda modes: m.lift(restore, modes, before)):
            body(NONE)
        with m.off_the_record():
            m.switch(restore, before)

    return Context(around)


def recording(m: Machine, on: Any) -> Context:
    place = m.here

    def change(modes: Modes, is_on: bool | None) -> Modes:
        where = modes.switched if modes.inference else place
        return modes._replace(recording=is_on, switched=where, presumed=None)

    return switching(m, _GRAD_FIELDS, change, on)


def _or_decorate(call: Call, context: Context) -> Value:
    """These work as decorators with and without parentheses."""
    if call.args and isinstance(call.args[0], (Function, Native)):
        return call.m.apply(context, call.args[0])
    return context


@native("torch.no_grad", "torch.enable_grad")
def _grad_mode(call: Call) -> Value:
    return _or_decorate(call, recording(call.m, call.short_name == "enable_grad"))


@native("torch.set_grad_enabled")
def _set_grad_enabled(call: Call) -> Value:
    m = call.m
    on, place = truth(m, call.arg(0, "mode")), m.here
    if _stands_alone(m):
        m.switch(
            lambda modes, is_on: modes._replace(recording=is_on, switched=place, presumed=None), on
        )
    return recording(m, on)


def _stands_alone(m: Machine) -> bool:
    """Whether the call is not the subject of a `with` or a decorator, which undo it."""
    if not isinstance(m.node, ast.Call):
        return False
    around = index_of(m.frame.site.source).ancestors(m.node)
    user = next((node for node in around if not isinstance(node, ast.expr)), None)
    return not isinstance(user, (ast.withitem, ast.Return, *DEFINITIONS))


@native("torch.inference_mode")
def _inference_mode(call: Call) -> Value:
    m, mode, place = call.m, call.given(0, "mode") or TRUE, call.m.here

    def change(modes: Modes, on: bool) -> Modes:
        return modes._replace(recording=not on, inference=on, switched=place, presumed=None)

    return _or_decorate(call, switching(m, _GRAD_FIELDS, change, truth(m, mode)))


@native("torch.is_grad_enabled")
def _is_grad_enabled(call: Call) -> Value:
    m = call.m
    return as_value(m, m.lift(lambda modes: None if modes.presumed else modes.recording, m.modes))


@native("torch.autocast", "torch.amp.autocast", "torch.cuda.amp.autocast", "torch.cpu.amp.autocast")
def autocast(call: Call) -> Value:
    is_legacy = call.name.startswith(("torch.cuda", "torch.cpu"))
    enabled = call.given(0 if is_legacy else 2, "enabled") or TRUE
    # Turning it off for one kind of device leaves it on for the others.
    is_off = enabled == Const(False)
    return switching(
        call.m,
        ("autocast",),
        lambda modes: modes._replace(autocast=modes.autocast if is_off else None),
    )


@other_context.supply
def _other_context(m: Machine, manager: Value) -> Value:
    if isinstance(manager, Device) or (isinstance(manager, Unknown) and names_device(manager)):
        device = _as_default(m, manager)
        return switching(
            m, ("device",), lambda modes, chosen: modes._replace(device=chosen), device
        )
    escape(m, [manager])
    fields = (*_GRAD_FIELDS, "autocast")
    vague = switching(m, fields, lambda modes: modes._replace(recording=None, autocast=None))
    return Context(lambda body: vague.around(lambda _: body(m.unknown())))


def _current_gpu(modes: Modes, device: Device | None) -> Modes:
    if device is None or device.kind is None:
        return modes._replace(gpu=device.symbol if device else None)
    is_ignored = device.index is None or (isinstance(device.index, int) and device.index < 0)
    return modes if is_ignored else modes._replace(gpu=device.index)


@native("torch.cuda.set_device", "torch.accelerator.set_device_index")
def _set_device(call: Call) -> Value:
    call.m.switch(_current_gpu, as_device(call.m, call.arg(0, "device")))
    return NONE


@native("torch.cuda.device")
def _on_gpu(call: Call) -> Value:
    return switching(call.m, ("gpu",), _current_gpu, as_device(call.m, call.arg(0, "device")))


@native("torch.set_default_device")
def _set_default_device(call: Call) -> Value:
    m, value = call.m, call.arg(0, "device")
    device = CPU if value == NONE else _as_default(m, value)
    m.switch(lambda modes, chosen: modes._replace(device=chosen), device)
    return NONE


@native("torch.set_default_dtype")
def _set_default_dtype(call: Call) -> Value:
    def change(modes: Modes, value: Value) -> Modes:
        dtype = as_dtype(value)
        return modes._replace(dtype=dtype if isinstance(dtype, str) else None)

    call.m.switch(change, call.arg(0, "d"))
    return NONE


@native("torch.set_default_tensor_type")
def _set_default_tensor_type(call: Call) -> Value:
    def change(modes: Modes, value: Value) -> Modes:
        name = value.value if isinstance(value, Const) else dotted_name(value)
        device, dtype = legacy_type(name) or (None, None)
        return modes._replace(device=device, legacy_device=device, dtype=dtype)

    call.m.switch(change, call.arg(0, "t"))
    return NONE


@native("torch.get_default_dtype")
def _default_dtype(call: Call) -> Value:
    dtype = call.m.common_modes.dtype
    return Dtype(dtype) if dtype else call.m.unknown("plain")


@native("torch.get_default_device")
def _default_device(call: Call) -> Value:
    return call.m.common_modes.device or call.m.unknown("plain")
