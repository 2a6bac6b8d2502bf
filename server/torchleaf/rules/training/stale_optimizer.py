from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile

from torchleaf.analysis.core.events import (
    Assigned,
    Backward,
    GradRead,
    OptimizerStepped,
)
from torchleaf.analysis.core.tensors import Facts, Step, Tensor
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.training.graphs import upstream
from torchleaf.analysis.training.naming import model_of
from torchleaf.rules.base.chains import chain_to
from torchleaf.rules.base.cures import Cure, MakeLeaf, MoveIntoLoop, UpdateInPlace
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.stepping import (
    made_at,
    optimizer_at,
    training_turn,
)
from torchleaf.rules.base.wording import (
    code,
    condition_note,
    named,
    quoted,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import last_name

PAGE = """
An optimizer steps a tensor that the loss no longer reads.

## Why it matters

An optimizer holds tensors, and not names. If a name is moved, rebound or replaced afterwards, or
the model is built again, the optimizer goes on updating the old tensor. The same goes for a value
that is computed from the tensor once, before the loop. The loss never changes, and nothing raises.
A view shares its tensor's memory, and so is never stale.

## Example

```python
import torch

z = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.SGD([z], lr=0.1)
z = z.to("cuda")
for _ in range(5):
    optimizer.zero_grad()
    loss = (z - 1).pow(2).sum()
    loss.backward()
    optimizer.step()
assert loss.item() < 4
```

## Cure

```python
import torch

z = torch.zeros(4, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([z], lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    loss = (z - 1).pow(2).sum()
    loss.backward()
    optimizer.step()
assert loss.item() < 4
```

## Fix safety

If the tensor is moved later, the fix makes it on that device from the start. If a value is computed
from it only once, the fix computes that inside the loop. If its name gets a new tensor of the same
shape, the fix updates the old one in place. All are unsafe, because the tensor starts to learn. A
model that is built again gets no fix, since only you know which of the two is meant.
"""

_POINTWISE = frozenset(
    "detach clone requires_grad_ Parameter Variable clamp clip clamp_min clamp_max sign abs "
    "add sub mul div zeros_like ones_like randn_like rand_like".split()
)


def check(evidence: Evidence) -> Iterator[Mistake]:
    for step in evidence.of(OptimizerStepped):
        backward = step.backward
        if backward is not None and backward.time and isinstance(step.optimizer, Instance):
            yield from _computed_once(evidence, step, backward)
            yield from _rebound(evidence, step, backward)
            yield from _rebuilt(evidence, step, backward)


def _computed_once(
    evidence: Evidence, step: OptimizerStepped, backward: Backward
) -> Iterator[Mistake]:
    turn = training_turn(evidence, step)
    passes = evidence.reached_in(Backward, turn.loop) if turn else []
    first = next((event for event in passes if event.place.node is backward.place.node), None)
    if turn is None or backward is not first or any(event.freed for event in passes):
        return  # A graph that was freed is `backward-twice`'s to report.
    for facts in step.tensors:
        if facts.tensor is None or not facts.leaf:
            continue
        pending: list[Step | Tensor] = [facts.tensor]
        for source in pending:
            for user in dict.fromkeys(backward.users.get(source, ())):
                if user.time > turn.started or user.presumed or user in pending:
                    continue
                if any(user.time in times for times in backward.early):
                    continue
                if user.kind == "view":
                    pending.append(user)
                elif mistake := _stale_value(evidence, step, facts, user):
                    yield mistake


def _stale_value(
    evidence: Evidence, step: OptimizerStepped, leaf: Facts, made: Step
) -> Mistake | None:
    hit, conditions, name = None, {}, named(leaf, "the tensor")
    if made.kind in ("move", "cast"):
        # It may have returned the tensor itself.
        bound = (event.tensor for event in evidence.so_far(Assigned))
        hit = next(
            filter(None, (one.find(lambda f: f.step is made and f.leaf is False) for one in bound)),
            None,
        )
        if hit is None:
            return None
        conditions = hit.conditions
    what, advice = "a value that is computed once from", "compute it inside the loop"
    loops = [turn.loop for turn in step.turns if turn.loop.site is made.place.site]
    cures: list[Cure] = [MoveIntoLoop(made.place, loop) for loop in loops[-1:]]
    if made.kind in ("move", "cast"):
        what, advice = "a copy of", "move the tensor before the optimizer is given it"
        cures = [MakeLeaf(chain.end, chain)] if hit and (chain := chain_to(hit.value)) else []
    return Mistake(
        step,
        f"the loss reads {what} {name}, which {quoted(optimizer_at(step))} never updates",
        Label(made.place, "this runs once, before the loop"),
        [Label(step.place, f"this updates only the original {name}")],
        notes=condition_note(conditions),
        cures=cures,
        advice=advice,
    )


def _rebound(evidence: Evidence, step: OptimizerStepped, backward: Backward) -> Iterator[Mistake]:
    training, since = evidence.training, made_at(evidence, step.optimizer)
    held = {facts.tensor for facts in step.tensors}
    used: set[Tensor | None] | None = None
    names = {tensor.name.rpartition(".")[2] for tensor in held if tensor and tensor.name}
    latest = (evidence.assignments(name, backward.time) for name in sorted(names))
    later = (one for some in latest for one in takewhile(lambda one: one.time > since, some))
    for event in sorted(later, key=lambda event: event.time):
        if event.previous is None or event.time == backward.time:
            continue
        old, new = event.previous.values(), event.tensor.values()
        if len(old) != 1 or len(new) != 1 or (tensor := old[0].tensor) is None:
            continue
        if tensor not in held or new[0].tensor in held or not new[0].leaf or not tensor.name:
            continue
        if last_name(event.place.node) != tensor.name.rpartition(".")[2]:
            continue  # Such as a loop's variable, which only passes over the tensor.
        used = used or {facts.tensor for facts in upstream(*backward.loss.values())}
        if new[0].tensor in used and training.reach(tensor, [backward]).answer is False:
            name, optimizer = quoted(event.place), quoted(optimizer_at(step))
            cut = new[0].cut
            yield Mistake(
                step,
                f"{name} now names a new tensor, so {optimizer} goes on stepping the old one",
                Label(event.place, "the optimizer does not hold this tensor"),
                [Label(step.place, "this no longer changes what the loss reads")],
                cures=[UpdateInPlace(event.place, recording=True)] if _keeps_shape(event) else [],
                advice="change the tensor in place, under `torch.no_grad()`",
                cause=cut.step.place if cut else step.place,
            )


def _keeps_shape(event: Assigned) -> bool:
    """A tensor that is pruned or extended needs a new place in the optimizer instead."""
    if event.value is None or last_name(event.place.node) not in effects_of(event.value).words:
        return False
    effects = effects_of(event.value)
    return effects.calls <= _POINTWISE and ast.Subscript not in effects.kinds


def _rebuilt(evidence: Evidence, step: OptimizerStepped, backward: Backward) -> Iterator[Mistake]:
    """The loss comes from another model of the same class as the optimizer's."""
    training = evidence.training
    held = [facts.tensor for facts in step.tensors if facts.tensor]
    models = set(map(model_of, held))
    if len(models) != 1 or (old := models.pop()) is None or training.has_open_optimizer:
        return
    if any(tensor in backward.through for tensor in held):
        return
    if any(backward.time <= read.time < step.time for read in evidence.of(GradRead)):
        return  # The gradients may be handed over to the other model.
    others = [facts.tensor for facts in backward.leaves if facts.tensor and facts.parameter]
    new = next((model for model in map(model_of, others) if model and model.cls is old.cls), None)
    if new is None or any(tensor in training.holdings for tensor in others):
        return
    reaches = {training.reach(tensor, [backward])[::2] for tensor in held}
    is_later = new.copied or others[0].time > made_at(evidence, step.optimizer)
    if is_later and reaches == {(False, None)}:
        made = others[0].place if new.copied else new.place
        yield Mistake(
            step,
            f"{quoted(optimizer_at(step))} holds the parameters of another "
            f"{code(old.cls.name.rpartition('.')[2])} than the loss uses, so nothing learns",
            Label(made, "the loss uses this model"),
            [
                Label(old.place, "the optimizer has this one"),
                Label(step.place, "this changes nothing"),
            ],
            advice="build the optimizer after the model that is trained",
            cause=step.place,
        )


RULE = Rule("stale-optimizer", PAGE, "warning", check, rank=2)
