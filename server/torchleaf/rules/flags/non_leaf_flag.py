from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import FlagSet
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.cures import Respell
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.non_leaves import origin_of
from torchleaf.rules.base.presuming import presumption_to_raise
from torchleaf.rules.base.rule import Evidence, Rule, certainty, rests_on_caller
from torchleaf.rules.base.wording import condition_note, cpu_note, owner_of, quoted

PAGE = """
`requires_grad` is assigned on a tensor that is not a leaf.

## Why it matters

torch raises "you can only change requires_grad flags of leaf variables", even if the value stays
the same. A computed tensor already requires grad; to start anew from its values, detach it.

## Example

```python
import torch

x = torch.ones(3, requires_grad=True)
y = x * 2
y.requires_grad = True
```

## Cure

```python
import torch

x = torch.ones(3, requires_grad=True)
y = (x * 2).detach()
y.requires_grad = True
```

## Fix safety

One fix calls `requires_grad_()` instead, which leaves a non-leaf alone and is safe. The other
detaches the tensor, which cuts the graph and is unsafe. In a loop that builds on its last pass only
the second is offered, because the graph would otherwise go on growing.
"""


def _may_be_stale(facts: Facts) -> bool:
    """After a write to its base, a view passes for a leaf here until something looks at it."""
    step, tensor = facts.step, facts.tensor
    if step is None or tensor is None or tensor.base is None or step.kind != "in-place":
        return False
    return not any(common(edge.facts).tensor is tensor for edge in step.inputs)


def _grows(event: FlagSet, facts: Facts) -> bool:
    """Whether it is computed from what this very line flagged on an earlier pass."""
    return any(one.flagged == event.place for one in upstream(facts, limit=200)[1:])


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(FlagSet):
        if event.how != "attribute" and event.value is not False:
            continue
        hit = event.tensor.find(lambda facts: facts.shown.leaf is False)
        if hit is None or rests_on_caller(event, hit.value) or _may_be_stale(hit.value):
            continue
        facts, origin = hit.value, origin_of(evidence, hit.value)
        as_method = (
            [Respell(event.place, "requires_grad", as_method=True, safe=True)]
            if event.value and not _grows(event, facts)
            else []
        )
        yield Mistake(
            event,
            f"{quoted(owner_of(event.place))} is not a leaf tensor, "
            "so setting its `requires_grad` will raise",
            Label(event.place, "only a leaf's flag can be set"),
            [origin.made, *origin.related],
            certainty(event, hit.conditions, facts.gpu_only),
            raises="RuntimeError",
            notes=condition_note(hit.conditions) + cpu_note(facts),
            cures=origin.cures + as_method if origin.is_lost_leaf else as_method + origin.cures,
            presumes=presumption_to_raise(facts.presumed),
            cause=origin.made.place,
        )


RULE = Rule("non-leaf-flag", PAGE, "error", check, rank=3)
