"""How the steps of an entry point are shared out, so that they go to the file's own code first.

A library's code that nothing calls gets a small part of its budget at first, and more for each
function of the file that it is the first to call. It gets all as soon as it deals with gradients,
whose mistakes may lie many calls apart.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from torchleaf.analysis.core import outline
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.facts import facts_of, may_be_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.values import Function, Value


class Budget(NamedTuple):
    """Counted in steps, so that results repeat. A step takes some microseconds."""

    steps: int
    per_line: int

    def of(self, lines: int) -> int:
        return self.steps + self.per_line * lines


_ADVANCE = Budget(1000, 20)
_FOR_NEW_CODE = Budget(0, 40)
_DETOUR, _TELLING_DETOUR = 600, 3000
"""For one call into another file: without, and with, a tensor of which something is known."""
_LONG_CALL = 400
_RUNS_AS_SCRIPT = re.compile("__main__")
_USES_GRADIENTS = re.compile(r"backward\(|\.grad\b|grad\((?<!_grad\()|\.step\(")


def lines_of(node: Node) -> int:
    return (node.end_lineno or node.lineno) - node.lineno + 1


def hold_back(m: Machine, node: Node) -> None:
    """At the start of an entry point that nothing calls."""
    if outline.mentions(m.source, _RUNS_AS_SCRIPT):
        return  # A script, whose `main` may be behind a decorator that is not followed.
    m.reserve = max(0, m.budget - _ADVANCE.of(lines_of(node)))
    m.budget -= m.reserve


def release(m: Machine) -> None:
    m.budget, m.reserve = m.budget + (m.reserve or 0), None


def is_too_long(m: Machine, function: Function) -> bool:
    """Whether the call would only use up these steps as it has used up others."""
    return m.reserve is not None and m.frame.depth > 0 and function.node in m.endless


def before_call(function: Function, call: Call) -> int:
    """Gives the steps that are kept from the callee."""
    m, node = call.m, function.node
    if m.reserve is None or not m.reached:
        return 0
    if outline.mentions(function.source, _USES_GRADIENTS, node):
        release(m)
        return 0
    if function.source is m.source:
        if node not in m.called:
            earned = min(m.reserve, _FOR_NEW_CODE.of(lines_of(node)))
            m.budget, m.reserve = m.budget + earned, m.reserve - earned
        return 0
    if m.frame.site.source is not m.source:
        return 0
    # What it does with unknown arguments is found when its own file is checked.
    is_telling = any(_is_telling(m, value) for value in call.values())
    kept = max(0, m.budget - (_TELLING_DETOUR if is_telling else _DETOUR))
    m.budget -= kept
    return kept


def after_call(m: Machine, function: Function, given: int, kept: int) -> None:
    if m.reserve is not None and m.budget <= 0 and given - m.budget > _LONG_CALL:
        m.endless.add(function.node)
    m.budget += kept


def _is_telling(m: Machine, value: Value) -> bool:
    return may_be_tensor(value) and any(
        facts.requires_grad or (facts.device and facts.device.kind)
        for facts in leaves(facts_of(m, value))
    )
