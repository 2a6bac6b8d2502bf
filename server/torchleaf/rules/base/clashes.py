"""Which meetings of two devices are mistakes, also for the typical caller."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.choices import Path, leaves
from torchleaf.analysis.core.events import DevicesMixed, Operands
from torchleaf.analysis.core.places import FunctionNode, Place
from torchleaf.analysis.core.snapshots import Hit
from torchleaf.analysis.core.tensors import CPU, FACTS, Device, Facts
from torchleaf.analysis.core.values import INSTANCE, Instance
from torchleaf.analysis.frameworks.lightning import is_early_device
from torchleaf.analysis.presume import names
from torchleaf.analysis.presume.callers import is_loss
from torchleaf.analysis.presume.names import ABOUT_DEVICES
from torchleaf.analysis.pytorch.placement import is_batch
from torchleaf.analysis.results import Note
from torchleaf.rules.base.finding import Mistake
from torchleaf.rules.base.nesting import outwards
from torchleaf.rules.base.notes import NO_GPU, ONLY_ON_CPU
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import last_name

_CHOOSES = re.compile(r"(?i)self|param|trainer|accelerator|fabric|context|env")


def is_clash(pair: Operands | None) -> bool:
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


def typical_clash(event: DevicesMixed) -> Hit[Operands | None] | None:
    """A tensor that is left on the CPU on every path meets one that a caller has on a GPU."""
    hit = event.operands.find(lambda pair: pair and _is_typical(pair))
    tests = (*event.operands.path, *(hit.conditions if hit else ()))
    if hit is None or any(ABOUT_DEVICES.search(atom.text) and not atom.gpu for atom in tests):
        return None
    return hit if all(one.device in (CPU, None) for one in _states_of(hit.value)) else None


def needs_tests_to_differ(conditions: Path) -> bool:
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


def for_typical_caller(mistake: Mistake, made: Place) -> Iterator[Mistake]:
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
