"""The models and the `Trainer` of Transformers."""

from __future__ import annotations

import re

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import agreed, leaves
from torchleaf.analysis.core.dispatch import (
    framework_hook,
    native_property,
    package_call,
    package_class,
)
from torchleaf.analysis.core.escape import DEVICE, escape
from torchleaf.analysis.core.facts import common, facts_of, presumed_device
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Device, Dtype
from torchleaf.analysis.core.values import (
    MODULE,
    NONE,
    TRUE,
    Class,
    Const,
    Function,
    Instance,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.frameworks.accelerate import ACCELERATOR
from torchleaf.analysis.frameworks.placing import chosen_device, place_model
from torchleaf.analysis.frameworks.prebuilt import (
    DISPATCHED,
    OPENED,
    give_weights,
    model_class,
    new_model,
    run_model,
    set_trainable,
    weights_of,
)
from torchleaf.analysis.frameworks.tokenizers import PROCESSOR, TOKENIZER, new_encoder
from torchleaf.analysis.python.functions import unfollowed
from torchleaf.analysis.python.packages import foreign_class, foreign_instance, known_class
from torchleaf.analysis.pytorch.devices import as_device, settled
from torchleaf.analysis.pytorch.modes import recording
from torchleaf.analysis.pytorch.modules import module_device, module_method
from torchleaf.analysis.pytorch.moves import CAST
from torchleaf.analysis.pytorch.scaling import harmless

PRETRAINED, _TRAINER = "transformers.PreTrainedModel", "transformers.Trainer"
_MODEL = re.compile(r"(?!TF|Flax|DataCollator|\w*Output)[A-Z]\w*(Model|For[A-Z]\w+)|AutoModel\w*")
_OUTPUT = re.compile(r"[A-Z]\w*Output(With\w+)?")
_NEEDS_LABELS = re.compile(
    r"(For(Sequence|Token|Image)Classification|For(Causal|Masked|Seq2Seq)LM|LMHeadModel)$"
)
_MAIN_INPUTS = ("input_ids", "pixel_values", "input_values", "input_features")
_SPREADS = ("device_map", "quantization_config", "load_in_8bit", "load_in_4bit", "tp_plan")
_LEAVES_MODEL = (
    "use_cpu no_cuda deepspeed fsdp fp16_full_eval bf16_full_eval place_model_on_device".split()
)
_PLACES = "<places>"


def pretrained_class(m: Machine, name: str) -> Class:
    cls = model_class(m, name, Class(0, PRETRAINED), forward=_forward)
    cls.slots["__init__"] = Native("__init__", _build, binds=True)
    return cls


@package_class("transformers")
def _class(m: Machine, dotted: str) -> Class | None:
    name = dotted.rpartition(".")[2]
    if name.endswith("PreTrainedModel") and (module := known_class(m, MODULE)):
        cls = Class(0, PRETRAINED, module.lineage)
        cls.opaque = True
        return cls
    if m.presumes and name in ("Trainer", "Seq2SeqTrainer"):
        cls = Class(0, _TRAINER)
        cls.opaque, cls.slots["__init__"] = True, Native("__init__", _build_trainer, binds=True)
        return cls
    return pretrained_class(m, dotted) if m.presumes and _MODEL.fullmatch(name) else None


@package_call("transformers")
def _call(call: Call) -> Value | None:
    m, (*_, owner, method) = call.m, ["", *call.name.split(".")]
    is_loaded = method in ("from_pretrained", "from_config", "_from_config")
    if is_loaded and _MODEL.fullmatch(owner):
        return _load(call, owner)
    if not m.presumes:
        return None
    if m.is_survey and _OUTPUT.fullmatch(method) and not call.args and not call.more_keywords:
        output = Instance(m.birth, Class(0, call.name), m.here)
        output.slots.update(call.keywords.items())
        return output
    if method.endswith("TrainingArguments"):
        settings = m.unknown("plain")
        is_usual = all(call.given(None, name) in (None, Const(False)) for name in _LEAVES_MODEL)
        settings.derived[_PLACES] = is_usual and not call.more_args
        return settings
    name = owner if is_loaded else method
    if re.search(r"Tokenizer(Fast)?$", name) and name[0].isupper():
        return new_encoder(m, TOKENIZER)
    if re.search(r"(Processor(Fast)?|FeatureExtractor)$", name) and is_loaded:
        return new_encoder(m, PROCESSOR)
    return None


def _load(call: Call, name: str) -> Instance:
    m, device = call.m, call.m.common_modes.device
    if not m.presumes:  # The probe puts a stand-in in its place.
        return foreign_instance(m, m.unknown(), foreign_class(m, (PRETRAINED,)))
    spreads = [value for key in _SPREADS if (value := call.given(None, key) or NONE) != NONE]
    if spreads:
        device = _only_device(m, spreads[0]) if len(spreads) == 1 else None
    model = new_model(m, pretrained_class(m, f"transformers.{name}"), device)
    if isinstance(dtype := call.keywords.get("dtype") or call.keywords.get("torch_dtype"), Dtype):
        m.write(model, CAST, dtype)
    # A model that comes with its own code may do anything.
    is_foreign = call.keywords.get("trust_remote_code", NONE) not in (NONE, Const(False))
    if is_foreign or (spreads and device is None):
        m.write(model, DISPATCHED, TRUE)
    if is_foreign:
        m.write(model, OPENED, TRUE)
    return model


def _only_device(m: Machine, device_map: Value) -> Device | None:
    device = agreed(leaves(as_device(m, device_map)))
    is_named = device is not None and device.kind in ("cpu", "cuda", "mps")
    return settled(m, device, m.common_modes) if is_named and device_map != TRUE else None


def _build(call: Call) -> Value:
    escape(call.m, call.values()[1:])
    if isinstance(model := call.arg(0), Instance):
        give_weights(call.m, model, call.m.common_modes.device)
    return NONE


def _forward(call: Call) -> Value:
    m, model = call.m, call.arg(0)
    if not isinstance(model, Instance):
        return m.unknown()
    # Many models move the mask and the labels themselves.
    named = [call.keywords[name] for name in _MAIN_INPUTS if name in call.keywords]
    result = run_model(call.rest(), model, next(iter(call.args[1:2] or named), None))
    is_bare = len(call.args) <= 2 and not call.more_args and OPENED not in model.slots
    has_labels = call.more_keywords or any("label" in name for name in call.keywords)
    if is_bare and not has_labels and _NEEDS_LABELS.search(model.cls.name):
        result.slots["loss"] = NONE
    return result


native_property(f"{PRETRAINED}.device")(module_device)
_HARMLESS = "save_pretrained push_to_hub num_parameters get_memory_footprint tie_weights"
module_method(*_HARMLESS.split(), owner=PRETRAINED)(harmless)


@module_method(
    "resize_token_embeddings",
    "gradient_checkpointing_enable",
    "activation_checkpointing_enable",
    "enable_input_require_grads",
    owner=PRETRAINED,
)
def _may_thaw(call: Call, model: Instance) -> Value:
    """These move nothing, but may give a graph to a frozen model's results."""
    if (weights := weights_of(model)) is None or model.cls.node is not None:
        return unfollowed(model, call.rest(), "package")
    if not common(facts_of(call.m, weights)).requires_grad:
        set_trainable(call.m, model, None)
    return call.m.unknown()


@module_method("generate", owner=PRETRAINED)
def _generate(call: Call, model: Instance) -> Value:
    """Newer versions move the inputs to the model, and the tokens back to the inputs."""
    m = call.m
    if weights_of(model) is None or OPENED in model.slots:
        return unfollowed(model, call.rest(), "package")
    result = recording(m, False).result_of(lambda: run_model(call.rest(), model, None))
    assert isinstance(result, Unknown) and result.likely is not None
    result.likely = result.likely._replace(device=None, placed=None)
    result.derived.clear()
    return result


@module_method("get_input_embeddings", owner=PRETRAINED)
def _embeddings(call: Call, model: Instance) -> Value:
    layer = model.unbound.part("get_input_embeddings()")
    layer.role = "module"
    return layer


def _build_trainer(call: Call) -> Value:
    m, trainer = call.m, call.arg(0)
    unfollowed(NONE, call.rest(), "package")
    if isinstance(trainer, Instance):
        settings = call.given(2, "args") or NONE
        places = settings == NONE or (
            isinstance(settings, Unknown) and settings.derived.get(_PLACES)
        )
        m.write(trainer, _PLACES, Const(bool(places) and trainer.cls.node is None))
        m.write(trainer, "accelerator", Instance(m.birth, Class(0, ACCELERATOR), m.here))
        if (model := call.given(1, "model") or NONE) != NONE:
            m.write(trainer, "model", model)
        _place(m, trainer)
    return NONE


@framework_hook(_TRAINER)
def _enter_hook(m: Machine, function: Function) -> list[Value]:
    if getattr(function.node, "name", "") != "compute_loss":
        return []
    model = m.unknown_for("argument", "model")
    model.role, model.slots[DEVICE] = "module", presumed_device(m, "on a gpu")
    return [model]


def _place(m: Machine, trainer: Instance) -> None:
    model = trainer.slots.get("model")
    if isinstance(model, Instance) and DISPATCHED not in model.slots:
        places = trainer.slots.get(_PLACES) == TRUE
        device = chosen_device(trainer.unbound, "trainer.args.device") if places else None
        place_model(m, model, device)


@module_method("train", "evaluate", "predict", "save_model", owner=_TRAINER)
def _run(call: Call, trainer: Instance) -> Value:
    """It leaves the model on the device."""
    result = unfollowed(trainer, call.rest(), "package")
    _place(call.m, trainer)
    return result
