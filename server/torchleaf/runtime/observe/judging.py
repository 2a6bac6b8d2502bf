"""One parameter's row from what was seen of it, and the mistake that it shows, if any."""

from __future__ import annotations

import re
from typing import NamedTuple

from torchleaf.analysis.results import Related
from torchleaf.rules.base.wording import code
from torchleaf.runtime.observe.places import Cause, Places
from torchleaf.runtime.observe.running import Raw
from torchleaf.views.params.model import Row, Seen, Status

_CUTS = {
    "detached": "{} cuts the graph",
    "not differentiable": "{} has no gradient",
    "not recording": "autograd does not record here",
    "checkpoint": "reentrant checkpointing gets no input that requires grad",
    "left torch": "{} leaves torch, and the graph with it",
    "copied": "{} makes a copy with no graph",
    "derivative": "this derivative is made without `create_graph=True`",
    "slope": "this derivative is made without `create_graph=True`",
}
_ORIGINS = {
    "nan": "{} makes the first NaN",
    "inf": "{} makes the first infinite value",
    "given": "{} is given values that are not finite",
    "derivative": "the derivative of {} is not finite here",
}
# Their derivative is zero everywhere, or over a whole range. A product's is zero only while a
# factor is, and many a factor starts at zero on purpose.
_FLAT = re.compile(
    r"(Round|Sign|Sgn|Floor|Ceil|Trunc|Relu|Threshold|Clamp\w*|Hard\w+|Sigmoid|Tanh|Softmax)"
    r"Backward\d|BinaryCrossEntropyBackward\d|DivBackward[23]"
)
# Names for a copy that follows the trained model, and for a part that is not meant to learn.
_FOLLOWS = re.compile(r"(?i)(^|[._])(target|teacher|ema|momentum|k|m)([._]|$)")
_MEANT_TO_REST = re.compile(r"(?i)(^|[._])(target|teacher|ema|momentum|ref|frozen|fixed)([._]|$)")


class Mistake(NamedTuple):
    rule: str
    template: str
    """`{}` stands for the parameters' names."""
    at: Related
    related: tuple[Related, ...] = ()
    note: str = ""


def why_cut(cut: Cause) -> Related:
    return Related(cut.span, _CUTS[cut.reason].format(cut.operation))


def why_spoilt(origin: Cause) -> Related:
    return Related(origin.span, _ORIGINS[origin.reason].format(origin.operation))


class Judge:
    def __init__(self, report: Raw, places: Places) -> None:
        self.report, self.places = report, places
        self.optimizers: list[Raw] = report.get("optimizers", [])
        models = report.get("models", [])
        self.all = [*(one for model in models for one in model["parameters"])]
        self.all += report.get("tensors", [])
        self.has_stepped = any(optimizer["steps"] for optimizer in self.optimizers)
        held = [one for one in self.all if one["holders"]]
        self.fed = {index for one in held if _has_gradient(one) for index in one["holders"]}
        self.trainable = {index for one in held if one["requires_grad"] for index in one["holders"]}
        self.moved = {index for one in held if one["has_changed"] for index in one["holders"]}
        self.is_all_zero = not any(_kinds(one) - {"zero"} for one in held)
        self.first_spoilt = next((one["spoilt"] for one in self.all if one["spoilt"]), None)

    def judge(self, name: str, facts: Raw, peers: Peers) -> tuple[Row, Mistake | None]:
        verdict = _Verdict(self, name, facts, peers)
        status, cause, note = verdict.decide()
        last = _last(facts)
        if status == "stale" and facts["used"][-1:] == [None]:
            last = None
        shape = facts["tensor"] and tuple(facts["tensor"][0])
        is_early = not self.optimizers and self.report["rounds"] == 1 and self.is_stopped
        updated = None if is_early and not facts["has_changed"] else facts["has_changed"]
        seen = Seen(shape, *(last or ("none", None)), updated)
        names = tuple(self.optimizers[index]["name"] for index in facts["holders"])
        row = Row(name, status, facts["requires_grad"], last is not None, names, cause, note)
        return row._replace(seen=seen), verdict.mistake or verdict.uncleared()

    @property
    def is_stopped(self) -> bool:
        return bool(self.report["ending"] != "end")


class Peers(NamedTuple):
    """What the rest of a parameter's model shows. For the loose tensors, `model` is None."""

    model: Raw | None
    holder: int | None
    """An optimizer that trains some of them."""
    first_trained: int
    """The order of the first of those to be used."""

    @classmethod
    def of(cls, model: Raw | None, parameters: list[Raw]) -> Peers:
        trained = [one for one in parameters if one["holders"] and one["used"]]
        first = min((one["order"] for one in trained if one["order"]), default=0)
        return cls(model, trained[0]["holders"][0] if trained else None, first)


def _kinds(facts: Raw) -> set[str | None]:
    return {one[0] for one in facts["used"] or [facts["latest"]] if one}


def _has_gradient(facts: Raw) -> bool:
    return bool(facts["latest"] or any(facts["used"]))


def _last(facts: Raw) -> tuple[str | None, float | None] | None:
    """At the last update that had one. With no optimizer's step, after the last backward pass."""
    seen = facts["used"] if facts["holders"] and facts["used"] else [facts["latest"]]
    return next((one for one in reversed(seen) if one), None)


Outcome = tuple[Status, Related | None, str]


class _Verdict:
    def __init__(self, judge: Judge, name: str, facts: Raw, peers: Peers) -> None:
        self.judge, self.name, self.facts, self.peers = judge, name, facts, peers
        self.places, self.report = judge.places, judge.report
        holders = (judge.optimizers[index] for index in facts["holders"])
        self.holder = max(holders, key=lambda holder: holder["steps"], default=None)
        self.mistake: Mistake | None = None

    def made(self, message: str) -> Related:
        model = self.peers.model or {}
        return Related(self.places.span(self.facts["made"], model.get("made")), message)

    def step(self, message: str) -> Related:
        return Related(self.places.span(self.facts["last_step"]), message)

    def built(self, holder: Raw, message: str) -> Related:
        return Related(self.places.span(holder["made"]), message.format(code(holder["name"])))

    def blame(
        self,
        status: Status,
        rule: str,
        template: str,
        at: Related,
        *related: Related,
        note: str = "",
    ) -> Outcome:
        self.mistake = Mistake(rule, template, at, related, note)
        return status, at, ""

    def decide(self) -> Outcome:
        facts = self.facts
        if facts.get("stray") and not (self.holder or facts["has_changed"]):
            return self._unregistered()
        if not facts["requires_grad"] and not any(facts["used"]):
            return self._frozen()
        if not _has_gradient(facts):
            return self._without_gradient()
        return (
            self._spoilt()
            or self._cleared()
            or self._stale()
            or self._zero()
            or (self._held(self.holder) if self.holder else self._unheld())
        )

    def _unregistered(self) -> Outcome:
        rule, why = {
            "container": ("unregistered-module", "it is kept in a plain list or dict"),
            "moved": ("unregistered-parameter", "this makes a copy, which is no Parameter"),
            "plain": ("unregistered-parameter", "it is a plain tensor, and no Parameter"),
        }[self.facts["stray"]]
        is_harmed = self.facts["stray"] == "moved" or not self.report["rounds"]
        if is_harmed or (
            self.facts["latest"] and (self.judge.has_stepped or not self.judge.optimizers)
        ):
            template = "`parameters()` lacks {}, so no optimizer is given it"
            return self.blame("not registered", rule, template, self.made(why))
        return "not registered", self.made(why), ""

    def _frozen(self) -> Outcome:
        facts = self.facts
        cause = self.made("it is made without `requires_grad`")
        if span := self.places.find(facts["flagged"]):
            cause = Related(span, "`requires_grad` is turned off")
        if self.holder and facts["used"] and self.judge.trainable.isdisjoint(facts["holders"]):
            at = self.built(self.holder, "nothing that {} holds requires grad")
            self.mistake = Mistake(
                "empty-optimizer", "the optimizer steps only {}, which is frozen", at
            )
        elif span and facts["tracks"] and self.judge.has_stepped and not _FOLLOWS.search(self.name):
            runs = Related(self.places.span(facts["tracks"]), "it runs here in training mode")
            template = "the batch norm {} is frozen, but its running statistics go on changing"
            note = "call `eval()` on it after each `train()`, to keep them as they are"
            self.mistake = Mistake("ineffective-freeze", template, cause, (runs,), note)
        return "frozen", cause, "the script changes it" if facts["has_changed"] else ""

    def _without_gradient(self) -> Outcome:
        facts, judge, holder = self.facts, self.judge, self.holder
        cut = self.places.cause(facts["cut"])
        if facts["has_changed"] or facts["is_written"]:
            return "learns", None, "it is updated by hand"
        if not self.report["rounds"]:
            if holder and facts["used"]:
                return self._without_backward(holder)
            if cut and self.report["passes"]:
                return "cut off", why_cut(cut), ""
            return "not known", None, "no backward pass ran"
        if holder and not facts["used"] and judge.has_stepped and judge.is_stopped:
            return "not known", None, f"{code(holder['name'])} had not stepped yet"
        stepping = (self.step("this step passes it over"),) if facts["used"] else ()
        if cut:
            # Another optimizer's loss may be cut from it on purpose.
            is_its_turn = stepping or len(judge.optimizers) == 1
            if not (holder and is_its_turn) or _MEANT_TO_REST.search(self.name):
                return "cut off", why_cut(cut), ""
            rule = {"checkpoint": "checkpoint-without-grad", "derivative": "missing-create-graph"}
            template = "no gradient reaches {}, though the loss is computed from it"
            return self.blame(
                "cut off", rule.get(cut.reason, "graph-cut"), template, why_cut(cut), *stepping
            )
        unused = self.made("it is in no path to the loss")
        if holder and stepping and judge.fed.isdisjoint(facts["holders"]):
            at = self.built(holder, "the loss reads nothing that {} holds")
            template = "the optimizer steps {}, which the loss does not read"
            return self.blame("stale", "stale-optimizer", template, at, *stepping)
        model = self.peers.model
        if model is None and facts["attribute"]:
            return "stale", self.made("it is no longer a part of any model"), ""
        if stepping and (model is None or model["is_strict"]):
            note = "on several GPUs, `DistributedDataParallel` raises for this" if model else ""
            template = "no gradient reaches {}, since the loss is not computed from it"
            return self.blame("never used", "unused-parameter", template, unused, note=note)
        return "never used", unused, ""

    def _without_backward(self, holder: Raw) -> Outcome:
        at = self.step("no backward pass comes before this step")
        site = (self.peers.model or {}).get("training_step")
        is_lost = any(sign["kind"] == "no loss" for sign in self.report["signs"])
        if holder["has_closure"] and is_lost and (span := self.places.find(site)):
            at = Related(span, "this returns no loss, so no backward pass runs")
        template = "the optimizer steps, but nothing computes a gradient for {}"
        return self.blame("never stepped", "missing-backward", template, at)

    def _spoilt(self) -> Outcome | None:
        facts = self.facts
        if "non-finite" not in _kinds(facts):
            return None
        origin = self.places.cause(facts["spoilt"] or self.judge.first_spoilt)
        is_scaled = self.report["has_scaler"] and not facts["used"]
        if (
            is_scaled
            and self.report["ending"] != "patience"
            and (not origin or origin.reason == "derivative")
        ):
            return "not known", None, "the scaled gradient overflowed, as it may in the first steps"
        at = Related(
            self.places.span(facts["last_step"], facts["last_pass"]), "it is not finite here"
        )
        if origin:
            at = why_spoilt(origin)
        return self.blame(
            "non-finite", "non-finite-gradient", "the gradient of {} is not finite", at
        )

    def _cleared(self) -> Outcome | None:
        facts = self.facts
        had_one = facts["latest"] and facts["latest"][0] != "zero" and facts["reached"]
        if not (self.holder and had_one and facts["used"]) or _kinds(facts) - {"zero"}:
            return None
        if facts["last_reached"] > facts["passes_at_update"] and len(facts["used"]) == 1:
            return "not known", None, "its gradient came after the last step"
        at = self.step("it has no gradient when this runs")
        related = []
        if span := self.places.find(facts["cleared"]):
            at, related = Related(span, "this clears the gradient before the step"), [at]
        # One optimizer may clear what another loss left, as in a GAN.
        if not self.judge.moved.isdisjoint(facts["holders"]) and not _kinds(facts):
            return "never stepped", at, ""
        template = "the gradient of {} is gone when the optimizer steps"
        return self.blame("never stepped", "missing-backward", template, at, *related)

    def _stale(self) -> Outcome | None:
        facts = self.facts
        cut, old = self.places.cause(facts["cut"]), self.places.cause(facts["stale"])
        if old and self.holder:
            at = Related(old.span, "the loss reads this, which was computed before the last step")
        elif cut and self.peers.model is None and facts["used"][-2:] == [None, None]:
            at = Related(cut.span, "from here on, the loss reads a new tensor")
        else:
            return None
        template = "the optimizer steps {}, but the loss no longer reads it"
        return self.blame("stale", "stale-optimizer", template, at, self.step("it is stepped here"))

    def _zero(self) -> Outcome | None:
        facts = self.facts
        if _kinds(facts) != {"zero"}:
            return None
        flat = self.places.cause(facts["zero"])
        if flat is None:
            return "zero gradient", None, "the parts of its gradient cancel out"
        at = Related(flat.span, f"the derivative of {flat.operation} is zero here")
        is_flat = _FLAT.fullmatch(flat.reason) and (self.holder or not self.judge.optimizers)
        if is_flat or (self.holder and self.judge.is_all_zero):
            return self.blame("zero gradient", "zero-gradient", "the gradient of {} is zero", at)
        return "not known", at, "it may be zero only at first"

    def _unheld(self) -> Outcome:
        facts, judge, peers = self.facts, self.judge, self.peers
        if facts["has_changed"]:
            return "learns", None, "it is updated by hand"
        if not judge.optimizers and judge.is_stopped and self.report["rounds"] == 1:
            return "not known", None, "the script may go on to update it by hand"
        holder = peers.holder
        if holder is None and peers.model is None and facts["is_parameter"]:
            holder = next((i for i, one in enumerate(judge.optimizers) if one["steps"]), None)
        if holder is None:
            return "no optimizer", self.made("no optimizer is given it"), ""
        at = self.built(judge.optimizers[holder], "{} is not given it")
        related = [self.made("it is made here")]
        if facts["born"] > judge.optimizers[holder]["born"]:
            name = code(judge.optimizers[holder]["name"])
            at, related = self.made(f"it is made after {name} is built"), [at]
        # Tuning a head leaves out all the layers before it.
        is_before = facts["order"] < peers.first_trained and facts["is_early"]
        is_input = not facts["is_parameter"] and not facts["is_early"]
        if (
            facts["is_read"]
            or facts["is_wanted"]
            or is_input
            or (is_before and (peers.model or not facts["is_parameter"]))
        ):
            return "no optimizer", at, ""
        template = "no optimizer holds {}, though it gets gradients"
        return self.blame("no optimizer", "not-in-optimizer", template, at, *related)

    def _held(self, holder: Raw) -> Outcome:
        facts = self.facts
        if not facts["used"]:
            return self._unstepped(holder)
        if facts["has_changed"] is not False:
            return "learns", None, ""
        is_zero = holder["rate"] == 0
        at = self.built(
            holder,
            "the learning rate of {} is 0" if is_zero else "the steps of {} leave it as it is",
        )
        if holder["is_scheduled"]:
            return "not known", at, "the learning rate may still be warming up"
        if holder["steps"] < 2 or not self.judge.moved.isdisjoint(facts["holders"]):
            return "not updated", at, ""
        note = "" if is_zero else f"a step may be too small for {facts['tensor'][1]} to hold"
        return self.blame(
            "not updated", "no-update", "the optimizer steps, but does not change {}", at, note=note
        )

    def _unstepped(self, holder: Raw) -> Outcome:
        judge, name = self.judge, code(holder["name"])
        if holder["skipped"]:
            return "not known", None, "the scaler has skipped every step so far"
        if self.facts["has_changed"]:
            return "learns", None, "it is updated by hand"
        if not self._is_never_stepped(holder):
            if judge.is_stopped:
                return "not known", None, f"{name} had not stepped yet"
            return "never stepped", self.built(holder, "{} never steps"), ""
        backward = Related(self.places.span(self.facts["last_pass"]), "it gets its gradient here")
        template = "the optimizer never steps, so the gradient of {} is not used"
        return self.blame(
            "never stepped",
            "missing-step",
            template,
            self.built(holder, "{} never steps"),
            backward,
        )

    def _is_never_stepped(self, holder: Raw) -> bool:
        """It may also be waiting: for its turn in a GAN, or for gradients to accumulate."""
        ending, is_cleared = self.report["ending"], holder["clears"] > 1
        variable = self.places.name_at(holder["made"])
        is_loop = self.judge.has_stepped or self.facts["reached"] > 1
        if is_loop and variable and self.places.is_only_cleared(variable):
            return True
        if self.judge.has_stepped or not is_loop:
            return False
        is_idle: bool = is_cleared and (ending == "patience" or holder["is_outrun"])
        return is_idle or not self.judge.is_stopped

    def uncleared(self) -> Mistake | None:
        facts = self.facts
        if not 0 < facts["mixed"] >= sum(map(bool, facts["used"])) - 1:
            return None
        at = Related(
            self.places.span(facts["last_pass"]), "this adds to the gradient of the last step"
        )
        related = (self.step("each step uses the sum"),) if self.holder else ()
        return Mistake(
            "missing-zero-grad", "nothing clears the gradient of {} between steps", at, related
        )
