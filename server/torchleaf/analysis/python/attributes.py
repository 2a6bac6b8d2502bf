"""Attribute syntax, and values that differ between paths."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import Choice
from torchleaf.analysis.core.dispatch import expression, getter, item_getter, item_setter, setter
from torchleaf.analysis.core.facts import is_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import Value


@expression(ast.Attribute)
def _attribute(m: Machine, node: ast.Attribute) -> Value:
    value = m.eval(node.value)
    m.node = node
    return m.get(value, node.attr)


@getter(Choice)
def _get(m: Machine, choice: Choice[Value], name: str) -> Value:
    if is_tensor(choice):
        return getter[Tensor](m, choice, name)
    value: Value = m.split(choice, lambda option: m.get(option, name))
    return value


@setter(Choice)
def _set(m: Machine, choice: Choice[Value], name: str, value: Value) -> None:
    m.split(choice, lambda option: m.set(option, name, value))


@item_getter(Choice)
def _get_item(m: Machine, choice: Choice[Value], index: Value) -> Value:
    if is_tensor(choice):
        return item_getter[Tensor](m, choice, index)
    value: Value = m.split(choice, lambda option: m.get_item(option, index))
    return value


@item_setter(Choice)
def _set_item(m: Machine, choice: Choice[Value], index: Value, value: Value) -> None:
    m.split(choice, lambda option: m.set_item(option, index, value))
