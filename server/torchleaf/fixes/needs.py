"""What a fix's new code needs of the values that reach it, from every caller.

A test says True if a value is as needed, False if it is not, and None if that is not known.
A fix that meets False is withheld, and one that meets None is unsafe.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.tensors import FACTS, Device, Dtype, Facts, Tensor
from torchleaf.analysis.core.values import Const, Unknown, Value

Test = Callable[[Value, Facts], bool | None]


class Need(NamedTuple):
    code: str
    """An expression of the new code."""
    test: Test


def is_tensor(value: Value, facts: Facts) -> bool | None:
    return None if isinstance(value, Unknown) and value.kind is None else isinstance(value, Tensor)


def is_not_none(value: Value, facts: Facts) -> bool:
    """For where the old code took nothing but a tensor or None."""
    return not isinstance(value, Const)


def requires_grad(value: Value, facts: Facts) -> bool | None:
    return is_tensor(value, facts) and facts.requires_grad


def is_plain(value: Value, facts: Facts) -> bool | None:
    """Detaching it changes nothing."""
    return None if facts.requires_grad is None else not facts.requires_grad


def is_no_trained_leaf(value: Value, facts: Facts) -> bool | None:
    """A copy of a leaf that requires grad does so too, and a Parameter's is a Parameter."""
    if not (answer := is_tensor(value, facts)) or facts.leaf is False:
        return answer
    if facts.leaf and (facts.requires_grad or facts.parameter):
        return False
    return (facts.requires_grad is False and facts.parameter is False) or None


def is_guarded_leaf(value: Value, facts: Facts) -> bool | None:
    """Changing it in place either raises while autograd records, or is no part of a graph."""
    if isinstance(value, Tensor) and value.base and value.surely_view:
        facts = common(value.base.slots[FACTS])
    if facts.leaf is False:
        return False
    return bool(facts.leaf and (facts.requires_grad or facts.parameter)) or None


def is_device(value: Value, facts: Facts) -> bool:
    """`.to` also takes a dtype or a tensor."""
    return not isinstance(value, Tensor | Dtype)


def is_dtype(value: Value, facts: Facts) -> bool:
    return not isinstance(value, Tensor | Device)
