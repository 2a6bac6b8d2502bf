from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator

from torchleaf.analysis.core.events import Assigned, Backward, TupleAssigned
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Mark, Presumed
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.cures import Cure, Detach, DetachAfter, RetainGraph
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, named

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

Unsafe. Detaching carried state decides how far back gradients go. `retain_graph=True` is offered
only for two different backward calls, since in a loop it makes the graph grow without end. Where
one network judges a tensor twice, as in a GAN, the first call is given it detached instead.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Backward):
        founded = (one for one in event.freed if is_founded(one.presumed, Presumed.ARGUMENT))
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
            if facts.tensor in earlier.through
        ]
        if any(facts.retains is False and facts.tensor in evidence.optimised for facts in old):
            continue  # The optimizer has refused it long before.
        shared = old[0] if old else Facts()
        repeats = first.place.node is event.place.node
        yield Mistake(
            event,
            f"the graph behind {named(shared, 'this loss')} was freed by "
            f"{'the last pass' if repeats else 'an earlier backward'}, so this will raise",
            Label(event.place, "a second backward through it"),
            [
                Label(shared.step.place if shared.step else None, "this keeps its history"),
                Label(first.place, "this frees the graph"),
            ],
            certainty(event, hit.conditions),
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            cures=_detach_state(evidence, event, shared)
            if repeats
            else _share(earlier, event, shared),
            presumes=presumption(stale.presumed),
            cause=event.freed[0].step.place,
        )


def _share(first: Backward, second: Backward, shared: Facts) -> list[Cure]:
    """If one network judges the tensor twice, as in a GAN, the first loss is not meant to train
    what made it. Otherwise the two losses simply share a graph."""
    before, after = _calls_on(first, shared), _calls_on(second, shared)
    for callee, argument in before.items():
        if callee in after and after[callee] != argument:
            return [Detach(argument)]
    return [RetainGraph(first.place)]


def _calls_on(backward: Backward, shared: Facts) -> dict[str, Place]:
    """The calls on the way to a loss that are given the tensor by name, and that argument."""
    name, found = shared.tensor.name if shared.tensor else "", {}
    for facts in upstream(backward.loss.values()[0]):
        place = facts.step.place if facts.step else None
        while place is not None:
            if isinstance(call := place.node, ast.Call):
                for argument in map(place.at, call.args):
                    if argument.span.text == name:
                        found[place.at(call.func).span.text] = argument
            place = None if place.site is backward.place.site else place.site.caller
    return found


def _detach_state(evidence: Evidence, event: Backward, shared: Facts) -> list[Cure]:
    """Detaches the variable that carries a tensor from one pass to the next."""
    tuples = [
        assigned for assigned in evidence.of(TupleAssigned) if shared.tensor in assigned.tensors
    ]
    bindings: list[Assigned | TupleAssigned] = [*tuples, *evidence.bindings(shared)]
    cures: list[Cure] = []
    for binding in sorted(bindings, key=lambda binding: -binding.time):
        target, is_tuple = binding.place, isinstance(binding, TupleAssigned)
        again = [other for other in evidence.of(type(binding)) if other.place.node is target.node]
        if len(again) < 2:
            continue  # It is computed once, so it needs computing anew, not detaching.
        if target.site is event.place.site:
            cures.append(DetachAfter(event.place, target, is_tuple))
        elif isinstance(target.node, ast.Attribute):
            cures.append(DetachAfter(target, target, is_tuple))
    return cures


RULE = Rule("backward-twice", PAGE, "error", check)
