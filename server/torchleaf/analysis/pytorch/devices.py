"""Devices and dtypes as values. The machine is assumed to have two CUDA GPUs, or to be a Mac."""

from __future__ import annotations

import operator
import re
from dataclasses import replace
from typing import Any

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Atom, Choice, Tree, combine, either
from torchleaf.analysis.core.dispatch import getter, native
from torchleaf.analysis.core.events import MpsAsked
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Device, Dtype, Modes, off_cpu
from torchleaf.analysis.core.values import OFF_CPU, Class, Const, Native, Unknown, Value
from torchleaf.analysis.python.packages import dotted_name
from torchleaf.analysis.python.truth import as_value, condition, narrowed
from torchleaf.analysis.pytorch.mac import names_mps
from torchleaf.operators.dtypes import NAMES, is_differentiable

_DEVICE_TEXT = re.compile(r"([a-z]+)(?::(\d{1,3}))?")
_LEGACY_TYPE = re.compile(
    r"torch\.(cuda\.)?(Float|Double|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)Tensor"
)
_LEGACY_DTYPES = {"char": "int8", "byte": "uint8"}
_NAMES_DEVICE = re.compile(r"device|cuda|gpu|(?<![a-z])(dev|rank)(?![a-z])")
_NAMES_DTYPE = re.compile(r"dtype|precision")
_NUMBERED = ("cuda", "xpu", "mps")
_ASKED = {f"torch.{kind}.is_available()": kind for kind in ("xpu", "mps")}


def _last_name(symbol: Unknown) -> str:
    return symbol.name.rpartition(".")[2].lower()


def names_device(symbol: Unknown) -> bool:
    """Whether an unknown value is plainly a device, by its use or by its name."""
    return bool(
        OFF_CPU in symbol.derived or symbol.prefix or _NAMES_DEVICE.search(_last_name(symbol))
    )


def names_dtype(symbol: Unknown) -> bool:
    return _NAMES_DTYPE.search(_last_name(symbol)) is not None


def gpu_index(m: Machine, value: Value) -> int | Unknown | None:
    value = narrowed(m, value)
    if isinstance(value, Const):
        return value.value if type(value.value) is int else None
    return value if isinstance(value, Unknown) else m.unknown("int")


def _any_gpu(m: Machine, index: int | Unknown | None) -> Device:
    """It is of the kind that the program has found to be available, if it has asked."""
    kinds = (_ASKED.get(atom.text) for atom, holds in m.path.items() if holds)
    return Device(next(filter(None, kinds), "mps" if m.is_mac else "cuda"), index, is_any_gpu=True)


def _device(m: Machine, value: Value) -> Device | None:
    value = narrowed(m, value)
    if isinstance(value, Device):
        return value
    if isinstance(value, Const) and type(value.value) is int:
        return _any_gpu(m, value.value)
    if isinstance(value, Const) and (match := _DEVICE_TEXT.fullmatch(str(value.value))):
        return Device(match[1], int(match[2]) if match[2] else None)
    if not isinstance(value, Unknown):
        return None
    if value.prefix is not None:
        text, rest = value.prefix
        if not text:
            return _device(m, rest)
        kind, colon, index = text.partition(":")
        return Device(kind, gpu_index(m, rest)) if colon and not index else None
    return _any_gpu(m, value) if value.kind == "int" else Device(None, symbol=value)


def as_device(m: Machine, value: Value) -> Tree[Device | None]:
    """The device that a value names, as the program wrote it: "cuda" has no index yet."""
    device: Tree[Device | None] = combine(lambda option: _device(m, option), [value], m.path)
    return device


def settled(m: Machine, device: Device | None, modes: Modes) -> Device | None:
    """The device that a tensor has once it is there."""
    if device is None or device.kind is None:
        return device
    if device.kind == "cpu":
        return CPU
    if device.kind == "cuda" and m.is_mac:
        return None  # Going there raises, and what follows is no second mistake.
    if device.index is not None or device.kind not in _NUMBERED:
        return device
    if device.kind != "cuda":
        return Device(device.kind, 0)
    return replace(device, index=m.unknown("int") if modes.gpu is None else modes.gpu)


def as_dtype(value: Value) -> str | Unknown | None:
    if isinstance(value, Dtype):
        return value.name
    builtin = {"builtins.float": "float64", "builtins.int": "int64", "builtins.bool": "bool"}
    return builtin.get(dotted_name(value) or "") or (value if isinstance(value, Unknown) else None)


def legacy_type(name: object) -> tuple[Device, str] | None:
    """The device and dtype of a class such as `torch.cuda.FloatTensor`."""
    match = _LEGACY_TYPE.fullmatch(name) if isinstance(name, str) else None
    if match is None:
        return None
    word = match[2].lower()
    return Device("cuda") if match[1] else CPU, _LEGACY_DTYPES.get(word) or NAMES[word]


@native("torch.device")
def _make_device(call: Call) -> Value:
    m = call.m

    def make(device: Device | None, index: Value | None) -> Value:
        if device is None:
            return Device(None, symbol=m.unknown())
        if index is not None and device.kind is not None:
            return Device(device.kind, gpu_index(m, index))
        return device

    kind = call.given(0, "type") or call.keywords.get("device") or m.unknown()
    device: Value = m.lift(make, as_device(m, kind), call.given(1, "index"))
    return device


@native("torch.device.__eq__")
def _equal(call: Call) -> Value:
    m, left, right = call.m, call.arg(0), call.arg(1)
    same = _same(_device(m, left), _device(m, right))
    is_text = isinstance(left, Const) or isinstance(right, Const)
    if is_text and (isinstance(left, Device) or isinstance(right, Device)):
        # Never equal in torch, but the device may be a string here.
        same = combine(operator.and_, [same, either(None)], m.path)
    return as_value(m, same, assumed=True)


def _same(first: Device | None, second: Device | None) -> Tree[bool]:
    if first is None or second is None:
        return either(None)
    if first == second:
        return True
    if first.kind is not None and second.kind is not None:
        return either(False if first.kind != second.kind else None)
    vague, other = (first, second) if first.symbol is not None else (second, first)
    assert vague.symbol is not None
    if other.kind == "cpu":
        return Choice(off_cpu(vague.symbol), False, True)
    same = condition(vague.symbol, ("device", other), "")
    return same if other.kind is None else Choice(off_cpu(vague.symbol), same, False)


def is_on(device: Device | None, kind: str) -> Tree[bool]:
    if device is None:
        return either(None)
    if device.symbol is None:
        return device.kind == kind
    if kind not in ("cpu", "cuda"):
        return Choice(off_cpu(device.symbol), Choice(Atom(), True, False), False)
    return Choice(off_cpu(device.symbol), kind == "cuda", kind == "cpu")


@getter(Device)
def _device_member(m: Machine, device: Device, name: str) -> Value:
    if name == "type" and device.symbol is not None:
        kind: Value = m.lift(
            lambda kind: kind, Choice(off_cpu(device.symbol), Const("cuda", True), Const("cpu"))
        )
        return kind
    if name == "type":
        return Const(device.kind, assumed=True)
    index: Any = device.index
    if name == "index" and device.symbol is None:
        return index if isinstance(index, Unknown) else Const(index)
    return m.unknown("plain")


@getter(Dtype)
def _dtype_member(m: Machine, dtype: Dtype, name: str) -> Value:
    if name == "is_floating_point":
        return Const(is_differentiable(dtype.name) and "complex" not in dtype.name)
    return m.unknown("plain")


@native("torch.cuda.is_available", "torch.accelerator.is_available", "torch.backends.cuda.is_built")
def _available(call: Call) -> Value:
    m = call.m
    m.uses_mps = m.uses_mps or names_mps(m.frame.site.source)
    return Const(not m.is_mac or "cuda" not in call.name, assumed=True)


@native("torch.backends.mps.is_available", "torch.mps.is_available", "torch.xpu.is_available")
def _other_available(call: Call) -> Value:
    """A program that asks is meant to run on such machines, and on others."""
    m, kind = call.m, call.name.split(".")[-2]
    m.uses_mps |= kind == "mps"
    if m.is_mac:
        if kind == "mps":
            m.record(MpsAsked(m.here, m.path))
        return Const(kind == "mps", assumed=True)
    symbol = m.get(m.packages["torch"], kind)
    assert isinstance(symbol, Unknown)
    answer = symbol.part("is_available()")
    answer.free, answer.kind = True, "bool"
    return answer


native("torch.backends.mps.is_built")(_available)


def mac_value(dotted: str) -> Value | None:
    """Programs test for these names before they ask, since old versions of torch lack them."""
    if dotted == "torch.has_mps":
        return Const(True, assumed=True)
    if dotted != "torch.backends.mps":
        return None
    backend = Class(0, dotted)
    backend.opaque = True
    for name in ("is_available", "is_built"):
        backend.slots[name] = Native(f"{dotted}.{name}", native[f"{dotted}.{name}"])
    return backend


@native("torch.cuda.device_count", "torch.accelerator.device_count")
def _count(call: Call) -> Value:
    return Const(int("cuda" not in call.name) if call.m.is_mac else 2, assumed=True)


@native("torch.accelerator.current_accelerator")
def _accelerator(call: Call) -> Value:
    return _any_gpu(call.m, None)


@native("torch.cuda.current_device", "torch.accelerator.current_device_index")
def _current(call: Call) -> Value:
    index = call.m.common_modes.gpu
    return Const(index, assumed=True) if isinstance(index, int) else index or call.m.unknown("int")
