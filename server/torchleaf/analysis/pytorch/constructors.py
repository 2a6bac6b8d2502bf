"""Tensors made from other data: `Variable`, `Parameter`, `as_tensor` and the legacy classes."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, combine, leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.events import VariableMade
from torchleaf.analysis.core.facts import common, facts_of, is_tensor, shadow, vague_tensor
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, NUMBER, Device, Facts, Input, StepKind, Tensor
from torchleaf.analysis.core.values import NONE, List, Tuple, Unknown, Value
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import describe, operands, tensors_in
from torchleaf.analysis.pytorch.devices import legacy_type
from torchleaf.analysis.pytorch.factories import factory_step, flag_of, lost_link, new_leaf
from torchleaf.analysis.pytorch.flags import set_flag
from torchleaf.analysis.pytorch.moves import move, target_of
from torchleaf.analysis.pytorch.operations import may_be_same, operate, operator
from torchleaf.operators.outcome import Several

BUFFER_MARK = "<is buffer>"


def rewrapped(
    m: Machine, name: str, kind: StepKind, data: Value, flag: Tree[bool | None]
) -> Tensor:
    """A new leaf with the data of another tensor."""
    if kind != "parameter":  # `Parameter(None)` is an empty one.
        m.misuse(data)
    if isinstance(data, Unknown) and data.kind is None:
        shadow(m, data)
    source = facts_of(m, data)
    step = m.step(name, kind, (Input(source),))
    cut = lost_link(m, step)

    def base(facts: Facts) -> Facts:
        return (Facts() if facts is NUMBER else facts)._replace(
            parameter=kind == "parameter", cut=cut
        )

    return new_leaf(m, step, combine(base, [source], m.path), flag)


@native("torch.autograd.Variable")
def _variable(call: Call) -> Value:
    m, data = call.m, call.arg(0, "data")
    flag = flag_of(m, call.given(1, "requires_grad"), default=False)
    asks = flag if isinstance(flag, bool) else None
    m.record(VariableMade(m.here, m.snapshot(facts_of(m, data)), asks))
    return rewrapped(m, "Variable", "factory", data, flag)


@native("torch.nn.Parameter")
def parameter(call: Call) -> Value:
    m = call.m
    flag = flag_of(m, call.given(1, "requires_grad"), default=True)

    def data(value: Value) -> Value:
        # A gradient that may be None may give an empty Parameter.
        step = common(facts_of(m, value)).step if isinstance(value, Unknown) else None
        return m.unknown() if step and step.kind == "gradient" else value

    tensor = rewrapped(m, "Parameter", "parameter", m.lift(data, call.arg(0, "data")), flag)
    m.note_made(tensor)
    return tensor


@native("torch.nn.Buffer")
def _buffer(call: Call) -> Value:
    m, data = call.m, call.arg(0, "data")
    tensor = rewrapped(m, "Buffer", "factory", data, common(facts_of(m, data)).shown.requires_grad)
    tensor.slots[BUFFER_MARK] = NONE
    return tensor


def _from_data(call: Call, base: Facts) -> Tensor:
    m = call.m
    inputs = tuple(Input(facts) for value in call.args for facts in operands(m, value))
    step = factory_step(call, inputs, call.given(0))
    return new_leaf(m, step, base._replace(placed=m.here, cut=lost_link(m, step)), False)


@native("torch.from_numpy")
def _from_numpy(call: Call) -> Value:
    array = call.arg(0)
    is_known = isinstance(array, Unknown) and array.kind == "array"
    dtype, rank = (
        (array.dtype, array.rank) if is_known and isinstance(array, Unknown) else (None, None)
    )
    return _from_data(call, Facts(device=CPU, dtype=dtype, rank=rank))


def _legacy(call: Call, device: Device | None, dtype: str | Unknown | None) -> Value:
    m = call.m
    data = call.args[0] if len(call.args) == 1 else None
    if data is not None and is_tensor(data):
        return operator(m, "Tensor.view_as", data, data)
    if data is not None and not isinstance(data, (List, Tuple)) and kind_of(data) is None:
        # Given a tensor, only the classes that name a dtype insist on it.
        dtype = None if call.name == "torch.Tensor" else dtype
        return vague_tensor(m, Facts(retains=False, parameter=False, dtype=dtype))
    base = Facts(device=None if "device" in call.keywords else device, dtype=dtype)
    if call.args and not call.more_args and all(kind_of(arg) == "int" for arg in call.args):
        base = base._replace(rank=len(call.args), contiguous=True)
    elif isinstance(data, List) and data.items.values:
        base = base._replace(rank=_nesting(m, data), contiguous=True)
    return _from_data(call, base)


def _nesting(m: Machine, data: Value) -> int | None:
    depth, described = 0, describe(m, data)
    while isinstance(described, Several) and described.items:
        depth, described = depth + 1, described.items[0]
    return depth if hasattr(described, "kind") else None


def legacy_constructor(call: Call) -> Value | None:
    found = legacy_type(call.name)
    return found and _legacy(call, *found)


@native("torch.Tensor")
def _tensor_class(call: Call) -> Value:
    modes = call.m.common_modes
    return _legacy(call, modes.legacy_device, modes.dtype)


@native("Tensor.new")
def _new(call: Call) -> Value:
    facts = common(facts_of(call.m, call.args[0]))
    return _legacy(call.rest(), facts.device, facts.dtype)


@native("torch.as_tensor", "torch.asarray")
def _as_tensor(call: Call) -> Value:
    m = call.m
    data = call.given(0, "data") or call.arg(0, "obj")
    options = {"dtype": call.given(1, "dtype") or NONE, "device": call.given(2, "device") or NONE}
    if all(isinstance(option, (List, Tuple)) or kind_of(option) for option in leaves(data)):
        flag = {k: v for k, v in call.keywords.items() if k == "requires_grad"}
        return operate(Call(m, [data], {**options, **flag}, name="torch.tensor"))
    flagged = "requires_grad" in call.keywords
    is_plain = known_truth(m, call.keywords.get("copy")) is False
    if not is_plain or (flagged and not known_truth(m, call.keywords["requires_grad"])):
        escape(m, [data], Reach.ANYTHING)  # It may set the flag on the tensor that it is given.
        return vague_tensor(m)
    default = m.common_modes.device if options["device"] == NONE else CPU
    if default not in (None, CPU):
        options["device"] = default
    if not is_tensor(data):
        escape(m, [data], Reach.LATER)
        given, data = tensors_in(data), vague_tensor(m)
        for tensor in given:
            may_be_same(m, data, tensor)
    target = target_of(Call(m, [data], options, name="to"))
    if default is None:
        # A symbol would say that the program chose a device, which may be a GPU.
        target = m.lift(lambda asked: asked._replace(moves=True, device=None), target)
    result = move(m, data, target, call.short_name)
    if flagged:
        set_flag(m, result, True, "method")
    return result
