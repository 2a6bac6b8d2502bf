from __future__ import annotations

from collections.abc import Iterator

from torchleaf.rules.base.cures import AssignResult
from torchleaf.rules.base.discards import discards, loop_discards
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.loop_variables import is_dropped
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import operation, quoted

PAGE = """
The result of a tensor's `.to()`, `.cuda()` or `.detach()` is dropped.

## Why it matters

On a Module these methods work in place. On a tensor they return a new one and leave the old as it
was, so the statement does nothing. `for t in tensors: t = t.to(device)` leaves the list as it was
too. That is reported if one of its tensors then meets a tensor on another device.

## Example

```python
import torch

layer = torch.nn.Linear(3, 1).cuda()
x = torch.ones(3)
x.cuda()
layer(x)
```

## Cure

```python
import torch

layer = torch.nn.Linear(3, 1).cuda()
x = torch.ones(3)
x = x.cuda()
layer(x)
```

## Fix safety

The fix assigns the result to the variable. It is unsafe, because a line that did nothing starts to
take effect.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event, step, variable, facts in discards(evidence):
        yield Mistake(
            event,
            f"{operation(step)} returns a new tensor and leaves {quoted(variable)} as it is",
            Label(event.place, "the result is dropped"),
            # In a test that expects an error, the call is there to raise it.
            raises="RuntimeError" if "Warning" in event.handled else None,
            advice="assign the result to what should hold it",
            cures=[]
            if facts.parameter or is_dropped(variable, event.place)
            else [AssignResult(event.place, variable)],
        )
    for binding, step, _ in loop_discards(evidence):
        yield Mistake(
            binding,
            f"this changes only the loop's variable {quoted(binding.place)}, "
            "and leaves the tensor that it named as it is",
            Label(step.place, "the result is never used"),
            cause=binding.place,
        )


RULE = Rule("discarded-move", PAGE, "warning", check, rank=1)
