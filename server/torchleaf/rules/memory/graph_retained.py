from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias

from torchleaf.analysis.core.events import Assigned, Backward, Converted, Event, Kept, Turn
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Presumed
from torchleaf.analysis.core.values import List
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import function_name, guards, statement_at
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.retention import ARITHMETIC, detaches, held_by, summand
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.statistics import absorbed_statistics
from torchleaf.rules.base.wording import owner_of, quoted
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import FUNCTIONS, last_name, within

PAGE = """
A loss or a statistic is summed or stored across training steps together with its graph.

## Why it matters

A tensor that requires grad keeps alive all the operations that led to it. `total += loss`,
`history.append(loss)` and a running average in a module's buffer therefore hold the graph of every
step, and memory grows for as long as training runs.

It is a warning if that happens on every step, and a hint if only on some. Losses that are gathered
for one backward pass, and recurrent state that the module resets, are left alone.

## Example

```python
import torch

net = torch.nn.Linear(3, 1)
total = 0
for x in torch.rand(4, 3):
    loss = net(x).pow(2).sum()
    loss.backward()
    total += loss
assert total.grad_fn is None
```

## Cure

```python
import torch

net = torch.nn.Linear(3, 1)
total = 0
for x in torch.rand(4, 3):
    loss = net(x).pow(2).sum()
    loss.backward()
    total += loss.detach()
assert total.grad_fn is None
```

## Fix safety

The fix detaches the value before it is stored. The numbers stay the same, but the fix is unsafe,
because code that torchleaf cannot see may run backward from them. `.item()` is a cure too, but it
waits for the GPU on every step.
"""


class _Step(NamedTuple):
    """One pass of a training loop."""

    turn: Turn
    backward: Backward
    part: Facts
    """What is kept of that backward's graph."""


_Steps: TypeAlias = dict[Turn, list[Backward]]


def check(evidence: Evidence) -> Iterator[Mistake]:
    steps: _Steps = defaultdict(list)
    for backward in evidence.of(Backward):
        if backward.freed:
            return  # What is carried on makes backward raise, which `backward-twice` reports.
        # A graph that is retained may be there for a later pass, which need not be in sight.
        is_freed = not {"retain_graph", "create_graph"} & effects_of(backward.place.node).words
        if not (backward.wanted or backward.is_presumed) and (is_freed or not backward.entered):
            for turn in backward.turns:
                steps[turn].append(backward)
    yield from _totals(evidence, steps)
    yield from _lists(evidence, steps)
    yield from absorbed_statistics(evidence)


def _is_loss(facts: Facts, backward: Backward) -> bool:
    return any(facts.tensor and facts.tensor is loss.tensor for loss in backward.loss.values())


def _step_of(steps: _Steps, event: Event, tensors: list[Facts]) -> _Step | None:
    """The innermost pass of a loop in which backward runs through what the tensors keep alive."""
    turn = next((turn for turn in reversed(event.turns) if turn in steps), None)
    if turn is None:
        return None
    for facts, backward in product(held_by(tensors), steps[turn]):
        is_inner = facts.leaf is False and is_founded(facts.presumed, Presumed.ARGUMENT)
        if _is_loss(facts, backward) or (is_inner and facts.tensor in backward.through):
            return _Step(turn, backward, facts)
    return None


def _goes_to_numpy(evidence: Evidence, kept: list[Facts]) -> bool:
    """That raises, and the cure for it is the cure for this too."""
    given = [state.facts for event in evidence.of(Converted) for state in event.state.values()]
    steps = {facts.step for facts in held_by([facts for facts in given if facts.requires_grad])}
    return any(facts.step in steps for facts in kept if facts.step)


def _totals(evidence: Evidence, steps: _Steps) -> Iterator[Mistake]:
    sums: dict[ast.AST, list[Assigned]] = defaultdict(list)
    for event in evidence.of(Assigned):
        if not steps.keys().isdisjoint(event.turns):
            sums[event.place.node].append(event)
    for events in sums.values():
        added = summand(statement_at(events[0].place))
        totals = [facts for event in events for facts in event.tensor.values()] if added else []
        if not added or any(facts.tensor in evidence.in_a_loss for facts in totals):
            continue
        index = getattr(events[0].place.node, "slice", None)
        if index is not None and effects_of(index).variables:
            continue  # Another of these items may be the one that backward is run on.
        for before, event in pairwise(events):
            step = _step_of(steps, event, event.tensor.values())
            if step is None or step.turn in before.turns:
                continue
            parts = {facts.step for facts in held_by(event.tensor.values(), ARITHMETIC)}
            is_carried = any(facts.step and facts.step in parts for facts in before.tensor.values())
            if is_carried and not _goes_to_numpy(evidence, totals):
                yield _mistake(event, event.place, event.place.at(added), step)
                break


def _items(event: Kept) -> list[Facts]:
    """An unknown value may have turned out to be a tensor only after it was stored."""
    tensor = as_tensor(event.value)
    return [facts._replace(tensor=facts.tensor or tensor) for facts in event.tensors]


def _lists(evidence: Evidence, steps: _Steps) -> Iterator[Mistake]:
    appends: dict[ast.Call, list[Kept]] = defaultdict(list)
    for event in evidence.of(Kept):
        call = event.place.node
        if isinstance(call, ast.Call) and last_name(call.func) == "append" and call.args:
            appends[call].append(event)
    for call, events in appends.items():
        first = events[0]
        holder, item = owner_of(first.place), first.place.at(call.args[0])
        step = _step_of(steps, first, _items(first))
        if step and _is_log(evidence, events, step) and not _is_bounded(holder, step.turn):
            entries = [one.place for one in evidence.of(Kept) if one.holder is first.value]
            yield from (_mistake(first, holder, place, step) for place in entries or [item])
        elif function_name(holder) == "training_step" and "self" in effects_of(holder.node).words:
            losses = [one for one in evidence.of(Backward) if one.is_presumed]
            is_loss = any(
                _is_loss(facts, one) for facts in held_by(_items(first)) for one in losses
            )
            if is_loss and not _is_bounded(holder, None):
                yield _mistake(first, holder, item, None)


def _is_log(evidence: Evidence, events: list[Kept], step: _Step) -> bool:
    """Whether a list outlives the step, and no backward takes its items from it."""
    first, items = events[0], [facts for event in events for facts in _items(event)]
    if getattr(first.holder, "born", 0) > step.turn.started or _goes_to_numpy(evidence, items):
        return False
    later = [one for one in evidence.of(Backward) if one.time > first.time]
    others = (one for one in later if step.turn not in one.turns)
    if any(facts.tensor in one.through for one in others for facts in _items(first)):
        return False
    # What is stored before the loss may be there to make it, and then be dropped.
    lasts = any(e.holder is first.holder and step.turn not in e.turns for e in events)
    is_after = first.time >= step.backward.time or _is_loss(step.part, step.backward)
    return is_after or (lasts and isinstance(first.holder, List))


def _is_bounded(holder: Place, turn: Turn | None) -> bool:
    """Whether the list drops old items, or the step itself empties it."""
    name = last_name(holder.node.value if isinstance(holder.node, ast.Subscript) else holder.node)
    unit = turn.loop.node if turn else holder.site.function
    own = set(within(unit)) if unit else set()
    for node in index_of(holder.site.source).parents:
        if hasattr(node, "body") or name not in (effects := effects_of(node)).words:
            continue
        is_rebound = isinstance(node, ast.Assign) and name in map(last_name, node.targets)
        if {"maxlen", "pop", "popleft"} & effects.words or isinstance(node, ast.Delete):
            return True
        if (is_rebound and node in own) or ("clear" in effects.calls and (turn or node in own)):
            return True
    return False


def _mistake(event: Event, holder: Place, value: Place, step: _Step | None) -> Mistake:
    """With no step, the code is a `training_step`."""
    is_each, backward = not guards(event.place), step.backward if step else None
    presumed: Presumed | None = Presumed.ARGUMENT
    if step is not None:
        tests = guards(event.place) - guards(step.backward.place) - guards(step.turn.loop)
        is_each = not tests and step.backward.turns[-1] == step.turn
        presumed = None if _is_loss(step.part, step.backward) else step.part.guess
        value = _given(value, step.turn)
    harm = "every step, so memory grows as training runs" if is_each else "some steps"
    is_apart = statement_at(event.place) is not statement_at(value)
    return Mistake(
        event,
        f"{quoted(holder)} keeps the graph of {harm}",
        Label(value, "this still has its graph"),
        [
            Label(event.place if is_apart else None, "it is kept here"),
            Label(backward.place if backward else None, "the graph is not needed after this"),
        ],
        "warning" if is_each else "hint",
        cures=detaches(value),
        presumes=presumption(presumed),
    )


def _given(value: Place, turn: Turn) -> Place:
    """For a helper such as `meter.update(loss)`: the argument, since it also takes numbers."""
    function, call = value.site.function, value.site.caller
    if not isinstance(function, FUNCTIONS) or not call or value.site is turn.loop.site:
        return value
    names = [arg.arg for arg in function.args.args if arg.arg != "self"]
    for name, given in zip(names, getattr(call.node, "args", ()), strict=False):
        if name in effects_of(value.node).variables:
            return _given(call.at(given), turn)
    return value


RULE = Rule("graph-retained", PAGE, "warning", check)
