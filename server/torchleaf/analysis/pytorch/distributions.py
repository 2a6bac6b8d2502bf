"""The everyday distributions, as far as gradients go: `sample` cuts the graph, the rest keep it."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.facts import common, facts_of, is_tensor, new_tensor, vague_tensor
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.tensors import Device, Facts, Input, Tensor
from torchleaf.analysis.core.values import Class, Instance, Native, Value
from torchleaf.analysis.pytorch.arguments import expose, operands, tensors_in
from torchleaf.analysis.pytorch.devices import settled
from torchleaf.analysis.pytorch.flow import Flow, computed, flow_of

DISTRIBUTIONS = frozenset({"Normal", "Categorical", "Bernoulli", "Beta", "MultivariateNormal"})


def distribution(call: Call) -> Value:
    m = call.m
    parameters = [facts for value in call.values() for facts in operands(m, value)]
    # Some work on their parameters at once, so the mode in which they are built counts too.
    built_recording = m.common_modes.records
    if call.more_args or call.more_keywords:
        parameters.append(Facts())

    device = _device(call)

    def draw(inner: Call) -> Value:
        # A normal's entropy does not depend on its mean, so no one edge is sure there.
        edges = [
            Input(facts, sure=bool(built_recording) and inner.name != "entropy")
            for facts in parameters
        ]
        edges += [
            Input(facts, sure=False) for value in inner.values() for facts in operands(m, value)
        ]
        step = m.step(inner.name, "compute", tuple(edges))

        def make(tensor: Tensor, flow: Flow) -> Facts:
            base = Facts(tensor=tensor, device=device if inner.name.endswith("sample") else None)
            return computed(base, step, flow, differentiable=inner.name != "sample")

        return new_tensor(m, make, flow_of(m, edges))

    cls = Class(0, call.name)
    cls.opaque = True
    instance = Instance(m.birth, cls, m.here)
    instance.slots.update(
        {name: Native(name, draw) for name in ("sample", "rsample", "log_prob", "entropy")}
    )
    expose(call)  # Its other members lead back to the parameters too.
    return instance


def _device(call: Call) -> Device | None:
    """Where its samples are. Plain numbers go to the first tensor, or to the default device."""
    m = call.m
    known = all(is_tensor(value) or kind_of(value) for value in call.values())
    if not known or call.more_args or call.more_keywords:
        return None
    devices = [common(facts_of(m, value)).device for value in call.values() if is_tensor(value)]
    return agreed(devices or [settled(m, m.common_modes.device, m.common_modes)])


def other_distribution(call: Call) -> Value:
    """Of the others, only the device of a sample is known."""
    m, device = call.m, _device(call)
    expose(call)
    escape(m, [value for value in call.values() if not tensors_in(value)])
    law = m.unknown()
    if device is not None:
        draw = Native("sample", lambda _: vague_tensor(m, Facts(device=device)))
        law.slots.update(sample=draw, rsample=draw)
    return law
