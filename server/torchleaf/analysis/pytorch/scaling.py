"""`GradScaler`, and what other training helpers share with it."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.values import NONE, Instance, Items, Value
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.backward import backward
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.moves import Destination, move

SCALER = "torch.amp.GradScaler"


@module_method("__init__", "update", "unscale_", "get_scale", "state_dict", owner=SCALER)
def harmless(call: Call, instance: Instance) -> Value:
    return call.m.unknown("plain")


def run_backward(call: Call, helper: Instance) -> Value:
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
    return call.m.apply(call.m.get(call.arg(1, "optimizer"), "step"))
