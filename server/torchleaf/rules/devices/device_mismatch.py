from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import DevicesMixed, LayerRebuilt, LayersHeld
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import CPU, FACTS, Facts, Presumed, Tensor
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.pytorch.placement import is_batch
from torchleaf.rules.base.clashes import (
    for_typical_caller,
    is_clash,
    needs_tests_to_differ,
    typical_clash,
)
from torchleaf.rules.base.cures import Cure, OnDeviceOf, RegisterBuffer
from torchleaf.rules.base.discards import discards, loop_discards
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.moving import moves
from torchleaf.rules.base.notes import DEFAULT_DEVICE
from torchleaf.rules.base.operands import name_at
from torchleaf.rules.base.presuming import device_presumption, presumption
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.strays import ancestry, held_plainly
from torchleaf.rules.base.wording import condition_note, device_name, operation_at, quoted
from torchleaf.source.effects import effects_of

PAGE = """
One operation gets tensors from two devices.

## Why it matters

torch raises "Expected all tensors to be on the same device", but only on a machine with a GPU.
Factories make CPU tensors unless told otherwise, and `module.to(device)` moves parameters and
buffers but no plain tensor attribute. A 0-dim CPU tensor, and CPU indices, may be mixed in.
A program that picks `mps` is also checked as on a Mac, where a move under
`torch.cuda.is_available()` does not happen.

## Example

```python
import torch
from torch import nn

class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.ones(3)

    def forward(self, x):
        return x + self.offset

Shift().cuda()(torch.ones(3).cuda())
```

## Cure

```python
import torch
from torch import nn

class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.ones(3), persistent=False)

    def forward(self, x):
        return x + self.offset

Shift().cuda()(torch.ones(3).cuda())
```

## Fix safety

A tensor that a function makes gets `device=x.device`. That is safe if the two tensors meet every
time, and unsafe for a random tensor, which then gets other values.

A plain attribute of a module is registered as a buffer that stays out of `state_dict`. That is
unsafe, because a buffer also follows the module's casts.

Any other tensor is moved where it is used, which is unsafe because another caller may want the
result on another device. A model that was never moved gets no fix, since it must move before its
optimizer is built.
"""


def _explained(evidence: Evidence) -> dict[Tensor | None, Place]:
    """Tensors that another rule knows to have been left behind, with that finding's cause."""
    causes = _explained(evidence.parent) if evidence.parent else {}
    causes.update((facts.tensor, event.place) for event, _, _, facts in discards(evidence))
    causes.update((facts.tensor, binding.place) for binding, _, facts in loop_discards(evidence))
    for held in evidence.of(LayersHeld):
        causes.update(dict.fromkeys(held.tensors, held.place))
    for rebuilt in evidence.of(LayerRebuilt):
        causes.update(dict.fromkeys(rebuilt.tensors, rebuilt.layer.place))
    return causes


def check(evidence: Evidence) -> Iterator[Mistake]:
    explained: dict[Tensor | None, Place] | None = None
    for event in evidence.of(DevicesMixed):
        hit = event.operands.find(is_clash)
        is_typical = hit is None
        if (hit := hit or typical_clash(event)) is None or hit.value is None:
            continue
        if needs_tests_to_differ({**event.supposed, **hit.conditions}):
            continue
        stray, other = hit.value
        if event.replica and any(f.tensor and f.tensor.parent for f in hit.value if f.parameter):
            continue  # Whatever a module has registered is replicated, seen or not.
        explained = _explained(evidence) if explained is None else explained
        if stray.device != CPU and held_plainly(other):
            stray, other = other, stray
        at = Label(event.place, "RuntimeError here")
        places = [
            Label(facts.placed, f"on {device_name(facts.device)} from here") for facts in hit.value
        ]
        related = [at, *places]
        cures = _on_device_of(stray, other, event.place)
        if (held := held_plainly(stray)) and held.tensor and (home := held.tensor.home):
            at = Label(home.place, "a plain attribute, which `.to()` leaves behind")
            cures = [RegisterBuffer(home.place)] if home.is_free and not held.requires_grad else []
        elif cures and stray.placed and stray.placed.site is event.place.site:
            at = Label(stray.placed, f"on {device_name(stray.device)}")
        known = next((explained[f.tensor] for f in ancestry(stray) if f.tensor in explained), None)
        cures += moves(evidence, event, stray, other)
        name = name_at(evidence, event, stray, _origin(stray))
        # A test of the other tensor's device, such as `is_available()`, leaves this one as it is.
        may_differ = any(not atom.gpu for atom in hit.conditions)
        mistake = Mistake(
            event,
            f"{name} {'can be' if may_differ else 'is'} on {device_name(stray.device)} while "
            f"{name_at(evidence, event, other, _origin(other))} is on {device_name(other.device)}, "
            f"so {operation_at(event.place, event.operation)} will raise",
            at,
            related,
            raises="RuntimeError",
            notes=condition_note({a: on for a, on in hit.conditions.items() if a.text}),
            cures=cures,
            advice="move the model with `.to(device)`"
            if stray.parameter
            else "put both on one device, with `device=` or `.to(device)`",
            cause=known or (at.place if held else stray.placed),
            unless=[DEFAULT_DEVICE] if event.entered and _has_default_device(stray) else [],
        )
        if is_typical and stray.placed:
            # Another file has its own typical caller, and needs none from here.
            if evidence.source in (stray.placed.site.source, event.place.site.source):
                yield from for_typical_caller(mistake, stray.placed)
        else:
            yield replace(mistake, presumes=_presumption(event, stray, other))


def _origin(facts: Facts) -> str:
    """For a tensor with no name: the code that made it."""
    return quoted(facts.step.place) if facts.step and not facts.step.presumed else "its input"


def _presumption(event: DevicesMixed, stray: Facts, other: Facts) -> str:
    if is_batch(stray):
        return presumption(Presumed.BATCH)
    is_unseen_call = event.operation.endswith("(...)")
    return "the model does not move its input" if is_unseen_call else device_presumption(other)


def _is_with(facts: Facts, other: Facts) -> bool:
    roles = {device.role if device else None for device in (facts.device, other.device)}
    return facts.device == other.device or roles == {"on a gpu"}


def _has_default_device(facts: Facts) -> bool:
    words = effects_of(facts.placed.node).words if facts.placed else set()
    return facts.device == CPU and words.isdisjoint(("device", "cpu", "to", "from_numpy"))


def _on_device_of(stray: Facts, other: Facts, use: Place | None) -> list[Cure]:
    """For a tensor made in a function: use the device of an argument that is in the right place."""
    place = stray.placed
    if place is None or stray.parameter or getattr(place.site.function, "name", "") == "__init__":
        return []
    names = [
        name
        for name, value in place.site.arguments.items()
        if isinstance(value, Value) and (tensor := as_tensor(value))
        if all(_is_with(facts, other) for facts in leaves(tensor.slots[FACTS]))
    ]
    while use is not None and use.site is not place.site:
        use = use.site.caller
    return [OnDeviceOf(place, names[0], use)] if names else []


RULE = Rule("device-mismatch", PAGE, "warning", check)
