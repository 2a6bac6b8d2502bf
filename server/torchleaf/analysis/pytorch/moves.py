"""Moves and casts: `.to`, `.cuda`, `.double` and their kin return either the tensor or a copy."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Atom, Choice, Tree, choose, combine, leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.events import Placing
from torchleaf.analysis.core.facts import as_tensor, facts_of
from torchleaf.analysis.core.joins import blur_facts
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import (
    CPU,
    FACTS,
    UNKNOWN_FACTS,
    Device,
    Dtype,
    Facts,
    Input,
    Modes,
    Presumed,
)
from torchleaf.analysis.core.values import MISSING, NONE, Const, Obj, Unknown, Value
from torchleaf.analysis.python.packages import dotted_name
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import tensors_in
from torchleaf.analysis.pytorch.devices import (
    as_device,
    as_dtype,
    gpu_index,
    legacy_type,
    names_device,
    names_dtype,
    settled,
)
from torchleaf.analysis.pytorch.factories import note_numbered
from torchleaf.analysis.pytorch.flow import Flow, both, can_require_grad, computed, flow_of
from torchleaf.analysis.pytorch.mac import note_placing
from torchleaf.analysis.pytorch.operations import may_be_same
from torchleaf.analysis.pytorch.placement import is_batch, same_device
from torchleaf.operators.dtypes import NAMES

CASTS = {
    **{name: NAMES[name] for name in ("float double half bfloat16 long int short bool".split())},
    **{name: NAMES[name] for name in ("cfloat", "cdouble")},
    "byte": "uint8",
    "char": "int8",
}
MOVES = ("to", "cuda", "cpu", "xpu", "type", "type_as", *CASTS)
CAST = "<cast>"
"""The slot of a module that holds the dtype of its parameters that cannot be seen."""


class Destination(NamedTuple):
    """Where a move goes. A device or dtype of None, if it is asked for, is not known."""

    moves: bool = False
    device: Device | None = None
    casts: bool = False
    dtype: str | Unknown | None = None
    copies: bool | None = False
    """Whether it copies even a tensor that is already there."""


_ANYWHERE = Destination(True, None, True, None)


def target_of(call: Call) -> Tree[Destination]:
    """Reads the arguments of a move. The first is the tensor or module."""
    m, name = call.m, call.short_name
    target: Tree[Destination]
    if name in CASTS:
        target = Destination(casts=True, dtype=CASTS[name])
    elif name == "cpu":
        target = Destination(True, CPU)
    elif name in ("cuda", "xpu"):
        target = combine(
            lambda index: _accelerator(m, name, index), [call.given(1, "device")], m.path
        )
    elif name == "type":
        target = combine(_of_type, [call.arg(1, "dtype"), facts_of(m, call.args[0])], m.path)
    elif name == "type_as":
        target = _like(m, call.arg(1, "other"))
    else:
        target = _to(call)
    note_numbered(m, [option.device for option in leaves(target)])
    note_move(m, facts_of(m, call.args[0]), target)
    layout = call.keywords.get("memory_format")
    if layout is not None and dotted_name(layout) != "torch.preserve_format":
        target = combine(lambda to: to._replace(copies=to.copies or None), [target], m.path)
    return target


def note_move(m: Machine, source: Tree[Facts], target: Tree[Destination]) -> None:
    def placing(facts: Facts, to: Destination) -> Placing:
        device = to.device if to.moves else facts.device
        dtype = to.dtype if to.casts else facts.dtype
        is_new = (facts.dtype, facts.device and facts.device.kind) != (dtype, "mps")
        return Placing(device, dtype if is_new else None)

    # Only on a Mac does the source matter.
    note_placing(m, combine(placing, [source if m.is_mac else UNKNOWN_FACTS, target], m.path))


def note_cast(m: Machine, module: Obj, target: Tree[Destination]) -> None:
    def dtype(to: Destination, old: Value) -> Value:
        return old if not to.casts else Dtype(to.dtype) if isinstance(to.dtype, str) else MISSING

    if any(to.casts for to in leaves(target)):
        m.write(module, CAST, m.lift(dtype, target, m.read(module, CAST)))


def _accelerator(m: Machine, kind: str, index: Value | None) -> Destination:
    if isinstance(index, Device) and index.symbol is not None:
        return Destination(True, index)
    if isinstance(index, Device) or (isinstance(index, Const) and isinstance(index.value, str)):
        return Destination(True, leaves(as_device(m, index))[0])
    return Destination(True, Device(kind, gpu_index(m, index or NONE)))


def _of_type(value: Value, source: Facts) -> Destination:
    if isinstance(value, Dtype):
        return Destination(casts=True, dtype=value.name)
    if isinstance(value, Unknown) and value.member == "dtype":
        return Destination(casts=True, dtype=value)
    found = legacy_type(value.value if isinstance(value, Const) else dotted_name(value))
    if found is None:
        return _ANYWHERE
    device, dtype = found
    kind = source.device and source.device.kind
    if device == CPU or kind not in (None, "cuda"):
        return Destination(True, device, True, dtype)
    # A tensor that is on any GPU stays on that one.
    return Destination(
        True, source.device if kind else Device("cuda", Unknown(0, "int")), True, dtype
    )


def _like(m: Machine, other: Value) -> Tree[Destination]:
    def like(device: Value, dtype: Value) -> Destination:
        return Destination(True, leaves(as_device(m, device))[0], True, as_dtype(dtype))

    target: Tree[Destination] = combine(
        like, [m.get(other, "device"), m.get(other, "dtype")], m.path
    )
    return target


def _to(call: Call) -> Tree[Destination]:
    m = call.m
    copies = known_truth(m, call.given(None, "copy"))
    if call.more_args or call.more_keywords:
        return _ANYWHERE._replace(copies=copies)

    def read(first: Value, second: Value, device: Value, dtype: Value) -> Tree[Destination]:
        if as_tensor(first) is not None:
            return _like(m, first)
        if isinstance(first, Dtype) or (isinstance(first, Unknown) and _is_dtype(first)):
            dtype = first
        elif first != NONE:
            is_device = (
                not isinstance(first, Unknown)
                or names_device(first)
                or first.kind in ("str", "int")
            )
            if not is_device and second == NONE and dtype == NONE:
                return _ANYWHERE
            device, dtype = first, dtype if isinstance(second, Const) else second
        place = None if device == NONE else leaves(as_device(m, device))[0]
        return Destination(device != NONE, place, dtype != NONE, as_dtype(dtype))

    first = call.given(1, "tensor") or call.keywords.get("other") or NONE
    given = [
        first,
        call.given(2) or NONE,
        *(call.keywords.get(k, NONE) for k in ("device", "dtype")),
    ]
    asked = combine(read, given, m.path)
    target: Tree[Destination] = combine(lambda to: to._replace(copies=copies), [asked], m.path)
    return target


def _is_dtype(symbol: Unknown) -> bool:
    return names_dtype(symbol) or symbol.dotted in (
        "builtins.float",
        "builtins.int",
        "builtins.bool",
    )


def _same_dtype(current: object, target: str | Unknown | None) -> Tree[bool] | None:
    if current is None or target is None:
        return None
    if current == target or (isinstance(current, str) and isinstance(target, str)):
        return current == target
    if isinstance(current, str) and isinstance(target, Unknown) and target.free:
        atom = target.derived.setdefault(
            ("<dtype>", current), Atom(f"{target.name} is not {current}", (True,), target)
        )
        return Choice(atom, False, True)
    return None


def _stays(m: Machine, facts: Facts, target: Destination, modes: Modes) -> Tree[bool | None]:
    """Whether the move returns the tensor itself."""
    device = same_device(facts.device, settled(m, target.device, modes)) if target.moves else True
    dtype = _same_dtype(facts.dtype, target.dtype) if target.casts else True
    # Asking for "cpu:0" copies, though the copy is just on "cpu".
    copies = target.copies or (target.device == Device("cpu", 0)) or target.copies
    stays = None if copies is None else not copies
    answer: Tree[bool | None] = combine(
        lambda a, b: both(both(a, b), stays), [device, dtype], m.path
    )
    return answer


def move(m: Machine, source: Value, target: Tree[Destination], name: str) -> Value:
    trees = [facts_of(m, source), target, m.modes]
    stays = combine(lambda *each: _stays(m, *each), trees, m.path)
    if stays is True:
        return source
    inputs = (Input(facts_of(m, source), frees=False),)
    only_casts = not any(option.moves for option in leaves(target))
    step, place = m.step(name, "cast" if only_casts else "move", inputs), m.here
    tensor = m.blank_tensor()

    def make(facts: Facts, to: Destination, modes: Modes, flow: Flow) -> Tree[Facts]:
        device = settled(m, to.device, modes) if to.moves else facts.device
        dtype = to.dtype if to.casts else facts.dtype
        recast = to.casts and _same_dtype(facts.dtype, to.dtype) is False
        on_gpu = to.moves and not recast and not to.copies and to.device != Device("cpu", 0)
        base = facts._replace(
            tensor=tensor,
            device=device,
            dtype=dtype,
            contiguous=None if to.copies is None else facts.contiguous or None,
            placed=place if to.moves else facts.placed,
            gpu_only=((on_gpu or m.gpu_branch) and facts.leaf is not False)
            or (facts.gpu_only and on_gpu),
        )
        differentiable = can_require_grad(dtype) if to.casts else True
        if differentiable is None and flow.wanted and flow.presumed and not facts.leaf:
            # An activation is cast to another precision, and not to integers.
            differentiable, flow = True, flow._replace(presumed=Presumed.CALL)
        copy = computed(base, step, flow, differentiable)
        itself = facts._replace(tensor=tensor, device=device, dtype=dtype, placed=base.placed)
        if copy.leaf is False and facts.leaf is False and to.moves and not recast:
            copy = copy._replace(gpu_only=facts.gpu_only)
        if is_batch(facts) and facts.requires_grad and device and not device.role:
            # Whether this copies it rests on where a batch is presumed to come from.
            itself, copy = (f._replace(presumed=Presumed.BATCH) for f in (itself, copy))
            return _either(_stays(m, facts._replace(device=CPU), to, modes), itself, copy)
        return _either(_stays(m, facts, to, modes), itself, copy)

    tensor.slots[FACTS] = m.lift(make, *trees, flow_of(m, inputs))
    if stays is not False:
        for original in tensors_in(source):
            may_be_same(m, tensor, original)
    return tensor


def _either(stays: Tree[bool | None], itself: Facts, copy: Facts) -> Tree[Facts]:
    if isinstance(stays, bool):
        return itself if stays else copy
    if isinstance(stays, Choice) and itself.leaf != copy.leaf:
        sides = [_either(side, itself, copy) for side in (stays.yes, stays.no)]
        facts: Tree[Facts] = choose(stays.atom, *sides)
        return facts
    # The gradient reaches the source either way, so the move's step serves for both.
    return blur_facts([itself._replace(step=copy.step, cut=itself.cut or copy.cut), copy])


@native(*(f"Tensor.{name}" for name in MOVES))
def move_method(call: Call) -> Value:
    if call.short_name == "type" and call.given(1, "dtype") is None:
        return call.m.unknown("str")
    return move(call.m, call.args[0], target_of(call), call.short_name)
