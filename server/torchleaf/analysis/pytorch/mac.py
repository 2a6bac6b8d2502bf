"""What the second run of a program that uses `mps` records: it runs as on a Mac, without CUDA."""

from __future__ import annotations

from torchleaf.analysis.core.choices import Tree, combine, leaves
from torchleaf.analysis.core.events import Placed, Placing
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Device, Facts
from torchleaf.analysis.core.values import Const, Scope, Value
from torchleaf.source.effects import effects_of
from torchleaf.source.text import Source


def names_mps(source: Source) -> bool:
    return not effects_of(source.parsed.tree).words.isdisjoint(("mps", "has_mps"))


def note_placing(m: Machine, placing: Tree[Placing]) -> None:
    """The program asks for a tensor or module on a device, or in a dtype."""
    kinds = {option.device.kind for option in leaves(placing) if option.device}
    m.uses_mps |= "mps" in kinds
    if m.is_mac and kinds & {"mps", "cuda"}:
        m.record(Placed(m.here, m.snapshot(placing), _chosen(m) if "cuda" in kinds else None))


def note_made(m: Machine, base: Tree[Facts]) -> None:
    """A tensor that only takes after another is no mistake of its own, unless given a dtype."""
    if m.is_mac or any(facts.device and facts.device.kind == "mps" for facts in leaves(base)):
        has_dtype = "dtype" in effects_of(m.node).words

        def placing(facts: Facts) -> Placing:
            is_own = has_dtype or facts.placed == m.here
            return Placing(facts.device, facts.dtype if is_own else None)

        note_placing(m, combine(placing, [base], m.path))


def _chosen(m: Machine) -> str | None:
    """The variable that holds the device which the program has picked."""
    scope: Scope | None = m.frame.scope
    while scope is not None:
        for name in scope.slots:
            if isinstance(name, str) and name.lower() in ("device", "dev"):
                return name if any(map(_is_mps, leaves(m.read(scope, name)))) else None
        scope = scope.parent
    return None


def _is_mps(value: Value) -> bool:
    return value == Const("mps") or (isinstance(value, Device) and value.kind == "mps")
