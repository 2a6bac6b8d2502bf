"""`torch.utils.checkpoint`."""

from __future__ import annotations

from functools import partial

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.events import Checkpointed
from torchleaf.analysis.core.facts import facts_of, new_tensor, shadow
from torchleaf.analysis.core.tensors import Cut, Facts, Input, Step, Tensor, weakest
from torchleaf.analysis.core.values import (
    NONE,
    Const,
    Instance,
    Items,
    List,
    Native,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import expose, operands
from torchleaf.analysis.pytorch.flow import Flow, can_require_grad, computed, flow_of
from torchleaf.analysis.pytorch.modes import recording
from torchleaf.analysis.pytorch.parallel import each_tensor

_NAME = "checkpoint"


@native("torch.utils.checkpoint.checkpoint")
def _checkpoint(call: Call) -> Value:
    m, node = call.m, call.m.node
    asked = call.given(None, "use_reentrant") or NONE
    reentrant = asked == NONE or known_truth(m, asked)
    inner = call.without(
        "use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug"
    ).rest()
    if reentrant is False:
        return m.call(call.arg(0), inner)
    # The function runs without recording, and again during backward: only the inputs count.
    given = [value for value in inner.args if not isinstance(value, List | Tuple)]
    edges = [Input(facts) for value in given for facts in operands(m, value)]
    edges += [Input(Facts(), sure=False)] * inner.more_args
    flow = flow_of(m, edges)
    is_cut = reentrant and all(way.wanted is False and way.recording for way in leaves(flow))
    # Where the graph is cut, the run shows what the gradient would have reached.
    result = recording(m, is_cut or None).result_of(lambda: m.call(call.arg(0), inner))
    m.node = node
    step = m.step(_NAME, "compute", (*edges, Input(Facts(), sure=False)))
    cut = None
    if is_cut:
        step.inputs = tuple(Input(facts, sure=False) for facts in operands(m, result))
        earlier = leaves(flow)[0].cut
        presumed = weakest(*(way.presumed for way in leaves(flow)))
        m.record(Checkpointed(m.here, step, earlier, presumed))
        cut = Cut(step, "not recording", None, presumed)
        if earlier and earlier.step.name == _NAME and _trains(earlier.step):
            cut = earlier
        cut = cut if _trains(cut.step) else earlier
        if isinstance(result, Unknown) and result.role == "output":
            result = shadow(m, result)

    def make(tensor: Tensor, facts: Facts, flow: Flow) -> Facts:
        if reentrant is None and not flow.wanted:
            flow = flow._replace(wanted=None)
        flow = flow._replace(cut=cut or flow.cut)
        return computed(facts._replace(tensor=tensor), step, flow, can_require_grad(facts.dtype))

    return each_tensor(m, result, lambda value: new_tensor(m, make, facts_of(m, value), flow))


def _trains(step: Step) -> bool:
    return any(facts.requires_grad for edge in step.inputs for facts in leaves(edge.facts))


@native("torch.utils.checkpoint.checkpoint_sequential")
def _checkpoint_sequential(call: Call) -> Value:
    """Every segment but the last is checkpointed."""
    m, node = call.m, call.m.node
    functions, count = call.arg(0, "functions"), call.arg(1, "segments")
    layers = m.items(functions) if isinstance(functions, Instance | List) else Items.some(())
    segments = count.value if isinstance(count, Const) and type(count.value) is int else 0
    if not (layers.exact and 0 < segments <= len(layers.values)):
        expose(call)
        escape(m, [functions])
        return m.unknown()

    def run(part: tuple[Value, ...], inner: Call) -> Value:
        value = inner.args[0]
        for layer in part:
            m.node = node
            value = m.apply(layer, value)
        return value

    size, value = len(layers.values) // segments, call.arg(2, "input")
    options = {"use_reentrant": call.given(3, "use_reentrant") or NONE}
    for start in range(0, size * (segments - 1), size):
        part = layers.values[start : start + size]
        segment = Native("segment", partial(run, part))
        value = _checkpoint(Call(m, [segment, value], options))
    return run(layers.values[size * (segments - 1) :], Call(m, [value]))
