from __future__ import annotations

import re
from collections.abc import Iterator

from torchleaf.analysis.core.events import (
    Backward,
    OptimizerStepped,
)
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.updates import Cleared
from torchleaf.analysis.core.values import Instance, Unknown
from torchleaf.analysis.presume import names
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.notes import notes
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.stepping import (
    lacks_brackets,
    may_do,
    reads_gradients,
    unseen_calls,
)
from torchleaf.rules.base.wording import (
    code,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.syntax import last_name

PAGE = """
Backward runs in a loop, and the optimizer that holds the parameters never steps.

## Why it matters

The gradients are computed and thrown away, so the loss never changes and nothing raises. Stepping
a scheduler or another optimizer does not update these parameters. A loop that reads the gradients
itself is left alone.

## Example

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(50):
    optimizer.zero_grad()
    loss = (w - 1).pow(2).sum()
    loss.backward()
assert abs(w.item() - 1) < 0.001
```

## Cure

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(50):
    optimizer.zero_grad()
    loss = (w - 1).pow(2).sum()
    loss.backward()
    optimizer.step()
assert abs(w.item() - 1) < 0.001
```

## Fix safety

The fix adds the brackets to `optimizer.step`. It is unsafe, because the model starts to learn. A
missing call gets no fix, since only you know on which passes the optimizer should step.
"""

_STEPS = re.compile(r"(?i)^(?!.*(sched|lr_))\w+_step|^step_|apply_grad|optimi[sz]e")


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from lacks_brackets(evidence, "step")
    for backward in {event.place: event for event in evidence.of(Backward) if event.fills}.values():
        loop = backward.turns[0].loop if backward.turns else None
        # A hook may be what reads the gradients, as in estimating curvature.
        is_hooked = any("backward_hook" in word for word in file_effects(evidence.source).words)
        if (loop or backward.entered) and not is_hooked and not reads_gradients(evidence, loop):
            for optimizer, place in _optimizers(evidence, backward, loop).items():
                if _never_steps(evidence, optimizer, loop):
                    yield _mistake(backward, optimizer, place)


def _optimizers(
    evidence: Evidence, backward: Backward, loop: Place | None
) -> dict[Instance | Unknown, Place]:
    """Those that this backward is meant for, each with the place that shows it."""
    found: dict[Instance | Unknown, Place] = {}
    function = backward.place.site.function
    # Without a loop the caller may step, unless something else steps in its place.
    if loop or (function and "step" in effects_of(function).calls):
        for event in evidence.reached_in(Cleared, loop):
            owner = event.owner
            is_known = isinstance(owner, Instance) and not owner.is_module
            is_optimizer = is_known or names.OPTIMIZER.search(names.receiver(event.place.node))
            if isinstance(owner, Instance | Unknown) and is_optimizer:
                found[owner] = event.place
    for tensor in backward.surely if loop else ():
        for holding in evidence.training.holdings.get(tensor, {}).values():
            optimizer = holding.built.optimizer
            # A caller could get at an attribute or a global, and step it later.
            if "." not in optimizer.name and holding.built.time > backward.entered:
                found.setdefault(optimizer, holding.built.place)
    return found


def _never_steps(evidence: Evidence, optimizer: Instance | Unknown, loop: Place | None) -> bool:
    steps = evidence.of(OptimizerStepped, unreached_too=True)
    if isinstance(optimizer, Instance) and optimizer.cls.node is not None:
        return False  # Its own `step` leaves no event.
    # An optimizer that is not known may be any other.
    is_known = isinstance(optimizer, Instance)
    if any(
        step.optimizer is optimizer or not is_known or isinstance(step.optimizer, Unknown)
        for step in steps
    ):
        return False
    name = optimizer.name.rpartition(".")[2]
    sources = {evidence.source, *([loop.site.source] if loop else [])}
    uses = (use for source in sources for use in index_of(source).attributes("step"))
    if name in {last_name(use.value) for use in uses}:
        return False
    return not any(may_do(call, "step", _STEPS, optimizer) for call in unseen_calls(evidence, None))


def _mistake(backward: Backward, optimizer: Instance | Unknown, place: Place) -> Mistake:
    name, is_known = code(optimizer.name or "optimizer"), isinstance(optimizer, Instance)
    uses = index_of(backward.place.site.source).attributes("step")
    others = [Label(backward.place.at(use), "this steps something else") for use in uses[:2]]
    return Mistake(
        backward,
        f"{name} never steps, so these gradients change nothing",
        Label(backward.place, "nothing uses the gradients"),
        [
            Label(place, "the optimizer"),
            *others,
        ],
        unless=notes("stepped", [optimizer]) if isinstance(optimizer, Instance) else [],
        presumes="" if is_known else "no caller steps it",
        advice=f"call `step()` on {name} after the backward pass",
        cause=place,
    )


RULE = Rule("missing-step", PAGE, "warning", check)
