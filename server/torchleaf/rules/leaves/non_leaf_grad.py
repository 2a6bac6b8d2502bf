from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import GradRead, GradState
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.rules.base.cures import Cure, IndexGrad, RetainGrad, RetainGradOfArgument
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.non_leaves import origin_of
from torchleaf.rules.base.operands import given_as
from torchleaf.rules.base.presuming import presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, cpu_note, owner_of, quoted

PAGE = """
`.grad` is read from a tensor that is not a leaf, so it is None.

## Why it matters

Backward fills `.grad` only for leaves: tensors that were made with `requires_grad=True`, rather
than computed. Any operation on a leaf gives a non-leaf, even `.to(device)`, `.double()` or
`.view(...)`. A move that changes nothing returns the leaf itself, so the bug often shows only on
a GPU. A read that is tested against None is not reported.

## Example

```python
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
w = torch.randn(3, requires_grad=True).to(device)
(w * w).sum().backward()
print(w.grad.norm())
```

## Cure

Make the tensor where it is wanted. For a real intermediate result, call `retain_grad()` on it.

```python
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
w = torch.randn(3, device=device, requires_grad=True)
(w * w).sum().backward()
print(w.grad.norm())
```

## Fix safety

These fixes are safe: setting `requires_grad` last, calling `retain_grad()`, and reading `x.grad[k]`
in place of `x[k].grad`. Moving `device=` or `dtype=` into the call that makes the tensor is safe
too, except for a random tensor, which then gets other values.

Where data is scaled after it gets `requires_grad`, as in `x = (x - 0.5) / 0.25`, you may want the
gradient before or after the scaling. There is a fix for each, and neither is safe. `retain_grad()`
is not offered for a loss, whose own gradient is always 1.
"""


def _has_none(state: GradState) -> bool:
    return state.facts.leaf is False and state.facts.retains is False and state.grad.is_none


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(GradRead):
        use = event.use
        if use.tested or use.caught or "Warning" in event.handled:
            continue
        if (hit := event.state.find(_has_none)) is None:
            continue
        facts = hit.value.facts
        origin, read = origin_of(evidence, facts, event.place), Label(event.place, "None here")
        is_loss = facts.tensor in _roots(event)
        at, other = (origin.made, read) if origin.is_lost_leaf else (read, origin.made)
        yield Mistake(
            event,
            f"{quoted(owner_of(event.place))} is not a leaf tensor, "
            f"so {quoted(event.place)} will be None",
            at,
            [*origin.related, other],
            certainty(event, hit.conditions, facts.gpu_only or not use.always)
            if use.raised
            else "warning",
            notes=condition_note(hit.conditions) + cpu_note(facts),
            cures=origin.cures
            + ([] if is_loss else _inspections(evidence, event, facts, origin.is_nameless)),
            advice="the gradient of a loss is always 1: read `.grad` of the tensors that it trains"
            if is_loss and not origin.is_lost_leaf
            else "",
            presumes=presumption(facts.presumed),
            cause=origin.made.place,
        )


def _roots(event: GradRead) -> set[Tensor | None]:
    return {facts.tensor for facts in event.backward.loss.values()} if event.backward else set()


def _inspections(evidence: Evidence, event: GradRead, facts: Facts, is_lost: bool) -> list[Cure]:
    """Cures for a gradient that is only looked at. They do not make a tensor trainable."""
    owner = owner_of(event.place)
    if isinstance(owner.node, ast.Subscript) and facts.step and facts.step.place == owner:
        return [IndexGrad(event.place)]
    if is_lost:
        return []
    if not (bindings := evidence.bindings(facts)):
        is_argument = facts.tensor in given_as(owner.site, getattr(owner.node, "id", ""))
        return [RetainGradOfArgument(owner)] if is_argument else []
    place = bindings[0].place
    runs = evidence.whole.runs[place.node]
    always = all(option.requires_grad for event in runs for option in event.tensor.values())
    # A function may also be called under `no_grad`.
    return [RetainGrad(place, is_guarded=place.site.function is not None or not always)]


RULE = Rule("non-leaf-grad", PAGE, "error", check, rank=1)
