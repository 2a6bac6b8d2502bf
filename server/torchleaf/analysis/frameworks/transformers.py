"""The pretrained models of Transformers."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native_property, package_call, package_class
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import MODULE, Class, Value
from torchleaf.analysis.python.packages import foreign_class, foreign_instance, known_class
from torchleaf.analysis.pytorch.modules import module_device

_PRETRAINED = "transformers.PreTrainedModel"


@package_class("transformers")
def _pretrained_model(m: Machine, dotted: str) -> Class | None:
    module = known_class(m, MODULE) if dotted.endswith(".PreTrainedModel") else None
    if module is None:
        return None
    cls = Class(0, _PRETRAINED, module.lineage)
    cls.opaque = True
    return cls


@package_call("transformers")
def _load_model(call: Call) -> Value | None:
    *_, owner, method = call.name.split(".")
    if not owner.startswith("AutoModel") or method not in ("from_pretrained", "from_config"):
        return None
    return foreign_instance(call.m, call.m.unknown(), foreign_class(call.m, (_PRETRAINED,)))


native_property(f"{_PRETRAINED}.device")(module_device)
