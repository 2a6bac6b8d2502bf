"""Attributes, methods and items of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.dispatch import (
    getter,
    item_getter,
    item_setter,
    iterator,
    native,
    native_property,
    operator_call,
    setter,
)
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.events import OddAttribute
from torchleaf.analysis.core.facts import common, facts_of, update
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Device, Dtype, Facts, Presumed, Tensor
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    Bound,
    Const,
    Native,
    Stream,
    Unknown,
    Value,
)
from torchleaf.analysis.python.truth import as_value
from torchleaf.analysis.pytorch.devices import is_on
from torchleaf.analysis.pytorch.factories import flag_of
from torchleaf.analysis.pytorch.flags import set_data, set_flag
from torchleaf.analysis.pytorch.flow import can_require_grad
from torchleaf.analysis.pytorch.gradients import write_grad
from torchleaf.analysis.pytorch.operations import operate, operator
from torchleaf.analysis.pytorch.placement import placement_of
from torchleaf.operators.calls import is_operator, tensor_attributes
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of

_VIEWS = frozenset({"T", "mT", "H", "mH", "real", "imag"})


@cache
def tensor_method(name: str) -> Native | None:
    full = f"Tensor.{name}"
    run = native.get(full) or (operate if is_operator(full) else None)
    return run and Native(full, run)


@getter(Tensor)
def tensor_attribute(m: Machine, tensor: Value, name: str) -> Value:
    """`tensor` may also be a choice between tensors."""
    if name == "requires_grad" and _is_called(m):
        m.record(OddAttribute(m.here, name, "tensor", stored=False))
        return tensor_attribute(m, tensor, "requires_grad_")
    if read := native_property.get(f"Tensor.{name}"):
        return read(m, tensor)
    if name in _VIEWS:
        return operator(m, f"Tensor.{name}", tensor)
    if method := tensor_method(name):
        return Bound(method, tensor)
    if name in tensor_attributes() or name.startswith("_"):
        return (
            Bound(Native(f"Tensor.{name}", operate), tensor)
            if name.endswith("_")
            else m.unknown("plain")
        )
    stored = m.read(tensor, name) if isinstance(tensor, Tensor) else MISSING
    if stored is MISSING:
        m.record(OddAttribute(m.here, name, "tensor", stored=False))
        escape(m, [tensor])  # Whatever was meant by it, or patched in, may change the tensor.
    value: Value = m.unknown() if MISSING in leaves(stored) else stored
    return value


def _is_called(m: Machine) -> bool:
    site = m.frame.site
    if "requires_grad" not in effects_of(site.function or site.source.parsed.tree).calls:
        return False
    return getattr(index_of(site.source).holder(m.node), "func", None) is m.node


@setter(Tensor)
def set_tensor_attribute(m: Machine, tensor: Tensor, name: str, value: Value) -> None:
    if name == "requires_grad":
        set_flag(m, tensor, flag_of(m, value, default=False), "attribute")
    elif name in ("grad", "_grad"):
        write_grad(m, tensor, value)
    elif name == "data":
        set_data(m, tensor, value)
    else:
        m.record(OddAttribute(m.here, name, "tensor", stored=True, tensor=tensor))
        m.write(tensor, name, value)


@item_getter(Tensor)
def _get_item(m: Machine, tensor: Value, index: Value) -> Value:
    if kind_of(index) == "int" and common(facts_of(m, tensor)).rank == 0:
        return m.unknown()  # `loss.data[0]` gave a number before torch 0.4, and now raises.
    if isinstance(index, Tensor) and (facts := common(facts_of(m, tensor))).device == CPU:
        indices = common(facts_of(m, index))
        if indices.rank:  # CPU indices may index a GPU tensor, but not the reverse.
            placement_of(m, "getitem", [facts, indices], cpu_scalars=False)
    return operator_call.run(Call(m, [tensor, index], name="Tensor.__getitem__"))


@item_setter(Tensor)
def _set_item(m: Machine, tensor: Value, index: Value, value: Value) -> None:
    operator(m, "Tensor.__setitem__", tensor, index, value)


@iterator(Tensor)
def _rows(m: Machine, tensor: Value) -> Stream:
    place = m.here

    def row(position: int | None) -> Value:
        m.resume_at(place)
        return _get_item(m, tensor, m.unknown("int"))

    return Stream(row, holds=(tensor,))


def _taken_as_known(facts: Facts) -> Facts:
    """A survey says of each parameter whether its flag is presumed, so tests may rest on that."""
    is_firm = facts.parameter and facts.presumed is not Presumed.CALL
    return facts._replace(presumed=None) if is_firm else facts


def _fact(name: str, read: Callable[[Facts], Any]) -> None:
    @native_property(f"Tensor.{name}")
    def value(m: Machine, tensor: Value) -> Value:
        facts = facts_of(m, tensor)
        answer = m.lift(read, m.lift(_taken_as_known, facts) if m.is_survey else facts)
        return as_value(m, answer, assumed=name.startswith("is_c"))


_fact("requires_grad", lambda facts: None if facts.presumed else facts.requires_grad)
_fact("is_leaf", lambda facts: facts.leaf if facts.is_leaf_sure else None)
_fact("retains_grad", lambda facts: facts.retains)
_fact("is_cuda", lambda facts: is_on(facts.device, "cuda"))
_fact("is_cpu", lambda facts: is_on(facts.device, "cpu"))


@native_property("Tensor.grad_fn")
def _grad_fn(m: Machine, tensor: Value) -> Value:
    def value(facts: Facts) -> Value:
        if facts.leaf is None or not facts.is_leaf_sure:
            return m.unknown("plain")
        return NONE if facts.leaf else m.unknown("str")

    result: Value = m.lift(value, facts_of(m, tensor))
    return result


def _symbolic(m: Machine, tensor: Value, field: str, wrap: Callable[[Unknown], object]) -> Value:
    """A device or dtype. One that is not known gets a symbol, so that later uses agree."""
    if isinstance(tensor, Choice):
        value: Value = m.split(tensor, lambda option: _symbolic(m, option, field, wrap))
        return value
    assert isinstance(tensor, Tensor)
    if any(getattr(facts, field) is None for facts in leaves(facts_of(m, tensor))):
        symbol = m.unknown("plain")
        symbol.name, symbol.member = f"{tensor.name or 'tensor'}.{field}", field
        changes: dict[str, Any] = {field: wrap(symbol)}
        update(m, tensor, lambda f: f if getattr(f, field) is not None else f._replace(**changes))

    def as_object(facts: Facts) -> Any:
        fact = getattr(facts, field)
        return Dtype(fact) if isinstance(fact, str) else fact or m.unknown("plain")

    known: Value = m.lift(as_object, facts_of(m, tensor))
    return known


@native_property("Tensor.device")
def _device(m: Machine, tensor: Value) -> Value:
    return _symbolic(m, tensor, "device", lambda symbol: Device(None, symbol=symbol))


@native_property("Tensor.dtype")
def _dtype(m: Machine, tensor: Value) -> Value:
    return _symbolic(m, tensor, "dtype", lambda symbol: symbol)


@native_property("Tensor.shape")
def _shape(m: Machine, tensor: Value) -> Value:
    size = m.unknown("size")
    size.rank = common(facts_of(m, tensor)).rank
    return size


@native_property("Tensor.ndim")
def _ndim(m: Machine, tensor: Value) -> Value:
    rank = common(facts_of(m, tensor)).rank
    return m.unknown("int") if rank is None else Const(rank)


@native("Tensor.dim", "Tensor.ndimension")
def _dim(call: Call) -> Value:
    return _ndim(call.m, call.args[0])


@native("Tensor.size")
def _size(call: Call) -> Value:
    return call.m.unknown("int") if call.given(1, "dim") else _shape(call.m, call.args[0])


@native("Tensor.is_floating_point", "torch.is_floating_point")
def _is_floating_point(call: Call) -> Value:
    dtype = common(facts_of(call.m, call.arg(0))).dtype
    return as_value(call.m, can_require_grad(dtype) and "complex" not in str(dtype))


@native("Tensor.get_device")
def _get_device(call: Call) -> Value:
    return _device(call.m, call.args[0])


@native("Tensor.register_hook", "Tensor.register_post_accumulate_grad_hook")
def _register_hook(call: Call) -> Value:
    escape(call.m, call.args[1:])
    return call.m.unknown("plain")
