from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import OptimizerBuilt
from torchleaf.analysis.core.tensors import Presumed
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.non_leaves import origin_of
from torchleaf.rules.base.operands import name_at
from torchleaf.rules.base.presuming import is_non_leaf, presumption_to_raise
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, cpu_note, quoted

PAGE = """
An optimizer is given a tensor that is not a leaf.

## Why it matters

An optimizer updates leaves. Given anything else it raises "can't optimize a non-leaf Tensor".
When the cause is a move, it raises only on a machine with a GPU.

## Example

```python
import torch

w = torch.zeros(3, requires_grad=True).cuda()
optimizer = torch.optim.SGD([w], lr=0.1)
```

## Cure

```python
import torch

w = torch.zeros(3, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
```

## Fix safety

The fixes are those of `non-leaf-grad`. A tensor that is really computed from others gets no fix,
because it is those others that the optimizer should hold.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(OptimizerBuilt):
        for tensor in event.tensors:
            hit = tensor.find(
                lambda facts: is_non_leaf(facts, Presumed.BATCH) and facts.retains is False
            )
            if hit is None:
                continue
            facts = hit.value
            origin, given = origin_of(evidence, facts), Label(event.place, "ValueError here")
            at, other = (origin.made, given) if origin.is_lost_leaf else (given, origin.made)
            made = quoted(origin.made.place) if origin.made.place else "a tensor in this"
            yield Mistake(
                event,
                f"{name_at(evidence, event, facts, made)} is not a leaf tensor, "
                "so the optimizer will refuse it",
                at,
                [*origin.related, other],
                certainty(event, hit.conditions, facts.gpu_only),
                raises="ValueError",
                notes=condition_note(hit.conditions) + cpu_note(facts),
                cures=origin.cures,
                advice="" if origin.cures else "optimise the leaves that it is computed from",
                presumes=presumption_to_raise(facts.presumed),
                cause=origin.made.place,
            )


RULE = Rule("non-leaf-optimizer", PAGE, "error", check, rank=2)
