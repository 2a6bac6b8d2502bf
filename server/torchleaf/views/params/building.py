"""Which models a file has, and the rows of each."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property

from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.core.events import Backward, LayerRebuilt, LayersHeld, ModuleStored
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import FACTS, Facts, Tensor
from torchleaf.analysis.core.values import INSTANCE, Const, Instance, Unknown
from torchleaf.analysis.frameworks.peft import ADAPTERS
from torchleaf.analysis.frameworks.prebuilt import weights_of
from torchleaf.analysis.pytorch.registry import lineage
from torchleaf.analysis.results import Related
from torchleaf.analysis.schedule.survey import Model, Survey
from torchleaf.analysis.training.census import Census, Member
from torchleaf.analysis.training.naming import path_to
from torchleaf.analysis.training.record import Training
from torchleaf.check.report import Report
from torchleaf.rules.base.wording import code, written
from torchleaf.source.effects import effects_of
from torchleaf.source.text import Span
from torchleaf.views.params.judging import Judge, cause_at
from torchleaf.views.params.model import Row, Table

_UNTRAINED = "no training is seen, so the loss is presumed to use all that `forward` returns"
_NO_PARAMETER = "unregistered-parameter", "never-a-parameter"
Rows = dict[Tensor | tuple[Instance, str], Row]


class Tables:
    """Rows are kept by tensor, so that an optimizer or a layer can be asked about too."""

    def __init__(self, report: Report, survey: Survey) -> None:
        self.source, self.survey = report.source, survey
        events = (event for entry in survey.entries for event in entry.events)
        self.training = Training(sorted(events, key=lambda event: event.time))
        self.judge = Judge(self.training, report.unfiltered)
        self._rows: dict[Model, Rows] = {}

    def of_model(self, model: Model, part: Instance | None = None) -> Table:
        rows = [
            row
            for key, row in self.rows(model).items()
            if part is None or part in lineage(key if isinstance(key, Tensor) else key[0])
        ]
        module = part or model.module
        name = self._variable(model) if part is None else ""
        name = name or module.name or module.cls.name.rpartition(".")[2] or "model"
        node, is_built = model.module.cls.node, model.entry.kind != "typical"
        span = self._span(module.place if part or not module.copied else model.made)
        if node and not is_built:
            name, span = name if part else node.name, self.source.span(node)
        presumes = _UNTRAINED if model.presumed and not self._passes(model)[1] else ""
        return Table(name, span, merged(rows), presumes)

    def rows(self, model: Model) -> Rows:
        if model not in self._rows:
            self._rows[model] = dict(self._judged(model))
        return self._rows[model]

    @cached_property
    def loose(self) -> Rows:
        """What is optimised or updated by hand, and belongs to no model."""
        training, rows = self.training, Rows()
        known = {key for model in self.survey.models() for key in self.rows(model)}
        given = [f for event in training.built for one in event.tensors for f in one.values()]
        for backward in training.passes:
            given += [
                facts
                for facts in backward.leaves
                if facts.tensor and facts.tensor.name and facts.leaf and not facts.guess
                if self.judge.is_updated(facts.tensor, [backward])
            ]
        for facts in given:
            tensor = facts.tensor
            if tensor and facts.step and not (tensor.parent or tensor in known or tensor in rows):
                name = tensor.name or written(tensor.place)
                rows[tensor] = self._free_row(name, tensor, facts, tensor.place)
        return rows

    def of_loose(self) -> list[Table]:
        made = (tensor.place for tensor in self.loose if isinstance(tensor, Tensor))
        span = next(map(self._span, made), None)
        return [Table("tensors", span, merged(list(self.loose.values())))] if span else []

    def of_unseen(self) -> list[Table]:
        """The models of which only their use in an optimizer is known."""
        found: dict[str, Table] = {}
        for tensor, holdings in self.training.holdings.items():
            symbol = tensor.model
            if isinstance(symbol, Unknown) and symbol.name and INSTANCE not in symbol.slots:
                span = self._span(next(iter(holdings.values())).built.place)
                row = Row("*", "not known", note="the model cannot be seen")
                found.setdefault(symbol.name, Table(symbol.name, span, (row,)))
        return list(found.values())

    def _variable(self, model: Model) -> str:
        """Its first name may be one of its own constructor's, as in `for m in self.modules()`."""
        made = self._span(model.made).position.line
        targets = (
            node
            for node, objects in self.survey.mentions.items()
            if model.module in objects and isinstance(getattr(node, "ctx", None), ast.Store)
        )
        found = (self.source.span(node) for node in targets)
        return next((span.text for span in found if span.position.line == made), "")

    def _span(self, place: Place) -> Span:
        return (place.seen_from(self.source) or place).span

    def _passes(self, model: Model) -> tuple[list[tuple[Backward | None, Census]], bool]:
        """And whether they are the program's own. Those of other functions must touch it."""
        assert model.last is not None
        own = {member.tensor for member in model.last.members}
        real = [
            (backward, census)
            for backward, census in model.passes
            if not model.presumed or not backward.through.isdisjoint(own)
        ]
        return [*(real or model.presumed)] or [(None, model.last)], bool(real)

    def _judged(self, model: Model) -> Iterator[tuple[Tensor | tuple[Instance, str], Row]]:
        if model.last is None:
            # Of another file's top level, only the statements that bind a name are run.
            yield (model.module, "*"), Row("*", "not known", note="another file sets it up")
            return
        passes, is_trained = self._passes(model)
        seen: dict[Tensor | None, list[tuple[Backward | None, Facts]]] = {}
        last = passes[-1][1]
        for backward, census in passes:
            # One that is no longer listed may have been lost to code that is not followed.
            now = dict.fromkeys(seen, Facts()) | {one.tensor: one.facts for one in census.members}
            for tensor, facts in now.items():
                seen.setdefault(tensor, []).append((backward, facts))
        for backward, census in passes:
            if backward and any(one.tensor in backward.through for one in census.members):
                last = census  # What becomes of a model after its training does not count.
        for member in last.members:
            name, owner, tensor, _, given = member
            if tensor is None:
                yield (owner, name), Row(name, "not known", note="this part cannot be seen")
                continue
            made = tensor.layer.place if tensor.layer else tensor.place
            row = self.judge.row(name, tensor, seen[tensor], given, made)
            if row.gets_gradient is False and row.requires_grad and not is_trained:
                row = self._unless_used_elsewhere(row, tensor)
            if tensor is weights_of(owner):
                yield from _pretrained(member, tensor, row)
            else:
                yield tensor, row
        yield from self._unregistered(last, is_trained)

    def _unless_used_elsewhere(self, row: Row, tensor: Tensor) -> Row:
        """The caller may also use a method that `forward` does not."""
        member: Tensor | Instance = tensor
        while member.parent is not None:
            member, name = member.parent
            for method in (one for cls in member.cls.lineage for one in cls.methods):
                effects, called = effects_of(method.node), getattr(method.node, "name", "")
                is_other = called not in ("__init__", "forward") and "init" not in called
                if is_other and name in effects.words and "numel" not in effects.calls:
                    note = f"`forward` does not train it, but {code(called)} uses it"
                    return Row(row.name, "not known", True, None, row.optimizers, note=note)
        return row

    def _free_row(self, name: str, tensor: Tensor, facts: Facts, made: Place) -> Row:
        """For a tensor that is in no census."""
        passes = [one for one in self.training.passes if one.time > tensor.time]
        reached = [(one, f) for one in passes for f in one.leaves if f.tensor is tensor]
        is_same = common(tensor.slots[FACTS]).requires_grad == facts.requires_grad
        facts = facts if is_same or reached else facts._replace(requires_grad=None)
        seen = {id(one): (one, facts) for one in passes} | {id(a): (a, b) for a, b in reached}
        given = self.survey.made_on.get(tensor, {})
        return self.judge.row(name, tensor, [*seen.values()] or [(None, facts)], given, made)

    def _unregistered(self, census: Census, is_trained: bool) -> Iterator[tuple[Tensor, Row]]:
        registered = {member.tensor for member in census.members}
        for name, facts, cause in self._strays(census):
            if (tensor := facts.tensor) is not None and tensor not in registered:
                row = self._free_row(name, tensor, facts, tensor.place)
                if not row.optimizers and row.status != "learns":
                    row = row._replace(status="not registered", cause=cause, note="")
                yield tensor, row if is_trained else row._replace(gets_gradient=None)

    def _strays(self, census: Census) -> Iterator[tuple[str, Facts, Related]]:
        """What was meant to be a parameter, as the rules on modules see it."""
        starts = census.modules
        lost = {
            span.key: finding
            for finding in self.judge.findings
            if finding.rule in _NO_PARAMETER
            for span in finding.places
        }
        for event in self.training.events:
            if isinstance(event, LayersHeld) and event.module in starts:
                text = f"{code(f'self.{event.name}')} is a plain {event.container}"
                for tensor in event.tensors:
                    holder = next((one for one in lineage(tensor) if one in event.held), None)
                    end = f".{path_to(tensor, holder)}" if holder else ""
                    name = f"{starts[event.module]}{event.name}.*{end}"
                    yield name, common(tensor.slots[FACTS]), cause_at(event.place, text)
            elif isinstance(event, ModuleStored) and event.module in starts:
                for facts in event.tensor.values():
                    places = event.place, *([facts.step.place] if facts.step else [])
                    finding = next(filter(None, (lost.get(one.span.key) for one in places)), None)
                    if finding and facts.parameter is False:
                        cause = Related(finding.span, "it is a plain tensor, and no Parameter")
                        yield f"{starts[event.module]}{event.name}", facts, cause
            elif isinstance(event, LayerRebuilt) and event.layer.builder in starts:
                layer = event.layer
                assert isinstance(layer.builder, Instance)
                cause = cause_at(layer.place, "it is built anew in every `forward`")
                start = starts[layer.builder] + (layer.name.removeprefix("self.") or "*")
                for tensor in event.tensors:
                    yield f"{start}.{path_to(tensor, layer)}", common(tensor.slots[FACTS]), cause


def _pretrained(
    member: Member, tensor: Tensor, row: Row
) -> Iterator[tuple[Tensor | tuple[Instance, str], Row]]:
    """One tensor stands for all its weights, and the loss need not reach each of them."""
    owner = member.owner
    row = row._replace(gets_gradient=row.gets_gradient and None)
    adapters = owner.slots.get(ADAPTERS)
    if adapters is None or member.facts.flagged:
        yield tensor, row._replace(note=": ".join(filter(None, ["pretrained weights", row.note])))
        return
    base = Row(row.name, "not known", note="pretrained weights: some may be trained too")
    name = "*.<adapters>"
    if isinstance(adapters, Const) and adapters.value and row.requires_grad is not None:
        cause = cause_at(owner.stored[ADAPTERS], "PEFT freezes the pretrained weights")
        base, name = Row(row.name, "frozen", False, False, None, cause), adapters.value
    yield (owner, base.name), base
    note = ": ".join(filter(None, ["adapters", row.note]))
    yield tensor, row._replace(name=row.name.removesuffix("*") + name, note=note)


def merged(rows: list[Row]) -> tuple[Row, ...]:
    """One row for each name, with only what holds for all that bear it."""
    found: dict[str, Row] = {}
    for row in rows:
        old = found.setdefault(row.name, row)
        if old[:5] != row[:5]:
            differing = Row(row.name, "not known", note="it differs between those of this name")
            found[row.name] = (old if old.status == row.status else differing)._replace(
                requires_grad=agreed([old.requires_grad, row.requires_grad]),
                gets_gradient=agreed([old.gets_gradient, row.gets_gradient]),
                optimizers=agreed([old.optimizers, row.optimizers]),
            )
    return tuple(found.values())
