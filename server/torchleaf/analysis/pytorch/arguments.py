"""Turning the interpreter's values into the terms of the operator table."""

from __future__ import annotations

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, Tree, agreed, leaves, prune
from torchleaf.analysis.core.escape import note_leak
from torchleaf.analysis.core.facts import common, facts_of, is_tensor
from torchleaf.analysis.core.joins import blur_facts, kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import NUMBER, UNKNOWN_FACTS, Dtype, Facts, Tensor
from torchleaf.analysis.core.values import Const, Kind, List, Slice, Stream, Tuple, Unknown, Value
from torchleaf.operators.outcome import (
    Argument,
    Constant,
    DtypeName,
    Keywords,
    Operand,
    Several,
    Vague,
)

_VAGUE: dict[Kind | None, Vague] = {"bool": Vague.BOOL, "int": Vague.INT, "float": Vague.FLOAT}


def describe(m: Machine, value: Value, depth: int = 0) -> Argument:
    if type(value) is Choice:
        value = prune(value, m.path)
    if isinstance(value, Const):
        return Constant(value.value, type(value.value))
    if is_tensor(value) or (isinstance(value, Unknown) and value.shadow is not None):
        facts = common(facts_of(m, value))
        dtype = facts.dtype if isinstance(facts.dtype, str) else None
        return Operand(dtype, facts.rank, facts.contiguous)
    if isinstance(value, Unknown):
        if value.kind == "size":
            return Several(
                (Vague.INT,) * (value.rank or int(value.rank is None)), value.rank is not None, True
            )
        return _VAGUE.get(value.kind, Vague.ANYTHING)
    if isinstance(value, (List, Tuple)) and depth < limits.DEEPEST_ARGUMENT:
        items = value.items
        once = {item: describe(m, item, depth + 1) for item in dict.fromkeys(items.values)}
        described = tuple(once[item] for item in items.values)
        if len(described) > limits.MOST_DESCRIBED or not items.exact:
            described = tuple(dict.fromkeys(described)) or (Vague.ANYTHING,)
            return Several(described, False, isinstance(value, Tuple))
        return Several(described, True, isinstance(value, Tuple))
    if isinstance(value, Choice):
        options = leaves(value)
        same = agreed([describe(m, option, depth) for option in options])
        return same or _VAGUE.get(agreed([kind_of(option) for option in options]), Vague.ANYTHING)
    if isinstance(value, Stream) and depth < limits.DEEPEST_ARGUMENT:
        return Several((describe(m, value.item(None), depth + 1),), exact=False)
    if isinstance(value, Dtype):
        return DtypeName(value.name)
    return Vague.SLICE if isinstance(value, Slice) else Vague.ANYTHING


def described(call: Call) -> tuple[tuple[Argument, ...], Keywords]:
    m = call.m
    args = tuple([describe(m, value) for value in call.args])
    return args, tuple([(name, describe(m, value)) for name, value in call.keywords.items()])


def operands(m: Machine, value: Value, depth: int = 0) -> list[Tree[Facts]]:
    """The facts of each tensor that an argument is or holds."""
    if not isinstance(value, (List, Tuple)):
        if isinstance(value, Stream):
            return [UNKNOWN_FACTS]
        if isinstance(value, Choice) and any(isinstance(v, (List, Tuple)) for v in leaves(value)):
            return _as_one([facts for v in leaves(value) for facts in operands(m, v, depth)])
        facts = facts_of(m, value)
        return [] if facts is NUMBER else [facts]
    if depth >= limits.DEEPEST_ARGUMENT:
        return [UNKNOWN_FACTS]
    items = value.items
    found, rest = (
        [facts for item in dict.fromkeys(part) for facts in operands(m, item, depth + 1)]
        for part in (items.values[: items.sure], items.values[items.sure :])
    )
    if items.sure and rest:
        # These may be absent, so they can only make things less sure.
        rest.append(common(found[0]) if found else NUMBER)
    return found + _as_one(rest)


def _as_one(options: list[Tree[Facts]]) -> list[Tree[Facts]]:
    return [blur_facts([facts for tree in options for facts in leaves(tree)])] if options else []


def tensors_in(value: Value, depth: int = 0) -> list[Tensor]:
    """Every tensor that a value may be or hold."""
    found: list[Tensor] = []
    for option in leaves(value):
        if isinstance(option, Tensor):
            found.append(option)
        elif isinstance(option, Unknown) and option.shadow is not None:
            found.append(option.shadow)
        elif isinstance(option, (List, Tuple)) and depth < limits.DEEPEST_ARGUMENT:
            for item in dict.fromkeys(option.items.values):
                found += tensors_in(item, depth + 1)
    return found


def expose(call: Call) -> None:
    """The arguments flow into a graph, or a result, that is not known."""
    tensors = [tensor for value in call.values() for tensor in tensors_in(value)]
    for tensor in tensors:
        tensor.used = tensor.escaped = True
    note_leak(call.m, tensors)
