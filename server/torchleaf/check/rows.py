"""Turns what the analysis observed of a value into plain rows, from which hover is worded."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from functools import cached_property

from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.events import Backward, GradState
from torchleaf.analysis.core.places import Node
from torchleaf.analysis.core.tensors import Facts, Presumed, Tensor, traits
from torchleaf.analysis.results import Context, Pass, Row, Sentence
from torchleaf.analysis.schedule.entry import Analysis
from torchleaf.analysis.schedule.observations import Record
from torchleaf.analysis.training.graphs import upstream
from torchleaf.check.unknowns import why_unknown
from torchleaf.rules.base.chains import chain_to
from torchleaf.rules.base.notes import trail
from torchleaf.rules.base.wording import (
    clauses,
    code,
    cpu_note,
    how_cut,
    how_made,
    layer_name,
    quoted,
)
from torchleaf.source.syntax import DEFINITIONS

_PRESUMED = {
    Presumed.CALL: "Code that is not followed is presumed to keep the graph as it is.",
    Presumed.ARGUMENT: "No caller is known, so this code is presumed to be trained.",
    Presumed.BATCH: "Batches, labels and settings are presumed not to require grad.",
    Presumed.KEPT: "A call that is not followed is presumed to have left `requires_grad` on.",
    Presumed.ADAPTER: "The adapter is presumed to train no biases of the base model.",
    Presumed.MODEL: "A model that is not seen is presumed to have trainable parameters.",
    Presumed.MODE: "A caller is presumed to leave gradients enabled, and to freeze nothing.",
}


class Rows:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._whys: dict[tuple[Node, Entry], Sentence] = {}

    def of(self, node: Node) -> list[Row]:
        return self._rows(node, self._analysis.observations.nearest(node))

    def _rows(self, node: Node, records: Iterable[Record]) -> list[Row]:
        # A helper may run hundreds of times, nearly always alike.
        rows: dict[Hashable, Row] = {}
        for record in records:
            for path, state in record.seen.cases() if record.kept else ():
                if state is not None:
                    context = self._context(record, state.facts)
                    key = (
                        record.entry,
                        record.remoteness,
                        context,
                        clauses(path),
                        *self._kind(state),
                    )
                    if key not in rows:
                        rows[key] = self._row(node, record, context, clauses(path), state)
        return list(rows.values())

    def _kind(self, state: GradState) -> tuple[Hashable, ...]:
        facts, tensor = state.facts, state.facts.tensor
        marks = facts.presumed, not facts.flagged, facts.cut and facts.cut.reason, state.grad.state
        identity = tensor if tensor in self._passes else not tensor or not tensor.kept
        return *traits(facts), *marks, not tensor, identity

    def _context(self, record: Record, facts: Facts) -> Context:
        site = record.site
        call = site.caller.seen_from(site.source) if site.caller else None
        mode = ", under no_grad" if site.records is False else ""
        if call is None:
            is_top = record.entry.kind == "top level"
            label = "at the top level" if is_top else "run by itself"
            return Context((label,), None, not is_top or bool(facts.guess))
        if isinstance(call.node, (*DEFINITIONS, ast.Lambda)):
            label = f"for any caller{mode}" if mode else "in training"
            return Context((label,), None, not mode or bool(facts.guess))
        name = getattr(call.site.function, "name", None)
        caller = "called from ", f"{name}()" if name else call.span, mode
        return Context(caller, call.span, bool(facts.presumed))

    def _row(
        self,
        node: Node,
        record: Record,
        context: Context,
        conditions: tuple[tuple[str, str], ...],
        state: GradState,
    ) -> Row:
        facts, grad = state
        tensor, device = facts.tensor, facts.device
        is_unknown = facts.leaf is None or facts.shown.requires_grad is None
        if is_unknown and (node, record.entry) not in self._whys:
            why = self._analysis.observations.why(node, record)
            self._whys[node, record.entry] = why_unknown(why)
        kept = record.entry.notes.get(("kept", tensor)) if tensor else None
        # What a caller hands on with a graph is nearly always an activation.
        is_handed_on = facts.leaf is None and facts.requires_grad
        is_handed_on = is_handed_on and facts.guess in (Presumed.ARGUMENT, Presumed.CALL)
        return Row(
            context,
            record.remoteness,
            conditions,
            is_tensor=tensor is not None,
            leaf=False if is_handed_on else facts.leaf,
            requires_grad=facts.requires_grad,
            presumed=_PRESUMED[facts.presumed] if facts.presumed else "",
            is_leaf_sure=facts.is_leaf_sure,
            device=device.name if device else None,
            device_symbol=device.symbol.name if device and device.symbol else None,
            dtype=facts.dtype if isinstance(facts.dtype, str) else None,
            grad=grad.state,
            loses_grad=facts.leaf is False and facts.retains is False and grad.is_none,
            is_flagged=facts.flagged is not None,
            is_unrecorded=facts.cut is not None and facts.cut.reason == "not recording",
            made=trail(tensor.place) if tensor else (),
            kept=kept.span if kept else None,
            reasons=tuple(_reasons(facts)),
            grad_reason=(f"Its gradient was {grad.state} at ", grad.place.span, ".")
            if grad.place
            else (),
            unknown=self._whys[node, record.entry] if is_unknown else (),
            passes=tuple(map(_pass, self._passes.get(tensor, ()))),
        )

    @cached_property
    def _passes(self) -> dict[Tensor | None, list[Backward]]:
        """The `backward()` calls on each loss."""
        found: dict[Tensor | None, list[Backward]] = {}
        for event in self._analysis.events:
            if (
                isinstance(event, Backward)
                and event.result
                and event.reached
                and not event.is_presumed
            ):
                for tensor in {facts.tensor for facts in event.loss.values()} - {None}:
                    found.setdefault(tensor, []).append(event)
        return found


def _reasons(facts: Facts) -> list[Sentence]:
    if facts.leaf is False and facts.step is not None:
        reasons: list[Sentence] = [("At ", facts.step.place.span, f", {how_made(facts)}.")]
        if (chain := chain_to(facts)) and (leaf := chain.leaf.flagged):
            there = () if chain.at_once else (" from ", leaf.span)
            reasons.append((f"The gradient goes to the leaf, {quoted(leaf)}", *there, "."))
        return reasons + [(f"{note[0].upper()}{note[1:]}.",) for note in cpu_note(facts)]
    if facts.flagged is not None:
        change = "requires grad" if facts.requires_grad else "has been frozen"
        return (
            []
            if facts.requires_grad is None
            else [(f"It {change} since ", facts.flagged.span, ".")]
        )
    if facts.cut is not None and facts.cut.presumed is not Presumed.CALL:
        place = facts.cut.mode or facts.cut.step.place
        return [("No gradient flows back from it: at ", place.span, f", {how_cut(facts.cut)}.")]
    if facts.step is not None and facts.shown.requires_grad is False and facts.cut is None:
        for step in (one.step for one in upstream(facts, limit=20)):
            if step and step.kind == "gradient" and isinstance(step.place.node, ast.Call):
                why = ", a derivative is made without `create_graph=True`."
                return [("It has no graph: at ", step.place.span, why)]
        return [("Nothing that went into it at ", facts.step.place.span, " requires grad.")]
    return []


def _pass(event: Backward) -> Pass:
    names = (_leaf_name(facts) for facts in event.leaves if facts.leaf and facts.requires_grad)
    leaves = tuple(dict.fromkeys(filter(None, names)))
    return Pass(event.place.span, leaves, event.complete, is_empty=not event.leaves)


def _leaf_name(facts: Facts) -> Sentence:
    tensor = facts.tensor
    if tensor is not None and tensor.layer is not None:
        return (f"the parameters of {layer_name(tensor.layer)}",)
    if tensor is not None and tensor.name:
        return (code(tensor.name),)
    return ("an unnamed leaf at ", facts.flagged.span) if facts.flagged else ()
