"""Which tensor a position means."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchleaf.analysis.core.places import Node
from torchleaf.check.report import Report
from torchleaf.source.index import index_of
from torchleaf.source.syntax import (
    DEFINITIONS,
    header,
)
from torchleaf.source.text import Source, Span
from torchleaf.views.tensors import Sighting, sighting_of, tensor_at

_OWN_SCOPE = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.IfExp, ast.Lambda)


@dataclass(frozen=True)
class Target:
    sighting: Sighting
    statement: ast.stmt
    anchor: Node
    """The smallest expression around the tensor that can run as a statement."""
    symptoms: tuple[ast.stmt, ...]
    """The other statements of the findings here, in which torch may raise."""

    @property
    def node(self) -> Node:
        return self.sighting.node


def target_at(report: Report, offset: int, whole_line: bool = False) -> Target | None:
    """The tensor at a position, or else the one that the statement there is about."""
    source = report.source
    if whole_line:
        line = source.line(source.line_number(offset))
        offset += len(line) - len(line.lstrip())
    statement = statement_at(source, offset)
    if statement is None:
        return None
    sighting = None if whole_line else _pointed_at(report, statement, offset)
    sighting = sighting or _subject(report, statement)
    return target_of(report, sighting) if sighting else None


def target_of(report: Report, sighting: Sighting) -> Target | None:
    statement = statement_at(report.source, sighting.span.start)
    if statement is None:
        return None
    around = [
        part
        for part in header(statement)
        if isinstance(part, _OWN_SCOPE) and sighting.node in ast.walk(part)
    ]
    anchor = around[0] if around else sighting.node
    return Target(sighting, statement, anchor, _symptoms(report, statement))


def statement_at(source: Source, offset: int) -> ast.stmt | None:
    found = None
    line = source.line_number(offset)
    for node in index_of(source).parents:  # Outer ones come first.
        is_on_line = node.lineno <= line <= (node.end_lineno or node.lineno)
        if is_on_line and (found is None or source.span(node).start <= offset):
            found = node
    if found is not None and hasattr(found, "body"):
        own = [node for node in header(found) if isinstance(node, ast.expr | ast.arg)]
        if line > max((node.end_lineno or 0 for node in own), default=found.lineno):
            return None
    return found


def _pointed_at(report: Report, statement: ast.stmt, offset: int) -> Sighting | None:
    source, analysis = report.source, report.analysis
    for finding in report.findings:
        if finding.span.source is source and finding.span.start == offset:
            # A finding on `w = w.to(device)` starts at the old `w`, and is about the new one.
            value = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
            is_value = value is not None and source.span(value).start == offset
            reads = [source.span(node).end for node in index_of(source).attributes("grad")]
            if is_value and finding.span.end not in reads:
                return _bound(report, statement)
            for owner in _grad_owners(statement):
                if source.span(owner).start == offset:
                    return Sighting(analysis, owner, source.span(owner), through_grad=True)
    if sighting := tensor_at(analysis, offset):
        is_owner = sighting.node in _grad_owners(statement)
        return Sighting(analysis, sighting.node, sighting.span, is_owner)
    # The analysis need not know that it is a tensor: the run will tell.
    for node in header(statement):
        is_name = isinstance(node, ast.Name | ast.arg)
        vague = _vague(report, node) if is_name and not _is_used(node, statement) else None
        if vague and vague.span.start <= offset < vague.span.end:
            return vague
    return None


def _is_used(node: ast.AST, statement: ast.stmt) -> bool:
    """Whether it is called, or only the start of a longer name."""
    return any(
        (isinstance(part, ast.Call) and part.func is node)
        or (isinstance(part, ast.Attribute) and part.value is node and part.attr != "grad")
        for part in header(statement)
    )


def _vague(report: Report, node: ast.AST) -> Sighting | None:
    assert isinstance(node, ast.expr | ast.arg)
    sighting = Sighting(report.analysis, node, report.source.span(node))
    return sighting if sighting.states else None


def _grad_owners(statement: ast.stmt) -> list[ast.expr]:
    called = {node.func for node in header(statement) if isinstance(node, ast.Call)}
    owners = [
        node.value
        for node in header(statement)
        if isinstance(node, ast.Attribute) and node.attr == "grad" and node not in called
    ]
    return sorted(owners, key=lambda node: (node.lineno, node.col_offset))


def _stores(statement: ast.stmt) -> list[Node]:
    nodes = [
        node
        for node in header(statement)
        if isinstance(node, ast.arg)
        or (
            isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
            and isinstance(node.ctx, ast.Store)
        )
    ]
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


def _bound(report: Report, statement: ast.stmt) -> Sighting | None:
    """What the statement binds, or the tensor that it writes into."""
    stores = _stores(statement)
    for node in stores:
        owner = getattr(node, "value", None)
        if found := (owner and sighting_of(report.analysis, owner)) or sighting_of(
            report.analysis, node
        ):
            return found
    vague = (_vague(report, node) for node in stores if getattr(node, "arg", "") != "self")
    return next(filter(None, vague), None)


def _subject(report: Report, statement: ast.stmt) -> Sighting | None:
    source, analysis = report.source, report.analysis
    bound, owners = _bound(report, statement), _grad_owners(statement)
    names = [source.span(owner).text for owner in owners]
    if bound is not None and (not owners or bound.name in names):
        return bound
    if owners:
        return Sighting(analysis, owners[0], source.span(owners[0]), through_grad=True)
    if isinstance(statement, DEFINITIONS):
        return None
    nodes = [node for node in header(statement) if isinstance(node, ast.expr)]
    found = [sighting for node in nodes if (sighting := sighting_of(analysis, node))]
    if found:
        return min(found, key=lambda seen: (seen.span.start, -seen.span.end))
    # Such as a module that holds a tensor, or the result of code that is not followed.
    returned = statement.value if isinstance(statement, ast.Return) else None
    last = next(iter(_stores(statement)), returned)
    return Sighting(analysis, last, source.span(last)) if last else None


def _symptoms(report: Report, statement: ast.stmt) -> tuple[ast.stmt, ...]:
    """Reads of `.grad` are left out: what they would see is what the probe reports."""
    source = report.source
    found: list[ast.stmt | None] = []

    def home(span: Span) -> ast.stmt | None:
        return statement_at(source, span.start) if span.source is source else None

    def reads_grad(span: Span) -> bool:
        reads = (source.span(node) for node in index_of(source).attributes("grad"))
        return any(span.start <= read.start and read.end <= span.end for read in reads)

    for finding in report.findings:
        spans = finding.places
        if statement in map(home, spans):
            found += [home(span) for span in spans if not reads_grad(span)]
    return tuple(node for node in found if node is not None and node is not statement)
