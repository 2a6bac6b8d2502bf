"""Blocks, branches and the ways out of them."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Atom, Choice, Tree, combine, either
from torchleaf.analysis.core.dispatch import expression, may_run, presume_branch, statement
from torchleaf.analysis.core.escape import Reach, escape, forget_name, forget_switches, holder
from torchleaf.analysis.core.events import GradRead
from torchleaf.analysis.core.facts import may_be_tensor
from torchleaf.analysis.core.machine import EXIT, RESULT, Machine, expects
from torchleaf.analysis.core.state import Checkpoint
from torchleaf.analysis.core.unknowns import Why
from torchleaf.analysis.core.values import NONE, Const, Instance, Value
from torchleaf.analysis.python.truth import as_value, is_assumed, negated, truth
from torchleaf.source.effects import effects_of
from torchleaf.source.index import per_node
from torchleaf.source.syntax import bound_names, is_prose, last_name

_TYPE_TEST = re.compile(r"type|hasattr|callable|_?is(?!nan|inf|finite|close)\w+")


class Narrowing:
    """Goes on along some of the paths, and joins them with the others when it ends."""

    def __init__(self, m: Machine) -> None:
        self.m = m
        self.opened: list[tuple[Checkpoint, Atom, bool]] = []

    def only_if(self, condition: Tree[bool]) -> bool:
        """Keeps to the paths where the condition holds. False if there is none."""
        if not isinstance(condition, Choice):
            return condition
        atom, outcome = self.m.atom_for(condition)
        self.opened.append((self.m.enter(atom, outcome), atom, outcome))
        return True

    def only_running(self) -> bool:
        """Keeps to the paths that have not returned, broken or continued."""
        m = self.m
        if m.dead or not self.only_if(running(m)):
            return False
        if m.frame.slots[EXIT] is not None:
            m.write(m.frame, EXIT, None)
        return True

    def end(self) -> None:
        while self.opened:
            self.m.leave(*self.opened.pop())


def running(m: Machine) -> Tree[bool]:
    exits = m.frame.slots[EXIT]
    if type(exits) is not Choice:
        return exits is None
    answer: Tree[bool] = combine(lambda exit: exit is None, [exits], m.path)
    return answer


def resume(m: Machine, kind: str) -> None:
    """Lets the paths that left by `break` or `continue` run again."""
    exits = m.frame.slots[EXIT]
    if exits is not None:
        m.write(m.frame, EXIT, m.lift(lambda exit: None if exit == kind else exit, exits))


@statement(list)
def _block(m: Machine, block: Sequence[ast.stmt]) -> None:
    exits = m.frame.slots
    paths = None
    m.nesting += 1
    m.resolver.interrupt()
    for index, node in enumerate(block, 1):
        if type(node) is ast.Expr and is_prose(node):
            continue  # A docstring costs no step, or it could change what is found.
        if m.listener is not None:
            m.listener.running(node)
        m.budget -= 1
        if not may_run.run(m, node):
            skip(m, node)
        elif handler := statement.get(type(node)):
            handler(m, node)
        if (m.dead or exits[EXIT] is not None) and index < len(block):
            paths = paths or Narrowing(m)
            if not paths.only_running():
                glance(m, block[index:], partial(m.run, block[index:]))
                break
    if paths is not None:
        paths.end()
    m.nesting -= 1


def glance(m: Machine, code: Sequence[ast.stmt] | ast.expr, run: Callable[[], object]) -> None:
    """Runs code that this path does not reach, once, so that its hover has this path's values."""
    if m.frame.site.source is not m.source or m.budget <= 0:
        return
    first = code if isinstance(code, ast.expr) else next(filterfalse(is_prose, code), None)
    if first is None or ("ran", first) in m.coverage or ("glanced", first) in m.coverage:
        return
    m.cover("glanced", first)
    budget, m.budget = m.budget, limits.GLANCE_STEPS
    with m.aside(), m.unreached():
        m.write(m.frame, EXIT, None)
        run()
    m.budget = budget


def skip(m: Machine, node: ast.stmt) -> None:
    """Passes over a statement, forgetting all that it might have changed."""
    if m.reached and m.frame.site.function is not None:
        m.cover("cut short", m.frame.site.function)
    m.node = node
    m.note_gap(Why("too deep" if m.budget > 0 else "out of steps", m.here))
    effects = effects_of(node)
    forget(m, list(effects.variables), bound_names(node))
    forget_switches(m, effects)
    if ast.Return in effects.kinds and m.frame.function is not None:
        m.branch(either(None), lambda: _leave_with(m, m.unknown()), lambda: None)


def forget(m: Machine, mentioned: list[str], bound: list[str]) -> None:
    scope = m.frame.scope
    found = [(holder(scope, name), name) for name in mentioned]
    escape(m, [where.slots[name] for where, name in found if where], Reach.ANYTHING)
    m.unseen_backward = m.tick()
    for name in bound:
        forget_name(m, scope.outer.get(name, scope), name, "not run")


def conditional(
    m: Machine,
    test: Value,
    node: ast.If | ast.IfExp,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
) -> Any:
    answer = truth(m, test)
    if isinstance(answer, Choice):
        if m.presumes:
            presume_branch.run(node.test, answer)
        return m.branch(answer, then, otherwise)
    glance(m, node.orelse if answer else node.body, otherwise if answer else then)
    saved = m.gpu_branch
    m.gpu_branch = saved or is_assumed(test)
    result = then() if answer else otherwise()
    m.gpu_branch = saved
    return result


@statement(ast.If)
def _if(m: Machine, node: ast.If) -> None:
    _tested(m, node, lambda: m.run(node.body), lambda: m.run(node.orelse))


@expression(ast.IfExp)
def _if_expression(m: Machine, node: ast.IfExp) -> Value:
    value: Value = _tested(m, node, lambda: m.eval(node.body), lambda: m.eval(node.orelse))
    return value


def _tested(
    m: Machine, node: ast.If | ast.IfExp, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    test, frame = m.eval(node.test), m.frame
    doubted = frame.doubted
    if type(test) is not Const and (names := _unexplained(m, node.test)):
        frame.doubted = doubted.union(names)
    result = conditional(m, test, node, then, otherwise)
    # What follows `if is_sparse(x): return ...` is guarded by the test too.
    if frame.slots[EXIT] is None or not any(map(partial(names_tensor, m), frame.doubted - doubted)):
        frame.doubted = doubted
    return result


def names_tensor(m: Machine, name: str) -> bool:
    return may_be_tensor(m.frame.scope.slots.get(name, NONE))


def _unexplained(m: Machine, test: ast.expr) -> list[str]:
    """The known modules that an undecided test names, and the tensors whose type it asks about.

    It may well keep out these very ones.
    """
    names = m.frame.scope.slots
    modules = [
        name
        for name in effects_of(test).variables
        if isinstance(value := names.get(name), Instance) and value is not m.frame.receiver
        if value.is_module
    ]
    return modules + [name for name in _asked_for_type(test) if names_tensor(m, name)]


@per_node
def _asked_for_type(test: ast.expr) -> list[str]:
    calls = (node for node in ast.walk(test) if isinstance(node, ast.Call) and node.args)
    asked = [call.args[0] for call in calls if _TYPE_TEST.fullmatch(last_name(call.func))]
    asked += [
        node.value
        for node in ast.walk(test)
        if isinstance(node, ast.Attribute) and node.attr == "__class__"
    ]
    return [node.id for node in asked if isinstance(node, ast.Name)]


@expression(ast.BoolOp)
def _and_or(m: Machine, node: ast.BoolOp) -> Value:
    value = m.eval(node.values[0])
    for operand in node.values[1:]:
        value = _short_circuit(m, value, operand, isinstance(node.op, ast.And))
    return value


def _short_circuit(m: Machine, left: Value, right: ast.expr, is_and: bool) -> Value:
    answer = truth(m, left)
    goes_on = answer if is_and else negated(m, answer)
    value: Value = m.branch(goes_on, lambda: m.eval(right), lambda: left)
    return Const(value.value, True) if type(value) is Const and is_assumed(left) else value


def logical_not(m: Machine, value: Value) -> Value:
    return as_value(m, negated(m, truth(m, value)), is_assumed(value))


@statement(ast.Match)
def _match(m: Machine, node: ast.Match) -> None:
    subject = m.eval(node.subject)

    def matched(case: ast.match_case) -> None:
        names = bound_names(case.pattern)
        if names:
            escape(m, [subject])
        for name in names:
            m.write(m.frame.scope, name, m.unknown())
        if case.guard is not None:
            m.eval(case.guard)
        m.run(case.body)

    def attempt(cases: list[ast.match_case]) -> None:
        if cases:
            answer = either(_matches(cases[0], subject))
            m.branch(answer, lambda: matched(cases[0]), lambda: attempt(cases[1:]))

    if len(node.cases) > limits.DEEPEST_BLOCK:
        skip(m, node)
    else:
        attempt(node.cases)


def _matches(case: ast.match_case, subject: Value) -> bool | None:
    pattern, answer = case.pattern, None
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
        answer = True
    elif isinstance(pattern, ast.MatchValue) and isinstance(pattern.value, ast.Constant):
        answer = bool(subject.value == pattern.value.value) if isinstance(subject, Const) else None
    return None if answer and case.guard is not None else answer


@statement(ast.Assert)
def _assert(m: Machine, node: ast.Assert) -> None:
    recorded = len(m.entry.events)
    answer = truth(m, m.eval(node.test))
    if answer is False and m.reached and ast.Is not in _operators(node.test):
        for event in m.entry.events[recorded:]:
            if isinstance(event, GradRead) and event.use.tested:
                # This is no guard: the program insists on a gradient that is not there.
                event.use.tested, event.use.raised = False, m.here.at(node)
                event.use.caught = expects(m.handled, "AssertionError")
    # The analysis goes on after a certain error, unless the error is all the statement is for.
    # On a Mac it may be there to keep that machine out.
    if isinstance(answer, Choice) or isinstance(node.test, ast.Constant) or m.is_mac:
        m.branch(answer, lambda: None, lambda: setattr(m, "dead", True))


def _operators(test: ast.expr) -> set[type]:
    return {type(op) for node in ast.walk(test) for op in getattr(node, "ops", ())}


@statement(ast.Raise)
def _raise(m: Machine, node: ast.Raise) -> None:
    m.dead = True


@statement(ast.Return)
def _return(m: Machine, node: ast.Return) -> None:
    value = m.eval(node.value) if node.value else NONE
    m.node = node
    _leave_with(m, value)


def _leave_with(m: Machine, value: Value) -> None:
    if m.frame.on_return is not None:
        m.frame.on_return(value)
    m.write(m.frame, RESULT, value)
    m.write(m.frame, EXIT, "return")


@statement(ast.Break, ast.Continue)
def _jump(m: Machine, node: ast.Break | ast.Continue) -> None:
    m.write(m.frame, EXIT, "break" if isinstance(node, ast.Break) else "continue")
