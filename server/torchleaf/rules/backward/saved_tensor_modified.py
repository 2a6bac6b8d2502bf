from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.tensors import Facts, Mark, Presumed, Step
from torchleaf.rules.base.cures import OutOfPlace
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.operands import operand
from torchleaf.rules.base.presuming import is_founded, may_be_data, presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note, operation, parameter_name, quoted
from torchleaf.source.effects import effects_of

PAGE = """
A tensor that backward needs is changed in place.

## Why it matters

Many operations save an input or their result for backward. If that is overwritten first, backward
raises "one of the variables needed for gradient computation has been modified by an inplace
operation", far from the line at fault. An optimizer's `step()` is such a write too.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
y = w.exp()
y += 1
y.sum().backward()
```

## Cure

```python
import torch

w = torch.ones(3, requires_grad=True)
y = w.exp()
y = y + 1
y.sum().backward()
```

## Fix safety

The fix makes a new tensor in place of the write. It is unsafe, because other names for the tensor
no longer see the change. An optimizer that steps between two backward passes gets no fix, since the
order of the updates is a choice of the algorithm.
"""


def _is_after(step: Step, mark: object) -> bool:
    return isinstance(mark, Mark) and mark.time > step.time


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Backward):
        # A step whose graph was freed is `backward-twice`'s to report.
        freed = {
            stale.step for stale in event.freed if stale.mark.find(partial(_is_after, stale.step))
        }
        for step, marks, tensor, presumed in event.modified:
            hit = None if step in freed else marks.find(partial(_is_after, step))
            if hit is None or not isinstance(write := hit.value, Mark):
                continue
            if not is_founded(presumed, Presumed.ARGUMENT):
                continue
            symptom = "backward from this would raise" if event.is_presumed else "RuntimeError here"
            facts = Facts(tensor=tensor)
            written = operand(evidence, write.place, facts, write.time)
            name = quoted(written) if written else parameter_name(facts, "a tensor")
            yield Mistake(
                event,
                f"this changes {name} in place, but {operation(step)} needs it for backward",
                Label(write.place, "changed here"),
                [Label(step.place, "saved here"), Label(event.place, symptom)],
                "hint" if may_be_data(event.place, presumed) else certainty(event, hit.conditions),
                raises="RuntimeError",
                notes=condition_note(hit.conditions),
                presumes=presumption(Presumed.ARGUMENT if event.is_presumed else presumed),
                cures=[OutOfPlace(write.place)],
                advice="run every backward before the step, or run the forward pass again after it"
                if "step" in effects_of(write.place.node).calls
                else "make a new tensor instead, or change a `.clone()`",
            )


RULE = Rule("saved-tensor-modified", PAGE, "error", check)
