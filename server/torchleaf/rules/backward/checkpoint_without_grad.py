from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Backward, Checkpointed
from torchleaf.analysis.core.tensors import Facts, Presumed, Step, weakest
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.cures import NotReentrant
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import parameter_name

PAGE = """
Reentrant checkpointing gets no input that requires grad, so the layers inside it do not learn.

## Why it matters

With `use_reentrant=True`, which is also what leaving it out means, `checkpoint` joins the graph
only through the tensors that it is given. If these are raw data, or come from frozen layers, its
result has no graph. Later layers still learn, so the loss falls and nothing raises.

## Example

```python
import torch
from torch.utils.checkpoint import checkpoint

block, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
hidden = checkpoint(block, torch.ones(2, 4), use_reentrant=True)
head(hidden).sum().backward()
assert block.weight.grad is not None
```

## Cure

```python
import torch
from torch.utils.checkpoint import checkpoint

block, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
hidden = checkpoint(block, torch.ones(2, 4), use_reentrant=False)
head(hidden).sum().backward()
assert block.weight.grad is not None
```

## Fix safety

The fix passes `use_reentrant=False`. It is unsafe, because the layers inside the checkpoint start
to learn.
"""


def _trainable(step: Step) -> Facts | None:
    """A tensor that the checkpointed function would have given a gradient."""
    steps = [step]
    seen = {step}
    for inner in steps:
        for facts in (facts for edge in inner.inputs for facts in leaves(edge.facts)):
            if facts.requires_grad and facts.leaf and is_founded(facts.guess, Presumed.MODEL):
                return facts
            if facts.requires_grad and facts.step and facts.step not in seen:
                seen.add(facts.step)
                steps.append(facts.step)
    return None


def check(evidence: Evidence) -> Iterator[Mistake]:
    events = evidence.of(Checkpointed)
    losses = [f for event in evidence.of(Backward) if events for f in event.loss.values()]
    trained = {facts.step for loss in losses for facts in upstream(loss)}
    reported: set[Step] = set()
    for event in events:
        weight = _trainable(event.step)
        # Once the first checkpoint is mended, the next has an input that requires grad.
        is_later = event.earlier is not None and event.earlier.step in reported
        if weight is None or is_later or event.step not in trained:
            continue
        if is_founded(event.presumed, Presumed.BATCH):
            reported.add(event.step)
            yield Mistake(
                event,
                f"{parameter_name(weight, 'the checkpointed model')} gets no gradient, "
                "since no input of this reentrant checkpoint requires grad: "
                "pass `use_reentrant=False`",
                Label(event.place, "the result has no graph"),
                [Label(weight.flagged, "this is meant to learn")],
                cures=[NotReentrant(event.place)],
                presumes=presumption(weakest(event.presumed, weight.guess)),
            )


RULE = Rule("checkpoint-without-grad", PAGE, "warning", check, rank=6)
