"""How steps are shared out, so that neither a detour nor a costly start can starve what follows.

The file's own code always runs the first time, and brings steps for running it again. Calls into
other files draw on an account of their own. When steps run out, calls are no longer followed and
code that has run before is skipped, but the run goes on.
"""

from __future__ import annotations

import ast

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import caller, may_run
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import Function, Value
from torchleaf.analysis.python.functions import invoke, pass_over
from torchleaf.analysis.results import Visit
from torchleaf.analysis.schedule.relevance import handles_no_tensors, is_another_variant
from torchleaf.source.effects import effects_of
from torchleaf.source.index import is_script
from torchleaf.source.syntax import LOOPS

_BRANCHES = (ast.If, ast.Try, ast.With, ast.AsyncWith, ast.Match)


def fund(m: Machine, unit: ast.AST) -> None:
    """Before code that nothing calls is entered."""
    m.budget = limits.UNIT_STEPS + limits.STEPS_PER_NODE * effects_of(unit).size
    if not is_script(m.source):
        m.entry.detour = limits.UNIT_DETOUR_STEPS
    elif isinstance(unit, ast.FunctionDef) and unit.decorator_list:
        # A script's `main` may be behind a decorator that is not followed.
        m.entry.detour = limits.TRAINING_DETOUR_STEPS
    else:
        m.entry.detour = limits.SCRIPT_DETOUR_STEPS


def _earnings(node: ast.AST) -> int:
    effects = effects_of(node)
    if effects.uses_gradients:
        return limits.TRAINING_STEPS + limits.TRAINING_STEPS_PER_NODE * effects.size
    return limits.STEPS_PER_NODE * effects.size


def earn(m: Machine, node: ast.AST) -> None:
    """For a function or a loop of the checked file that is about to run for the first time."""
    m.budget = max(m.budget, 0) + _earnings(node)
    if effects_of(node).uses_gradients:
        m.entry.detour = max(m.entry.detour, limits.TRAINING_DETOUR_STEPS)
    elif not m.entered:
        m.entry.detour = max(m.entry.detour, limits.SCRIPT_DETOUR_STEPS)


@may_run.supply
def _may_run(m: Machine, node: ast.stmt) -> bool:
    if m.nesting > limits.DEEPEST_BLOCK:
        return False
    visit: Visit = "ran" if m.reached else "glanced"
    if m.frame.site.source is m.source and (visit, node) not in m.entry.coverage:
        if m.on_statement is not None and m.observer is not None:
            m.on_statement(node)
        if m.reached and isinstance(node, LOOPS) and (visit, node) not in m.coverage:
            earn(m, node)
        m.cover(visit, node)
        return True
    if m.budget > 0:
        return True
    return not isinstance(node, LOOPS if m.budget > -limits.OVERDRAFT else LOOPS + _BRANCHES)


@caller(Function)
def _call(function: Function, call: Call) -> Value:
    m, entry = call.m, call.m.entry
    is_own = function.source is m.source
    if _is_optional(m, function) and handles_no_tensors(function, call):
        return pass_over(function, call, "no tensors")
    if m.entered and m.frame.site.source is m.source and is_another_variant(function, call):
        return pass_over(function, call, "variant")
    before, parked = m.budget, entry.parked
    if is_own == (parked is None):
        return _paid(function, call)
    if parked is not None:
        # Another file calls back into this one.
        m.budget, entry.parked = parked, None
        result = _paid(function, call)
        m.budget, entry.parked = before, m.budget
        return result
    return _detour(function, call)


def _detour(function: Function, call: Call) -> Value:
    m, entry, site = call.m, call.m.entry, call.m.node
    # Half is kept back, so that one long detour leaves something for the next.
    allowance, cost = entry.detour // 2, entry.costs.get(site)
    if cost is None:
        allowance = max(allowance, limits.LEAST_DETOUR)
    elif cost > allowance:
        # More passes of a loop would show little without this call, so they are not free.
        m.budget -= min(cost, limits.COSTLY_PASS)
        return pass_over(function, call, "out of steps")
    m.budget, entry.parked, entry.detour = allowance, m.budget, entry.detour - allowance
    result = _paid(function, call)
    entry.costs[site] = max(cost or 0, allowance - m.budget)
    entry.detour = max(entry.detour + m.budget, 0)
    m.budget, entry.parked = entry.parked, None
    return result


def _is_optional(m: Machine, function: Function) -> bool:
    """A script is followed into each helper once. Code that nothing calls has less to tell one."""
    if function.source is not m.source:
        return m.entered > 0 or function.node in m.entry.met
    return m.entered > 0 and m.frame.depth > 0 and ("called", function.node) in m.coverage


def _paid(function: Function, call: Call) -> Value:
    m, node = call.m, function.node
    if m.reached and node not in m.entry.met:
        m.entry.met[node] = None
        if function.source is m.source and ("called", node) not in m.coverage:
            earn(m, node)
        elif effects_of(node).uses_gradients:
            # A training loop is where the caller's tensors meet their fate.
            m.budget = max(m.budget, limits.TRAINING_STEPS)
    return invoke(function, call) if m.budget > 0 else pass_over(function, call, "out of steps")
