"""Datasets and `DataLoader` batches."""

from __future__ import annotations

from typing import Literal

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.events import SamplesLoaded
from torchleaf.analysis.core.facts import common, facts_of, is_tensor, presumed_device
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Device, Facts, Presumed
from torchleaf.analysis.core.values import (
    NONE,
    Const,
    Dict,
    Instance,
    Items,
    List,
    Stream,
    Tuple,
    Unknown,
    Value,
    pair,
)
from torchleaf.analysis.python.dicts import dict_of, entries
from torchleaf.analysis.pytorch.factories import new_leaf
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.moves import Destination, move
from torchleaf.analysis.pytorch.operations import operator
from torchleaf.analysis.pytorch.parallel import each_tensor

LOADER, TENSOR_DATASET = "torch.utils.data.DataLoader", "torch.utils.data.TensorDataset"
DATASETS = ("torch.utils.data.Dataset", "torch.utils.data.IterableDataset", TENSOR_DATASET)
SENT_TO, _COLLATE, _BATCHED = "<sent to>", "<collate>", "<batched>"
"""The slot of a loader whose batches a framework moves to a device."""
_NUMBER_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}


@module_method("__init__", owner=TENSOR_DATASET)
def _tensor_dataset(call: Call, dataset: Instance) -> Value:
    tensors = Items.some([call.m.unknown()]) if call.more_args else Items.of(call.args[1:])
    call.m.write(dataset, "tensors", Tuple(tensors))
    return NONE


@module_method("__getitem__", owner=TENSOR_DATASET)
def _row(call: Call, dataset: Instance) -> Value:
    m = call.m
    return Tuple(
        m.items(m.get(dataset, "tensors")).each(lambda value: m.get_item(value, call.arg(1)))
    )


@module_method("__init__", owner=LOADER)
def _loader(call: Call, loader: Instance) -> Value:
    m = call.m
    m.write(loader, "dataset", call.arg(1, "dataset"))
    m.write(loader, _COLLATE, call.given(7, "collate_fn") or NONE)
    batched = call.given(2, "batch_size") != NONE and not call.more_keywords
    m.write(loader, _BATCHED, Const(batched))
    if call.given(2, "batch_size") in (None, Const(1)):
        m.record(SamplesLoaded(m.here))
    return NONE


@module_method("__len__", owner=LOADER)
def _length(call: Call, loader: Instance) -> Value:
    return call.m.unknown("int")


@module_method("__iter__", owner=LOADER)
def _batches(call: Call, loader: Instance) -> Value:
    m, place = call.m, call.m.here

    def batch(position: int | None) -> Value:
        m.resume_at(place)
        device = loader.slots.get(SENT_TO)
        if loader.slots.get(_BATCHED) != Const(True):
            return sent_to(m, m.unknown(), device) if device else m.unknown()
        sample = m.split(m.get(loader, "dataset"), lambda option: m.iterate(option).item(None))
        m.resume_at(place)
        collate = loader.slots[_COLLATE]
        made = (
            _collated(m, sample)
            if collate == NONE
            else m.apply(collate, m.new_list(Items.some([sample])))
        )
        if device is None:
            is_unseen = type(made) is Unknown and not made.role and collate == NONE
            return unseen_batch(m) if is_unseen else made
        return sent_to(m, made, device)

    return Stream(batch, sure=int(m.presumes), holds=(loader,))


def sent_to(m: Machine, batch: Value, device: Value) -> Value:
    """A batch that a framework has moved. The device may be unknown."""
    where = device if isinstance(device, Device) else None

    def send(value: Value) -> Value:
        if not isinstance(value, Unknown):
            return move(m, value, Destination(True, where), "to")
        sent = unseen_batch(m, "item" if value.role == "item" else "batch")
        if sent.likely and value.role in (None, "batch", "item"):
            # It has a device even if that is not known, or it would be taken to be on the CPU.
            there = where or Device(None, symbol=m.unknown())
            sent.likely = sent.likely._replace(device=there, placed=m.here if where else None)
            return sent
        return m.unknown()

    return each_tensor(m, batch, send, with_unknown=True)


def unseen_batch(m: Machine, role: Literal["batch", "item"] = "batch") -> Unknown:
    """Or one of its tensors. A whole batch may be an object that moves in place."""
    batch = m.unknown()
    if m.presumes:
        is_on_cpu = role == "item" and m.common_modes.device == CPU
        device = presumed_device(m, "on the cpu") if is_on_cpu else None
        batch.role = role
        batch.likely = Facts(None, True, False, device=device, presumed=Presumed.BATCH)
    return batch


def _collated(m: Machine, sample: Value, depth: int = 0) -> Value:
    if is_tensor(sample):
        return operator(m, "torch.stack", Tuple(Items.of([sample])))
    if isinstance(sample, (List, Tuple)) and depth < limits.DEEPEST_CONTAINER:
        return m.new_list(sample.items.each(lambda item: _collated(m, item, depth + 1)))
    if isinstance(sample, Dict) and depth < limits.DEEPEST_CONTAINER:

        def entry(item: Value) -> Value:
            key, value = m.items(item).values
            return pair(key, _collated(m, value, depth + 1))

        return dict_of(m, entries(m, sample).each(entry))
    kind = kind_of(sample)
    if kind not in (*_NUMBER_DTYPES, "array"):
        # What a dataset has moved itself is wherever it put it.
        is_placed = common(facts_of(m, sample)).placed
        return unseen_batch(m, "item") if depth and not is_placed else m.unknown()
    facts = Facts(device=m.common_modes.device, dtype=_NUMBER_DTYPES.get(kind or ""), placed=m.here)
    return new_leaf(m, m.step("DataLoader", "factory"), facts, False)
