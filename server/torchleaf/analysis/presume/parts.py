"""What is presumed of the attributes and items of an unknown value, and of a loop's batches."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import replace

from torchleaf.analysis.core.choices import Choice, Tree
from torchleaf.analysis.core.dispatch import presume_branch, presume_loop, presume_part
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Facts, Presumed, weakest
from torchleaf.analysis.core.values import INSTANCE, Const, Items, Stream, Tuple, Unknown, Value
from torchleaf.analysis.presume import names
from torchleaf.analysis.pytorch.data import SENT_TO, sent_to, unseen_batch
from torchleaf.analysis.pytorch.modules import FROZEN
from torchleaf.analysis.pytorch.tensor_members import tensor_method
from torchleaf.operators.calls import tensor_attributes
from torchleaf.source.effects import effects_of
from torchleaf.source.index import per_node

_TRAINED_PARTS = ("loss", "logits", "last_hidden_state", "sample", "out")


@presume_part.supply
def _part(m: Machine, owner: Unknown, part: Unknown, key: Hashable) -> None:
    is_attribute = isinstance(key, str)
    name = key if isinstance(key, str) else key.value if isinstance(key, Const) else None
    last = owner.name.rpartition(".")[2]
    if owner.role == "setting" or (owner.role != "module" and names.SETTINGS.fullmatch(last)):
        part.role = "setting"
    elif is_attribute and name in ("weight", "bias") and not owner.kind:
        if INSTANCE not in owner.slots:  # A class may keep a plain number under these names.
            presumed = Presumed.CALL if m.has_frozen else Presumed.MODEL
            part.role = "parameter"
            flag = None if FROZEN in owner.slots else True
            part.likely = Facts(None, True, flag, parameter=True, presumed=presumed)
    elif SENT_TO in owner.derived and not is_attribute:
        sent = sent_to(m, m.unknown(), owner.derived[SENT_TO])
        part.role, part.likely = "batch", getattr(sent, "likely", None)
    elif is_attribute and names.LAYER.search(str(name)) and _is_model(owner, last):
        part.role = "module"
    elif owner.role == "item" and is_attribute and name not in tensor_attributes():
        owner.role = owner.likely = None  # No tensor has this, so it is a graph or the like.
    elif owner.role == "batch" and not is_attribute:
        is_sent = owner.likely and owner.likely.device
        part.role, part.likely = "item", owner.likely if is_sent else unseen_batch(m, "item").likely
    elif owner.likely and not (is_attribute and (name == "data" or tensor_method(str(name)))):
        is_holder = owner.role in ("output", "result")
        if owner.role == "argument" and not is_attribute:
            part.role, part.likely = owner.role, owner.likely
        elif is_holder or (owner.role == "item" and not is_attribute):
            # One part of an output may well be a number, or a tensor that is there to be shown.
            is_weak = owner.role != "item" and name not in _TRAINED_PARTS
            level = weakest(owner.likely.presumed, Presumed.CALL if is_weak else None)
            part.role = "result" if is_weak else owner.role
            retains = None if is_weak else owner.likely.retains
            part.likely = owner.likely._replace(presumed=level, retains=retains)


def _is_model(symbol: Unknown, name: str) -> bool:
    is_named = names.MODEL.search(name) and not names.NO_MODEL.search(name)
    return symbol.role == "module" or bool(is_named and not symbol.kind and not symbol.dotted)


@presume_loop.supply
def _loop(m: Machine, node: ast.For, iterable: Value, stream: Stream) -> Stream:
    """A loop over a loader gives batches, and runs at least once."""
    words = effects_of(node.iter).words
    if not stream.endless or stream.exact or "range" in words or "torch" not in m.packages:
        return stream
    is_loader = any(map(names.LOADER.search, words))
    if not is_loader and ("backward" not in effects_of(node).calls or _is_trained(node)):
        return stream

    def batch(value: Value) -> Value:
        if isinstance(value, Tuple):  # From `enumerate` or `zip`.
            return Tuple(Items.of(map(batch, value.items.values))) if value.items.exact else value
        if type(value) is Unknown and not value.kind and value.role in (None, "argument"):
            fresh = unseen_batch(m)
            if not is_loader and fresh.likely:
                fresh.role = "result"  # A list may hold tensors on any device.
            fresh.why = value.why
            return fresh
        return value

    item = stream.item
    return replace(stream, item=lambda at: batch(item(at)), sure=max(stream.sure, int(is_loader)))


def _is_trained(loop: ast.For) -> bool:
    """Whether what it goes through has a graph, as a list of losses does."""
    words = effects_of(loop.iter).words | effects_of(loop.target).words
    return any(names.LOSS.search(word) or names.MODEL.search(word) for word in words)


@presume_branch.supply
def _branch(test: ast.expr, answer: Tree[bool]) -> None:
    """A branch on the epoch, the step or the number of processes is taken at some time."""
    if _is_on_schedule(test) and isinstance(answer, Choice) and len(set(answer.atoms)) == 1:
        answer.atom.plausible = answer.atom.plausible or (True, False)


@per_node
def _is_on_schedule(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and any(map(names.SCHEDULE.search, effects_of(test).words))
