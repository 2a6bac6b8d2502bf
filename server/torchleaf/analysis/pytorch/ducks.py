"""Values of unknown type that the program uses as tensors.

Such a value gets a shadow: the tensor that it is, if it is one. It counts as a tensor only once
something is done to it that nothing else supports.
"""

from __future__ import annotations

import re

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import (
    duck,
    duck_item,
    duck_method,
    duck_set_item,
    duck_store,
    native_property,
    presume_move,
)
from torchleaf.analysis.core.events import OddAttribute
from torchleaf.analysis.core.facts import shadow
from torchleaf.analysis.core.updates import GradTouched
from torchleaf.analysis.core.values import (
    INSTANCE,
    NONE,
    Instance,
    Unknown,
    Value,
)
from torchleaf.analysis.pytorch.backward import backward
from torchleaf.analysis.pytorch.moves import MOVES
from torchleaf.analysis.pytorch.operations import operate, operate_on_any, tentative
from torchleaf.analysis.pytorch.scaling import run_backward
from torchleaf.analysis.pytorch.tensor_members import set_tensor_attribute, tensor_method

_ONLY_TENSORS = (
    *("detach", "unsqueeze", "permute", "contiguous", "type_as", "view_as", "expand_as"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor", "masked_fill", "retain_grad"),
    *("lerp", "lerp_"),
)
_ALSO_OTHERS = (
    *(name for name in MOVES if name not in ("type", "type_as")),
    "requires_grad_",
    "clone",
)
_ATTRIBUTES = ("grad", "device", "dtype", "requires_grad", "is_leaf", "shape")
TENSOR_MEMBERS = frozenset((*_ONLY_TENSORS, *_ALSO_OTHERS, *_ATTRIBUTES, "backward", "is_cuda"))
"""Using one of these suggests that a value is a tensor."""
_HELPER = re.compile("(accelerator|fabric)$")
_ABOUT_GRAD = re.compile("requ|grad")


def _symbol(call: Call) -> Unknown | None:
    """The receiver, if it may be a tensor."""
    value = call.args[0]
    if not isinstance(value, Unknown) or value.kind or value.type_name or value.dotted:
        return None
    return value if "torch" in call.m.packages and INSTANCE not in value.slots else None


def _run(call: Call, name: str) -> Value | None:
    method = tensor_method(name)
    return method and call.m.call(method, call)


@duck(*_ONLY_TENSORS)
def _tensor_method(call: Call) -> Value | None:
    symbol = _symbol(call)
    return symbol and _run(call.with_args([shadow(call.m, symbol), *call.args[1:]]), call.name)


@duck(*_ALSO_OTHERS)
def _shared_method(call: Call) -> Value | None:
    if (moved := presume_move.run(call)) is not None:
        return moved
    result = _tensor_method(call)
    return result and tentative(Call(call.m, call.args[:1]), result)


@duck_method.supply
def _other_method(call: Call) -> Value | None:
    method = tensor_method(call.name)
    if method is None or call.name in ("values", "indices", "apply_"):
        return None
    if call.name == "size" and not call.m.presumes:
        return None
    if call.name == "type" and len(call.values()) == 1:
        return None
    if (symbol := _symbol(call)) is not None:
        shadow(call.m, symbol)
    if method.run is not operate:
        return _tensor_method(call)
    call.name = method.name
    return operate_on_any(call)


@duck("backward")
def _backward(call: Call) -> Value | None:
    symbol = _symbol(call)
    if symbol is None or any(isinstance(value, Instance) for value in call.values()):
        return None
    if len(call.args) == 1:
        return backward(call)
    # With an argument it may be a helper's method that is given the loss.
    return run_backward(call) if call.m.presumes and _HELPER.search(symbol.name) else None


@duck(".data", ".T", *(f".{name}" for name in _ATTRIBUTES))
def _attribute(call: Call) -> Value | None:
    m, symbol, name = call.m, _symbol(call), call.name[1:]
    if name == "grad" and symbol is not None and m.presumes:
        m.record(GradTouched(m.here, False))
    if symbol is None or symbol.role == "module" or not (symbol.shadow or symbol.likely):
        return None
    if (
        symbol.shadow is None
        and name in ("data", "device", "dtype")
        and symbol.role not in ("parameter", "output")
        and (name, symbol.role) != ("device", "item")
    ):
        return None  # Much else has these.
    tensor = shadow(m, symbol)
    if name == "T":
        return operate_on_any(Call(m, [symbol], name="Tensor.T"))
    value = native_property[f"Tensor.{name}"](m, tensor)
    return tentative(Call(m), value) if name == "data" else value


@duck(".is_cuda")
def _is_cuda(call: Call) -> Value | None:
    symbol = _symbol(call)
    return symbol and native_property["Tensor.is_cuda"](call.m, shadow(call.m, symbol))


@duck_store.supply
def _store(call: Call) -> Value | None:
    m, symbol, name = call.m, _symbol(call), call.name
    if symbol is None:
        return None
    if name == "requires_grad" and symbol.role == "module":
        m.record(OddAttribute(m.here, name, "module", stored=True, is_presumed=True))
        return NONE
    if name in ("grad", "_grad"):
        m.unseen_retain = m.tick()
        m.record(GradTouched(m.here, True))
    if name == "requires_grad" or (symbol.shadow is not None and name in ("grad", "data")):
        set_tensor_attribute(m, shadow(m, symbol), name, call.args[1])
        return NONE
    if _ABOUT_GRAD.search(name):
        m.record(OddAttribute(m.here, name, "unknown", stored=True))
    return None


@duck_item.supply
def _item(call: Call) -> Value | None:
    symbol = _symbol(call)
    if (
        symbol is None
        or symbol.shadow is None
        or isinstance(getattr(call.args[1], "value", 0), str)
    ):
        return None
    call.name = "Tensor.__getitem__"
    return operate_on_any(call)


@duck_set_item.supply
def _set_item(call: Call) -> Value | None:
    call.name = "Tensor.__setitem__"
    return operate(call)
