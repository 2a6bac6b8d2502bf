"""Recording where tensors that may have a graph are put, and which calls of a model give them."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Kept, ModelRun
from torchleaf.analysis.core.facts import as_tensor, facts_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.core.values import Dict, Tuple, Unknown, Value
from torchleaf.source.effects import effects_of


def _with_graph(m: Machine, value: Value, deep: bool = True) -> list[Facts]:
    """The value, or its parts. Looking does not make a tensor of an unknown value."""
    found: list[Facts] = []
    for option in leaves(value):
        if as_tensor(option):
            found += leaves(facts_of(m, option))
        elif isinstance(option, Unknown) and option.likely:
            found.append(option.likely)
        elif deep and isinstance(option, Tuple | Dict):
            parts = option.items.values if isinstance(option, Tuple) else option.slots.values()
            found += [facts for part in parts for facts in _with_graph(m, part, deep=False)]
    return [f for f in found if f.step and not f.leaf and f.requires_grad is not False]


def note_keeping(
    m: Machine, holder: Value, value: Value, name: str = "", at: ast.expr | None = None
) -> None:
    if (not name or m.common_modes.records) and (tensors := _with_graph(m, value)):
        m.record(Kept(m.here.at(at or m.node), holder, name, value, tensors))


def note_model_run(m: Machine, model: Value, result: Value) -> None:
    """Only the outermost call counts, and only below code that calls `eval`."""
    units = [frame.site.function or frame.site.source.parsed.tree for frame in m.frame.stack()]
    if any(getattr(unit, "name", "") == "forward" for unit in units):
        return
    if any("eval" in effects_of(unit).calls for unit in units) and m.common_modes.records:
        m.record(ModelRun(m.here, model, _with_graph(m, result)))
