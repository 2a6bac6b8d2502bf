"""Lightning's `LightningModule`."""

from __future__ import annotations

from torchleaf.analysis.core.dispatch import native_property, package_class
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import MODULE, Class, Instance, Value
from torchleaf.analysis.python.packages import known_class
from torchleaf.analysis.pytorch.modules import initialise, module_device, module_method
from torchleaf.analysis.pytorch.scaling import harmless, run_backward

LIGHTNING = "LightningModule"


@package_class("lightning", "pytorch_lightning")
def _lightning_module(m: Machine, dotted: str) -> Class | None:
    module = known_class(m, MODULE) if dotted.endswith(f".{LIGHTNING}") else None
    return module and Class(0, LIGHTNING, module.lineage)


native_property(f"{LIGHTNING}.device")(module_device)
module_method("__init__", owner=LIGHTNING)(initialise)
module_method("log", "log_dict", "save_hyperparameters", "print", owner=LIGHTNING)(harmless)
module_method("manual_backward", owner=LIGHTNING)(run_backward)


@native_property(f"{LIGHTNING}.hparams")
def _hyperparameters(m: Machine, module: Value) -> Value:
    assert isinstance(module, Instance)
    return module.unbound.part("hparams")
