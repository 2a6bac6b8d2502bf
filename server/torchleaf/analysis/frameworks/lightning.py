"""Lightning's `LightningModule` and `Trainer`."""

from __future__ import annotations

import ast
import re

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import framework_hook, native, native_property, package_class
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Place, Site
from torchleaf.analysis.core.tensors import CPU
from torchleaf.analysis.core.updates import NoLoss
from torchleaf.analysis.core.values import (
    FALSE,
    MODULE,
    NONE,
    OPEN,
    TRUE,
    Class,
    Function,
    Instance,
    Value,
)
from torchleaf.analysis.frameworks.fabric import FABRIC
from torchleaf.analysis.frameworks.placing import gathered, place_model
from torchleaf.analysis.presume import names
from torchleaf.analysis.python.functions import unfollowed
from torchleaf.analysis.python.packages import known_class
from torchleaf.analysis.pytorch.modules import initialise, module_device, module_method
from torchleaf.analysis.pytorch.scaling import harmless, run_backward
from torchleaf.source.effects import effects_of

LIGHTNING, _TRAINER = "LightningModule", "lightning.Trainer"
_UNRECORDED = re.compile(
    r"(validation|test|predict)_step|on_(validation|test|predict)_(batch|epoch)_(start|end)"
)


@package_class("lightning", "pytorch_lightning", "lightning_fabric")
def _class(m: Machine, dotted: str) -> Class | None:
    name = dotted.rpartition(".")[2]
    if name == LIGHTNING and (module := known_class(m, MODULE)):
        return Class(0, LIGHTNING, module.lineage)
    known = {"Fabric": FABRIC, "Trainer": _TRAINER}.get(name)
    return Class(0, known) if known and m.presumes else None


_HARMLESS = "log", "log_dict", "save_hyperparameters", "print", "clip_gradients"
native_property(f"{LIGHTNING}.device")(module_device)
module_method("__init__", owner=LIGHTNING)(initialise)
module_method(*_HARMLESS, owner=LIGHTNING)(harmless)
module_method("all_gather", owner=LIGHTNING)(gathered)
module_method("manual_backward", owner=LIGHTNING)(run_backward)


@native_property(f"{LIGHTNING}.hparams")
def _hyperparameters(m: Machine, module: Value) -> Value:
    assert isinstance(module, Instance)
    return module.unbound.part("hparams")


def is_early_device(place: Place) -> bool:
    """Whether this code takes `self.device` in `__init__`, where it is still the CPU."""
    module = next(iter(place.site.arguments.values()), None)
    return (
        getattr(place.site.function, "name", "") == "__init__"
        and isinstance(module, Instance)
        and module.cls.derives(LIGHTNING)
        and {"self", "device"} <= effects_of(place.node).words
    )


@module_method("optimizers", "lr_schedulers", owner=LIGHTNING)
def _optimizers(call: Call, module: Instance) -> Value:
    """Asking for them changes nothing in the module."""
    return call.m.unknown()


@module_method("freeze", "unfreeze", owner=LIGHTNING)
def _freeze(call: Call, module: Instance) -> Value:
    flag = FALSE if call.short_name == "freeze" else TRUE
    for method in ("requires_grad_", "train"):
        native[f"{MODULE}.{method}"](Call(call.m, [module, flag], name=method))
    return NONE


def _returns_no_loss(cls: Class, step: Function) -> bool:
    own = [effects_of(base.node).words for base in cls.lineage if base.node]
    is_manual = any(words & {"automatic_optimization", "manual_backward"} for words in own)
    effects = effects_of(step.node)
    returns = (node for node in ast.walk(step.node) if isinstance(node, ast.Return) and node.value)
    has_loss = any(map(names.LOSS.search, effects.variables))
    return has_loss and not (is_manual or effects.uses_gradients or any(returns))


@framework_hook(LIGHTNING)
def _enter_hook(m: Machine, function: Function) -> list[Value]:
    cls, name = function.owner, getattr(function.node, "name", "")
    if cls is not None and name == "training_step" and _returns_no_loss(cls, function):
        m.record(NoLoss(Place(function.node, Site(function.source))))
    if cls is None or not _UNRECORDED.fullmatch(name):
        return []
    # An earlier hook may turn recording on again for the whole loop.
    others = [method for base in cls.lineage for method in base.methods if method is not function]
    is_switched = any("set_grad_enabled" in effects_of(one.node).lasting_calls for one in others)
    place = Place(function.node, Site(function.source))
    # Whether it is `inference_mode` or `no_grad` depends on the trainer.
    m.switch(
        lambda modes: modes._replace(
            recording=None if is_switched else False, inference=None, switched=place, presumed=None
        )
    )
    return []


@module_method("__init__", owner=_TRAINER)
def _build_trainer(call: Call, trainer: Instance) -> Value:
    unfollowed(NONE, call.rest(), "package")
    call.m.write(trainer, OPEN, TRUE)
    return NONE


@module_method("fit", "validate", "test", "predict", owner=_TRAINER)
def _run(call: Call, trainer: Instance) -> Value:
    """The hooks are entered by the schedule. Every run ends by moving the model to the CPU."""
    m, model = call.m, call.given(1, "model")
    result = unfollowed(NONE, call.rest(), "package")
    if isinstance(model, Instance):
        place_model(m, model, CPU)
    return result
