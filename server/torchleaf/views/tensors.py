"""Finding the tensor at a position, and what all its contexts agree on."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from torchleaf.analysis.core.choices import Path, agreed
from torchleaf.analysis.core.events import GradState
from torchleaf.analysis.core.places import Node, Place, Site
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.core.values import Unknown
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.check.report import Report
from torchleaf.rules.base.wording import written
from torchleaf.source.text import Source, Span

T = TypeVar("T")


@dataclass(frozen=True)
class Sighting:
    """An expression or binding that is a tensor in at least one context."""

    analysis: Analysis
    node: Node
    span: Span
    """What to highlight."""
    through_grad: bool = False
    """Whether the position was on the `.grad` that is read from it."""

    @property
    def name(self) -> str:
        node = self.node
        return (
            node.arg
            if isinstance(node, ast.arg)
            else written(Place(node, Site(self.analysis.source)))
        )

    @cached_property
    def cases(self) -> list[tuple[Path, GradState | None]]:
        """Every alternative of every context. None where it is no tensor."""
        return [case for seen in self.analysis.observations.of(self.node) for case in seen.cases()]

    @property
    def states(self) -> list[GradState]:
        return [state for _, state in self.cases if state is not None]

    def fact(self, read: Callable[[Facts], T | None]) -> T | None:
        """None if it is not known, or differs between the paths on which this is a tensor."""
        return agreed([read(state.facts.shown) for state in self.states])


def sighting_of(analysis: Analysis, node: Node) -> Sighting | None:
    span = analysis.source.span(node)
    if isinstance(node, ast.arg):
        span = span._replace(end=span.start + len(node.arg))
    sighting = Sighting(analysis, node, span)
    is_tensor = analysis.observations.is_tensor(node)
    known = (one.facts.tensor or one.facts.presumed or one.facts.step for one in sighting.states)
    return sighting if is_tensor and any(known) else None


def bindings(analysis: Analysis) -> list[Sighting]:
    """Every name, attribute, item and parameter that is given a tensor, in order."""
    nodes = [
        node
        for node in analysis.observations.tensors()
        if isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    found = [sighting for node in nodes if (sighting := sighting_of(analysis, node))]
    return sorted(found, key=lambda sighting: sighting.span.start)


def tensor_at(analysis: Analysis, offset: int) -> Sighting | None:
    nodes = _around(analysis.source, offset)
    if not nodes or not isinstance(node := nodes[-1], ast.expr | ast.arg):
        return None
    if isinstance(node, ast.Attribute) and node.attr == "grad":
        owner = Sighting(analysis, node.value, analysis.source.span(node), through_grad=True)
        # Reading `.grad` shows that a value which has only been used as a tensor is one.
        known = any(state.facts.leaf is not None for state in owner.states)
        return owner if known or sighting_of(analysis, node.value) else None
    call = nodes[-2] if len(nodes) > 1 else None
    if isinstance(node, ast.Attribute) and isinstance(call, ast.Call) and call.func is node:
        result = sighting_of(analysis, call)
        made_it = result and any(
            getattr(state.facts.step, "name", "") == node.attr for state in result.states
        )
        return result if made_it or sighting_of(analysis, node.value) else None
    return sighting_of(analysis, node)


def typed_tensor_at(report: Report, offset: int) -> Sighting | None:
    """A value that the interpreter cannot type, but that stubs or docstrings say is a tensor."""
    nodes = _around(report.source, offset)
    if not nodes or not isinstance(node := nodes[-1], ast.Name | ast.Attribute):
        return None
    sighting = Sighting(report.analysis, node, report.source.span(node))
    if not sighting.cases or len(sighting.states) < len(sighting.cases):
        return None
    found = report.resolver.type_of(report.source, node)
    is_tensor = found is not None and found.kind == "instance" and "torch.Tensor" in found.lineage
    return sighting if is_tensor else None


def has_no_grad(state: GradState) -> bool:
    """Whether it is a non-leaf that nothing ever gives a gradient."""
    facts = state.facts
    is_kept = facts.tensor is not None and facts.tensor.kept is not None
    return facts.leaf is False and facts.retains is False and state.grad.is_none and not is_kept


def unknown_at(analysis: Analysis, offset: int) -> Sighting | None:
    nodes = _around(analysis.source, offset)
    return _unknown(analysis, nodes[-1]) if nodes else None


def unknown_bindings(analysis: Analysis, line: int) -> list[Sighting]:
    nodes = [node for node in analysis.observations.records if node.lineno == line]
    stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    return [sighting for node in stores if (sighting := _unknown(analysis, node))]


def _unknown(analysis: Analysis, node: ast.AST) -> Sighting | None:
    """A name for what a call that was not followed made of a tensor. It is likely to be one."""
    if not isinstance(node, ast.Name):
        return None
    values = [record.value for record in analysis.observations.nearest(node) if record.kept]
    if any(isinstance(value, Unknown) and value.why and value.why.got_tensor for value in values):
        return Sighting(analysis, node, analysis.source.span(node))
    return None


def _around(source: Source, offset: int) -> list[ast.AST]:
    """The nodes that hold an offset, outermost first."""
    line = source.line_number(offset)
    found: list[ast.AST] = []
    pending = list(ast.iter_child_nodes(source.parsed.tree))
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.expr | ast.stmt | ast.arg | ast.keyword):
            pending += ast.iter_child_nodes(node)
            continue
        pending += getattr(node, "decorator_list", ())
        if node.lineno <= line <= (node.end_lineno or node.lineno):
            span = source.span(node)
            if span.start <= offset < span.end:
                found.append(node)
                pending = list(ast.iter_child_nodes(node))
    return found
