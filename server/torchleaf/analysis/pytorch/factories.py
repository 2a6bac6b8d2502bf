"""Calls that make a new leaf from nothing, or from plain data."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, agreed, combine, leaves
from torchleaf.analysis.core.events import FlagSet
from torchleaf.analysis.core.facts import common, facts_of, new_tensor, update_each
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import (
    CPU,
    FROM_SEQUENCE,
    Cut,
    Device,
    Facts,
    Input,
    Modes,
    Step,
    Tensor,
)
from torchleaf.analysis.core.values import NONE, List, Tuple, Unknown, Value
from torchleaf.analysis.python.truth import truth
from torchleaf.analysis.pytorch.arguments import described, operands
from torchleaf.analysis.pytorch.devices import as_device, as_dtype, settled
from torchleaf.analysis.pytorch.flow import can_require_grad
from torchleaf.analysis.pytorch.mac import note_made
from torchleaf.operators.outcome import Result

_COPIES_DATA = ("tensor", "new_tensor")
_IGNORES_DEFAULT_DEVICE = ("normal", "from_file")


def flag_of(m: Machine, value: Value | None, default: bool) -> Tree[bool | None]:
    """An argument such as `requires_grad`. Conditions that cannot be relied on become unknown."""
    if value is None:
        return default
    flag = truth(m, value)
    is_vague = isinstance(value, Unknown) and not value.free and value.role != "setting"
    return None if is_vague and flag not in (True, False) else flag


def new_leaf(m: Machine, step: Step, base: Tree[Facts], flag: Tree[bool | None]) -> Tensor:
    """`base` gives the device, dtype, shape, and whether it is a Parameter."""
    place = m.here

    def make(tensor: Tensor, modes: Modes, facts: Facts, requires_grad: bool | None) -> Facts:
        return facts._replace(
            tensor=tensor,
            leaf=True,
            requires_grad=requires_grad,
            retains=False,
            parameter=bool(facts.parameter),
            device=settled(m, facts.device, modes),
            step=step,
            flagged=place if requires_grad else None,
            inference=modes.inferring,
            gpu_only=False,
            presumed=None,
        )

    note_made(m, base)
    tensor = new_tensor(m, make, m.modes, base, flag)
    if True in leaves(flag):
        m.record(FlagSet(place, m.snapshot(facts_of(m, tensor)), True, "constructor"))
        forgive_integer(m, tensor)
    return tensor


def forgive_integer(m: Machine, value: Value) -> None:
    """An integer that is asked to require grad raises. What follows is no second mistake."""
    if any(
        f.requires_grad and can_require_grad(f.dtype) is False for f in leaves(facts_of(m, value))
    ):
        update_each(m, value, lambda facts: facts._replace(dtype=None))


def lost_link(m: Machine, step: Step) -> Cut | None:
    """How data that is being copied into a new leaf left the graph, if it ever was in one."""
    for edge in step.inputs:
        facts = common(edge.facts)
        if facts.requires_grad:
            return Cut(step, "copied", None, facts.presumed)
        if cut := next((option.cut for option in leaves(edge.facts) if option.cut), None):
            return cut
    return None


def note_numbered(m: Machine, devices: list[Device | None]) -> None:
    """A GPU's number may come from a loop's counter, and so differ in a later pass."""
    m.numbers_tested += any(
        device is not None and isinstance(device.index, int) for device in devices
    )


def factory_step(call: Call, inputs: tuple[Input, ...], data: Value | None) -> Step:
    step = call.m.step(call.short_name, "factory", inputs)
    step.args, step.keywords = described(call)
    if isinstance(data, (List, Tuple)):
        step.slots[FROM_SEQUENCE] = True
    return step


def manufacture(call: Call, result: Result, like: bool) -> Value:
    m, place = call.m, call.m.here
    template = facts_of(m, call.arg(0, "input")) if like else None
    data = call.given(int(like), "data") if call.short_name in _COPIES_DATA else None
    inputs = tuple(Input(facts) for facts in operands(m, data)) if data else ()
    step = factory_step(call, inputs, data)
    cut = lost_link(m, step)
    device, out = call.given(None, "device") or NONE, call.keywords.get("out", NONE)
    if out != NONE:
        device = m.get(out, "device")

    if device != NONE:
        note_numbered(m, leaves(as_device(m, device)))

    def base(modes: Modes, model: Facts | None, where: Value, dtype: Value) -> Tree[Facts]:
        default = model.device if model else _default_device(m, modes, call, data)
        chosen = default if where == NONE else as_device(m, where)
        placed = model.placed if model and where == NONE else place
        made = _dtype(result, model, data) if dtype == NONE else as_dtype(dtype)
        rank = None if call.more_args else result.rank
        if isinstance(data, Unknown) and data.kind == "array":
            rank = data.rank
        facts: Tree[Facts] = combine(
            lambda device: Facts(
                device=device,
                dtype=made,
                rank=rank,
                contiguous=result.contiguous,
                placed=placed,
                cut=cut,
            ),
            [chosen],
            m.path,
        )
        return facts

    trees = [m.modes, template, device, call.given(None, "dtype") or NONE]
    flag = flag_of(m, call.given(None, "requires_grad"), default=False)
    return new_leaf(m, step, m.lift(base, *trees), flag)


def _default_device(m: Machine, modes: Modes, call: Call, data: Value | None) -> Device | None:
    if call.short_name in _IGNORES_DEFAULT_DEVICE:
        return modes.legacy_device
    # Unless a default is set, `torch.tensor(t)` stays where `t` is.
    if modes.device != CPU or data is None:
        return modes.device
    models = [facts for option in leaves(data) for facts in _as_data(m, option)]
    return agreed([facts.device for facts in models])


def _as_data(m: Machine, value: Value) -> list[Facts]:
    is_tensor = isinstance(value, Tensor) or (isinstance(value, Unknown) and value.kind is None)
    return leaves(facts_of(m, value)) if is_tensor else [Facts(device=CPU)]


def _dtype(result: Result, model: Facts | None, data: Value | None) -> str | Unknown | None:
    if model is not None:
        return result.dtype or model.dtype
    return data.dtype if isinstance(data, Unknown) and data.kind == "array" else result.dtype
