"""On which device an operation runs, and whether its operands agree on one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Choice, Tree, combine, leaves
from torchleaf.analysis.core.events import DevicesMixed, Operands
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import CPU, FROM_SEQUENCE, NUMBER, Device, Facts, off_cpu
from torchleaf.analysis.core.values import Unknown
from torchleaf.analysis.pytorch.flow import manageable

_SIZED = frozenset(
    "zeros ones empty full rand randn randint from_numpy DataLoader arange linspace eye randperm "
    "unsqueeze cat stack repeat tril triu".split()
)
_KEEPS_SHAPE = frozenset(
    "Variable add radd sub rsub mul rmul truediv rtruediv pow rpow neg exp log sqrt sin cos".split()
)


class Placement(NamedTuple):
    device: Device | None
    placed: Place | None


def same_device(current: Device | None, target: Device | None) -> Tree[bool] | None:
    """Whether moving from the one to the other changes nothing. None if that is not known."""
    if current is None or target is None:
        return None
    if current == target:
        return True
    if current.kind is not None and target.kind is not None:
        is_open = current.is_any_gpu or target.is_any_gpu
        if is_open and current.kind != target.kind and {current.kind, target.kind} & {"mps", "xpu"}:
            return False if CPU in (current, target) else None
        numbered = Unknown not in (type(current.index), type(target.index))
        return False if current.kind != target.kind or numbered else None
    if current == CPU and target.symbol is not None:
        return Choice(off_cpu(target.symbol), False, True)
    return None


def placement_of(
    m: Machine, name: str, trees: Sequence[Tree[Facts]], cpu_scalars: bool
) -> Tree[Placement]:
    """Where the results of an operation on these tensors are. Records a mismatch."""
    if name.lower() == "prelu" and not common(trees[0]).rank:
        trees = trees[:1]  # For a 0-dim input the weight is made 0-dim too, and may then mix.
    trees = manageable(trees)
    devices = {facts.device for tree in trees for facts in leaves(tree) if facts.tensor}
    if len(devices - {None}) > 1:
        clash = combine(lambda *each: _clash(each, cpu_scalars), trees, m.path)
        if clash is not None:
            m.record(DevicesMixed(m.here, name, m.snapshot(clash), m.replica))
    found: Tree[Placement] = combine(lambda *each: _place(each, cpu_scalars), trees, m.path)
    return found


def _binds(facts: Facts, cpu_scalars: bool) -> bool:
    """Whether the operation must run on this operand's device."""
    device = facts.device
    if device is None or not cpu_scalars:
        return device is not None
    return bool(facts.rank) if device == CPU else device.kind is not None or facts.rank != 0


def _is_sized(facts: Facts, depth: int = 0) -> bool:
    """Whether a CPU tensor of unknown rank was made from a shape or an array, so is no scalar."""
    step = facts.step
    if facts.device != CPU or facts.rank is not None or step is None:
        return bool(depth and facts.rank)
    if step.name in _SIZED or FROM_SEQUENCE in step.slots:
        return True
    keeps_shape = step.kind in ("cast", "in-place") or step.name in _KEEPS_SHAPE
    sources = (common(edge.facts) for edge in step.inputs[:2])
    return (
        keeps_shape
        and depth < limits.DEEPEST_ARGUMENT
        and any(_is_sized(source, depth + 1) for source in sources)
    )


def _weight(facts: Facts) -> tuple[bool, ...]:
    device = facts.device
    return device != CPU, bool(device and device.kind), not is_batch(facts), bool(facts.placed)


def _place(each: Sequence[Facts], cpu_scalars: bool) -> Placement:
    if len(each) == 1:
        return Placement(each[0].device, each[0].placed)
    binding = [facts for facts in each if _binds(facts, cpu_scalars)]
    binding = binding or [facts for facts in each if _is_sized(facts)]
    if binding:
        # Where they differ the operation raises; going on with the GPU avoids a second alarm.
        best = max(binding, key=_weight)
        return Placement(best.device, best.placed)
    tensors = [facts for facts in each if facts._replace(cut=None) != NUMBER]
    others = [facts for facts in tensors if (facts.device, facts.rank) != (CPU, 0)] or tensors
    if others and all(facts.device == others[0].device for facts in others):
        return Placement(others[0].device, others[0].placed)
    return Placement(None, None)


def is_batch(facts: Facts) -> bool:
    return facts.device is not None and facts.device.role == "on the cpu"


def _clash(each: Sequence[Facts], cpu_scalars: bool) -> Tree[Operands | None]:
    binding = [facts for facts in each if _binds(facts, cpu_scalars) or _is_sized(facts)]
    binding.sort(key=lambda facts: (facts.device != CPU, not is_batch(facts)))
    for other in binding[1:]:
        # Two presumptions never conflict: a batch clashes only with a move that the code shows.
        as_cpu = is_batch(binding[0]) and other.placed and other.device and not other.device.role
        same = same_device(CPU if as_cpu else binding[0].device, other.device)
        if same is False:
            return Operands(binding[0], other)
        if isinstance(same, Choice):
            return Choice(same.atom, Operands(binding[0], other), None)
    return None
