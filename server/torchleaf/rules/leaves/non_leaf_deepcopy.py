from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import DeepCopied
from torchleaf.analysis.core.tensors import Facts
from torchleaf.rules.base.cures import Detach
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.non_leaves import origin_of
from torchleaf.rules.base.presuming import presumption_to_raise
from torchleaf.rules.base.rule import Evidence, Rule, certainty, rests_on_caller
from torchleaf.rules.base.wording import condition_note, cpu_note, named, quoted

PAGE = """
A tensor that is not a leaf, or an object that holds one, is deep-copied.

## Why it matters

`copy.deepcopy` cannot copy an autograd graph, and raises. A module that keeps an activation or a
loss in an attribute can no longer be copied once it has run.

## Example

```python
import copy
import torch

output = torch.nn.Linear(3, 1)(torch.ones(3))
best = copy.deepcopy(output)
```

## Cure

```python
import copy
import torch

output = torch.nn.Linear(3, 1)(torch.ones(3))
best = copy.deepcopy(output.detach())
```

## Fix safety

The fix detaches the tensor that is copied, which is safe. A tensor inside an object is detached
where it is made. That is unsafe, and is offered only if no backward pass is seen to go through it.
"""


def _held_as(evidence: Evidence, facts: Facts) -> str:
    """The attribute that holds a tensor says more than the local name that it first had."""
    places = [binding.place for binding in evidence.bindings(facts)]
    held = [quoted(place) for place in places if isinstance(place.node, ast.Attribute)]
    return held[0] if held else named(facts, "a tensor")


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(DeepCopied):
        hits = (tensor.find(lambda facts: facts.shown.leaf is False) for tensor in event.tensors)
        hit = next((hit for hit in hits if hit and not rests_on_caller(event, hit.value)), None)
        if hit is None:
            continue
        facts, origin, node = hit.value, origin_of(evidence, hit.value), event.place.node
        cures = origin.cures if origin.is_lost_leaf else []
        if event.is_tensor and isinstance(node, ast.Call) and node.args:
            cures = [Detach(event.place.at(node.args[0]), safe=True, is_copied=True)]
        elif not cures and origin.made.place and facts.tensor not in evidence.whole.in_a_loss:
            cures = [Detach(origin.made.place)]
        subject = named(facts) if event.is_tensor else _held_as(evidence, facts) + " in this"
        yield Mistake(
            event,
            f"{subject} is not a leaf, so `deepcopy` will raise",
            Label(event.place, "a graph cannot be copied"),
            [origin.made],
            certainty(event, hit.conditions, facts.gpu_only),
            raises="RuntimeError",
            notes=condition_note(hit.conditions) + cpu_note(facts),
            cures=cures,
            advice="" if cures else "store it detached, or delete it before the copy",
            presumes=presumption_to_raise(facts.presumed),
            cause=origin.made.place,
        )


RULE = Rule("non-leaf-deepcopy", PAGE, "error", check)
