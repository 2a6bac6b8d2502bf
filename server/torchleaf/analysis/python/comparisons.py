"""Comparisons and membership tests."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, Tree, combine, either, leaves, size
from torchleaf.analysis.core.dispatch import expression, native
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import Pattern
from torchleaf.analysis.core.tensors import Device, Dtype, Tensor
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    OFF_CPU,
    TRUTH,
    Absent,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    List,
    Obj,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.arithmetic import acts_as_tensor, tensor_operator
from torchleaf.analysis.python.packages import CONCRETE_CLASSES, dotted_name
from torchleaf.analysis.python.truth import (
    IS_NONE,
    as_value,
    condition,
    is_assumed,
    narrowed,
    negated,
    truth,
)

_ORDERS: dict[type, tuple[str, str, Callable[[Any, Any], bool]]] = {
    ast.Eq: ("eq", "eq", operator.eq),
    ast.NotEq: ("ne", "ne", operator.ne),
    ast.Lt: ("lt", "gt", operator.lt),
    ast.LtE: ("le", "ge", operator.le),
    ast.Gt: ("gt", "lt", operator.gt),
    ast.GtE: ("ge", "le", operator.ge),
}
_OPPOSITES: dict[type, type] = {
    ast.NotEq: ast.Eq,
    ast.IsNot: ast.Is,
    ast.NotIn: ast.In,
    ast.GtE: ast.Lt,
    ast.LtE: ast.Gt,
}


@expression(ast.Compare)
def _compare(m: Machine, node: ast.Compare) -> Value:
    left = m.eval(node.left)
    results = []
    for op, operand in zip(node.ops, node.comparators, strict=True):
        right = m.eval(operand)
        m.node = node
        results.append(_comparison(m, type(op), left, right))
        left = right
    if len(results) == 1:
        return results[0]
    answers = [truth(m, result) for result in results[: limits.LARGEST_CONDITION]]
    return as_value(m, combine(lambda *each: all(each), answers, m.path))


def _comparison(m: Machine, op: type, left: Value, right: Value) -> Value:
    if op in _ORDERS and NONE not in (left, right):
        name, mirrored, _ = _ORDERS[op]
        if acts_as_tensor(left):
            return tensor_operator(m, name, left, right)
        if acts_as_tensor(right):
            return tensor_operator(m, mirrored, right, left)
    answer = combine(lambda a, b: _test(m, _OPPOSITES.get(op, op), a, b), [left, right], m.path)
    if size(answer) > limits.LARGEST_CONDITION:
        answer = either(None)
    if op in _OPPOSITES:
        answer = negated(m, answer)
    if op in _ORDERS and isinstance(answer, Choice) and _may_be_elementwise(left, right):
        # The result may be a tensor or an array, but a test of it is this very condition.
        result = m.unknown()
        result.derived[TRUTH] = answer
        return result
    return as_value(m, answer, is_assumed(left, right))


def _may_be_elementwise(*values: Value) -> bool:
    has_text = any(value == NONE or kind_of(value) == "str" for value in values)
    vague = any(
        isinstance(option, Tensor)
        or (isinstance(option, Unknown) and option.kind in (None, "array"))
        for value in values
        for option in leaves(value)
    )
    return vague and not has_text


def _test(m: Machine, op: type, left: Value, right: Value) -> Tree[bool]:
    for value in (left, right):
        if isinstance(value, Absent):
            value.use.tested = True
    left, right = narrowed(m, left), narrowed(m, right)
    if op is ast.In:
        return _contains(m, right, left)
    if op is ast.Is:
        return _identical(m, left, right)
    if op is ast.Eq:
        return equal(m, left, right)
    if isinstance(left, Const) and isinstance(right, Const):
        m.numbers_tested += 1
        try:
            return _ORDERS[op][2](left.value, right.value)
        except TypeError:
            return either(None)
    return _relation(left, "<" if op is ast.Lt else ">", right)


def _relation(left: Value, sign: str, right: Value) -> Tree[bool]:
    if not isinstance(left, (Const, Unknown)) or not isinstance(right, (Const, Unknown)):
        return either(None)
    text = " ".join((_text(left), sign, _text(right)))
    if isinstance(left, Unknown):
        return condition(left, (sign, right), text)
    assert isinstance(right, Unknown)
    return condition(right, (sign if sign == "==" else f"reversed {sign}", left), text)


def _text(value: Const | Unknown) -> str:
    return repr(value.value) if isinstance(value, Const) else value.name or "..."


def _is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def is_none(m: Machine, value: Value) -> Tree[bool]:
    if not isinstance(value, Unknown):
        return _is_none(value)
    true = value.derived.get(TRUTH)
    if value.kind not in (None, "plain") or (true and m.path.get(true.atom)):
        return False
    return condition(value, IS_NONE, f"{value.name} is None")


def _are_classes(*values: Value) -> bool:
    """Whether each is a class that has only one value to stand for it."""
    return all(
        dotted_name(value) in CONCRETE_CLASSES or (isinstance(value, Class) and value.node)
        for value in values
    )


def _identical(m: Machine, left: Value, right: Value) -> Tree[bool]:
    if _is_none(left) or _is_none(right):
        return is_none(m, right if _is_none(left) else left)
    if left is right or _are_classes(left, right):
        return left is right
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return either(None if right in left.doubles() else False)
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return _relation(left, "is", right)
    if isinstance(left, (Const, Dtype)) and isinstance(right, (Const, Dtype)):
        return left == right
    return either(False if isinstance(left, Obj) or isinstance(right, Obj) else None)


def equal(m: Machine, left: Value, right: Value) -> Tree[bool]:
    if _is_none(left) or _is_none(right):
        return _identical(m, left, right)
    for name, text in ((left, right), (right, left)):
        if type(name) is Pattern and isinstance(text, Const) and isinstance(text.value, str):
            return either(name is text or name.test(operator.eq, text.value))
    if isinstance(left, Const) and isinstance(right, Const):
        m.numbers_tested += type(left.value) in (int, float)
        return bool(left.value == right.value)
    if _is_device(left) or _is_device(right):
        return truth(m, native["torch.device.__eq__"](Call(m, [left, right])))
    if left is right or _are_classes(left, right):
        return left is right
    if type(left) is type(right) and isinstance(left, (Dtype, Class, Function)):
        return left == right
    return _relation(left, "==", right)


def _is_device(value: Value) -> bool:
    if isinstance(value, Unknown):
        return OFF_CPU in value.derived or value.name.lower().endswith("device")
    return isinstance(value, Device)


def _contains(m: Machine, container: Value, item: Value) -> Tree[bool]:
    if isinstance(container, Const) and isinstance(item, Const):
        texts = isinstance(container.value, str) and isinstance(item.value, str)
        if texts and type(container) is Pattern:
            return either(container.test(operator.contains, item.value))
        return either(item.value in container.value if texts and type(item) is Const else None)
    if isinstance(container, Dict):
        return _has_key(m, container, item)
    if isinstance(container, (List, Tuple)):
        items = container.items
        if len(items.values) > limits.LARGEST_CONDITION and not isinstance(item, Const):
            return either(None)
        answer: Tree[bool] = either(False if items.exact else None)
        for value in items.values[: items.sure]:
            same = combine(lambda option: equal(m, item, option), [value], m.path)
            answer = combine(operator.or_, [same, answer], m.path)
            if size(answer) > limits.LARGEST_CONDITION:
                return either(None)
        return answer
    if isinstance(container, Instance):
        return either(None)
    return _relation(item, "in", container) if isinstance(container, Unknown) else either(None)


def _has_key(m: Machine, mapping: Dict, key: Value) -> Tree[bool]:
    plain = not mapping.cls and all(type(other) is Const for other in (key, *mapping.slots))
    elsewhere = either(False if plain or not mapping.slots else None)
    stored = mapping.slots.get(key, MISSING)
    answer: Tree[bool] = combine(
        lambda option: option is not MISSING or elsewhere, [stored], m.path
    )
    return answer
