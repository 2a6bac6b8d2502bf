"""Binary and unary operators."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.dispatch import expression, operator_call
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.facts import as_tensor, is_tensor, shadow, update
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Facts, Presumed
from torchleaf.analysis.core.values import (
    ITEMS,
    Const,
    Dict,
    Instance,
    Items,
    Kind,
    List,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.blocks import logical_not
from torchleaf.analysis.python.strings import formatted, percent
from torchleaf.analysis.python.tuples import used_as_tensor

_BINARY: dict[type, tuple[str, Callable[[Any, Any], Any] | None]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.MatMult: ("matmul", None),
    ast.Div: ("truediv", operator.truediv),
    ast.FloorDiv: ("floordiv", operator.floordiv),
    ast.Mod: ("mod", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.LShift: ("lshift", operator.lshift),
    ast.RShift: ("rshift", operator.rshift),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
}
_UNARY: dict[type, tuple[str, Callable[[Any], Any]]] = {
    ast.USub: ("neg", operator.neg),
    ast.UAdd: ("pos", operator.pos),
    ast.Invert: ("invert", operator.invert),
}
_NUMBERS = ("bool", "int", "float")


def tensor_operator(m: Machine, name: str, *operands: Value) -> Value:
    if isinstance(first := operands[0], Unknown):
        shadow(m, first)
    return operator_call.run(Call(m, list(operands), name=f"Tensor.__{name}__"))


def acts_as_tensor(value: Value) -> bool:
    if type(value) is Unknown:
        return value.shadow is not None or value.role in ("output", "item")
    return is_tensor(value)


def _is_scalar(value: Value) -> bool:
    """Whether, on every path, arithmetic on it has no side effects."""
    return all(
        type(option) is Const or (type(option) is Unknown and not acts_as_tensor(option))
        for option in leaves(value)
    )


@expression(ast.BinOp)
def _binary(m: Machine, node: ast.BinOp) -> Value:
    left, right = m.eval(node.left), m.eval(node.right)
    m.node = node
    return binary(m, type(node.op), left, right)


def binary(m: Machine, op: type, left: Value, right: Value) -> Value:
    name, fold = _BINARY[op]
    m.misuse(left)
    if op is ast.Mod and kind_of(left) == "str":
        return percent(m, left, right)
    m.misuse(right)
    if isinstance(left, Instance):
        return m.apply(m.get(left, f"__{name}__"), right)
    if isinstance(right, Instance):
        return m.apply(m.get(right, f"__r{name}__"), left)
    for value, other in ((left, right), (right, left)):
        # A tuple can be joined to another, or repeated a whole number of times.
        if type(value) is Tuple and (
            op not in (ast.Add, ast.Mult, ast.Mod) or is_tensor(other) or kind_of(other) == "float"
        ):
            used_as_tensor(m, value)
    if acts_as_tensor(left):
        return tensor_operator(m, name, left, right)
    if acts_as_tensor(right) and not isinstance(left, (List, Tuple)):
        return tensor_operator(m, f"r{name}", right, left)
    result: Value
    if Choice in (type(left), type(right)) and _is_scalar(left) and _is_scalar(right):
        result = m.lift(partial(binary, m, op), left, right)
        m.after_join()
    elif isinstance(left, Choice):
        result = m.split(left, lambda option: binary(m, op, option, right))
    elif isinstance(right, Choice):
        result = m.split(right, lambda option: binary(m, op, left, option))
    elif isinstance(left, (List, Tuple)) or isinstance(right, (List, Tuple)):
        result = _on_sequences(m, op, left, right)
    elif op is ast.Add and kind_of(left) == "str":
        result = formatted(m, [left, right])
    elif isinstance(left, Const) and isinstance(right, Const):
        result = _fold(m, op, fold, left, right)
    else:
        result = _symbolic(m, op, left, right)
    return result


def _fold(
    m: Machine, op: type, fold: Callable[[Any, Any], Any] | None, left: Const, right: Const
) -> Value:
    numbers = kind_of(left) in _NUMBERS and kind_of(right) in _NUMBERS
    explodes = (
        op in (ast.Pow, ast.LShift) and numbers and abs(right.value) > limits.LARGEST_EXPONENT
    )
    if fold is not None and numbers and not explodes:
        try:
            number = fold(left.value, right.value)
            if abs(number) < limits.LARGEST_NUMBER:
                return Const(number, left.assumed or right.assumed)
        except (ArithmeticError, TypeError, ValueError):
            pass
    return m.unknown(_result_kind(op, left, right))


def _result_kind(op: type, left: Value, right: Value) -> Kind | None:
    kinds = kind_of(left), kind_of(right)
    if None in kinds:
        return None
    if "array" in kinds:
        return "array"
    if not all(kind in _NUMBERS for kind in kinds) or op is ast.Pow:
        return "plain"
    return "float" if "float" in kinds or op is ast.Div else "int"


def _symbolic(m: Machine, op: type, left: Value, right: Value) -> Value:
    symbols = [side for side in (left, right) if isinstance(side, Unknown)]
    if not symbols or isinstance(left, Dict) or isinstance(right, Dict):
        escape(m, [left, right])
        return m.unknown()
    kind = _result_kind(op, left, right)
    key = (op, left, right)
    # Equal expressions give one symbol, so that two tests of `step % 10` agree.
    repeats = all(isinstance(value, (Const, Unknown)) for value in (left, right))
    result: Unknown | None = symbols[0].derived.get(key) if repeats else None
    if result is None:
        result = m.unknown(kind)
        result.cut = next((symbol.cut for symbol in symbols if symbol.cut), None)
        likely = (s.likely for s in symbols if s.likely and s.likely.requires_grad)
        if kind is None and m.common_modes.records and (facts := next(likely, None)):
            result.role = "result"
            result.likely = Facts(None, False, True, presumed=Presumed.CALL, step=facts.step)
        elif all(symbol.role == "setting" or symbol.kind for symbol in symbols):
            result.role = "setting"
        if repeats:
            result.born = symbols[0].born
            symbols[0].derived[key] = result
    return result


def _on_sequences(m: Machine, op: type, left: Value, right: Value) -> Value:
    sequence, other = (left, right) if isinstance(left, (List, Tuple)) else (right, left)
    items = m.items(sequence)
    if op is ast.Add and kind_of(other) != "array":
        items = m.items(left).then(m.items(right))
    elif op is ast.Mult and kind_of(other) != "array":
        m.numbers_tested += 1
        times = other.value if isinstance(other, Const) and type(other.value) is int else None
        if (
            times is not None
            and items.exact
            and times * len(items.values) <= limits.LONGEST_COMPUTED_LIST
        ):
            items = Items.of(items.values * times)
        else:
            items = Items.some(items.values)
    else:
        escape(m, [left, right])
        return m.unknown(kind_of(other))
    if len(items.values) > limits.LONGEST_COMPUTED_LIST:
        items = compact(items)
    return Tuple(items) if isinstance(sequence, Tuple) else m.new_list(items)


def compact(items: Items) -> Items:
    """The items without repeats, so that doubling a list again and again stays cheap."""
    distinct = tuple(dict.fromkeys(items.values))
    return items if len(distinct) == len(items.values) else Items.some(distinct)


def _perhaps_in_place(facts: Facts) -> Facts:
    facts = facts._replace(dtype=None, retains=None)
    return facts if facts.requires_grad else Facts(tensor=facts.tensor, device=facts.device)


def augmented(m: Machine, op: ast.operator, old: Value, other: Value) -> Value:
    name = _BINARY[type(op)][0]
    if isinstance(old, Choice):
        result: Value = m.split(old, lambda option: augmented(m, op, option, other))
        return result
    if acts_as_tensor(old) and not isinstance(op, ast.MatMult):
        m.misuse(other)
        return tensor_operator(m, f"i{name}", old, other)
    if isinstance(old, Instance):
        return m.apply(m.get(old, f"__i{name}__"), other)
    if isinstance(old, List) and isinstance(op, ast.Add) and isinstance(other, (List, Tuple)):
        m.apply(m.get(old, "extend"), other)
        return old
    if isinstance(old, Unknown):
        old.overwrite()
    new = binary(m, type(op), old, other)
    if isinstance(old, Unknown) and old.kind is None and (tensor := as_tensor(new)) is not None:
        # If it was a tensor, this is that very one, which keeps its flags unless it joins a graph.
        update(m, tensor, _perhaps_in_place)
        if old.likely and old.likely.requires_grad is False:
            old.likely = old.likely._replace(leaf=None, requires_grad=None)
    if isinstance(old, List) and isinstance(new, List):
        m.write(old, ITEMS, new.items)
        return old
    return new


@expression(ast.UnaryOp)
def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    operand = m.eval(node.operand)
    if isinstance(node.op, ast.Not):
        return logical_not(m, operand)
    m.node = node
    name, fold = _UNARY[type(node.op)]
    m.misuse(operand)
    if acts_as_tensor(operand):
        return tensor_operator(m, name, operand)

    def apply(value: Value) -> Value:
        if acts_as_tensor(value):
            return tensor_operator(m, name, value)
        if isinstance(value, Const) and kind_of(value) in ("int", "float") and name != "invert":
            return Const(fold(value.value))
        return _symbolic(m, ast.Sub, Const(0), value)

    result: Value = m.split(operand, apply)
    return result
