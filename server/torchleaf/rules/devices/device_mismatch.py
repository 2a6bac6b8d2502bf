from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.choices import Path, leaves
from torchleaf.analysis.core.events import DevicesMixed, LayerRebuilt, LayersHeld, Operands
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.places import FunctionNode, Place
from torchleaf.analysis.core.snapshots import Hit
from torchleaf.analysis.core.tensors import CPU, FACTS, Device, Facts, Presumed, Tensor
from torchleaf.analysis.core.values import INSTANCE, Instance, Value
from torchleaf.analysis.frameworks.lightning import is_early_device
from torchleaf.analysis.presume import names
from torchleaf.analysis.presume.callers import is_loss
from torchleaf.analysis.presume.names import ABOUT_DEVICES
from torchleaf.analysis.pytorch.placement import is_batch
from torchleaf.analysis.results import Note
from torchleaf.rules.base.cures import Cure, OnDeviceOf, RegisterBuffer
from torchleaf.rules.base.discards import discards, loop_discards
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import outwards
from torchleaf.rules.base.notes import DEFAULT_DEVICE, NO_GPU, ONLY_ON_CPU
from torchleaf.rules.base.presuming import device_presumption, presumption
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.strays import ancestry, held_plainly
from torchleaf.rules.base.wording import code, condition_note, device_name, named
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import last_name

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

A buffer that is not persistent leaves `state_dict` alone, but follows the module's casts, so it is
unsafe. `device=x.device` is safe if the two tensors always go on to meet. On a random factory it
draws other values, so it is unsafe.
"""

_CHOOSES = re.compile(r"(?i)self|param|trainer|accelerator|fabric|context|env")


def _is_clash(pair: Operands | None) -> bool:
    """A symbolic device counts only where the program itself put a tensor on it."""
    if pair is None or {facts.device and facts.device.kind for facts in pair} == {"cuda", "mps"}:
        return False  # No machine has both.
    if _is_borrowed(pair.second.device):
        return False
    return pair.second.placed is not None and bool(pair.first.placed or is_batch(pair.first))


def _is_borrowed(device: Device | None) -> bool:
    """`device=x.device` follows a tensor that is not known, and chooses nothing."""
    symbol = device.symbol if device else None
    if symbol is None or symbol.member != "device" or symbol.role == "on a gpu":
        return False
    owner = symbol.owner
    if owner is None or owner.likely:
        return True
    name = owner.name.rpartition(".")[2]
    is_chooser = names.SETTINGS.fullmatch(name) or names.MODEL.search(name) or _CHOOSES.search(name)
    return not (is_chooser or owner.free or owner.dotted or INSTANCE in owner.slots)


def _typical_clash(event: DevicesMixed) -> Hit[Operands | None] | None:
    """A tensor that is left on the CPU on every path meets one that a caller has on a GPU."""
    hit = event.operands.find(lambda pair: pair and _is_typical(pair))
    tests = (*event.operands.path, *(hit.conditions if hit else ()))
    if hit is None or any(ABOUT_DEVICES.search(atom.text) and not atom.gpu for atom in tests):
        return None
    return hit if all(one.device in (CPU, None) for one in _states_of(hit.value)) else None


def _needs_tests_to_differ(conditions: Path) -> bool:
    """`x.is_cuda` and `args.cuda` nearly always agree, though the analysis may not see why."""
    atoms = {part for atom in conditions for part in atom.parts or (atom,)}
    tests = [atom for atom in atoms if atom.gpu or ABOUT_DEVICES.search(atom.text)]
    # One setting may be two symbols, as a global and as an argument.
    is_twice = len({atom.text for atom in tests}) < len(tests)
    return len(tests) > 1 and (is_twice or any(atom.gpu for atom in tests))


def _states_of(pair: Operands | None) -> list[Facts]:
    tensor = pair.first.tensor if pair else None
    return leaves(tensor.slots[FACTS]) if tensor else []


def _is_typical(pair: Operands) -> bool:
    stray, other = pair
    words = effects_of(stray.placed.node).words if stray.placed else {"cpu"}
    is_left = stray.device == CPU and words.isdisjoint(("device", "cpu", "to", "type"))
    is_left |= stray.device == CPU and stray.placed is not None and is_early_device(stray.placed)
    return (
        is_left
        and not stray.parameter
        and other.device is not None
        and other.device.role == "on a gpu"
    )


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
        hit = event.operands.find(_is_clash)
        is_typical = hit is None
        if (hit := hit or _typical_clash(event)) is None or hit.value is None:
            continue
        if _needs_tests_to_differ({**event.supposed, **hit.conditions}):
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
        operation = "indexing" if event.operation == "getitem" else code(event.operation)
        mistake = Mistake(
            event,
            f"{named(stray, 'one tensor')} is on {device_name(stray.device)} and "
            f"{named(other, 'the other')} is on {device_name(other.device)}, "
            f"so {operation} will raise",
            at,
            related,
            raises="RuntimeError",
            notes=condition_note({a: on for a, on in hit.conditions.items() if a.text}),
            cures=cures,
            cause=known or (at.place if held else stray.placed),
            unless=[DEFAULT_DEVICE] if event.entered and _has_default_device(stray) else [],
        )
        if is_typical and stray.placed:
            # Another file has its own typical caller, and needs none from here.
            if evidence.source in (stray.placed.site.source, event.place.site.source):
                yield from _for_typical_caller(mistake, stray.placed)
        else:
            yield replace(mistake, presumes=_presumption(event, stray, other))


def _presumption(event: DevicesMixed, stray: Facts, other: Facts) -> str:
    if is_batch(stray):
        return presumption(Presumed.BATCH)
    is_unseen_call = event.operation.endswith("(...)")
    return "the model does not move its input" if is_unseen_call else device_presumption(other)


def _for_typical_caller(mistake: Mistake, made: Place) -> Iterator[Mistake]:
    is_module = _is_in_module(mistake.event.place)
    what = "the module and its inputs" if is_module else "the arguments"
    unless = [*mistake.unless, Note(ONLY_ON_CPU, (made.span,))]
    mistake = replace(mistake, presumes=f"{what} are on a GPU", unless=unless)
    if is_module:
        yield mistake
        return
    yield replace(mistake, severity="hint")
    # Most other functions that make a tensor on the CPU are only ever given tensors there.
    function = mistake.event.place.site.function
    if function and (is_loss(function) or _follows_an_argument(function)):
        yield replace(mistake, unless=[*unless, NO_GPU])


def _follows_an_argument(function: FunctionNode) -> bool:
    """Whether it asks where an argument is, and so expects more than the CPU."""
    given = {arg.arg for arg in function.args.args} - {"self"}
    asked = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    owners = (last_name(node.value) for node in asked if node.attr == "device")
    return any(name in given and not names.SETTINGS.fullmatch(name) for name in owners)


def _is_in_module(place: Place) -> bool:
    """Whether a module's method runs this, perhaps through helpers."""
    receivers = (next(iter(one.site.arguments.values()), None) for one in outwards(place))
    return any(isinstance(one, Instance) and one.is_module for one in receivers)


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
