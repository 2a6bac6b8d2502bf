from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.choices import Atom
from torchleaf.analysis.core.events import MpsAsked, Placed, Placing
from torchleaf.rules.base.cures import AsFloat32, OnChosenDevice
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import condition_note

PAGE = """
A program that picks `mps` on a Mac also uses CUDA or float64, which a Mac's GPU does not have.

## Why it matters

On a Mac, `.cuda()` and `device="cuda"` raise "Torch not compiled with CUDA enabled", and float64 on
`mps` raises "Cannot convert a MPS Tensor to float64 dtype". NumPy's floats are float64, and
`torch.from_numpy` keeps that. Code behind a setting, or a test that is not understood, is not
reported.

## Example

```python
import torch

gpu = "cuda" if torch.cuda.is_available() else "cpu"
device = "mps" if torch.backends.mps.is_available() else gpu
net = torch.nn.Linear(3, 1).to(device)
net(torch.ones(3).cuda())
```

## Cure

```python
import torch

gpu = "cuda" if torch.cuda.is_available() else "cpu"
device = "mps" if torch.backends.mps.is_available() else gpu
net = torch.nn.Linear(3, 1).to(device)
net(torch.ones(3).to(device))
```

## Fix safety

The fix uses the program's own device variable in place of CUDA, or float32 in place of float64.
Both are unsafe, because that variable may name the CPU, and float32 is less precise on every
machine.
"""


def _is_on(placing: Placing, kind: str) -> bool:
    return placing.device is not None and placing.device.kind == kind


def _is_double(placing: Placing) -> bool:
    return placing.dtype in ("float64", "complex128")


def _is_guard(atom: Atom) -> bool:
    """Any condition may be one that no Mac meets, except that a loop or a `try` goes on."""
    return atom.plausible != (True,) or bool(atom.text) or atom.gpu


def check(evidence: Evidence) -> Iterator[Mistake]:
    events, asked = evidence.of(Placed), evidence.so_far(MpsAsked)
    shared = {condition for event in asked for condition in event.path.items()}
    on_mps = [e for e in events if e.placing.find(lambda placing: _is_on(placing, "mps"))]
    related = [Label(event.place, "on a Mac this picks `mps`") for event in asked[:1] or on_mps[:1]]
    for event in events:
        if any(_is_guard(atom) for atom, _ in event.placing.path.items() - shared):
            continue
        if all(_is_on(placing, "cuda") for placing in event.placing.values()):
            # A function that nothing calls may be meant for CUDA alone.
            if on_mps or (event.chosen and not event.entered):
                yield Mistake(
                    event,
                    "on a Mac this program picks `mps`, and there is no CUDA, so this will raise",
                    Label(event.place, "this needs CUDA"),
                    related,
                    raises="AssertionError",
                    cures=[OnChosenDevice(event.place, event.chosen)] if event.chosen else [],
                )
        elif hit := event.placing.find(lambda placing: _is_on(placing, "mps")):
            there = [placing for placing in event.placing.values() if _is_on(placing, "mps")]
            if all(map(_is_double, there)):
                yield Mistake(
                    event,
                    f"on a Mac this puts {hit.value.dtype} on `mps`, which does not have that "
                    "dtype, so it will raise",
                    Label(event.place, "TypeError on a Mac"),
                    related,
                    raises="TypeError",
                    notes=condition_note(hit.conditions),
                    cures=[AsFloat32(event.place)] if hit.value.dtype == "float64" else [],
                )


RULE = Rule("mps-unsupported", PAGE, "warning", check)
