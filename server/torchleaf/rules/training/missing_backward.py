from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchleaf.analysis.core.events import (
    Backward,
    Event,
    OptimizerStepped,
)
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.updates import Cleared, GradTouched, NoLoss
from torchleaf.analysis.core.values import NONE, Bound, Function, Instance
from torchleaf.rules.base.cures import AddLine, Cure
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import outwards
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.stepping import (
    lacks_brackets,
    made_at,
    may_do,
    optimizer_at,
    unseen_calls,
)
from torchleaf.rules.base.wording import (
    quoted,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, per_node
from torchleaf.source.syntax import FUNCTIONS, code_in, start_of

PAGE = """
An optimizer steps with no backward pass before it, or a training step returns no loss.

## Why it matters

`step()` skips every parameter whose `.grad` is None, so the loop runs and nothing learns. The same
happens if `zero_grad()` comes between `backward()` and `step()`, or `backward` lacks its brackets.
Lightning skips a `training_step` that returns nothing, and LBFGS raises if its closure does.
Assigning to `.grad` counts as a backward pass.

## Example

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(50):
    optimizer.zero_grad()
    loss = (w - 1).pow(2).sum()
    optimizer.step()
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

The fix adds the missing brackets, or returns the loss. It is unsafe, because the model starts to
learn. A missing call gets no fix, since only you know which loss to run backward from.
"""

_RUNS = re.compile(r"(?i)backward|backprop|(?<!zero_)(?<!clip_)grad(?!_norm)|closure|scale_loss")
_LOSS = re.compile(r"(?i)loss|cost|criteri|^err|objective")


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from lacks_brackets(evidence, "backward")
    for event in evidence.of(NoLoss):
        function = event.place.node
        assert isinstance(function, FUNCTIONS)
        last = event.place.at(code_in(function.body)[-1])
        yield Mistake(
            event,
            "`training_step` returns no loss, so Lightning skips every step",
            Label(last, "it ends here"),
            cures=_returns_loss(last, function),
            advice="return the loss",
        )
    for step in evidence.of(OptimizerStepped):
        raising = list(_lbfgs(step)) if _is_lbfgs(step) else []
        yield from raising or _starved(evidence, step)


def _is_lbfgs(step: OptimizerStepped) -> bool:
    return isinstance(step.optimizer, Instance) and step.optimizer.cls.name.endswith(".LBFGS")


def _lbfgs(step: OptimizerStepped) -> Iterator[Mistake]:
    closure, at = step.closure, Label(step.place, "TypeError here")
    if closure is None:
        message = "LBFGS needs a closure that computes the loss, so this will raise"
        advice = "give `step` a function that runs backward and returns the loss"
        yield Mistake(
            step, message, at, severity=certainty(step, {}), raises="TypeError", advice=advice
        )
    elif step.result == NONE and isinstance(closure, Function):
        function = closure.node
        last = code_in(function.body)[-1] if isinstance(function, FUNCTIONS) else None
        is_here = last and closure.source is step.place.site.source
        yield Mistake(
            step,
            "the closure returns no loss, so LBFGS will raise",
            at,
            severity=certainty(step, {}),
            raises="TypeError",
            cures=_returns_loss(step.place.at(last), function) if last and is_here else [],
            advice="return the loss",
        )


def _returns_loss(last: Place, function: ast.AST) -> list[Cure]:
    has_loss = "loss" in effects_of(function).variables and not hasattr(last.node, "body")
    return [AddLine(last, "return loss", is_after=True)] if has_loss else []


def _starved(evidence: Evidence, step: OptimizerStepped) -> Iterator[Mistake]:
    is_method = step.entered and made_at(evidence, step.optimizer) <= step.entered
    closure = step.closure.function if isinstance(step.closure, Bound) else step.closure
    is_followed = isinstance(closure, Function) and isinstance(step.optimizer, Instance)
    if (closure is not None and not is_followed) or not (step.turns or is_method):
        return
    clears = [
        event
        for event in evidence.of(Cleared)
        if event.owner is step.optimizer and event.time <= step.time
        if event.path.items() <= step.path.items() and step.turns[: len(event.turns)] == event.turns
        if event.time < step.time or start_of(event.place.node) < start_of(step.place.node)
        if closure is None or event.place.site is not step.place.site
    ]
    since = clears[-1].time if clears else 0
    around = [turn.loop.node for turn in step.turns]
    around += [place.site.function for place in outwards(step.place) if place.site.function]
    around += [closure.node] if isinstance(closure, Function) else []
    words = set().union(*(effects_of(node).words for node in around))
    if not any(map(_computes_loss, around)) or _may_fill(evidence, step, since):
        return
    earlier = step.backward
    is_undone = earlier is not None and earlier.turns == step.turns and bool(clears)
    if not clears and "backward" in file_effects(step.place.site.source).words:
        return  # Another method may run it before this one is called.
    if earlier is None and "backward" in words:
        return
    name = quoted(optimizer_at(step))
    # Two optimizers take turns, so a backward before the clearing may be the other one's.
    is_undone = is_undone and not any(
        earlier and earlier.time <= other.time <= since for other in evidence.of(OptimizerStepped)
    )
    when = "between `zero_grad()` and" if clears else "before"
    yield Mistake(
        step,
        f"no backward pass runs {when} this step, so {name} changes nothing",
        Label(step.place, "there are no gradients here"),
        [
            Label(clears[-1].place if clears else None, "this clears them"),
            Label(earlier.place if earlier and is_undone else None, "this comes too early"),
        ],
        advice="call `backward()` on the loss, after `zero_grad()` and before the step",
        presumes="" if isinstance(step.optimizer, Instance) else f"{name} is an ordinary optimizer",
    )


@per_node
def _computes_loss(code: ast.AST) -> bool:
    assignments = (node for node in ast.walk(code) if isinstance(node, ast.Assign | ast.AugAssign))
    computed = (node for node in assignments if not isinstance(node.value, ast.Constant))
    return any(_LOSS.search(word) for node in computed for word in effects_of(node).words)


def _may_fill(evidence: Evidence, step: OptimizerStepped, since: int) -> bool:
    def is_between(event: Event) -> bool:
        return not since or since <= event.time <= step.time

    last = step.backward
    # A general pass leaves no event, and so no time, where an earlier pass has.
    if last is not None and (last.time > since or not last.time):
        return True
    passes = [event for event in evidence.in_loop(Backward, None) if not event.is_presumed]
    if any(is_between(event) and (event.time > since or not event.fills) for event in passes):
        return True
    if any(one.is_stored and is_between(one) for one in evidence.in_loop(GradTouched, None)):
        return True
    calls = filter(is_between, unseen_calls(evidence, None))
    return any(may_do(call, "backward", _RUNS, step.optimizer) for call in calls)


RULE = Rule("missing-backward", PAGE, "error", check)
