"""One parameter's row, from the training record."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from torchleaf.analysis.core.choices import Path, agreed, leaves
from torchleaf.analysis.core.events import Backward, OptimizerBuilt, Overwritten
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Cut, Facts, Presumed, Tensor
from torchleaf.analysis.core.updates import DataSet, Leaked
from torchleaf.analysis.core.values import INSTANCE, Instance, Value
from torchleaf.analysis.results import Finding, Related
from torchleaf.analysis.training.certainty import always_reached, are_exclusive, on_every_path
from torchleaf.analysis.training.graphs import upstream
from torchleaf.analysis.training.naming import model_of
from torchleaf.analysis.training.record import Training
from torchleaf.rules.base.wording import code, operation
from torchleaf.source.syntax import last_name
from torchleaf.views.params.model import Row, Status

_TRAINS = re.compile(r"(?i)train|fit|backward|step|initialize|engine|learner")
_CUTS = {
    "detached": "{} cuts the graph",
    "not differentiable": "{} has no gradient",
    "not recording": "it is used while autograd does not record",
    "left torch": "{} leaves torch",
    "copied": "{} makes a copy with no graph",
    "frozen": "{} freezes it",
}
Seen = Sequence[tuple[Backward | None, Facts]]
"""A tensor at each backward pass. If there is none, at the end."""


def name_of(optimizer: Instance) -> str:
    return optimizer.name or optimizer.cls.name.rpartition(".")[2]


def cause_at(place: Place, message: str) -> Related:
    return Related(place.span, message)


class Judge:
    def __init__(self, training: Training, findings: Sequence[Finding]) -> None:
        self.training = training
        self.findings = findings
        self._reached: dict[object, set[Tensor]] = {}

    def row(self, name: str, tensor: Tensor, seen: Seen, given: Path, made: Place) -> Row:
        seen = [one for one in seen if not (one[0] and are_exclusive(one[0].loss.path, given))] or [
            (None, seen[-1][1])
        ]
        passes = [backward for backward, _ in seen if backward]
        is_trained = any(backward.fills for backward in passes)
        flags = [None if f.presumed is Presumed.CALL else f.requires_grad for _, f in seen]
        thawed = [one for (one, _), flag in zip(seen, flags, strict=True) if one and flag]
        gets, cut = self._reach(tensor, passes, thawed, given)
        flag = True if gets else agreed(flags)
        holders = self.holders(tensor, given)
        names = None if holders is None else tuple(dict.fromkeys(map(name_of, holders)))
        if not (is_trained or holders or self._peer(tensor)):
            names = None
        guesses = {facts.guess for _, facts in seen} - {None, Presumed.CALL}
        row = Row(name, "not known", flag, gets, names)

        def having(status: Status, cause: Related | None = None, note: str = "") -> Row:
            return row._replace(status=status, cause=cause, note=note, is_presumed=bool(guesses))

        facts = seen[-1][1]
        if flag is False:
            row = row._replace(gets_gradient=False)
            return having("frozen", _why_frozen(facts, made))
        if facts.leaf is False and not facts.retains and facts.step:
            row = row._replace(gets_gradient=False)
            text = f"{operation(facts.step)} makes it no leaf, so it gets no `.grad`"
            return having("cut off", cause_at(facts.step.place, text))
        if gets is False and cut is not None:
            text = _CUTS[cut.reason].format(operation(cut.step))
            return having("cut off", cause_at(cut.mode or cut.step.place, text))
        if gets is False:
            return having("never used", cause_at(made, "it is in no path to the loss"))
        if flag is None:
            return row._replace(note="it may be frozen")
        if names == () and is_trained and gets:
            if self.is_updated(tensor, passes):
                return having("learns", note="it is updated by hand")
            if not self.training.leaked.isdisjoint([tensor]) and not self.training.built:
                return row._replace(optimizers=None, note="unseen code may update it")
            return having("no optimizer", self._why_left_out(tensor, made))
        if gets is None:
            return row._replace(note="the loss may not reach it" if passes else "no loss is seen")
        if not is_trained:
            is_left_out = names == () and self._peer(tensor)
            cause = self._why_left_out(tensor, made) if is_left_out else None
            return having("no optimizer" if cause else "can learn", cause)
        if not holders:
            return row._replace(note="it may be in no optimizer")
        outcome = self._stepping(name, tensor, holders, passes)
        return having(*outcome) if outcome else row._replace(note="its optimizer may not step")

    def _reach(
        self, tensor: Tensor, passes: list[Backward], thawed: list[Backward], given: Path
    ) -> tuple[bool | None, Cut | None]:
        def is_sure(backward: Backward) -> bool:
            keywords = getattr(backward.place.node, "keywords", ())
            if tensor not in backward.through or any(one.arg == "inputs" for one in keywords):
                return False
            key = id(backward), frozenset(given.items())
            if key not in self._reached:
                self._reached[key] = always_reached(backward, given)
            return tensor in self._reached[key] and any(backward is one for one in thawed)

        if on_every_path([(backward.loss.path, backward) for backward in passes], is_sure):
            return True, None
        reach = self.training.reach(tensor, passes)
        is_no = reach.answer is False and tensor not in self._trained_elsewhere
        return (False, reach.cut) if is_no else (None, None)

    @cached_property
    def _trained_elsewhere(self) -> set[Tensor | None]:
        """By `autograd.grad`, or by a call that is not followed."""
        found: set[Tensor | None] = set()
        for event in self.training.events:
            if isinstance(event, Backward):
                found.update(f.tensor for one in event.wanted for f in one.values())
            elif isinstance(event, Leaked):
                callee = getattr(event.place.node, "func", None)
                if callee and _TRAINS.search(last_name(callee)):
                    found.update(facts.tensor for facts in upstream(*event.tensors))
        return found

    def holders(self, tensor: Tensor, given: Path) -> list[Instance] | None:
        built = [one for one in self.training.built if not are_exclusive(_path(one), given)]
        first: dict[Instance, Path] = {}
        for event in built:
            first.setdefault(event.optimizer, _path(event))
        maybe = [one for one in first if one in self.training.holdings.get(tensor, ())]
        sure = {
            event.optimizer
            for event in built
            if tensor in self._surely_held[id(event)]
            and _path(event).items() <= {**first[event.optimizer], **given}.items()
        }
        for optimizer in maybe:
            ways = [(path, one) for one, path in first.items() if one.name == optimizer.name]
            if optimizer not in sure or not on_every_path(ways, sure.__contains__):
                return None
        may_be_unseen = self._has_unseen_holder and tensor.escaped
        if tensor.model is not None:
            may_be_unseen = self.training.has_open_optimizer
        is_handed_over = tensor in self._trained_elsewhere and tensor.escaped
        return maybe or (None if may_be_unseen or is_handed_over else [])

    @cached_property
    def _surely_held(self) -> dict[int, set[Value]]:
        def is_one(value: Value) -> bool:
            return sum(isinstance(option, Tensor) for option in leaves(value)) == 1

        return {
            id(event): {one for value in filter(is_one, event.sure) for one in leaves(value)}
            for event in self.training.built
        }

    @cached_property
    def _has_unseen_holder(self) -> bool:
        """What stands for the unseen rest of a known model is none of its known parameters."""
        given = (f for event in self.training.built for one in event.tensors for f in one.values())
        return any(not isinstance(step.optimizer, Instance) for step in self.training.steps) or any(
            not (f.step or (f.tensor and f.tensor.model and INSTANCE in f.tensor.model.slots))
            for f in given
        )

    def is_updated(self, tensor: Tensor, passes: list[Backward]) -> bool:
        """Whether the program writes to it after a backward pass."""
        return bool(passes) and self._written.get(tensor, 0) >= passes[0].time

    @cached_property
    def _written(self) -> dict[Tensor | None, int]:
        found: dict[Tensor | None, int] = {}
        for event in self.training.events:
            if isinstance(event, DataSet):
                found[event.tensor] = event.time
            for state in event.state.values() if isinstance(event, Overwritten) else ():
                for facts in upstream(state.target, limit=4):
                    found[facts.tensor] = event.time
                    if facts.step is None or facts.step.kind not in ("view", "detach"):
                        break
        return found

    def _peer(self, tensor: Tensor) -> OptimizerBuilt | None:
        """The last optimizer that was given another part of its model."""
        model = model_of(tensor)
        holdings = self.training.holdings.items()
        found = [h.built for one, each in holdings if model_of(one) is model for h in each.values()]
        return max(found, key=lambda built: built.time, default=None)

    def _why_left_out(self, tensor: Tensor, made: Place) -> Related:
        built = self._peer(tensor)
        if built is None:
            return cause_at(made, "no optimizer is given it")
        optimizer = code(name_of(built.optimizer))
        if tensor.time > built.time:
            return cause_at(made, f"it is made after {optimizer} is built")
        return cause_at(built.place, f"{optimizer} is not given it")

    def _stepping(
        self, name: str, tensor: Tensor, holders: list[Instance], passes: list[Backward]
    ) -> tuple[Status, Related | None] | None:
        steps = [step for step in self.training.steps if step.optimizer in holders]
        places = {step.place.span.key for step in steps}
        for finding in self.findings:
            is_about = finding.rule == "stale-optimizer" and code(name) in finding.message
            if is_about and any(span.key in places for span in finding.places):
                return "stale", Related(finding.span, finding.message)
        if any(step.starved is None for step in steps) or self.is_updated(tensor, passes):
            return "learns", None
        if steps:
            return "never stepped", cause_at(steps[0].place, "it has no gradient when this runs")
        lost = {one for e in self.training.events if isinstance(e, Leaked) for one in e.objects}
        is_own = any(one.cls.node for one in holders)
        if is_own or lost.intersection(holders) or self._has_unseen_holder:
            return None
        built = self.training.holdings[tensor][holders[0]].built
        return "never stepped", cause_at(built.place, f"{code(name_of(holders[0]))} never steps")


def _path(built: OptimizerBuilt) -> Path:
    return built.tensors[0].path if built.tensors else {}


def _why_frozen(facts: Facts, made: Place) -> Related:
    if facts.flagged:
        return cause_at(facts.flagged, "`requires_grad` is turned off")
    if facts.cut and facts.cut.reason == "frozen":
        return cause_at(facts.cut.step.place, f"{operation(facts.cut.step)} freezes it")
    return cause_at(made, "it is made without `requires_grad`")
