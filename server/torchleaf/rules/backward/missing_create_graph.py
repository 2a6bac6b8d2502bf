from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.tensors import Facts, Presumed, Step
from torchleaf.rules.base.cures import CreateGraph
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.presuming import presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, named
from torchleaf.source.effects import effects_of

PAGE = """
A derivative from `autograd.grad` is differentiated again, or is a term of a loss, but was made
without `create_graph=True`.

## Why it matters

By default `autograd.grad` returns plain numbers with no graph, and `retain_graph=True` does not
change that. A second derivative then raises. A gradient penalty or a differential equation's
residual that is added to another loss raises nothing, and trains nothing.

A derivative that is detached, or that serves as a target, a weight or a step on an input, is taken
to be a constant on purpose.

## Example

```python
import torch

net = torch.nn.Linear(1, 1)
x = torch.rand(5, 1, requires_grad=True)
slope = torch.autograd.grad(net(x).sum(), x)[0]
loss = ((slope - 1) ** 2).mean() + net(torch.zeros(1)).pow(2).sum()
loss.backward()
assert net.weight.grad.any()
```

## Cure

```python
import torch

net = torch.nn.Linear(1, 1)
x = torch.rand(5, 1, requires_grad=True)
slope = torch.autograd.grad(net(x).sum(), x, create_graph=True)[0]
loss = ((slope - 1) ** 2).mean() + net(torch.zeros(1)).pow(2).sum()
loss.backward()
assert net.weight.grad.any()
```

## Fix safety

The fix passes `create_graph=True`. It is unsafe, because gradients start to flow through the
derivative, which takes more time and memory.
"""

_SUMS = frozenset("add radd iadd sub rsub isub".split())
_SCALINGS = frozenset("mul rmul imul truediv itruediv div neg".split())
_REDUCTIONS = frozenset("sum mean norm mse_loss l1_loss".split())
_POINTWISE = _SUMS | _SCALINGS | frozenset("pow square abs sqrt sin cos exp cat stack".split())


def check(evidence: Evidence) -> Iterator[Mistake]:
    passes = evidence.so_far(Backward)
    if not any("grad" in effects_of(event.place.node).calls or event.wanted for event in passes):
        return
    events = [e for e in evidence.of(Backward) if e.is_loss or not (e.gives_zeros or e.is_presumed)]
    silent = [mistake for event in events for mistake in _terms(passes, event)]
    # A sum that is built in loops seems to have paths on which only one of its terms is there.
    sums = {mistake.event.place.node for mistake in silent}
    whole = [m for event in events if event.place.node not in sums for m in _whole_loss(event)]
    presumed = {event.place for event in events if event.is_presumed}
    for mistake in silent + whole:
        is_presumed = mistake.event.place in presumed
        yield replace(mistake, presumes=presumption(Presumed.ARGUMENT if is_presumed else None))


def _inputs(facts: Facts) -> list[Facts]:
    return [f for edge in (facts.step.inputs if facts.step else ()) for f in leaves(edge.facts)]


def _back(roots: list[Facts], crosses: Callable[[Step], object]) -> list[Facts]:
    """The tensors, and what they are computed from by steps of some kinds."""
    found, seen = list(roots), set()
    for facts in found:
        if facts.step and facts.step not in seen and not facts.step.presumed:
            seen.add(facts.step)
            found += _inputs(facts) if _is_join(facts.step) or crosses(facts.step) else []
    return found


def _is_join(step: Step) -> bool:
    """Whether it stands for the steps of several paths or passes."""
    return any(f.step and f.step.time == step.time for e in step.inputs for f in leaves(e.facts))


def _is_pointwise(step: Step) -> bool:
    return step.kind in ("view", "move", "cast") or step.name in _POINTWISE | {"getitem"}


def _is_formula(step: Step) -> bool:
    return _is_pointwise(step) or step.name in _REDUCTIONS


def _is_derivative(facts: Facts) -> bool:
    step = facts.step
    return bool(step and step.kind == "gradient" and isinstance(step.place.node, ast.Call))


def _lacks_graph(facts: Facts) -> bool:
    return _is_derivative(facts) and facts.step is not None and not facts.step.inputs


def _constant_parts(term: Facts) -> list[Facts]:
    """The derivatives without a graph in a formula of which nothing else has one."""
    parts = _back([term], lambda step: step.kind != "detach" and step.name != "sign")
    is_constant = term.requires_grad is False or all(
        facts.requires_grad is False or (facts.step and not facts.step.presumed and _inputs(facts))
        for facts in parts
    )
    return list(filter(_lacks_graph, parts)) if is_constant else []


def _mistake(event: Backward, derivative: Facts, harm: str, symptom: str) -> Mistake:
    assert derivative.step is not None
    place = derivative.step.place
    return Mistake(
        event,
        f"{harm}, because {named(derivative, 'this derivative')} is made without "
        "`create_graph=True`",
        Label(place, "its result has no graph"),
        [Label(event.place, symptom)],
        cures=[CreateGraph(place)],
    )


def _whole_loss(event: Backward) -> Iterator[Mistake]:
    hit = event.loss.find(lambda facts: facts.requires_grad is False and _constant_parts(facts))
    if hit is None or (event.is_presumed and not event.is_only_result):
        return
    first, *others = _constant_parts(hit.value)
    if event.is_presumed:
        yield _mistake(event, first, "this loss trains nothing", "no gradient flows back")
        return
    harm = "backward will raise" if event.result else "differentiating again will raise"
    for derivative in (first, *others):
        # `graph-cut` sees the same failure, and gives it this cause.
        cause = hit.value.cut.step.place if hit.value.cut else event.place
        yield replace(
            _mistake(event, derivative, harm, "RuntimeError here"),
            severity=certainty(event, hit.conditions, bool(hit.value.guess)),
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            cause=cause if derivative is first else None,
        )


def _terms(passes: list[Backward], event: Backward) -> list[Mistake]:
    if event.wanted:
        return []  # A constant does no harm to a derivative that is only read.
    losses = [facts for facts in event.loss.values() if facts.requires_grad is not False]
    spine = _back(losses, lambda step: step.name in _SUMS | _SCALINGS | {"sum", "mean"})
    sums = (facts for facts in spine if facts.step and facts.step.name in _SUMS)
    terms = [term for facts in sums if facts.requires_grad is not False for term in _inputs(facts)]
    found = {
        derivative.step: (derivative, "a term of the loss trains nothing")
        for term in terms
        if not term.rank
        for derivative in _constant_parts(term)
    }
    for derivative in _in_equations(passes, losses):
        found.setdefault(derivative.step, (derivative, "the loss gets a wrong gradient"))
    return [
        _mistake(event, derivative, harm, "this takes the derivative for a constant")
        for derivative, harm in found.values()
    ]


def _in_equations(passes: list[Backward], losses: list[Facts]) -> Iterator[Facts]:
    """Derivatives that are summed with their own function, or with another derivative of it."""
    for facts in _back(losses, _is_formula):
        if facts.step is None or facts.step.name not in _SUMS | {"mse_loss"}:
            continue
        parts = _back(_inputs(facts), _is_pointwise)
        for derivative in filter(_lacks_graph, parts):
            assert derivative.step is not None
            if "create_graph" in effects_of(derivative.step.place.node).words:
                continue  # It is turned off on purpose.
            own = _functions(passes, derivative)
            live = (part for part in parts if part.requires_grad is not False)
            if any(own & {part.step, *_functions(passes, part)} for part in live):
                yield derivative


def _functions(passes: list[Backward], facts: Facts) -> set[Step]:
    """The steps that gave the function of which a tensor is a derivative, of any order."""
    step = facts.step
    if step is None or not _is_derivative(facts):
        return set()
    calls = [event for event in passes if event.place == step.place and event.time <= step.time]
    outputs = calls[-1].loss.values() if calls else []
    parts = _back(outputs, lambda step: step.kind == "view" or step.name in ("sum", "getitem"))
    earlier = [part for part in parts if part.step and part.step.time < step.time]
    return {s for part in earlier if part.step for s in (part.step, *_functions(passes, part))}


RULE = Rule("missing-create-graph", PAGE, "error", check, rank=2)
