from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import DevicesMixed, SwappedReplicated
from torchleaf.analysis.core.tensors import CPU, Facts, Home
from torchleaf.rules.base.cures import RegisterBuffer
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.strays import held_plainly
from torchleaf.rules.base.wording import code

PAGE = """
A tensor that is a plain attribute of a module stays on one GPU under `nn.DataParallel`.

## Why it matters

Each replica gets its own copy of the parameters and buffers, and shares everything else. So the
replica on the second GPU meets a tensor that is on the first, and raises. With one GPU it works.
To run a module with computed weights, use `torch.func.functional_call` on the inner module.

## Example

```python
import torch
from torch import nn

class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = torch.ones(3).cuda()

    def forward(self, x):
        return x * self.mask

nn.DataParallel(Masked()).cuda()(torch.ones(4, 3).cuda())
```

## Cure

```python
import torch
from torch import nn

class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.ones(3).cuda(), persistent=False)

    def forward(self, x):
        return x * self.mask

nn.DataParallel(Masked()).cuda()(torch.ones(4, 3).cuda())
```

## Fix safety

The fix registers the tensor as a buffer. It is unsafe, because a buffer also follows the module's
casts, such as `.half()`. Computed weights get no fix, since the call of the model must change.
"""

_COMPUTED = (
    "`DataParallel` does not give its replicas the computed tensors that replace Parameters here; "
    "call `torch.func.functional_call(net.module, weights, inputs)` on one GPU instead"
)


def _message(held: Facts, home: Home) -> str:
    name = code(f"self.{home.name}")
    if held.leaf is not False:
        return (
            f"{name} is a plain attribute, so under `DataParallel` it "
            "stays on one GPU; make it a buffer with `register_buffer`"
        )
    if getattr(home.place.site.function, "name", "") == "__init__":
        return (
            f"{name} is computed once, so under `DataParallel` it "
            "stays on one GPU; compute it in `forward`"
        )
    return _COMPUTED


def check(evidence: Evidence) -> Iterator[Mistake]:
    for swap in evidence.of(SwappedReplicated):
        yield Mistake(
            swap,
            _COMPUTED,
            Label(swap.stored, "a plain tensor, which stays on one GPU"),
            [Label(swap.wrapper, "replicated by this"), Label(swap.place, "RuntimeError here")],
            raises="RuntimeError",
        )
    for event in evidence.of(DevicesMixed):
        hit = event.operands.find(lambda pair: pair) if event.replica else None
        for facts in hit.value if hit and hit.value else ():
            held = held_plainly(facts)
            if not (held and held.tensor and (home := held.tensor.home)) or facts.device == CPU:
                continue
            yield Mistake(
                event,
                _message(held, home),
                Label(home.place, "a plain tensor, which stays on one GPU"),
                [
                    Label(event.replica, "replicated by this"),
                    Label(event.place, "RuntimeError here, in the second replica"),
                ],
                raises="RuntimeError",
                cures=[RegisterBuffer(home.place)]
                if home.is_free and not held.requires_grad
                else [],
            )


RULE = Rule("data-parallel-tensor", PAGE, "warning", check, rank=1)
