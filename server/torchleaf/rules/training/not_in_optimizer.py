from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.events import (
    Backward,
    OptimizerBuilt,
    OptimizerStepped,
)
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.pytorch.registry import lineage
from torchleaf.analysis.training.naming import full_name, model_of
from torchleaf.rules.base.cures import AddToList, Cure
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.notes import OPEN_OPTIMIZER, notes
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import (
    code,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import bound_names, last_name, within

PAGE = """
A parameter gets gradients, and no optimizer holds it, though one holds others of its model.

## Why it matters

It was left out of the list, or was added after the optimizer was built, so it keeps its first
values. Layers that come before all the trained ones, as in tuning only a head, get a hint.

## Example

```python
import torch

net = torch.nn.Sequential(torch.nn.Linear(3, 3))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net.append(torch.nn.Linear(3, 1))
start = net[1].bias.item()
net(torch.ones(3)).sum().backward()
optimizer.step()
assert net[1].bias.item() != start
```

## Cure

```python
import torch

net = torch.nn.Sequential(torch.nn.Linear(3, 3))
net.append(torch.nn.Linear(3, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
start = net[1].bias.item()
net(torch.ones(3)).sum().backward()
optimizer.step()
assert net[1].bias.item() != start
```

## Fix safety

The fix adds the tensor to the list that the optimizer is given. It is unsafe, because the tensor
starts to learn. A part of a model gets no fix, since it may be meant to stay frozen, or to have a
learning rate of its own.
"""

_STARTS = re.compile(r"empty|randn?|normal|Parameter")


def check(evidence: Evidence) -> Iterator[Mistake]:
    training = evidence.training
    stepped = {step.optimizer for step in evidence.of(OptimizerStepped)}
    if not stepped or training.has_open_optimizer:
        return
    passes = {event.place: event for event in reversed(evidence.of(Backward)) if event.fills}
    for backward in passes.values():
        ends = {f.tensor: f for f in backward.leaves if f.tensor and f.leaf and f.requires_grad}
        held = [one for one in ends if stepped & training.holdings.get(one, {}).keys()]
        for tensor, facts in ends.items():
            is_held = any(one in training.holdings for one in (tensor, *tensor.doubles()))
            if is_held or tensor.may_be or facts.step is None:
                continue
            if mistake := _left_out(evidence, backward, facts, tensor, held):
                unless = notes("optimised, grad read, written", [tensor])
                yield replace(mistake, unless=[*unless, OPEN_OPTIMIZER])


def _left_out(
    evidence: Evidence, backward: Backward, facts: Facts, tensor: Tensor, held: list[Tensor]
) -> Mistake | None:
    model = model_of(tensor)
    if model is not None:
        peers = [one for one in held if model_of(one) is model]
    elif not tensor.name or any(turn.started < tensor.time for turn in backward.turns):
        return None
    elif facts.parameter:
        peers = held if tensor.time < backward.entered or not backward.entered else []
    else:
        # An input may have the flag too. A weight starts as its neighbours do.
        is_weight = facts.step is not None and _STARTS.fullmatch(facts.step.name)
        alike = (one for one in held if one.parent is None and one.place.site is tensor.place.site)
        peers = [one for one in alike if is_weight and _maker(one) == _maker(tensor)]
    if not peers:
        return None
    holding = next(iter(evidence.training.holdings[peers[0]].values()))
    optimizer = holding.built.optimizer
    is_late = tensor.time > holding.built.time
    is_before = _first_use(backward, tensor) < min(_first_use(backward, one) for one in peers)
    # All that is left out of one part of the model is one mistake.
    trained = {holder for one in peers for holder in lineage(one)}
    part = [tensor, *(one for one in lineage(tensor) if one not in trained)][-1]
    assert isinstance(part, Tensor | Instance)
    return Mistake(
        backward,
        f"{code(full_name(part))} gets gradients but is in no optimizer, so it will not learn",
        Label(
            part.place, "this comes after the optimizer is built" if is_late else "it is made here"
        ),
        [Label(holding.built.place, f"{code(optimizer.name or 'the optimizer')} does not get it")],
        "hint" if model and is_before and not is_late else "warning",
        cures=[] if model or is_late else _listings(holding.built, tensor, peers),
        advice="give it to an optimizer, or freeze it with `requires_grad_(False)`",
    )


def _listings(built: OptimizerBuilt, tensor: Tensor, peers: list[Tensor]) -> list[Cure]:
    """The list, in the optimizer's function, that names the tensor's neighbours."""
    site, names = built.place.site, {peer.name for peer in peers}
    if site.source is not tensor.place.site.source or tensor.place.site.function not in (
        None,
        site.function,
    ):
        return []
    given = effects_of(built.place.node).variables
    for statement in within(site.function or site.source.parsed.tree):
        is_given = isinstance(statement, ast.Assign) and given.keys() & set(bound_names(statement))
        for node in (
            ast.walk(statement) if is_given or statement is statement_at(built.place) else ()
        ):
            if isinstance(node, ast.List) and names & set(map(ast.unparse, node.elts)):
                return [AddToList(built.place.at(node), tensor.name)]
    return []


def _maker(tensor: Tensor) -> str:
    return last_name(getattr(tensor.place.node, "func", tensor.place.node))


def _first_use(backward: Backward, tensor: Tensor) -> int:
    return min((step.time for step in backward.users.get(tensor, ())), default=0)


RULE = Rule("not-in-optimizer", PAGE, "warning", check)
