"""The collectives of `torch.distributed`, which fill tensors without linking them to the graph."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.facts import common, facts_of, update
from torchleaf.analysis.core.tensors import Cut, Facts, Input
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.pytorch.arguments import expose, tensors_in


@native("torch.distributed.all_gather", "torch.distributed.all_gather_into_tensor")
def _all_gather(call: Call) -> Value:
    m, source = call.m, common(facts_of(call.m, call.arg(1, "tensor")))
    expose(call)
    step = m.step(call.short_name, "compute", (Input(source),))
    cut = Cut(step, "not differentiable", None, source.presumed)

    def filled(facts: Facts) -> Facts:
        return facts._replace(cut=cut) if facts.requires_grad is False else facts

    for tensor in tensors_in(call.arg(0, "tensor_list")) if source.requires_grad else ():
        update(m, tensor, filled)
    return m.unknown("plain")
