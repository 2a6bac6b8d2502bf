"""Optimizers, scalers and their kin that cannot be seen, which are told by their names."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import duck
from torchleaf.analysis.core.events import OptimizerStepped
from torchleaf.analysis.core.updates import Cleared
from torchleaf.analysis.core.values import Unknown, Value
from torchleaf.analysis.presume import names
from torchleaf.analysis.pytorch.scaling import scale
from torchleaf.source.syntax import last_name


@duck("scale")
def _scale(call: Call) -> Value | None:
    is_scaler = len(call.args) == 2 and names.SCALER.search(names.receiver(call.m.node))
    return scale(call) if call.m.presumes and is_scaler else None


@duck("zero_grad")
def _zero_grad(call: Call) -> None:
    m = call.m
    if m.presumes:
        m.record(Cleared(m.here, call.args[0], None, m.path))


@duck("step")
def _step(call: Call) -> Value | None:
    m, (owner, *given) = call.m, call.args
    if not m.presumes or "torch" not in m.packages or not isinstance(owner, Unknown):
        return None
    name = names.receiver(m.node)
    if names.SCALER.search(name) and given:
        if len(given) == 1 and not isinstance(given[0], Unknown):
            return m.apply(m.get(given[0], "step"))
        owner, given = given[0], given[1:]
    elif names.SCALER.search(name) and isinstance(m.node, ast.Call) and m.node.args:
        name = last_name(m.node.args[0])  # A known scaler hands the call on.
    if isinstance(owner, Unknown) and (names.OPTIMIZER.search(name) or owner is not call.args[0]):
        event = OptimizerStepped(m.here, owner, [], None, m.last_backward, m.path)
        if given or call.keywords or call.more_args or call.more_keywords:
            event.closure = m.unknown()  # Or gradients, or a loss.
        m.record(event)
    return None
