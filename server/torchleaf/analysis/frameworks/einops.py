"""The functions of einops, as the operators of torch that they come down to."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import package_call
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.tensors import FACTS
from torchleaf.analysis.core.values import Const, List, Value, pair
from torchleaf.analysis.pytorch.operations import operate_on_any

_REDUCTIONS = {"mean": "mean", "sum": "sum", "max": "amax", "min": "amin"}


@package_call("einops")
def _call(call: Call) -> Value | None:
    m, name, first = call.m, call.short_name, call.arg(0, "tensor")
    given = first.items.values if name == "pack" and isinstance(first, List) else [first]
    options = [option for value in given for option in leaves(value)]
    if not options or not all(as_tensor(one) or getattr(one, "likely", None) for one in options):
        return None  # It takes arrays too.

    def run(operator: str, *args: Value) -> Value:
        result = operate_on_any(Call(m, [first, *args], name=operator))
        if tensor := as_tensor(result):  # The pattern, which is not read, decides the layout.
            facts = tensor.slots[FACTS]
            tensor.slots[FACTS] = m.lift(lambda f: f._replace(rank=None, contiguous=None), facts)
        return result

    if name in ("rearrange", "repeat"):
        # Like `flatten`, these give the tensor itself, a view, or a copy.
        return run("Tensor.flatten", m.unknown("int"), m.unknown("int"))
    how = call.arg(2, "reduction")
    if name == "reduce" and isinstance(how, Const) and how.value in _REDUCTIONS:
        return run(f"Tensor.{_REDUCTIONS[str(how.value)]}", m.unknown("plain"))
    if name == "pack":
        return pair(run("torch.cat", m.unknown("int")), m.unknown("plain"))
    return None
