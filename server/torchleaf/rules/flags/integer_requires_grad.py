from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import FlagSet
from torchleaf.analysis.core.tensors import Facts
from torchleaf.operators.dtypes import is_differentiable
from torchleaf.rules.base.cures import FloatDtype
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.wording import condition_note
from torchleaf.source.index import file_effects

PAGE = """
An integer or bool tensor is asked to require grad.

## Why it matters

torch raises "only Tensors of floating point and complex dtype can require gradients".
`torch.tensor([1, 2])` and `torch.arange(3)` are integers, since their arguments are.

## Example

```python
import torch

x = torch.tensor([1, 2], requires_grad=True)
```

## Cure

```python
import torch

x = torch.tensor([1, 2], dtype=torch.float32, requires_grad=True)
```

## Fix safety

The fix makes the tensor float32, which is unsafe because its dtype changes. There is no fix where
the program asks for an integer dtype, or where the integers may be indices.
"""


def _is_integer(facts: Facts) -> bool:
    return isinstance(facts.dtype, str) and not is_differentiable(facts.dtype)


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(FlagSet):
        if not event.value or (hit := event.tensor.find(_is_integer)) is None:
            continue
        step = hit.value.step
        # A float that was cast to an integer has lost its graph; casting back would hide that.
        # Indices must stay integers: it is their embedding that has a gradient.
        words = file_effects(evidence.source).words
        is_mechanical = hit.value.cut is None and not any("embedding" in w.lower() for w in words)
        yield Mistake(
            event,
            f"only floating-point tensors can require grad, and this one is {hit.value.dtype}",
            Label(event.place, "RuntimeError here"),
            [Label(step.place if step else None, f"{hit.value.dtype} from here")],
            certainty(event, hit.conditions),
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            cures=[FloatDtype(event.place)] if is_mechanical else [],
            advice="" if is_mechanical else "ask for the gradient of a float, such as an embedding",
        )


RULE = Rule("integer-requires-grad", PAGE, "error", check, rank=5)
