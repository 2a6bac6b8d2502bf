"""Which loops must go on for more than two passes, as with a warm-up or `if step % 100 == 0`."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable

from torchleaf.runtime.probe.tracing.runs import Run
from torchleaf.source.effects import effects_of, variables_in
from torchleaf.source.index import index_of
from torchleaf.source.syntax import LOOPS, within
from torchleaf.source.text import Source

Waits = dict[ast.stmt, dict[ast.stmt, Source]]
"""For each loop, the statements that it must come to."""


def waits_of(live: set[Run], wanted: Iterable[Run]) -> Waits:
    """`wanted` are the runs that make the tensor, and the backward passes."""
    waits: Waits = defaultdict(dict)
    counted = [run for run in live if _is_under_counter(run)]
    for run in sorted({*wanted, *counted}, key=lambda run: run.order):
        if not (run.reached and isinstance(run.node, ast.stmt)):
            continue
        while run.backward and run.parent and _trains_either_way(run.parent.node):
            run = run.parent
        is_guarded = False
        for outer in list(run.chain())[1:]:
            is_guarded |= _may_skip(outer)
            if is_guarded and outer.trains and isinstance(outer.node, LOOPS):
                assert isinstance(run.node, ast.stmt)
                awaited = waits[outer.node]
                if not any(_leads_to(known, run.node, home) for known, home in awaited.items()):
                    awaited[run.node] = run.source
    return waits


def _leads_to(first: ast.stmt, second: ast.stmt, source: Source) -> bool:
    """Whether the one surely runs once the other has."""
    for node in (first, *index_of(source).after(first)):
        if node is second or effects_of(node).kinds & {ast.Break, ast.Continue, ast.Return}:
            return node is second
    return False


def _may_skip(run: Run) -> bool:
    if isinstance(run.node, LOOPS):
        return ast.Continue in effects_of(run.node).kinds
    called = {child.function for child in run.children} - {run.function, None}
    return isinstance(run.node, ast.If | ast.Match) or any(
        isinstance(line, ast.Return) and line is not function.body[-1]
        for function in called
        if isinstance(function, ast.FunctionDef)
        for line in within(function)
    )


def _trains_either_way(node: ast.AST | None) -> bool:
    """As with `if amp: ... else: ...`, where only one side ever runs."""
    return isinstance(node, ast.If) and all(
        any("backward" in effects_of(line).calls for line in side)
        for side in (node.body, node.orelse)
    )


def _is_under_counter(run: Run) -> bool:
    """Whether it opens a block that runs only on some passes, chosen by a loop's variable."""
    guard = run.parent
    if guard is None or not isinstance(guard.node, ast.If):
        return False
    if run.node not in guard.node.body or isinstance(run.node, ast.Break | ast.Raise | ast.Return):
        return False
    counters = {
        name
        for outer in guard.chain()
        if isinstance(outer.node, ast.For) and outer.function is run.function
        for name in variables_in(outer.node.target)
    }
    return not counters.isdisjoint(variables_in(guard.node.test))
