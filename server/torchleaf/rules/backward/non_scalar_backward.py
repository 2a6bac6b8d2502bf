from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import Backward, SamplesLoaded
from torchleaf.rules.base.cures import Append
from torchleaf.rules.base.extents import Extents
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, owner_of, quoted
from torchleaf.source.syntax import last_name

PAGE = """
`backward()` or `autograd.grad` starts from a tensor of more than one element, with no gradient
given.

## Why it matters

torch supplies the first gradient only for a single number, and otherwise raises. The usual causes
are a loss with one value for each sample, a loss that is computed inside `DataParallel`, which
gives one value for each GPU, and a derivative of a model's output without `grad_outputs`.

A tensor such as `torch.zeros(1)` has a dimension and only one element, so this is reported only
where the code shows a larger size or a batch.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
loss = (w - 2) ** 2
loss.backward()
```

## Cure

Reduce it to one number. For the derivative of each row of an output, pass
`grad_outputs=torch.ones_like(output)` to `autograd.grad`.

```python
import torch

w = torch.ones(3, requires_grad=True)
loss = (w - 2) ** 2
loss.mean().backward()
```

## Fix safety

One fix takes the mean, and another the sum. Both are unsafe, because they give gradients of
different sizes, and only you know which is meant.
"""

_OUTPUTS = ("outputs", "tensors", "loss")


def check(evidence: Evidence) -> Iterator[Mistake]:
    extents = Extents(has_batches=not evidence.so_far(SamplesLoaded))
    for event in evidence.of(Backward):
        call = event.place.node
        hit = event.loss.find(extents.of) if event.needs_scalar else None
        if hit is None or not isinstance(call, ast.Call) or hit.value.requires_grad is False:
            continue
        # As in `if gpus > 1: loss = loss.mean()`, whose test may mean the same as the cause's.
        steps = [facts.step.name for facts in event.loss.values() if facts.step]
        if hit.conditions and ("mean" in steps or "sum" in steps):
            continue
        extent = extents.of(hit.value)
        assert extent is not None
        is_grad = last_name(call.func) == "grad"
        given = [*call.args, *(k.value for k in call.keywords if k.arg in _OUTPUTS)]
        is_method = not given and isinstance(call.func, ast.Attribute)
        loss = owner_of(event.place) if is_method else event.place.at([*given, call][0])
        cure = "pass `grad_outputs`" if is_grad else "reduce it with `.mean()` or `.sum()`"
        # A mean would silently scale a derivative.
        reductions = ["sum"] if is_grad else ["mean", "sum"]
        yield Mistake(
            event,
            f"{quoted(loss)} has more than one element, so this will raise: {cure}",
            Label(event.place, "RuntimeError here"),
            [Label(extent.place, extent.label)],
            certainty(event, hit.conditions, partly=not extent.is_sure),
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            presumes=extent.presumes,
            cures=[Append(loss, f".{name}()", f"Take the {name}") for name in reductions],
        )


RULE = Rule("non-scalar-backward", PAGE, "error", check)
