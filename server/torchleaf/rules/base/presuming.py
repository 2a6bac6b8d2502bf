"""Findings that rest on the typical caller: which may, and how they say so."""

from __future__ import annotations

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Modes, Presumed
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.presume import names
from torchleaf.rules.base.nesting import outwards

_WORDS = {
    Presumed.CALL: "calls that are not followed keep the graph",
    Presumed.ARGUMENT: "this code is trained",
    Presumed.BATCH: "batches come on the CPU and without grad",
    Presumed.KEPT: "calls that are not followed leave `requires_grad` on",
    Presumed.ADAPTER: "the adapter trains no biases of the base model",
    Presumed.MODEL: "the model that is not seen has trainable parameters",
}


def presumption(level: Presumed | None) -> str:
    """A clause for after "presuming that". Empty if there is nothing to state."""
    return _WORDS.get(level, "") if level else ""


def presumption_to_raise(level: Presumed | None, modes: Modes | None = None) -> str:
    """The same, for what would not raise under `no_grad`. `modes` are given if they decide."""
    rests_on_mode = level is Presumed.MODE or (modes and modes.presumed == "typical")
    return presumption(level) or ("gradients are enabled" if rests_on_mode else "")


def device_presumption(facts: Facts) -> str:
    is_presumed = facts.device is not None and facts.device.role == "on a gpu"
    return "the model and its inputs are on a GPU" if is_presumed else ""


def is_founded(level: Presumed | None, least: Presumed) -> bool:
    return level is None or level >= least


def is_non_leaf(facts: Facts, least: Presumed) -> bool:
    return facts.leaf is False and is_founded(facts.presumed, least)


def may_be_data(place: Place, level: Presumed | None) -> bool:
    """Whether a graph is presumed only of the input of what may be a whole model."""
    entered = [one for one in outwards(place) if one.site.function][-1:]
    module = next(iter(entered[0].site.arguments.values()), None) if entered else None
    if level is not Presumed.ARGUMENT or not isinstance(module, Instance) or not module.is_module:
        return False
    is_part = names.LOSS.search(module.cls.name) or names.PART.search(module.cls.name)
    has_layers = any(
        (isinstance(one, Instance) and one.is_module) or getattr(one, "role", "") == "module"
        for _, value in module.attributes()
        for one in leaves(value)
    )
    return not is_part and (has_layers or names.MODEL.search(module.cls.name) is not None)
