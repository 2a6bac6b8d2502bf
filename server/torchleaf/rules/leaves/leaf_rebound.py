from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.choices import Path
from torchleaf.analysis.core.events import Assigned, Backward, Event, GradRead, ModuleStored
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.clearing import is_cleared_at
from torchleaf.rules.base.cures import FreshLeaf, UpdateInPlace
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.loop_variables import is_dropped
from torchleaf.rules.base.presuming import presumption
from torchleaf.rules.base.rebinding import rebinding
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, quoted
from torchleaf.source.index import index_of
from torchleaf.source.syntax import has_attribute

PAGE = """
An update such as `w = w - lr * w.grad` replaces the leaf instead of changing it.

## Why it matters

The name now refers to a new tensor. While autograd records, that is a non-leaf; under `no_grad` it
no longer requires grad. Either way the next step finds no gradient. It is reported only when that
next step is seen, or the result is dropped, since meta-learning rebinds its weights on purpose.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
for _ in range(2):
    (w * w).sum().backward()
    with torch.no_grad():
        w = w - 0.1 * w.grad
    w.grad.zero_()
```

## Cure

```python
import torch

w = torch.ones(3, requires_grad=True)
for _ in range(2):
    (w * w).sum().backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad.zero_()
```

## Fix safety

There are two fixes, and both are unsafe. One updates the leaf in place, so other names for the
tensor see the change, and its `.grad` adds up until you clear it. The other makes the result a new
leaf, which an optimizer that held the old one does not know. An update of several lines, such as a
step and then a `clamp`, is fixed as a whole.
"""


def _harms(evidence: Evidence) -> Iterator[tuple[Event, Facts, Path, bool, str]]:
    """Tensors that turned out to have no gradient, whether that raises, and what happens."""
    for read in evidence.of(GradRead):
        hit = read.state.find(lambda state: state.grad.is_none and not _is_trainable(state.facts))
        if hit is not None and not read.use.tested and not read.use.caught:
            yield read, hit.value.facts, hit.conditions, bool(read.use.raised), "None here"
    for backward in evidence.of(Backward):
        if any(modes.records is False for modes in backward.modes.values()):
            continue  # Nothing in here would have a graph, whatever was assigned.
        if loss := backward.loss.find(
            lambda facts: facts.shown.requires_grad is False and facts.cut
        ):
            # One that is given the flag again is a leaf as good as the first.
            used = upstream(loss.value, limit=200)
            flagged = {facts.tensor for facts in used if facts.requires_grad}
            for facts in (facts for facts in used if facts.tensor not in flagged):
                yield backward, facts, loss.conditions, True, "nothing here requires grad"
    for store in evidence.of(ModuleStored):
        if store.over_parameter and (plain := store.tensor.find(lambda f: f.parameter is False)):
            yield store, plain.value, plain.conditions, True, "a Parameter cannot be replaced so"


def _is_trainable(facts: Facts) -> bool:
    return facts.leaf is not False and facts.requires_grad is not False


def _dead_steps(evidence: Evidence) -> Iterator[Mistake]:
    """`for p in model.parameters(): p = p - lr * p.grad`, which changes only the variable."""
    for event in evidence.of(Assigned):
        old = event.previous.values()[0] if event.previous else None
        if old is None or not (old.leaf and old.requires_grad) or event.value is None:
            continue
        value = event.place.at(event.value)
        if (
            has_attribute(event.value, "grad")
            and rebinding(evidence, event.tensor.values()[0])
            and is_dropped(event.place, event.place)
        ):
            yield Mistake(
                event,
                f"this gives {quoted(event.place)} a new tensor and leaves "
                f"the {'Parameter' if old.parameter else 'old one'} as it was",
                Label(value, "the result is never used"),
                cures=[
                    UpdateInPlace(event.place, recording=event.tensor.values()[0].leaf is False)
                ],
            )


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from _dead_steps(evidence)
    for event, facts, conditions, raises, what in _harms(evidence):
        if (found := rebinding(evidence, facts)) is None:
            continue
        (assigned, *later), old = found
        last = found.assignments[-1]
        if assigned.value is None or last.value is None:
            continue
        name, value = quoted(assigned.place), assigned.place.at(assigned.value)
        result = "is not a leaf" if facts.leaf is False else "does not require grad"
        targets = tuple(one.place for one in later)
        in_place = UpdateInPlace(assigned.place, facts.leaf is False, targets)
        fresh = FreshLeaf(last.place.at(last.value))
        # A gradient that is never cleared must not start to add up.
        is_cleared = (
            old.parameter or old.tensor in evidence.whole.optimised or _clears(assigned.place)
        )
        yield Mistake(
            event,
            f"this replaces the leaf {name} by a tensor that {result}, so it gets no gradient",
            Label(value, f"a new tensor, not an update of {name}"),
            [Label(old.flagged, "the leaf"), Label(event.place, what)],
            certainty(event, conditions) if raises else "warning",
            raises="RuntimeError" if isinstance(event, Backward) else None,
            notes=condition_note(conditions),
            presumes=presumption(old.presumed),
            cures=[in_place, fresh] if is_cleared else [fresh],
            cause=step.place if (step := facts.cut.step if facts.cut else facts.step) else None,
        )


def _clears(target: Place) -> bool:
    """Whether the program clears this gradient by hand, perhaps in a loop over several."""
    index = index_of(target.site.source)
    return any(is_cleared_at(index, grad) for grad in index.attributes("grad"))


RULE = Rule("leaf-rebound", PAGE, "error", check, rank=4)
