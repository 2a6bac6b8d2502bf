from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from torchleaf.analysis.core.events import OptimizerStepped
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import Facts, Step
from torchleaf.rules.base.cures import Append
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.steps import sizes_of
from torchleaf.rules.base.wording import named
from torchleaf.source.index import file_effects

PAGE = """
An optimizer steps a tensor that was made by `expand`.

## Why it matters

`expand` repeats a tensor without copying it, so the rows are all the same memory. An optimizer
writes to its tensors in place, and torch raises when several elements are one.

## Example

```python
import torch

w = torch.zeros(1, 4).expand(3, 4).requires_grad_()
optimizer = torch.optim.SGD([w], lr=0.1)
w.sum().backward()
optimizer.step()
```

## Cure

Give each row its own memory. For rows that stay equal, optimise the small tensor and expand it in
the loss.

```python
import torch

w = torch.zeros(1, 4).expand(3, 4).clone().requires_grad_()
optimizer = torch.optim.SGD([w], lr=0.1)
w.sum().backward()
optimizer.step()
```

## Fix safety

The fix copies the expanded tensor, so that each row has its own memory. It is unsafe, because the
rows then learn different values, which you may not want.
"""


def _expansion(leaf: Facts) -> Step | None:
    facts = leaf
    while facts.step and facts.step.kind in ("parameter", "detach") and facts.step.inputs:
        facts = common(facts.step.inputs[0].facts)
    # Moving or casting a module gives its parameters memory of their own.
    is_unmoved = (leaf.placed, leaf.dtype) == (facts.placed, facts.dtype)
    step = facts.step
    is_one = step and len(step.inputs) == 1 and step.name == "expand"
    return step if is_one and is_unmoved else None


def _may_repeat(step: Step) -> bool:
    """`x.expand(1, -1)` and `x.expand(*x.shape)` repeat nothing."""
    made = common(step.inputs[0].facts).step
    old = sizes_of(made) if made and made.kind == "factory" else []
    pairs = zip_longest(sizes_of(step)[::-1], old[::-1], fillvalue=1)
    return any(new not in (-1, 1) and size == 1 for new, size in pairs)


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(OptimizerStepped):
        for facts in event.tensors if event.starved is None else ():
            step = _expansion(facts) if facts.leaf and facts.requires_grad else None
            if step is None or not _may_repeat(step):
                continue
            if "data" not in file_effects(event.place.site.source).changed:
                yield Mistake(
                    event,
                    f"stepping {named(facts)} will raise, since `.expand` makes its elements "
                    "share memory: add `.clone()`",
                    Label(step.place, "this repeats without copying"),
                    [Label(event.place, "RuntimeError here")],
                    raises="RuntimeError",
                    cures=[Append(step.place, ".clone()", "Clone it")],
                )


RULE = Rule("expanded-leaf", PAGE, "warning", check)
