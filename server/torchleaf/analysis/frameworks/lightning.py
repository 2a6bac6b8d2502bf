"""Lightning's `LightningModule` and `Trainer`."""

from __future__ import annotations

import ast
import re
from functools import partial

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, either
from torchleaf.analysis.core.dispatch import framework_hook, native, native_property, package_class
from torchleaf.analysis.core.escape import FREEZES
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
    Const,
    Dict,
    Function,
    Instance,
    List,
    Tuple,
    Value,
)
from torchleaf.analysis.frameworks.fabric import FABRIC
from torchleaf.analysis.frameworks.placing import gathered, place_model
from torchleaf.analysis.presume import names
from torchleaf.analysis.python.functions import unfollowed
from torchleaf.analysis.python.packages import known_class
from torchleaf.analysis.pytorch.backward import backward
from torchleaf.analysis.pytorch.data import unseen_batch
from torchleaf.analysis.pytorch.modules import initialise, module_device, module_method
from torchleaf.analysis.pytorch.optimizers import OPTIMIZER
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


def _is_manual(cls: Class) -> bool:
    own = [effects_of(base.node).words for base in cls.lineage if base.node]
    return any(words & {"automatic_optimization", "manual_backward"} for words in own)


def _returns_no_loss(cls: Class, step: Function) -> bool:
    effects = effects_of(step.node)
    returns = (node for node in ast.walk(step.node) if isinstance(node, ast.Return) and node.value)
    has_loss = any(map(names.LOSS.search, effects.variables))
    return has_loss and not (_is_manual(cls) or effects.uses_gradients or any(returns))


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


def fit(m: Machine, model: Value) -> bool:
    """One step of the trainer's loop, for a survey. Gives whether the model has one."""
    if not isinstance(model, Instance) or not model.cls.derives(LIGHTNING):
        return False
    methods = {
        getattr(one.node, "name", ""): one
        for cls in reversed(model.cls.lineage)
        for one in cls.methods
    }
    if not {"configure_optimizers", "training_step"} <= methods.keys():
        return False
    node = m.node

    def run(name: str, *args: Value) -> Value:
        result = m.call(m.get(model, name), Call(m, list(args), more_args=True))
        m.node = node
        return result

    for name in ("setup", "configure_model"):
        if name in methods:
            run(name)
    optimizers = _optimizers_in(run("configure_optimizers"))
    for name, method in methods.items():
        if name.startswith("on_") and any(map(FREEZES.search, effects_of(method.node).words)):
            m.branch(either(None), partial(run, name), lambda: None)
    loss = run("training_step", unseen_batch(m))
    if not _is_manual(model.cls):
        loss = m.split(
            loss, lambda one: m.get_item(one, Const("loss")) if type(one) is Dict else one
        )
        backward(Call(m, [loss], name="Tensor.backward"))
    for optimizer in optimizers:
        m.apply(m.get(optimizer, "step"))
    return True


def _optimizers_in(value: Value) -> list[Value]:
    found = [value]
    for held in found:
        if isinstance(held, List | Tuple | Dict):
            found += held.slots.values() if isinstance(held, Dict) else held.items.values
        elif isinstance(held, Choice):
            found += held.leaves
        del found[limits.LONGEST_UNROLLED :]
    return [one for one in found if isinstance(one, Instance) and one.cls.derives(OPTIMIZER)]


@module_method("fit", "validate", "test", "predict", owner=_TRAINER)
def _run(call: Call, trainer: Instance) -> Value:
    """The hooks are entered by the schedule. Every run ends by moving the model to the CPU."""
    m, model = call.m, call.given(1, "model")
    is_followed = m.is_survey and call.short_name == "fit" and fit(m, model or NONE)
    result = NONE if is_followed else unfollowed(NONE, call.rest(), "package")
    if isinstance(model, Instance):
        place_model(m, model, CPU)
    return result
