from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchleaf.analysis.core.events import Overwrite, Overwritten
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Presumed, Step
from torchleaf.rules.base.chains import Chain
from torchleaf.rules.base.cures import Cure, MakeLeaf, OutOfPlace, StopRecording
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.presuming import may_be_data, presumption_to_raise
from torchleaf.rules.base.rule import Evidence, Rule, certainty, rests_on_caller
from torchleaf.rules.base.wording import condition_note, operation, owner_of, quoted
from torchleaf.source.index import index_of
from torchleaf.source.syntax import end_of, has_attribute, last_name, start_of

PAGE = """
A leaf that requires grad, or its view, is changed in place while autograd records.

## Why it matters

torch raises "a leaf Variable that requires grad is being used in an in-place operation". Setting
or updating a leaf's values is no part of the computation, so it belongs under `no_grad`.

The parts that `split`, `chunk` and `unbind` give are views too. While autograd records, torch
refuses to change one in place even if it is part of a non-leaf.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
(w * w).sum().backward()
w -= 0.1 * w.grad
```

## Cure

```python
import torch

w = torch.ones(3, requires_grad=True)
(w * w).sum().backward()
with torch.no_grad():
    w -= 0.1 * w.grad
```

## Fix safety

The usual fix puts the line under `no_grad`. That is safe for a Parameter or a gradient step, and
unsafe for any other write. Where the leaf is filled as it is made, as with `.uniform_()`, the fix
sets `requires_grad` last, which is safe.

In two cases the fix makes a new tensor instead, which is unsafe. One is a write of a value that
requires grad, which `no_grad` would cut off. The other is a write to an argument, whose caller
would see the change.
"""


_IN_PLACE = re.compile(r"(?!requires_grad)[a-z]\w*_")
_SPLITS = ("split", "split_with_sizes", "chunk", "unbind")


def _split(facts: Facts) -> Step | None:
    """The operation with several results of which the tensor is one, or surely a view of one."""
    while (step := facts.step) and step.kind == "view" and step.inputs and step.inputs[0].sure:
        if step.name in _SPLITS:
            return step
        if facts.tensor is None or facts.tensor.memory is None:
            break
        facts = common(step.inputs[0].facts)
    return None


def _leaf(state: Overwrite) -> Facts | None:
    facts = state.target
    if facts.leaf is False:
        split = _split(facts)
        facts = state.base or (common(split.inputs[0].facts) if split else facts)
    is_flagged = facts.flagged or facts.presumed is Presumed.MODEL
    is_guarded = facts.leaf and facts.requires_grad and is_flagged
    return facts if is_guarded and state.modes.records else None


def _changed(place: Place) -> Place:
    """The expression for the tensor. A function or an `inplace=True` layer changes its argument."""
    node = place.node
    if isinstance(node, ast.Call) and node.args:
        is_method = getattr(node.func, "attr", "").endswith("_")
        if not is_method or owner_of(place).span.text in ("torch", "F"):
            return place.at(node.args[0])
    owner = owner_of(place)
    # `w.mul_(0.9)` gives `w` itself.
    is_chained = isinstance(owner.node, ast.Call) and _IN_PLACE.fullmatch(
        last_name(owner.node.func)
    )
    return _changed(owner) if is_chained else owner


def _is_input(owner: Place) -> bool:
    """Whether it is an argument that the function goes on to compute with."""
    function, name = owner.site.function, owner.span.text
    if function is None or name not in owner.site.arguments:
        return False
    around = index_of(owner.site.source).ancestors(owner.node)
    end = end_of(next(node for node in around if isinstance(node, ast.stmt)))
    uses = (node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == name)
    return any(start_of(use) > end for use in uses)


def _whole_value(place: Place) -> Place:
    """With the method calls that follow it."""
    index, node = index_of(place.site.source), place.node
    while isinstance(member := index.holder(node), ast.Attribute):
        call = index.holder(member)
        if not isinstance(call, ast.Call) or call.func is not member:
            break
        node = call
    return place.at(node)


def _changed_part(event: Overwritten) -> Iterator[Mistake]:
    def is_refused(state: Overwrite) -> bool:
        is_tracked = state.target.requires_grad or event.takes_grad
        return bool(is_tracked and state.modes.records and _split(state.target))

    hit = event.state.find(is_refused)
    if hit is None or (split := _split(hit.value.target)) is None:
        return
    target, owner = hit.value.target, _changed(event.place)
    if may_be_data(event.place, target.presumed):
        return
    if rests_on_caller(event, target) or (event.entered and not target.requires_grad):
        return
    yield Mistake(
        event,
        f"{quoted(owner)} is one of several views that {operation(split)} makes, "
        "so changing it in place will raise",
        Label(event.place, "in place, while autograd records"),
        [Label(split.place, "the views are made here")],
        certainty(event, hit.conditions),
        raises="RuntimeError",
        notes=condition_note(hit.conditions),
        cures=[OutOfPlace(event.place)],
        presumes=presumption_to_raise(target.presumed, hit.value.modes),
        cause=owner,
    )


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Overwritten):
        hit = event.state.find(_leaf)
        leaf = _leaf(hit.value) if hit else None
        if hit is None:
            yield from _changed_part(event)
        if hit is None or leaf is None or rests_on_caller(event, leaf):
            continue
        owner, node = _changed(event.place), event.place.node
        is_item = isinstance(getattr(node, "target", None), ast.Subscript)
        if not leaf.flagged and isinstance(node, ast.AugAssign) and node.target is owner.node:
            continue  # Something else than a layer may have a `weight` that is a number.
        is_view = hit.value.target.leaf is False and not is_item
        is_update = bool(leaf.parameter) or has_attribute(node, "grad")
        cure: Cure = StopRecording(event.place, owner, is_update)
        if not leaf.parameter and (event.takes_grad or (not is_update and _is_input(owner))):
            cure = OutOfPlace(event.place)
        elif leaf.flagged and owner.holds(leaf.flagged):
            cure = MakeLeaf(_whole_value(event.place), Chain(leaf, ()))
        yield Mistake(
            event,
            f"{quoted(owner)} is {'a view of ' if is_view else ''}a leaf "
            "that requires grad, so changing it in place will raise",
            Label(event.place, "in place, while autograd records"),
            [Label(leaf.flagged, "the leaf requires grad from here")],
            certainty(event, hit.conditions),
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            cures=[cure],
            presumes=presumption_to_raise(leaf.presumed, hit.value.modes),
            cause=cure.place if isinstance(cure, MakeLeaf) else owner,
        )


RULE = Rule("leaf-inplace", PAGE, "error", check)
