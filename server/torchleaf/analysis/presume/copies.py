"""Values that look like copies of a module's weights, and are not."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import duck, presume_copy
from torchleaf.analysis.core.events import WeightsShared
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import Instance, Unknown, Value
from torchleaf.analysis.presume import names
from torchleaf.analysis.pytorch.registry import contents
from torchleaf.analysis.pytorch.weights import note_shared
from torchleaf.source.syntax import last_name


@duck("state_dict")
def _state_dict(call: Call) -> None:
    m, model = call.m, call.args[0]
    name = last_name(getattr(getattr(m.node, "func", None), "value", m.node))
    if isinstance(model, Unknown) and (model.role == "module" or names.MODEL.search(name)):
        m.record(WeightsShared(m.here, model, []))


@presume_copy.supply
def _renamed(m: Machine, name: str, source: ast.expr, value: Value) -> None:
    if not names.COPY.search(name.rpartition(".")[2]) or names.COPY.search(ast.unparse(source)):
        return
    if isinstance(value, Instance) and value.is_module:
        note_shared(m, m.here.at(source), value, contents(m, value))
    elif isinstance(value, Unknown) and value.role == "module":
        m.record(WeightsShared(m.here.at(source), value, []))
