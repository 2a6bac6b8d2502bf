"""The cures, each with its words, for a tensor whose graph two backward passes share."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.events import Assigned, Backward, OptimizerStepped, TupleAssigned
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.cures import Cure, Detach, DetachAfter, MoveIntoLoop, RetainGraph
from torchleaf.rules.base.nesting import outwards
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.stepping import is_in
from torchleaf.source.effects import effects_of

Binding = Assigned | TupleAssigned
Cures = tuple[list[Cure], str]


def _bindings(evidence: Evidence, event: Backward, shared: Facts) -> list[Binding]:
    tuples = [one for one in evidence.so_far(TupleAssigned) if shared.tensor in one.tensors]
    bindings: list[Binding] = [*tuples, *evidence.bindings(shared)]
    return sorted((one for one in bindings if one.time < event.time), key=lambda one: -one.time)


def holder_of(evidence: Evidence, event: Backward, shared: Facts) -> Binding | None:
    """The variable that keeps the tensor from one pass to the other."""
    sites = {place.site for place in outwards(event.place)}
    bindings = _bindings(evidence, event, shared)
    lasting = [
        one
        for one in bindings
        if one.place.site in sites
        or one.place.site.function is None
        or isinstance(one.place.node, ast.Attribute)
    ]
    older = [one for one in lasting if not event.turns or event.turns[-1] not in one.turns]
    return next(iter(older or lasting or bindings), None)


def for_two(first: Backward, second: Backward, shared: Facts) -> Cures:
    """If one network judges the tensor twice, as in a GAN, the first loss is not meant to train
    what made it. Otherwise the two losses simply share a graph."""
    before, after = _calls_on(first, shared), _calls_on(second, shared)
    for callee, argument in before.items():
        if callee in after and after[callee] != argument:
            return [Detach(argument)], "detach it for the loss that must not train what made it"
    return [RetainGraph(first.place)], "add the losses up for one backward, or retain the graph"


def for_loop(evidence: Evidence, event: Backward, shared: Facts, holder: Binding | None) -> Cures:
    turn = event.turns[-1] if event.turns else None
    if turn is None or holder is None or is_in(holder, turn.loop):
        return _detach_state(evidence, event, shared), "detach what one step hands to the next"
    loop = turn.loop
    steps = evidence.in_loop(OptimizerStepped, loop)
    updated = {facts.tensor for step in steps for facts in step.tensors}
    written = {one for one, writes in evidence.writes.items() if is_in(writes[-1], loop)}
    updated |= written & evidence.grad_read
    effects = effects_of(loop.node)
    if not (updated or "data" in effects.changed or effects.calls & {"step", "add_", "sub_"}):
        return [RetainGraph(event.place)], "pass `retain_graph=True`, as nothing is updated between"
    if any(facts.tensor in updated for facts in upstream(shared) if facts.leaf):
        loops = [one.loop for one in event.turns if one.loop.site is holder.place.site]
        cures: list[Cure] = [MoveIntoLoop(holder.place, one) for one in loops[-1:]]
        return cures, "compute it inside the loop, since the loop trains what it comes from"
    others = (one for one in evidence.of(Backward) if not is_in(one, loop))
    if any(shared.tensor in one.through for one in others):
        cures = [Detach(argument) for argument in _calls_on(event, shared).values()]
        return cures, "detach it for the loss that must not train what made it"
    value = holder.value if isinstance(holder, Assigned) else None
    return [Detach(holder.place.at(value))] if value else [], "detach it where it is made"


def _calls_on(backward: Backward, shared: Facts) -> dict[str, Place]:
    """The calls on the way to a loss that are given the tensor by name, and that argument."""
    name, found = shared.tensor.name if shared.tensor else "", {}
    for facts in upstream(backward.loss.values()[0]):
        place = facts.step.place if facts.step else None
        while place is not None:
            if isinstance(call := place.node, ast.Call):
                for argument in map(place.at, call.args):
                    if argument.span.text == name:
                        found[place.at(call.func).span.text] = argument
            place = None if place.site is backward.place.site else place.site.caller
    return found


def _detach_state(evidence: Evidence, event: Backward, shared: Facts) -> list[Cure]:
    """Detaches the variable that carries a tensor from one pass to the next."""
    cures: list[Cure] = []
    for binding in _bindings(evidence, event, shared):
        target, is_tuple = binding.place, isinstance(binding, TupleAssigned)
        again = [other for other in evidence.of(type(binding)) if other.place.node is target.node]
        if len(again) < 2:
            continue  # It is computed once, so it needs computing anew, not detaching.
        if target.site is event.place.site:
            cures.append(DetachAfter(event.place, target, is_tuple))
        elif isinstance(target.node, ast.Attribute):
            cures.append(DetachAfter(target, target, is_tuple))
    return cures
