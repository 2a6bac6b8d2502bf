from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import GradState, Unscaled
from torchleaf.analysis.core.tensors import Facts, Presumed
from torchleaf.rules.base.cures import AsFloat32, Cure
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import condition_note, parameter_name
from torchleaf.source.index import file_effects

PAGE = """
`GradScaler` steps an optimizer that trains float16 parameters.

## Why it matters

Mixed precision keeps the weights in float32, and `autocast` computes in float16. Unscaling a
float16 gradient would lose its small values again, so the scaler raises "Attempting to unscale FP16
gradients". On a machine without a GPU the scaler turns itself off, which hides the mistake.

Frozen float16 weights and bfloat16 weights are not reported.

## Example

```python
import torch

model = torch.nn.Linear(4, 1).cuda().half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler()
with torch.autocast("cuda"):
    loss = model(torch.ones(2, 4).cuda().half()).mean()
scaler.scale(loss).backward()
scaler.step(optimizer)
```

## Cure

Keep what is trained in float32.

```python
import torch

model = torch.nn.Linear(4, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler()
with torch.autocast("cuda"):
    loss = model(torch.ones(2, 4).cuda()).mean()
scaler.scale(loss).backward()
scaler.step(optimizer)
```

## Fix safety

A layer that is built with `dtype=torch.float16` is built in float32 instead, which is unsafe
because its dtype changes. A whole model in float16 gets no fix, since you may either go back to
float32 or drop the scaler.
"""


def _is_half(state: GradState) -> bool:
    facts = state.facts
    is_trained = facts.requires_grad and is_founded(facts.guess, Presumed.MODEL)
    return bool(facts.dtype == "float16" and is_trained and not state.grad.is_none)


def _in_float32(facts: Facts) -> list[Cure]:
    layer = facts.tensor.layer if facts.tensor else None
    return [AsFloat32(layer.place)] if layer else []


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Unscaled):
        hit = next(filter(None, (tensor.find(_is_half) for tensor in event.tensors)), None)
        # A fused optimizer unscales by itself, and takes float16.
        keywords = getattr(event.optimizer.place.node, "keywords", ())
        if hit is None or any(keyword.arg in ("fused", None) for keyword in keywords):
            continue
        facts = hit.value.facts
        # `p.data = p.data.float()` is how the trained part of a float16 model is cast back.
        if facts.guess and "data" in file_effects(event.place.site.source).changed:
            continue
        yield Mistake(
            event,
            f"this will raise on a GPU, since {parameter_name(facts, 'the model')} is float16 "
            "and a scaler cannot unscale its gradient: "
            "keep it in float32, and leave casts to `autocast`",
            Label(event.place, "ValueError here"),
            [Label(facts.flagged, "this is trained in float16")],
            raises="ValueError",
            notes=condition_note(hit.conditions),
            cures=_in_float32(facts),
            presumes=presumption(facts.guess),
        )


RULE = Rule("half-precision-scaler", PAGE, "warning", check)
