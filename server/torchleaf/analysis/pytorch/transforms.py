"""What wraps or redefines a computation: `autograd.Function`, and swapped weights."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.facts import facts_of, new_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Facts, Input, Tensor
from torchleaf.analysis.core.values import (
    NONE,
    Class,
    Const,
    Descriptor,
    Instance,
    Items,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.python.dicts import entries
from torchleaf.analysis.python.library import unchanged
from torchleaf.analysis.pytorch.arguments import expose, operands
from torchleaf.analysis.pytorch.flow import Flow, can_require_grad, computed, flow_of
from torchleaf.analysis.pytorch.modes import recording
from torchleaf.analysis.pytorch.parallel import each_tensor
from torchleaf.source.effects import effects_of

FUNCTION = "torch.autograd.Function"

native(
    "torch.compile",
    "torch.jit.script",
    "torch.jit.trace",
    "torch.jit.ignore",
    "torch.jit.unused",
    "torch.jit.export",
    "torch.compiler.disable",
    "torch.amp.custom_fwd",
    "torch.amp.custom_bwd",
    "torch.cuda.amp.custom_fwd",
    "torch.cuda.amp.custom_bwd",
    "torch.autograd.function.once_differentiable",
)(unchanged)


def function_class() -> Class:
    cls = Class(0, FUNCTION)
    cls.slots["apply"] = Descriptor("classmethod", Native("apply", _apply))
    return cls


def _apply(call: Call) -> Value:
    m, cls, given = call.m, call.args[0], call.rest()
    assert isinstance(cls, Class)
    node = m.node
    edges = [facts for value in given.values() for facts in operands(m, value)]
    flow = flow_of(m, [Input(facts) for facts in edges])
    has_context = not any("setup_context" in base.slots for base in cls.lineage)
    inner = given.with_args([m.unknown("plain"), *given.args] if has_context else given.args)
    result = recording(m, False).result_of(lambda: m.call(m.get(cls, "forward"), inner))
    m.node = node
    # Its own backward decides which inputs get a gradient.
    step = m.step(cls.name, "compute", tuple(Input(facts, sure=False) for facts in edges))
    words = effects_of(cls.node).words if cls.node else set()
    is_plain = "mark_non_differentiable" not in words and "mark_dirty" not in words

    def output(value: Value) -> Value:
        def make(tensor: Tensor, facts: Facts, flow: Flow) -> Facts:
            differentiable = can_require_grad(facts.dtype) if is_plain else None
            return computed(
                facts._replace(tensor=tensor, gpu_only=False), step, flow, differentiable
            )

        return new_tensor(m, make, facts_of(m, value), flow)

    if isinstance(result, Unknown) or not is_plain:
        escape(m, given.values())
        return m.unknown()
    return each_tensor(m, result, output)


@native("torch.func.functional_call", "torch.nn.utils.stateless.functional_call")
def _functional_call(call: Call) -> Value:
    m, module = call.m, call.arg(0, "module")
    swaps = _swaps(m, module, entries(m, call.arg(1, "parameter_and_buffer_dicts")))
    if swaps is None or call.given(3, "kwargs") is not None:
        expose(call)
        return m.unknown()
    given = call.given(2, "args") or NONE
    items = getattr(given, "items", None) or Items.of([] if given == NONE else [given])
    originals = [(owner, name, owner.slots[name]) for owner, name, _ in swaps]
    for owner, name, value in swaps:
        m.write(owner, name, value)
    result = m.call(module, Call(m, list(items.values[: items.sure]), more_args=not items.exact))
    for owner, name, value in originals:
        m.write(owner, name, value)
    return result


def _swaps(m: Machine, module: Value, pairs: Items) -> list[tuple[Instance, str, Value]] | None:
    """Where each replacement goes, if all of that is known."""
    swaps = []
    for entry in pairs.values:
        key, value = m.items(entry).values
        if not pairs.exact or not isinstance(key, Const) or not isinstance(key.value, str):
            return None
        *path, name = key.value.split(".")
        owner = module
        for part in path:
            owner = m.get(owner, part)
        if not isinstance(owner, Instance) or name not in owner.slots:
            return None
        swaps.append((owner, name, value))
    return swaps
