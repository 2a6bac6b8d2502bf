"""The tables for a whole file, a line, or the model or optimizer under the cursor."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Set
from itertools import groupby

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.events import Backward, Event, OptimizerBuilt
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.pytorch.optimizers import OPTIMIZER
from torchleaf.analysis.pytorch.registry import lineage
from torchleaf.analysis.schedule.survey import Model, survey
from torchleaf.check.report import Report
from torchleaf.source.text import Span
from torchleaf.views.params.building import Tables, merged
from torchleaf.views.params.judging import name_of
from torchleaf.views.params.model import Table


def tables_of(report: Report, only: Set[Node] | None = None) -> Tables:
    return Tables(report, survey(report.source, report.resolver, only))


def units_for(report: Report, subject: Node) -> frozenset[Node]:
    """What hover must survey besides the top level: all that trains, and a few users of the name.

    A model zoo has hundreds of others, which would take seconds and say the same.
    """
    units = {
        _outermost(entry)
        for entry in report.analysis.entries
        if entry.kind != "leftover" and any(map(_trains, entry.events))
    }
    records = report.analysis.observations.records[subject]
    users = [_outermost(one.entry) for one in records if any(map(_is_subject, leaves(one.value)))]
    if units.isdisjoint(users) and None not in users:
        units.update([*dict.fromkeys(users)][: limits.MOST_VARIANTS])
    return frozenset(filter(None, units))


def _trains(event: Event) -> bool:
    return isinstance(event, OptimizerBuilt) or (isinstance(event, Backward) and event.fills)


def _outermost(entry: Entry) -> Node | None:
    """The class for a method, and None for the top level."""
    while entry.parent and entry.parent.parent:
        entry = entry.parent
    return entry.unit


def for_file(tables: Tables) -> list[Table]:
    models = tables.survey.models()
    built = {
        one.cls.node
        for one in tables.survey.made_on
        if isinstance(one, Instance) and (one.parent or one.builder)
    }
    bases = {base.node for model in models for base in model.module.cls.lineage[1:]}
    shown = [
        model
        for model in models
        if model.module not in tables.survey.passed_over and _is_model(tables, model)
        if model.entry.kind != "typical" or model.module.cls.node not in built | bases
    ]
    return _of_models(tables, shown) + tables.of_unseen() + tables.of_loose()


def _is_model(tables: Tables, model: Model) -> bool:
    """A package's module may be a mere transform, or the pattern for an encoder's layers."""
    module, members = model.module, model.last.members if model.last else []
    is_used = (
        module.name
        or not model.passes
        or any(row.gets_gradient for row in tables.rows(model).values())
    )
    if model.last and (module.cls.node or (is_used and any(one.tensor for one in members))):
        return True
    return any(
        tensor.model is model.module.unbound or model.module in lineage(tensor)
        for tensor in tables.training.holdings
    )


def for_line(tables: Tables, offset: int) -> list[Table]:
    """Those of what the line names, or else of the class that it lies in."""
    source, m = tables.source, tables.survey
    line = source.line_number(offset)
    classes = [
        model
        for model in m.models()
        if (node := model.module.cls.node) and model.module.cls.source is source
        if node.lineno <= line <= (node.end_lineno or 0)
    ]
    named = {one for node, objects in m.mentions.items() if node.lineno == line for one in objects}
    held = {one for one, holders in tables.training.holdings.items() if named & holders.keys()}
    modules = {outer for one in named | held for outer in lineage(one)}
    modules |= {one.module for one in m.models() if named.intersection(lineage(one.module))}
    found = _of_models(tables, classes or [one for one in m.models() if one.module in modules])
    loose = {one for one in tables.loose if isinstance(one, Tensor)}
    is_loose = held & loose or any(
        one.place.site.source is source and one.place.node.lineno == line for one in loose
    )
    unseen = [one for one in tables.of_unseen() if source.line_number(one.span.start) == line]
    return found + unseen + (tables.of_loose() if is_loose else [])


def _of_models(tables: Tables, models: Iterable[Model]) -> list[Table]:
    """A line that runs several times gives one table. A mere view of other models gives none."""
    own = [
        tables.of_model(model)
        for model in models
        if any(
            not isinstance(key, Tensor) or key.parent is None or model.module in lineage(key)
            for key in tables.rows(model)
        )
    ]
    found = []
    for _, group in groupby(sorted(own, key=_identity), _identity):
        alike = list(group)
        alike = [table for table in alike if not table.presumes] or alike
        found.append(alike[0]._replace(rows=merged([row for one in alike for row in one.rows])))
    return found


def _identity(table: Table) -> tuple[int, str]:
    return table.span.start, table.name


def subject_at(report: Report, offset: int) -> Node | None:
    """The name of a module or an optimizer there. It needs no survey."""
    line, found = report.source.line_number(offset), []
    for node, records in report.analysis.observations.records.items():
        if node.lineno == line and isinstance(node, ast.Name | ast.Attribute | ast.arg):
            span = report.source.span(node)
            start = span.end - len(node.attr) if isinstance(node, ast.Attribute) else span.start
            values = (one for record in records for one in leaves(record.value))
            if start <= offset <= span.end and any(map(_is_subject, values)):
                found.append(node)
    return found[0] if found else None


def _is_subject(value: object) -> bool:
    return isinstance(value, Instance) and (value.is_module or value.cls.derives(OPTIMIZER))


def for_subject(tables: Tables, node: Node) -> Table | None:
    """Its rows are what a module holds, or what an optimizer may."""
    span: Span = tables.source.span(node)
    found: list[Table] = []
    for subject in filter(_is_subject, tables.survey.mentions.get(node, ())):
        for model in tables.survey.models() if subject.is_module else ():
            if model.module in (subject, subject.slots.get("module")):
                found.append(tables.of_model(model))
            elif model.module in lineage(subject):
                found.append(tables.of_model(model, subject))
        if not subject.is_module:
            every = [(f"{one.module.name}.", tables.rows(one)) for one in tables.survey.models()]
            holdings = tables.training.holdings
            rows = [
                row._replace(name=start.lstrip(".") + row.name)
                for start, each in (*every, ("", tables.loose))
                for key, row in each.items()
                if isinstance(key, Tensor) and subject in holdings.get(key, ())
            ]
            found.append(Table(name_of(subject), span, merged(rows)))
    found = [table for table in found if not table.presumes] or found
    rows = [row for table in found for row in table.rows]
    return found[0]._replace(name=span.text, span=span, rows=merged(rows)) if rows else None
