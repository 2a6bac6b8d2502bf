"""Comprehensions and generator expressions."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial

from torchleaf.analysis.core.dispatch import expression
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import (
    Instance,
    Items,
    Scope,
    Value,
    pair,
)
from torchleaf.analysis.python.assignments import Inline, assign
from torchleaf.analysis.python.blocks import Narrowing
from torchleaf.analysis.python.dicts import dict_of
from torchleaf.analysis.python.generators import generated
from torchleaf.analysis.python.loops import loop
from torchleaf.analysis.python.passes import only_computes
from torchleaf.analysis.python.stacks import as_stack
from torchleaf.analysis.python.truth import truth
from torchleaf.source.effects import variables_in
from torchleaf.source.index import per_node
from torchleaf.source.syntax import bound_names


def _without_repeats(items: Items) -> Items:
    samples = dict.fromkeys(items.values[items.sure :])
    return items._replace(values=(*items.values[: items.sure], *samples))


Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


@expression(ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
def _comprehension(m: Machine, node: Comprehension) -> Value:
    scope = m.frame.scope
    if isinstance(node, ast.GeneratorExp):
        return generated(m, partial(_items, m, node, scope), scope, _read_late(node))
    items = _items(m, node, scope)
    if isinstance(node, ast.DictComp):
        return dict_of(m, items)
    return m.new_list(Items.some(items.values) if isinstance(node, ast.SetComp) else items)


@per_node
def _read_late(node: ast.GeneratorExp) -> set[str]:
    return variables_in(node.elt) - set(bound_names(*node.generators))


def _items(m: Machine, node: Comprehension, scope: Scope) -> Items:
    items = Items.of(())

    def add(more: Items) -> None:
        nonlocal items
        items = items.then(more)
        m.budget -= len(items.values) // 64

    def level(depth: int) -> None:
        if depth == len(node.generators):
            if isinstance(node, ast.DictComp):
                add(Items.of([pair(m.eval(node.key), m.eval(node.value))]))
            else:
                add(Items.of([m.eval(node.elt)]))
            return
        clause = node.generators[depth]
        iterable = m.eval(clause.iter)
        m.node = clause.iter
        stream = as_stack(m, node, m.iterate(iterable)) if m.is_survey else m.iterate(iterable)
        if not stream.exact or stream.sure < stream.samples or m.budget <= 0:
            add(Items.some(()))
        if (stream.endless and not stream.exact) or m.budget <= 0:
            # A comprehension seldom carries state, so one general pass does.
            stream = replace(stream, samples=0, sure=0, exact=False)
        before = len(items.values)
        loop(m, stream, lambda item: filtered(clause, item, depth))
        is_one_module = [type(value) for value in items.values[before:]] == [Instance]
        if is_one_module and not stream.samples and not only_computes(m):
            # One sample would pass for the very item, at whichever index it is looked for.
            loop(m, stream, lambda item: filtered(clause, item, depth))

    def filtered(clause: ast.comprehension, item: Value, depth: int) -> None:
        assign(m, clause.target, item)
        paths = Narrowing(m)
        if all(paths.only_if(truth(m, m.eval(test))) for test in clause.ifs):
            if paths.opened or m.budget <= 0:
                add(Items.some(()))
            level(depth + 1)
        paths.end()

    frame = m.frame
    outer = frame.scope
    frame.scope = Inline(m.birth, scope)
    level(0)
    frame.scope = outer
    return items if items.exact or isinstance(node, ast.DictComp) else _without_repeats(items)
