from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.events import ModuleStored
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.snapshots import Hit
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.results import Note
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.chains import Chain, chain_to
from torchleaf.rules.base.cures import CopyInto, Cure, MakeLeaf, UseLocal, Wrap
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.notes import OPEN_OPTIMIZER, TRAINED_BY_NAME, is_differentiated_by, notes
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

The fix makes `nn.Parameter(...)` the last step. It is unsafe, because the Parameter adds a key to
`state_dict`, so old checkpoints stop loading. A Parameter inside a function such as `exp` or
`sigmoid` gets no fix. That function keeps the value within a range, so it must move into `forward`.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(ModuleStored):
        hit = event.tensor.find(lambda facts: facts.parameter is False)
        if hit is None:
            continue
        if event.over_parameter:
            yield _refused(event, hit)
        else:
            yield from _lost_parameters(event, hit)
            yield from _untrained(evidence, event, hit)
            yield from _lost_constant(event, hit)


def _lost_parameters(event: ModuleStored, hit: Hit[Facts]) -> Iterator[Mistake]:
    """The Parameters that the tensor is computed from, if nothing registers or optimises them."""
    for facts in upstream(hit.value, limit=30) if hit.value.leaf is False else ():
        tensor, step = facts.tensor, facts.step
        is_new = facts.parameter and facts.requires_grad and step and step.kind == "parameter"
        same = (tensor, *tensor.doubles()) if is_new and tensor else ()
        if same and not any(other.layer for other in same):
            # Nothing can register a Parameter that the expression which makes it also loses.
            is_nameless = (chain := chain_to(hit.value)) and chain.at_once
            others = [other for other in same if other is not hit.value.tensor and not is_nameless]
            unless = notes("adopted", others) + notes("optimised", same)
            yield replace(_unregistered(event, hit, facts), unless=unless)


def _lost_constant(event: ModuleStored, hit: Hit[Facts]) -> Iterator[Mistake]:
    """A frozen Parameter that the expression which makes it also moves."""
    step = hit.value.step
    moved = common(step.inputs[0].facts) if step and step.kind == "move" else Facts()
    is_frozen = moved.parameter and moved.requires_grad is False
    if step and is_frozen and moved.step and step.place.holds(moved.step.place):
        yield Mistake(
            event,
            f"{code(f'self.{event.name}')} is not a Parameter, so `state_dict()` will lack it",
            Label(step.place, "on a GPU this makes a copy, a plain tensor"),
            cures=[MakeLeaf(step.place, Chain(moved._replace(flagged=moved.step.place), ()))],
            advice="move the data inside `nn.Parameter(...)`, or use `register_buffer`",
        )


def _untrained(evidence: Evidence, event: ModuleStored, hit: Hit[Facts]) -> Iterator[Mistake]:
    """A plain leaf that requires grad, in a module whose parameters are asked for."""
    chain = chain_to(hit.value)
    leaf = chain.leaf if chain and chain.at_once else hit.value
    classes = [cls.node for cls in event.module.cls.lineage if cls.node]
    if not (event.in_init and leaf.leaf and leaf.requires_grad) or any(
        event.name in changed_attributes(cls) for cls in classes
    ):
        return
    if is_differentiated_by(event.module, event.name or ""):
        return
    needs = [notes("listed", [event.module])]
    # Code that is not seen may hand it to an optimizer, or replace it.
    uses = index_of(evidence.source).attributes(event.name or "")
    if any(last_name(use.value) != "self" for use in uses):
        needs.append(notes("in a loss", [leaf.tensor]))
    tensors = [hit.value.tensor, leaf.tensor]
    unless = [OPEN_OPTIMIZER, Note(f"{TRAINED_BY_NAME}{event.name}", ())]
    unless += notes("optimised", tensors) + notes("grad read", tensors, until=event.place.site)
    yield replace(_unregistered(event, hit, leaf), unless=unless, needs=needs)


def _advice(facts: Facts) -> str:
    if chain_to(facts):
        return "make `nn.Parameter(...)` the last step"
    return "store the Parameter itself, and compute from it in `forward`"


def _rebuilds(facts: Facts) -> list[Cure]:
    chain = chain_to(facts)
    return [MakeLeaf(chain.end, chain)] if chain and chain.at_once and chain.leaf.parameter else []


def _unregistered(event: ModuleStored, hit: Hit[Facts], leaf: Facts) -> Mistake:
    facts = hit.value
    made = facts.step.place if facts.step else event.place
    is_here = made.site is event.place.site and start_of(made.node) >= start_of(event.place.node)
    cause = Label(
        made, f"{how_made(facts)}, which is no Parameter" if leaf.parameter else "a plain tensor"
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
        advice=_advice(facts) if leaf.parameter else "wrap it in `nn.Parameter`",
        cause=made,
    )


def _refused(event: ModuleStored, hit: Hit[Facts]) -> Mistake:
    facts, node = hit.value, event.place.node
    cures = _rebuilds(facts)
    if facts.requires_grad is False and isinstance(node, ast.Call):
        cures = [Wrap(event.place, "Parameter")]
    elif facts.requires_grad is False:
        cures = [CopyInto(event.place)]
    elif not event.in_init:
        cures.append(UseLocal(event.place))
    return Mistake(
        event,
        f"{code(event.name or '')} is registered as a Parameter, so a plain tensor will be refused",
        Label(event.place, "TypeError here"),
        [Label(facts.step.place if facts.step else None, "a plain tensor")],
        certainty(event, hit.conditions, facts.gpu_only),
        raises="TypeError",
        notes=condition_note(hit.conditions) + cpu_note(facts),
        cures=cures,
        advice="keep a computed weight in a local variable, or use `torch.func.functional_call`",
        cause=facts.step.place if facts.step else None,
    )


RULE = Rule("unregistered-parameter", PAGE, "error", check, rank=3)
