"""`GradScaler`, and what other training helpers share with it."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.events import GradState, Unscaled
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Dtype, Tensor
from torchleaf.analysis.core.values import (
    INSTANCE,
    MISSING,
    NONE,
    TRUE,
    Const,
    Instance,
    Items,
    List,
    Value,
)
from torchleaf.analysis.python.truth import truth
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.backward import backward
from torchleaf.analysis.pytorch.gradients import grad_state
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.moves import CAST, Destination, move

SCALER = "torch.amp.GradScaler"
_ENABLED = "<enabled>"


@module_method("update", "unscale_", "get_scale", "state_dict", owner=SCALER)
def harmless(call: Call, instance: Instance) -> Value:
    return call.m.unknown("plain")


@module_method("__init__", owner=SCALER)
def _build(call: Call, scaler: Instance) -> Value:
    is_plain = len(call.args) <= 3  # The position of `enabled` differs between its classes.
    enabled = call.given(None, "enabled") or TRUE if is_plain else call.m.unknown()
    call.m.write(scaler, _ENABLED, enabled)
    return NONE


def run_backward(call: Call, helper: Instance | None = None) -> Value:
    """`helper.backward(loss, ...)`."""
    inner = call.with_args([call.arg(1, "loss"), *call.args[2:]]).without("loss")
    inner.name = "Tensor.backward"
    backward(inner)
    m = call.m
    if m.last_backward and isinstance(m.node, ast.Call) and m.node.args:
        m.last_backward.given = m.here.at(m.node.args[0])
    return NONE


@native(f"{SCALER}.scale")
def scale(call: Call) -> Value:
    """Multiplies by a factor, or returns the loss itself if the scaler is disabled."""
    loss = call.arg(1, "outputs")
    if isinstance(getattr(loss, "items", None), Items):
        expose(call)
        return call.m.unknown()
    return move(call.m, loss, Destination(copies=None), "scale")


@module_method("step", owner=SCALER)
def _scaler_step(call: Call, scaler: Instance) -> Value:
    m, optimizer = call.m, call.arg(1, "optimizer")

    def unscale(enabled: Value) -> None:
        if enabled is not MISSING and isinstance(optimizer, Instance):
            m.branch(truth(m, enabled), lambda: _note_unscaled(m, optimizer), lambda: None)

    m.split(m.read(scaler, _ENABLED), unscale)
    return m.apply(m.get(optimizer, "step"))


def _state(m: Machine, value: Value) -> Tree[GradState]:
    model = value.model if isinstance(value, Tensor) else None
    cast = m.read(model.slots.get(INSTANCE, model), CAST) if model else MISSING
    if model and model.shadow and cast is MISSING:
        cast = m.get(model.shadow, "dtype")  # It was cast before its use showed it to be a module.

    def with_dtype(state: GradState, dtype: Value) -> GradState:
        return (
            state._replace(facts=state.facts._replace(dtype=dtype.name))
            if isinstance(dtype, Dtype)
            else state
        )

    state: Tree[GradState] = m.lift(with_dtype, grad_state(m, value), cast)
    return state


def _note_unscaled(m: Machine, optimizer: Instance) -> None:
    groups = optimizer.slots.get("param_groups")
    held = [
        value
        for group in (groups.items.values if isinstance(groups, List) else ())
        for value in m.items(m.get_item(group, Const("params"))).values
    ]
    states = [m.snapshot(_state(m, value)) for value in held]
    m.record(Unscaled(m.here, optimizer, states))
