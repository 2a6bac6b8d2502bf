from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.results import Severity
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import quoted

PAGE = """
The None that `backward()` returns is used.

## Why it matters

`backward()` puts each gradient in its leaf's `.grad` and returns nothing. Using the result raises,
and printing or storing it gives None. Merely assigning it to a variable gets a hint.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
gradient = (w * w).sum().backward()
print(gradient.norm())
```

## Cure

Read `.grad`, or ask `torch.autograd.grad` for the gradient.

```python
import torch

w = torch.ones(3, requires_grad=True)
(w * w).sum().backward()
print(w.grad.norm())
```

## Fix safety

There is no automatic fix: only the author knows which gradient was meant.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Backward):
        use = event.result
        if use is None or use.tested or use.caught:
            continue
        severity: Severity
        if use.raised is not None:
            severity, used = certainty(event, {}, not use.always), Label(use.raised, "this raises")
        elif use.passed is not None:
            severity, used = "warning", Label(use.passed, "None here")
        elif use.named is not None:
            severity, used = "hint", Label(use.named, "this is None")
        else:
            continue
        yield Mistake(
            event,
            f"{quoted(event.place)} returns None, not a gradient or the loss",
            Label(event.place, "this returns None"),
            [used],
            severity,
            notes=["the gradients are in each leaf's `.grad`"],
            cause=used.place,
        )


RULE = Rule("backward-result", PAGE, "error", check)
