from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import (
    Converted,
    OptimizerStepped,
)
from torchleaf.analysis.core.tensors import Facts, Tensor
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.pytorch.registry import lineage
from torchleaf.analysis.training.graphs import upstream
from torchleaf.analysis.training.naming import full_name
from torchleaf.rules.base.cures import Append, Cure
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.notes import notes
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.starving import is_accidental, is_listed, unreached
from torchleaf.rules.base.stepping import (
    optimizer_at,
)
from torchleaf.rules.base.wording import (
    code,
    named,
    quoted,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name

PAGE = """
A trainable parameter is in no path to the loss.

## Why it matters

It never gets a gradient, so it keeps its first values. That is a warning if you list the tensor
yourself when you build the optimizer, even if it does not require grad. It is also a warning under
`DistributedDataParallel` and Accelerate, which raise when several processes wait for that gradient.
Any other part of a model may go unused on purpose, and gets a hint.

## Example

```python
import torch

scale = torch.ones(1, requires_grad=True)
shift = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([scale, shift], lr=0.1)
loss = (scale * 2 - 1).pow(2).sum()
loss.backward()
optimizer.step()
assert shift.item() != 0
```

## Cure

```python
import torch

scale = torch.ones(1, requires_grad=True)
shift = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([scale, shift], lr=0.1)
loss = (scale * 2 + shift - 1).pow(2).sum()
loss.backward()
optimizer.step()
assert shift.item() != 0
```

## Fix safety

If a listed tensor does not require grad, the fix turns that on. It is unsafe, because the tensor
starts to learn. Otherwise there is no fix, since only you know where the parameter belongs in the
model.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for step, facts, reach in unreached(evidence):
        tensor = facts.tensor
        assert tensor is not None and reach.backward is not None
        holding = evidence.training.holdings.get(tensor, {}).get(step.optimizer)
        is_named = holding is not None and is_listed(tensor, holding)
        unless = notes("in a loss, written", [tensor])
        if not facts.requires_grad:
            if is_named and _was_never_flagged(evidence, facts, tensor):
                message = f"{named(facts)} does not require grad, so {_never_changes(step)}"
                at = Label(tensor.place, "no `requires_grad` here")
                yield Mistake(
                    step,
                    message,
                    at,
                    [Label(step.place, "this skips it")],
                    unless=unless,
                    cures=_flags(evidence, facts),
                    advice="make it with `requires_grad=True`",
                )
            continue
        if reach.cut and is_accidental(reach.cut, is_named):
            continue  # That is `graph-cut`'s to report.
        if any(one.tensor is tensor for one in _refused_by_numpy(evidence)):
            continue  # That is `numpy-conversion`'s to report.
        is_synced = any(holder.is_synced for holder in lineage(tensor))
        part = tensor.parent[0] if tensor.parent and not tensor.parent[0].cls.node else tensor
        part = part if isinstance(part, Instance) and not is_named else tensor
        harm = "training on several GPUs will raise" if is_synced else _never_changes(step)
        yield Mistake(
            step,
            f"{code(full_name(part) or 'a parameter')} is in no path to the loss, so {harm}",
            Label(part.place, "it is made here"),
            [Label(reach.backward.place, "this does not reach it")],
            "warning" if is_named or is_synced else "hint",
            advice="use it in the loss, or freeze it with `requires_grad_(False)`",
            unless=unless,
        )


def _refused_by_numpy(evidence: Evidence) -> list[Facts]:
    given = (state.facts for event in evidence.of(Converted) for state in event.state.values())
    return upstream(*(facts for facts in given if facts.requires_grad))


def _flags(evidence: Evidence, facts: Facts) -> list[Cure]:
    values = [one.place.at(one.value) for one in evidence.bindings(facts)[:1] if one.value]
    return [Append(value, ".requires_grad_()", "Call `requires_grad_()` on it") for value in values]


def _never_changes(step: OptimizerStepped) -> str:
    return f"{quoted(optimizer_at(step))} never changes it"


def _was_never_flagged(evidence: Evidence, facts: Facts, tensor: Tensor) -> bool:
    """One that is frozen in so many words, or by an option, is so on purpose."""
    if facts.flagged or facts.parameter or not tensor.name:
        return False
    words = effects_of(tensor.place.node).words
    flagged = {
        last_name(use.value)
        for name in ("requires_grad", "requires_grad_")
        for use in index_of(evidence.source).attributes(name)
    }
    return "requires_grad" not in words and tensor.name.rpartition(".")[2] not in flagged


RULE = Rule("unused-parameter", PAGE, "warning", check)
