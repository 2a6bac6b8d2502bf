"""PEFT, which freezes a model and adds small trainable adapters to it."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import package_call
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.tensors import Cut, Presumed
from torchleaf.analysis.core.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    Context,
    Instance,
    Unknown,
    Value,
)
from torchleaf.analysis.frameworks.prebuilt import (
    DISPATCHED,
    OPENED,
    PREBUILT,
    new_model,
    set_trainable,
    weights_of,
)
from torchleaf.analysis.frameworks.transformers import pretrained_class
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.modules import module_method, move_module
from torchleaf.analysis.pytorch.moves import Destination
from torchleaf.analysis.pytorch.scaling import harmless

ADAPTERS = "<adapters>"
"""A model's slot for the pattern of their names. It is empty if PEFT may train more than them."""
_TRAINS = "<trains>"
_HEADLESS = NONE, *map(Const, ("CAUSAL_LM", "SEQ_2_SEQ_LM", "FEATURE_EXTRACTION"))
_PREPARES = ("prepare_model_for_kbit_training", "prepare_model_for_int8_training")

module_method("print_trainable_parameters", "get_nb_trainable_parameters", owner=PREBUILT)(harmless)


@package_call("peft")
def _call(call: Call) -> Value | None:
    m, name = call.m, call.short_name
    owner = call.name.rpartition(".")[0].rpartition(".")[2]
    if not m.presumes:
        return None
    if name.endswith("Config"):
        return _settings(call)
    if name == "get_peft_model":
        settings = call.arg(1, "peft_config")
        trains = settings.derived.get(_TRAINS) if isinstance(settings, Unknown) else None
        names = settings.derived.get(ADAPTERS, "") if isinstance(settings, Unknown) else ""
        return _adapted(call, call.arg(0, "model"), trains, names)
    if name == "from_pretrained" and owner.startswith("PeftModel"):
        return _adapted(call, call.arg(0, "model"), known_truth(m, call.given(3, "is_trainable")))
    if name == "from_pretrained" and owner.startswith("AutoPeftModel"):
        return _adapted(call, NONE, known_truth(m, call.given(2, "is_trainable")))
    if name in _PREPARES:
        # It freezes everything, but makes the embeddings of a quantized model require grad.
        return (
            _adapted(call, call.arg(0, "model"), None) if weights_of(call.arg(0, "model")) else None
        )
    return None


def _settings(call: Call) -> Value:
    m, settings = call.m, call.m.unknown("plain")
    is_frozen = known_truth(m, call.given(None, "inference_mode") or FALSE)
    # Biases that are trained stay so even then.
    if is_frozen is False or (is_frozen and call.given(None, "bias") in (None, Const("none"))):
        settings.derived[_TRAINS] = not is_frozen
    task = call.given(None, "task_type") or NONE
    task = (
        Const(task.dotted.rpartition(".")[2]) if isinstance(task, Unknown) and task.dotted else task
    )
    extras = call.more_keywords or {"modules_to_save", "trainable_token_indices"} & {*call.keywords}
    is_plain = call.given(None, "bias") in (None, Const("none")) and task in _HEADLESS
    if call.short_name == "LoraConfig" and is_plain and not extras:
        settings.derived[ADAPTERS] = "*.lora_*"
    return settings


def _adapted(call: Call, base: Value, trains: bool | None, names: str = "") -> Value:
    """The base is changed in place and the wrapper acts as it does, so one object is both."""
    m = call.m
    m.has_frozen = True
    cut = Cut(m.step(call.short_name, "detach"), "frozen", None, Presumed.ADAPTER)

    def adapt(model: Value) -> Value:
        if not isinstance(model, Instance) or weights_of(model) is None:
            escape(m, [model], Reach.ANYTHING)
            model = new_model(m, pretrained_class(m, "peft.PeftModel"), None)
            if base == NONE:
                m.write(model, DISPATCHED, TRUE)
            else:  # The program can still change the base, under its old name.
                m.write(model, OPENED, TRUE)
        escape(m, [value for _, value in model.attributes()])
        set_trainable(m, model, trains, cut if trains is False else None)
        m.write(model, ADAPTERS, Const(names))
        model.stored[ADAPTERS] = m.here
        move_module(m, model, Destination(casts=True))  # The adapters have a dtype of their own.
        return model

    result: Value = m.split(base, adapt)
    return result


@module_method("merge_and_unload", "unload", owner=PREBUILT)
def _unload(call: Call, model: Instance) -> Value:
    set_trainable(call.m, model, None)
    return model


@module_method("disable_adapter", owner=PREBUILT)
def _disable_adapter(call: Call, model: Instance) -> Value:
    """The adapters are frozen inside it. The grad mode stays as it is."""
    m, weights = call.m, weights_of(model)

    def around(body: Callable[[Value], None]) -> None:
        was_trained = weights is not None and common(facts_of(m, weights)).requires_grad
        set_trainable(m, model, None)
        body(NONE)
        set_trainable(m, model, was_trained or None)

    return Context(around)
