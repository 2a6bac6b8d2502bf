from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.tensors import Facts, Mark, Presumed, Step
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.chains import chain_to
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.sharing import for_loop, for_two, holder_of
from torchleaf.rules.base.wording import condition_note, named, owner_of, quoted

PAGE = """
Backward runs again through a graph that was freed.

## Why it matters

Backward frees what the graph saved, and a second one raises "Trying to backward through the graph
a second time". Usually a tensor from one step is carried into the next with its history: a hidden
state, a generator's output, or something computed once before the loop.

## Example

```python
import torch

cell = torch.nn.GRUCell(3, 3)
state = torch.zeros(1, 3)
for _ in range(2):
    state = cell(torch.ones(1, 3), state)
    state.sum().backward()
```

## Cure

```python
import torch

cell = torch.nn.GRUCell(3, 3)
state = torch.zeros(1, 3)
for _ in range(2):
    state = cell(torch.ones(1, 3), state)
    state.sum().backward()
    state = state.detach()
```

## Fix safety

Each fix decides how far back gradients go, so all are unsafe. Which one is offered depends on what
the shared tensor is.

| The tensor | The fix |
|---|---|
| State that one step hands to the next | Detach it between steps |
| A target that is computed once | Detach it where it is made |
| A value that is computed once from what the loop trains | Compute it on every pass |
| A generator's output that a critic judges | Give it to the critic detached |
| A result that is only differentiated again, as for each class | Pass `retain_graph=True` |
"""


def _is_lost_leaf(facts: Facts) -> bool:
    return facts.retains is False and chain_to(facts) is not None


def _of_lost_leaves(evidence: Evidence, event: Backward) -> set[Step | None]:
    """The steps behind tensors that are meant to be leaves, which other rules report."""
    lost = [
        facts
        for facts in upstream(event.loss.values()[0])
        if facts.leaf is False and facts.tensor in event.through
        if (facts.retains is False and facts.tensor in evidence.optimised)
        or (facts.tensor in evidence.grad_read and _is_lost_leaf(facts))
    ]
    return {facts.step for facts in upstream(*lost)} - {None}


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in (one for one in evidence.of(Backward) if one.freed):
        excused = _of_lost_leaves(evidence, event)
        freed = [one for one in event.freed if one.step not in excused]
        founded = (one for one in freed if is_founded(one.presumed, Presumed.ARGUMENT))
        hits = ((one, one.mark.find(lambda mark: isinstance(mark, Mark))) for one in founded)
        stale, hit = next((pair for pair in hits if pair[1]), (None, None))
        if event.is_presumed or not (stale and hit and isinstance(first := hit.value, Mark)):
            continue
        backwards = evidence.so_far(Backward)
        at = bisect_left(backwards, first.time, key=lambda backward: backward.time)
        earlier = backwards[min(at, len(backwards) - 1)]
        old = [
            facts
            for facts in upstream(event.loss.values()[0])
            if facts.leaf is False and facts.tensor in event.through
            if facts.tensor in earlier.through and facts.step not in excused
        ]
        # A layer with several results, such as a GRU, may hand on one that no loss has read.
        kin = (facts for facts in upstream(event.loss.values()[0]) if facts.step is stale.step)
        shared = old[0] if old else next(kin, Facts())
        repeats = first.place.node is event.place.node
        holder = holder_of(evidence, event, shared)
        cures, advice = (
            for_loop(evidence, event, shared, holder)
            if repeats
            else for_two(earlier, event, shared)
        )
        name = quoted(holder.place) if holder else named(shared, quoted(owner_of(event.place)))
        yield Mistake(
            event,
            f"the graph behind {name} was freed by "
            f"{'the last pass' if repeats else 'an earlier backward'}, so this will raise",
            Label(event.place, "a second backward through it"),
            [
                Label(shared.step.place if shared.step else None, "this keeps its history"),
                Label(first.place, "this frees the graph"),
            ],
            certainty(event, hit.conditions),
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            cures=cures,
            advice=advice,
            presumes=presumption(stale.presumed),
            cause=freed[0].step.place,
        )


RULE = Rule("backward-twice", PAGE, "error", check)
