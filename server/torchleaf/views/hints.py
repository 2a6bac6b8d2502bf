"""Inlay hints. By default they mark only where a leaf is made and where one is lost."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import NamedTuple

from torchleaf.analysis.core.events import Assigned, FlagSet
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.results import Finding
from torchleaf.check.report import Report
from torchleaf.check.suppressing import UNUSED
from torchleaf.rules.base.chains import loses_leaf
from torchleaf.source.index import index_of
from torchleaf.views.hover import explain
from torchleaf.views.tensors import Sighting, bindings, has_no_grad

_LEAF = "leaf"


class Hint(NamedTuple):
    offset: int
    label: str
    tooltip: str
    """Markdown."""


def inlay_hints(report: Report, every_tensor: bool = False) -> list[Hint]:
    assignments: dict[Node, list[Assigned]] = defaultdict(list)
    flags: dict[Node, list[FlagSet]] = defaultdict(list)
    for event in report.analysis.events:
        if event.place.site.source is report.source:
            if isinstance(event, Assigned):
                assignments[event.place.node].append(event)
            elif isinstance(event, FlagSet) and event.how != "constructor":
                flags[event.place.node].append(event)
    hints, ignored = [], _ignored_lines(report)
    for sighting in bindings(report.analysis):
        label = _change(sighting, assignments[sighting.node])
        offset = sighting.span.end
        if label != _LEAF and sighting.node.lineno in ignored:
            label = None
        if label is not None and label != _LEAF:
            # A sentence would split the statement, so it goes after it.
            offset = _end_of_value(assignments[sighting.node][0])
        if label or (every_tensor and (label := _state(sighting))):
            hints.append(Hint(offset, label, explain(report, sighting).markdown))
    for node, events in flags.items():
        if all(map(_makes_leaf, events)) and _is_on_a_name(node):
            tooltip = "From here on it requires grad, and a backward that reaches it fills `.grad`."
            line = node.end_lineno or node.lineno
            if not any(report.source.line_number(hint.offset) == line for hint in hints):
                hints.append(Hint(events[0].place.span.end, _LEAF, tooltip))
    return sorted(hints)


def _ignored_lines(report: Report) -> set[int]:
    """Where the statements start whose only findings are turned off, by a comment or a setting."""
    source = report.source

    def starts(findings: list[Finding]) -> set[int]:
        lines = {
            source.line_number(one.span.start) for one in findings if one.span.source is source
        }
        statements = index_of(source).parents if lines else ()
        return {
            node.lineno
            for node in statements
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
            if not lines.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))
        }

    is_any_off = len(report.unfiltered) > sum(one.rule != UNUSED for one in report.findings)
    return starts(report.unfiltered) - starts(report.findings) if is_any_off else set()


def _end_of_value(event: Assigned) -> int:
    """Where the assigned value ends, or else the target's line."""
    source, line = event.place.site.source, event.place.node.lineno
    if event.value is not None and event.value.end_lineno == line:
        return source.span(event.value).end
    return source.line_starts[line - 1] + len(source.line(line))


def _makes_leaf(event: FlagSet) -> bool:
    return bool(event.value) and all(
        facts.leaf and facts.requires_grad is False for facts in event.tensor.values()
    )


def _is_on_a_name(node: Node) -> bool:
    target = node.func if isinstance(node, ast.Call) else node
    return isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name | ast.Attribute)


def _change(sighting: Sighting, events: list[Assigned]) -> str | None:
    lost = [state for state in sighting.states if has_no_grad(state)]
    if lost and any(map(loses_leaf, events)):
        if all(state.facts.gpu_only for state in lost):
            return "not a leaf on a GPU; grad will be None"
        is_sure = len(lost) == len(sighting.states)
        return "not a leaf; grad will be None" if is_sure else "not always a leaf; grad may be None"
    is_leaf = sighting.fact(lambda facts: facts.leaf and facts.requires_grad)
    return _LEAF if is_leaf and any(map(_makes_new_leaf, events)) else None


def _makes_new_leaf(event: Assigned) -> bool:
    flagged = event.tensor.values()[0].flagged
    return bool(event.value and flagged and event.place.at(event.value).holds(flagged))


def _state(sighting: Sighting) -> str | None:
    leaf = sighting.fact(lambda facts: facts.leaf)
    if leaf is None:
        return None
    requires_grad = sighting.fact(lambda facts: facts.requires_grad)
    return "not a leaf" if not leaf else "no grad" if requires_grad is False else _LEAF
