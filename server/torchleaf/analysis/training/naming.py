"""Which model a parameter belongs to, and what `named_parameters()` calls it."""

from __future__ import annotations

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import CHILDREN, Instance, List
from torchleaf.analysis.pytorch.parallel import DATA_PARALLEL, DISTRIBUTED
from torchleaf.analysis.pytorch.registry import lineage


def model_of(member: Tensor | Instance) -> Instance | None:
    """The outermost module that holds it, without the wrappers that spread one over devices."""
    holders = lineage(member)
    while holders and holders[-1].cls.name in (DATA_PARALLEL, DISTRIBUTED):
        holders.pop()
    return holders[-1] if holders else None


def path_to(member: Tensor | Instance, root: Instance | None) -> str:
    """Its dotted name within a module that holds it, with `*` for an index that is not known."""
    parts = []
    while member is not root and member.parent is not None:
        holder, name = member.parent
        parts.append(name or _index(holder, member))
        member = holder
    return ".".join(reversed(parts))


def full_name(member: Tensor | Instance) -> str:
    """Such as `net.head.weight`, or the variable of a tensor that no module holds."""
    root = model_of(member)
    if root is None or root is member:
        return member.name
    return f"{root.name or root.cls.name.rpartition('.')[2]}.{path_to(member, root)}"


def _index(holder: Instance, member: Tensor | Instance) -> str:
    held = holder.slots.get(CHILDREN)
    values = held.items.values if isinstance(held, List) and held.items.exact else ()
    return next((str(n) for n, value in enumerate(values) if member in leaves(value)), "*")
