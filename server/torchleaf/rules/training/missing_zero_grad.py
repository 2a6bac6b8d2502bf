from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.events import (
    Backward,
    Event,
    GradRead,
    OptimizerStepped,
)
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.updates import Cleared, GradTouched, UnseenCall
from torchleaf.analysis.core.values import NONE, Instance
from torchleaf.analysis.presume import names
from torchleaf.analysis.results import Note
from torchleaf.rules.base.cures import AddLine
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import function_name, outwards, statement_at
from torchleaf.rules.base.notes import CLEARED_BY_CALLER
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.stepping import (
    distinct_steps,
    lacks_brackets,
    made_at,
    may_do,
    optimizer_at,
    training_turn,
    unseen_calls,
)
from torchleaf.rules.base.wording import (
    code,
    owner_of,
    quoted,
    written,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import bound_names, code_in, last_name, start_of

PAGE = """
An optimizer or a hand-written update steps again and again, and nothing clears the gradients.

## Why it matters

`backward()` adds to `.grad`. If nothing clears it, each step follows the sum of all the gradients
so far, and training overshoots without any error. `zero_grad()` on the optimizer or on the model,
assigning to `.grad`, and a hook or callback that is given either, all count as clearing.

## Example

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for _ in range(50):
    loss = (w - 1).pow(2).sum()
    loss.backward()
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

The fix clears the gradients right after the step, so that gradient accumulation still works. It is
unsafe, because the steps change.
"""

_CLEARS = re.compile(r"(?i)zero|(clear|reset)\w*grad|^_?(reset|clear)$|(first|second)_step")
_WRITES = frozenset({"zero_", "fill_", "copy_", "mul_", "_foreach_zero_"})


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from lacks_brackets(evidence, "zero_grad")
    for step in distinct_steps(evidence):
        turn = training_turn(evidence, step)
        loop, started = (turn.loop, turn.started) if turn else (None, step.entered)
        passes = [event for event in evidence.in_loop(Backward, loop) if event.fills]
        if not passes or made_at(evidence, step.optimizer) > started:
            continue
        if (loop and not _repeats(loop, step)) or _is_cleared(evidence, step, loop):
            continue
        name, is_known = optimizer_at(step), isinstance(step.optimizer, Instance)
        mistake = Mistake(
            step,
            f"nothing clears the gradients of {quoted(name)}, so they add up from step to step",
            Label(step.place, "this uses the sum of all gradients so far"),
            [Label(passes[0].place, "this adds to the old gradients")],
            cures=[AddLine(step.place, f"{written(name)}.zero_grad()", is_after=True)],
            presumes="" if is_known else f"{quoted(name)} is an ordinary optimizer",
        )
        if loop is None and _is_given(passes[0]):
            continue  # The caller that computes the loss is the one to clear.
        if loop is None:
            entry = [function_name(place) for place in outwards(step.place)][-2:][0]
            unless = [Note(CLEARED_BY_CALLER + entry, ())]
            mistake = replace(mistake, presumes="this runs more than once", unless=unless)
        yield mistake
    yield from _by_hand(evidence)


def _is_given(backward: Backward) -> bool:
    variables = effects_of(backward.place.node).variables.keys() & backward.place.site.arguments
    return any(map(names.LOSS.search, variables))


def _repeats(loop: Place, step: Event) -> bool:
    """Whether a second pass comes, with the same object to update."""
    node = loop.node
    assert isinstance(node, ast.For | ast.AsyncFor | ast.While)
    if isinstance(code_in(node.body)[-1], ast.Break | ast.Return):
        return False
    if isinstance(node, ast.While):
        return True
    call = next(place for place in outwards(step.place) if place.site is loop.site)
    # As in `for optimizer in optimizers`, or for the clients of federated learning.
    parts = [getattr(call.node, "func", call.node), *getattr(call.node, "args", ())]
    words = {word: None for part in parts for word in effects_of(part).variables}
    stepped = effects_of(parts[0]).variables | {w: None for w in words if names.OPTIMIZER.search(w)}
    return ast.unparse(node.iter) != "range(1)" and stepped.keys().isdisjoint(
        bound_names(node.target)
    )


def _is_cleared(evidence: Evidence, step: OptimizerStepped, loop: Place | None) -> bool:
    own, events = {facts.tensor for facts in step.tensors}, evidence.in_loop(Cleared, loop)
    is_open = not own or None in own or any(facts.step is None for facts in step.tensors)
    if any(one.tensors is None or is_open or not own.isdisjoint(one.tensors) for one in events):
        return True
    # Such as in a hook, or behind a test that no pass has met.
    code_around = loop.node if loop else step.place.site.source.parsed.tree
    seen = {getattr(event.place.node, "func", None) for event in events}
    if any(last_name(node) == "zero_grad" and node not in seen for node in ast.walk(code_around)):
        return True
    hooks = [one for one in evidence.so_far(UnseenCall) if _is_step_hook(one)]
    calls = unseen_calls(evidence, loop)
    return bool(hooks or _clears_by_hand(evidence, loop)) or any(
        may_do(call, "zero_grad", _CLEARS, step.optimizer) for call in calls
    )


def _is_step_hook(call: UnseenCall) -> bool:
    name = last_name(getattr(call.place.node, "func", call.place.node))
    return name.startswith("register") and ("step" in name or "accumulate" in name)


def _clears_by_hand(evidence: Evidence, loop: Place | None, own: Tensor | None = None) -> bool:
    reads = [
        event
        for event in evidence.in_loop(GradRead, loop)
        if own is None or any(_may_be(state.facts.tensor, own) for state in event.state.values())
    ]
    touches = [
        event
        for event in evidence.in_loop(GradTouched, loop)
        if own is None or (event.is_stored and _may_be(event.tensor, own))
    ]
    for event in (*reads, *touches):
        statement = statement_at(event.place)
        if statement is None or getattr(event, "is_stored", False):
            return True
        stores = (node for node in ast.walk(statement) if hasattr(node, "ctx"))
        if _WRITES & effects_of(statement).calls or any(
            isinstance(getattr(node, "ctx", None), ast.Store) and "grad" in effects_of(node).words
            for node in stores
            if not isinstance(node, ast.Name)
        ):
            return True
    return False


def _may_be(tensor: Tensor | None, own: Tensor) -> bool:
    return tensor is None or tensor is own or tensor.escaped or own in tensor.doubles()


def _by_hand(evidence: Evidence) -> Iterator[Mistake]:
    """A leaf that is updated in place from its own `.grad`."""
    for read in {event.place: event for event in evidence.of(GradRead)}.values():
        backward, statement = read.backward, statement_at(read.place)
        tensors = {state.facts.tensor for state in read.state.values()}
        if backward is None or statement is None or len(tensors) != 1:
            continue
        turn = next((turn for turn in reversed(read.turns) if turn in backward.turns), None)
        if turn is None or (tensor := tensors.pop()) is None or tensor.time > turn.started:
            continue
        loop, name = turn.loop, written(owner_of(read.place))
        if tensor not in backward.through or not _updates(loop.node, name):
            continue
        if evidence.in_loop(Cleared, loop) or _clears_by_hand(evidence, loop, tensor):
            continue
        calls = unseen_calls(evidence, loop)
        if not _repeats(loop, backward) or any(
            may_do(c, "zero_grad", _CLEARS, NONE) for c in calls
        ):
            continue
        yield Mistake(
            read,
            f"nothing clears {quoted(read.place)}, so the gradients add up from step to step",
            Label(read.place, "the sum of all gradients so far"),
            [Label(backward.place, "this adds to the old gradient")],
            cures=[AddLine(_last_read(evidence, read, loop), f"{name}.grad = None", is_after=True)],
            advice=f"set {code(f'{name}.grad = None')} after the update",
            cause=backward.place,
        )


def _last_read(evidence: Evidence, read: GradRead, loop: Place) -> Place:
    """The update may come later than the read, when it is given a variable."""
    name = written(owner_of(read.place))
    statement = statement_at(read.place) or read.place.node
    assert isinstance(statement, ast.stmt)
    later = index_of(read.place.site.source).after(statement)
    uses = [one for one in later if not hasattr(one, "body") and _updates(one, name)]
    reads = (one.place for one in evidence.in_loop(GradRead, loop))
    same = [one for one in reads if one.site is read.place.site and written(owner_of(one)) == name]
    return max([*same, *map(read.place.at, uses)], key=lambda place: start_of(place.node))


def _updates(loop: ast.AST, name: str) -> bool:
    """Whether a loop changes a tensor in place, and never gives its name to a new one."""
    changed, rebound = set[str](), set[str]()
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign):
            changed.add(ast.unparse(node.target))
        elif isinstance(node, ast.Assign):
            rebound.update(map(ast.unparse, node.targets))
        elif isinstance(node, ast.Attribute) and node.attr in ("add_", "sub_", "addcdiv_"):
            changed.add(ast.unparse(node.value))
    return name not in rebound and (name in changed or f"{name}.data" in changed | rebound)


RULE = Rule("missing-zero-grad", PAGE, "warning", check)
