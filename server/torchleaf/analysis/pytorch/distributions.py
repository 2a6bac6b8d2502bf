"""The everyday distributions, as far as gradients go: `sample` cuts the graph, the rest keep it."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.facts import new_tensor
from torchleaf.analysis.core.tensors import Facts, Input, Tensor
from torchleaf.analysis.core.values import Class, Instance, Native, Value
from torchleaf.analysis.pytorch.arguments import expose, operands
from torchleaf.analysis.pytorch.flow import Flow, computed, flow_of

DISTRIBUTIONS = frozenset({"Normal", "Categorical", "Bernoulli", "Beta", "MultivariateNormal"})


def distribution(call: Call) -> Value:
    m = call.m
    parameters = [facts for value in call.values() for facts in operands(m, value)]
    # Some work on their parameters at once, so the mode in which they are built counts too.
    built_recording = m.common_modes.records
    if call.more_args or call.more_keywords:
        parameters.append(Facts())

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
            return computed(Facts(tensor=tensor), step, flow, differentiable=inner.name != "sample")

        return new_tensor(m, make, flow_of(m, edges))

    cls = Class(0, call.name)
    cls.opaque = True
    instance = Instance(m.birth, cls, m.here)
    instance.slots.update(
        {name: Native(name, draw) for name in ("sample", "rsample", "log_prob", "entropy")}
    )
    expose(call)  # Its other members lead back to the parameters too.
    return instance
