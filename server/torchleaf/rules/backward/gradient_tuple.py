from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import GradientsMisused
from torchleaf.rules.base.cures import Append
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import quoted

PAGE = """
The tuple that `autograd.grad` returns is used as a tensor.

## Why it matters

It returns one gradient for each input, in a tuple, even when there is only one input. A tuple has
no tensor methods and no arithmetic, so using it as a tensor raises.

## Example

```python
import torch

x = torch.rand(4, requires_grad=True)
grad = torch.autograd.grad((x**2).sum(), x)
print(x + 0.1 * grad.sign())
```

## Cure

```python
import torch

x = torch.rand(4, requires_grad=True)
grad = torch.autograd.grad((x**2).sum(), x)[0]
print(x + 0.1 * grad.sign())
```

## Fix safety

The fix adds `[0]` to the call. It is unsafe, because another line may already index the tuple, and
would then index the gradient.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(GradientsMisused):
        yield Mistake(
            event,
            f"{quoted(event.place)} will raise, since `autograd.grad` returns a tuple of "
            "gradients: index it, as with `[0]`",
            Label(event.place, "the tuple is used as a tensor"),
            [Label(event.call, "this returns a tuple")],
            certainty(event, {}),
            raises="TypeError",
            cures=[Append(event.call, "[0]", "Take the gradient out")] * event.is_single,
            cause=event.call,
        )


RULE = Rule("gradient-tuple", PAGE, "error", check, rank=2)
