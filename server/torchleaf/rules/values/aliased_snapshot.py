from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import (
    Assigned,
    Compared,
    Event,
    OptimizerBuilt,
    OptimizerStepped,
    WeightsShared,
)
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.presume.names import BEST
from torchleaf.rules.base.cures import Append, Cure, DeepCopy
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.keeping import Kept, kept_as
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import owner_of, parameter_name, quoted
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects
from torchleaf.source.syntax import are_alike, last_name

PAGE = """
A "best", "target" or earlier copy shares its tensors with the model that goes on training.

## Why it matters

`best = model`, `model.state_dict()`, `w.data` and `w.detach()` copy nothing. An optimizer changes
the weights in place, so the copy changes with them. The best weights turn out to be the last ones,
a target network is the network itself, and the distance from the old weights is always zero.

A `state_dict()` that is saved or loaded at once is not reported, nor is an alias that is used to
read or change the current weights.

## Example

```python
import torch

model = torch.nn.Linear(3, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = model.weight.detach()
model(torch.ones(3)).sum().backward()
optimizer.step()
assert not torch.equal(before, model.weight)
```

## Cure

Use `.clone()` for a tensor, and `copy.deepcopy` for a model or its `state_dict()`.

```python
import torch

model = torch.nn.Linear(3, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = model.weight.detach().clone()
model(torch.ones(3)).sum().backward()
optimizer.step()
assert not torch.equal(before, model.weight)
```

## Fix safety

The fix adds `.clone()` or `copy.deepcopy`. It is unsafe, because the copy stops following the model
and takes memory of its own.
"""


def _mistake(event: Event, value: Place, harm: str, use: Label, presumes: str = "") -> Mistake:
    name = last_name(getattr(value.node, "func", value.node))
    cure: Cure = DeepCopy(value)
    if not isinstance(event, WeightsShared) and name != "state_dict":
        suffix = ".clone()" if name in ("data", "detach") else ".detach().clone()"
        cure = Append(value, suffix, "Clone it")
    how = "`copy.deepcopy`" if isinstance(cure, DeepCopy) else "`.clone()`"
    return Mistake(
        event,
        f"{harm}, since {quoted(value)} shares the tensors that are trained: use {how}",
        Label(value, "this is no copy"),
        [use],
        cures=[cure],
        presumes=presumes,
    )


def _is_part(facts: Facts, event: WeightsShared) -> bool:
    module = event.module.unbound if isinstance(event.module, Instance) else event.module
    tensor = facts.tensor
    is_own = tensor is not None and (tensor.model is module or tensor in event.tensors)
    return is_own and facts.requires_grad is not False


def _best(event: Event, kept: Kept, born: int, steps: list[OptimizerStepped]) -> Mistake | None:
    """It is taken when a score improves, and used later, while the loop goes on training."""
    use = kept.use_of_best()
    if use is None:
        return None
    loops = {turn.loop for turn in event.turns if born < turn.started}
    is_trained = any(turn.loop in loops for step in steps for turn in step.turns)
    # A model that is new in each pass of a search is not trained again.
    is_outside = event.entered and not event.turns and isinstance(kept.target, ast.Attribute)
    may_be_trained = (loops or is_outside) and BEST.search(last_name(kept.target))
    if not is_trained and not (may_be_trained and isinstance(event, WeightsShared)):
        return None
    harm = f"{quoted(kept.value.at(kept.target))} will hold the last values and not the best"
    presumes = "" if is_trained else "the model goes on training"
    return _mistake(event, kept.value, harm, Label(use, "used here"), presumes)


def _of_modules(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(WeightsShared):
        if (kept := kept_as(event.place)) is None:
            continue
        name, is_state = quoted(event.place.at(kept.target)), isinstance(event.place.node, ast.Call)
        steps = [
            step
            for step in evidence.of(OptimizerStepped)
            if any(_is_part(facts, event) for facts in step.tensors)
        ]
        if mistake := _best(event, kept, event.module.born, steps):
            yield mistake
        elif is_state:
            model, later = owner_of(event.place).node, [s for s in steps if s.time > event.time]
            for load in kept.loads() if later else ():
                is_same = are_alike(owner_of(load).node, model)
                if is_same and any(kept.runs_before(step.place, load) for step in later):
                    harm = f"loading {name} restores nothing"
                    yield _mistake(event, event.place, harm, Label(load, "this changes nothing"))
        elif kept.is_a_second_model() and (built := _optimizer_of(evidence, event)):
            # A constructor's attributes are trained by methods that may run in another entry.
            is_held = isinstance(kept.target, ast.Attribute) and not steps
            if not is_held and all(step.time < event.time for step in steps):
                continue
            harm = f"{name} will change with every step"
            yield _mistake(event, event.place, harm, Label(built.place, "this trains both"))


def _optimizer_of(evidence: Evidence, event: WeightsShared) -> OptimizerBuilt | None:
    for built in evidence.so_far(OptimizerBuilt):
        if any(_is_part(facts, event) for tensor in built.tensors for facts in tensor.values()):
            return built
    return None


def _origin(facts: Facts) -> tuple[Facts, Facts | None]:
    """The tensor whose memory this one shares, and the first alias that was made of it."""
    alias = None
    while facts.step and facts.step.name in ("data", "detach") and len(facts.step.inputs) == 1:
        alias, facts = facts, common(facts.step.inputs[0].facts)
    return facts, alias


def _of_tensors(evidence: Evidence) -> Iterator[Mistake]:
    steps: dict[Tensor | None, list[OptimizerStepped]] = {}
    for step in evidence.of(OptimizerStepped):
        for facts in step.tensors:
            if facts.tensor and facts.requires_grad and step.starved is None:
                steps.setdefault(facts.tensor, []).append(step)
    for binding in evidence.of(Assigned) if steps else ():
        weight = _origin(common(binding.tensor.tree))[0].tensor
        if weight in steps and weight and binding.value and not _replaces_data(binding):
            kept = kept_as(binding.place.at(binding.value))
            if kept and (mistake := _best(binding, kept, weight.born, steps[weight])):
                yield mistake
    for event in evidence.of(Compared) if steps else ():
        pair = [_origin(common(tree)) for tree in event.operands]
        if len(pair) != 2 or (weight := pair[0][0].tensor) not in steps or _replaces_data(event):
            continue
        (first, _), (second, _) = pair
        if second.tensor is not weight or (first.device, first.dtype) != (
            second.device,
            second.dtype,
        ):
            continue
        taken = [(alias.step.time, alias.step.place) for _, alias in pair if alias and alias.step]
        for time, value in sorted(taken + _other_names(evidence, event, first), key=lambda t: t[0]):
            if any(time <= step.time <= event.time for step in steps[weight]):
                harm = f"{parameter_name(first, 'a parameter')} is compared with itself"
                yield _mistake(event, value, harm, Label(event.place, "the two never differ"))
                break


def _replaces_data(event: Event) -> bool:
    """After `w.data = ...`, an alias keeps the old values."""
    return "data" in file_effects(event.place.site.source).changed


def _other_names(evidence: Evidence, event: Compared, weight: Facts) -> list[tuple[int, Place]]:
    """The compared variables that were bound to a layer's parameter itself."""
    names = effects_of(event.place.node).variables
    latest = {
        binding.place.node.id: binding
        for binding in evidence.bindings(weight)
        if isinstance(binding.place.node, ast.Name) and binding.time <= event.time
        if binding.place.site is event.place.site and weight.tensor and weight.tensor.layer
    }
    return [
        (binding.time, binding.place.at(binding.value))
        for name, binding in latest.items()
        if name in names and len(names.keys() - {"torch", "F"}) > 1 and binding.value
    ]


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from _of_modules(evidence)
    yield from _of_tensors(evidence)


RULE = Rule("aliased-snapshot", PAGE, "warning", check)
