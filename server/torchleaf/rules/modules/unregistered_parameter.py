from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import ModuleStored, OptimizerBuilt
from torchleaf.analysis.core.snapshots import Hit
from torchleaf.analysis.core.tensors import Facts
from torchleaf.rules.base.chains import chain_to, upstream
from torchleaf.rules.base.cures import CopyInto, Cure, MakeLeaf, Wrap
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import code, condition_note, cpu_note, how_made
from torchleaf.source.index import changed_attributes, index_of
from torchleaf.source.syntax import last_name, start_of

PAGE = """
What should be a Parameter is stored on a Module as a plain tensor.

## Why it matters

A Module registers an attribute only if it is an `nn.Parameter`, and any operation on a Parameter,
`.to(device)` included, gives a plain tensor. That is missing from `parameters()` and
`state_dict()`, so it is never trained or saved. Storing a plain tensor over a Parameter raises.

## Example

```python
import torch
from torch import nn

class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.ones(3)).to("cuda")

assert "factor" in Scale().state_dict()
```

## Cure

```python
import torch
from torch import nn

class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.ones(3).to("cuda"))

assert "factor" in Scale().state_dict()
```

## Fix safety

Unsafe: a newly registered Parameter adds a key to `state_dict`, so old checkpoints stop loading.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(ModuleStored):
        hit = event.tensor.find(lambda facts: facts.parameter is False)
        if hit is None:
            continue
        if event.over_parameter:
            yield _refused(event, hit)
        elif lost := _lost_parameter(evidence, hit.value) or _untrained(evidence, event, hit.value):
            yield _unregistered(event, hit, lost)


def _lost_parameter(evidence: Evidence, facts: Facts) -> Facts | None:
    """A Parameter that the tensor is computed from, and that nothing registers or optimises."""
    for one in upstream(facts, limit=30) if facts.leaf is False else ():
        tensor = one.tensor
        is_new = one.parameter and one.requires_grad and one.step and one.step.kind == "parameter"
        same = (tensor, *tensor.doubles()) if is_new and tensor else ()
        kept = [other for other in same if other.adopted and other is not facts.tensor]
        if same and not kept and evidence.optimised.isdisjoint(same):
            return one
    return None


def _untrained(evidence: Evidence, event: ModuleStored, facts: Facts) -> Facts | None:
    """A plain leaf that requires grad, in a module whose parameters are asked for."""
    chain = chain_to(facts)
    leaf = chain.leaf if chain and chain.at_once else facts
    optimizers = evidence.of(OptimizerBuilt)
    if not (event.in_init and event.module.listed and leaf.leaf and leaf.requires_grad):
        return None
    is_state = any(
        event.name in changed_attributes(cls.node) for cls in event.module.cls.lineage if cls.node
    )
    is_handled = {facts.tensor, leaf.tensor} & (evidence.optimised | evidence.grad_read)
    # Code that is not seen may hand it to an optimizer, or replace it.
    uses = [
        last_name(node.value) for node in index_of(evidence.source).attributes(event.name or "")
    ]
    is_private = set(uses) <= {"self"} or leaf.tensor in evidence.in_a_loss
    is_seen = is_private and all(one.complete for one in optimizers)
    return leaf if is_seen and not is_state and not is_handled else None


def _rebuilds(facts: Facts) -> list[Cure]:
    chain = chain_to(facts)
    return [MakeLeaf(chain.end, chain)] if chain and chain.at_once and chain.leaf.parameter else []


def _unregistered(event: ModuleStored, hit: Hit[Facts], leaf: Facts) -> Mistake:
    facts = hit.value
    made = facts.step.place if facts.step else event.place
    is_here = made.site is event.place.site and start_of(made.node) >= start_of(event.place.node)
    cause = Label(
        made, f"{how_made(facts)}, a plain tensor" if leaf.parameter else "a plain tensor"
    )
    stored = Label(event.place, "not registered")
    return Mistake(
        event,
        f"{code(f'self.{event.name}')} is not a Parameter, "
        "so it is missing from `parameters()` and will not be trained",
        cause if is_here else stored,
        [
            Label(leaf.flagged if leaf.parameter else None, "the Parameter, which nothing keeps"),
            cause,
        ],
        notes=condition_note(hit.conditions) + cpu_note(facts),
        cures=_rebuilds(facts) if leaf.parameter else [Wrap(event.place, "Parameter")],
        cause=made,
    )


def _refused(event: ModuleStored, hit: Hit[Facts]) -> Mistake:
    facts, node = hit.value, event.place.node
    cures = _rebuilds(facts)
    if facts.requires_grad is False and isinstance(node, ast.Call):
        cures = [Wrap(event.place, "Parameter")]
    elif facts.requires_grad is False:
        cures = [CopyInto(event.place)]
    return Mistake(
        event,
        f"{code(event.name or '')} is registered as a Parameter, so a plain tensor will be refused",
        Label(event.place, "TypeError here"),
        [Label(facts.step.place if facts.step else None, "a plain tensor")],
        certainty(event, hit.conditions, facts.gpu_only),
        raises="TypeError",
        notes=condition_note(hit.conditions) + cpu_note(facts),
        cures=cures,
        cause=facts.step.place if facts.step else None,
    )


RULE = Rule("unregistered-parameter", PAGE, "error", check, rank=3)
