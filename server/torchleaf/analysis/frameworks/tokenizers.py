"""The tokenizers and processors of Transformers, and the batches that they make."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import getter, native
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Dtype, Facts
from torchleaf.analysis.core.values import (
    MISSING,
    OPEN,
    TRUE,
    Class,
    Const,
    Dict,
    Instance,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.python.sequences import method
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.data import unseen_batch
from torchleaf.analysis.pytorch.devices import names_device
from torchleaf.analysis.pytorch.factories import new_leaf
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.scaling import harmless

TOKENIZER, PROCESSOR = "transformers.Tokenizer", "transformers.Processor"
_BATCH = "transformers.BatchEncoding"
_ADD_NO_KEYS = frozenset(
    "text text_pair padding truncation max_length return_tensors add_special_tokens "
    "is_split_into_words pad_to_multiple_of padding_side".split()
)

_HARMLESS = (
    "decode batch_decode tokenize convert_ids_to_tokens convert_tokens_to_ids add_tokens "
    "add_special_tokens save_pretrained"
)
module_method(*_HARMLESS.split(), owner=TOKENIZER)(harmless)


def new_encoder(m: Machine, kind: str) -> Instance:
    cls = Class(0, kind)
    cls.opaque = True
    encoder = Instance(m.birth, cls, m.here)
    encoder.slots[OPEN] = TRUE
    return encoder


def _gives_tensors(call: Call) -> bool:
    return call.keywords.get("return_tensors") == Const("pt")


def _ids(m: Machine, name: str) -> Value:
    facts = Facts(device=m.common_modes.device, dtype="int64", rank=2, placed=m.here)
    tensor = new_leaf(m, m.step("tokenizer", "factory"), facts, False)
    tensor.name = name
    return tensor


@module_method("encode", owner=TOKENIZER)
def _encode(call: Call, tokenizer: Instance) -> Value:
    return _ids(call.m, "") if _gives_tensors(call) else call.m.unknown()


@module_method("__call__", "encode_plus", "batch_encode_plus", owner=TOKENIZER)
def _tokenize(call: Call, tokenizer: Instance) -> Value:
    m = call.m
    if not _gives_tensors(call):
        return m.unknown()
    batch = Dict(m.birth, cls=_BATCH)
    batch.slots[Const("input_ids")] = _ids(m, "input_ids")
    if call.given(None, "return_attention_mask") in (None, TRUE):
        batch.slots[Const("attention_mask")] = _ids(m, "attention_mask")
    if call.more_keywords or not call.keywords.keys() <= _ADD_NO_KEYS:
        batch.slots[OPEN] = TRUE
    return batch


@module_method("__call__", owner=PROCESSOR)
def _process(call: Call, processor: Instance) -> Value:
    """Images that are tensors already stay on their device, so the CPU is only presumed."""
    m = call.m
    expose(call)
    if not _gives_tensors(call) or "images" not in call.keywords or "device" in call.keywords:
        return m.unknown()
    batch = Dict(m.birth, cls=_BATCH)
    batch.slots.update({Const("pixel_values"): unseen_batch(m, "item"), OPEN: TRUE})
    return batch


@getter(_BATCH)
def _member(m: Machine, batch: Dict, name: str) -> Value:
    if Const(name) in batch.slots:
        return m.get_item(batch, Const(name))
    if name == "get":  # Some tokenizers give more keys, such as `token_type_ids`.
        return Native(name, lambda call: m.get_item(batch, call.arg(0)), (batch,))
    found = method(_BATCH, batch, name) or method("dict", batch, name)
    if found is None and name == "data":
        return batch
    return found or m.unknown()


@native(f"{_BATCH}.to")
def _to(call: Call) -> Value:
    """Unlike a tensor's, it works in place. A dtype applies only to the floats."""
    m, batch = call.m, call.args[0]
    assert isinstance(batch, Dict)

    def moved(value: Value) -> Value:
        if value is MISSING or isinstance(value, Const):
            return value
        if is_device_alone:
            return m.call(m.get(value, "to"), call.rest())
        escape(m, [value])
        return m.unknown()

    given = call.without("non_blocking").values()[1:]
    is_device_alone = len(given) == 1 and not any(map(_may_be_dtype, leaves(given[0])))
    for key in [key for key in batch.slots if key != OPEN]:
        m.write(batch, key, m.split(m.read(batch, key), moved))
    return batch


def _may_be_dtype(value: Value) -> bool:
    return isinstance(value, Dtype) or (isinstance(value, Unknown) and not names_device(value))
