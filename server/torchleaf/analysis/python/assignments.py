"""Binding values to names, attributes and items."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import expression, presume_copy, statement
from torchleaf.analysis.core.escape import holder
from torchleaf.analysis.core.events import Assigned, TupleAssigned, Unused
from torchleaf.analysis.core.facts import as_tensor, common, facts_of, may_be_tensor
from torchleaf.analysis.core.joins import one_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.updates import NotCalled
from torchleaf.analysis.core.values import (
    MISSING,
    Absent,
    Const,
    Instance,
    Items,
    List,
    Scope,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.annotations import typed
from torchleaf.analysis.python.arithmetic import augmented
from torchleaf.source.syntax import last_name

_NEED_BRACKETS = ("backward", "step", "zero_grad")


class Inline(Scope):
    """The scope of a comprehension, which `:=` reaches through."""


def bind(m: Machine, name: str, value: Value, scope: Scope | None = None) -> None:
    scope = scope or m.frame.scope
    m.write(scope.outer.get(name, scope), name, value)


def assign(m: Machine, target: ast.expr, value: Value, source: ast.expr | None = None) -> None:
    """`source` is the expression that gave the value, if there is one."""
    if isinstance(target, ast.Name):
        scope = m.frame.scope
        old = scope.outer.get(target.id, scope).slots.get(target.id)
        _note(m, target, target.id, value, source, old)
        bind(m, target.id, value)
    elif isinstance(target, ast.Attribute):
        _assign_attribute(m, target, m.eval(target.value), value, source)
    elif isinstance(target, ast.Subscript):
        _assign_item(m, target, m.eval(target.value), m.eval(target.slice), value, source)
    elif isinstance(target, (ast.Tuple, ast.List)):
        m.node = target
        _unpack(m, target.elts, m.items(value), source)


def _assign_attribute(
    m: Machine, target: ast.Attribute, owner: Value, value: Value, source: ast.expr | None
) -> None:
    if not may_be_tensor(owner):
        name = f"{target.value.id}.{target.attr}" if isinstance(target.value, ast.Name) else ""
        old = owner.slots.get(target.attr) if isinstance(owner, Instance) else None
        _note(m, target, name or target.attr, value, source, old)
    m.node = target
    m.set(owner, target.attr, value)


def _assign_item(
    m: Machine,
    target: ast.Subscript,
    owner: Value,
    index: Value,
    value: Value,
    source: ast.expr | None,
) -> None:
    if not may_be_tensor(owner) and not isinstance(owner, Unknown):
        old = m.get_item(owner, index) if isinstance(owner, List) and may_be_tensor(value) else None
        _note(m, target, "", value, source, old)
    m.node = target
    m.set_item(owner, index, value)


def _note(
    m: Machine,
    target: ast.expr,
    name: str,
    value: Value,
    source: ast.expr | None,
    old: Value | None,
) -> None:
    """Records a binding, and names the value after it."""
    m.observe(target, value)
    if type(value) is Const:
        return
    if isinstance(source, (ast.Name, ast.Attribute)):
        presume_copy.run(m, name, source, value)
    tensor = False
    for option in leaves(value):
        if isinstance(option, (Tensor, Unknown, Instance)) and not option.name:
            option.name = name
        if isinstance(option, Absent) and option.use.named is None and name.strip("_"):
            option.use.named = m.here.at(target)
        tensor = tensor or as_tensor(option) is not None
    if isinstance(value, Tuple) and name:
        tensors = [item for item in value.items.values if isinstance(item, Tensor)]
        if tensors and value.items.exact and len(tensors) == len(value.items.values):
            m.record(TupleAssigned(m.here.at(target), tensors))
    if tensor:
        was_tensor = old is not None and any(map(as_tensor, leaves(old)))
        previous = m.snapshot(facts_of(m, old)) if old and was_tensor else None
        m.record(Assigned(m.here.at(target), source, m.snapshot(facts_of(m, value)), previous))


def _unpack(m: Machine, targets: list[ast.expr], items: Items, source: ast.expr | None) -> None:
    values, count = items.values, len(targets)
    star = next((n for n, node in enumerate(targets) if isinstance(node, ast.Starred)), None)
    fits = len(values) == count if star is None else len(values) >= count - 1
    parts = source.elts if isinstance(source, (ast.Tuple, ast.List)) and star is None else []
    # As in `b, n, device = *x.shape, x.device`.
    spread = [n for n, part in enumerate(parts) if isinstance(part, ast.Starred)]
    trailing = len(parts) - 1 - spread[-1] if spread else 0
    for n, target in enumerate(targets):
        after_star = star is not None and n > star
        if isinstance(target, ast.Starred):
            if items.exact and fits:
                rest = Items.of(values[n : len(values) - (count - n - 1)])
            else:
                rest = Items.some(values[min(n, items.sure) :])
            assign(m, target.value, m.new_list(rest))
            continue
        if items.exact:
            value = values[n - count if after_star else n] if fits else m.unknown()
        elif count - n <= trailing:
            value = values[n - count]
        elif n < items.sure and not after_star:
            value = values[n]
        else:
            value = another(m, values if after_star else values[items.sure : -trailing or None])
        assign(m, target, value, parts[n] if len(parts) == count and not spread else None)


def another(m: Machine, samples: tuple[Value, ...]) -> Value:
    """An item like the samples. Two such items need not be the same one."""
    if all(isinstance(sample, Unknown) and sample.shadow is None for sample in samples):
        kinds = {sample.kind for sample in samples if isinstance(sample, Unknown)}
        item = m.unknown(kinds.pop() if len(kinds) == 1 else None)
        if samples and isinstance(last := samples[-1], Unknown) and last.role != "argument":
            item.role, item.likely, item.why = last.role, last.likely, last.why
        return item
    value = one_of(m, samples, alone=False)
    m.after_join()
    return value


@statement(ast.Assign)
def _assign(m: Machine, node: ast.Assign) -> None:
    value = m.eval(node.value)
    for target in node.targets:
        assign(m, target, value, node.value)


@statement(ast.AnnAssign)
def _annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value is not None:
        value = typed(m, m.eval(node.value), node.annotation, m.frame.scope)
        assign(m, node.target, value, node.value)


@statement(ast.AugAssign)
def _augmented(m: Machine, node: ast.AugAssign) -> None:
    target = node.target

    def updated(old: Value) -> Value:
        other = m.eval(node.value)
        m.node = node
        return augmented(m, node.op, old, other)

    if isinstance(target, ast.Name):
        assign(m, target, updated(expression[ast.Name](m, target)))
    elif isinstance(target, ast.Attribute):
        owner = m.eval(target.value)
        m.node = target
        _assign_attribute(m, target, owner, updated(m.get(owner, target.attr)), None)
    else:
        owner, index = m.eval(target.value), m.eval(target.slice)
        m.node = target
        _assign_item(m, target, owner, index, updated(m.get_item(owner, index)), None)


@expression(ast.NamedExpr)
def _walrus(m: Machine, node: ast.NamedExpr) -> Value:
    value = m.eval(node.value)
    frame = m.frame
    inner = frame.scope
    while isinstance(frame.scope, Inline) and frame.scope.parent is not None:
        frame.scope = frame.scope.parent
    assign(m, node.target, value, node.value)
    frame.scope = inner
    return value


@statement(ast.Delete)
def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            bind(m, target.id, m.unknown())
        elif isinstance(target, ast.Attribute):
            m.set(m.eval(target.value), target.attr, MISSING)
        elif isinstance(target, ast.Subscript):
            m.set_item(m.eval(target.value), m.eval(target.slice), MISSING)


@statement(ast.Global, ast.Nonlocal)
def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    scope = m.frame.scope
    for name in node.names:
        outer = holder(scope.parent, name) if isinstance(node, ast.Nonlocal) else scope.module
        scope.outer[name] = outer or scope.parent or scope


def _is_computed(m: Machine, value: Value) -> bool:
    """Whether it is the result of an operator, should its operands be tensors."""
    step = common(facts_of(m, value)).step if as_tensor(value) else None
    return step is not None and step.kind == "compute"


@statement(ast.Expr)
def _expression(m: Machine, node: ast.Expr) -> None:
    value = m.eval(node.value)
    if isinstance(node.value, ast.Attribute) and node.value.attr in _NEED_BRACKETS:
        m.record(NotCalled(m.here.at(node.value), node.value.attr))
    is_flag_test = last_name(getattr(node.value, "left", node)) == "requires_grad"
    if may_be_tensor(value) or _is_computed(m, value) or is_flag_test:
        m.record(Unused(m.here.at(node), m.snapshot(facts_of(m, value))))
