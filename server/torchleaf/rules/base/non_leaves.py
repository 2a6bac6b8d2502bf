"""Where to point, and what to offer, when a tensor should have been a leaf and is not."""

from __future__ import annotations

import ast
from typing import NamedTuple

from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.chains import Chain, chain_to, loses_leaf
from torchleaf.rules.base.cures import Cure, Detach, MakeLeaf, StopRecording
from torchleaf.rules.base.finding import Label
from torchleaf.rules.base.nesting import around, statement_at
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.wording import how_made, named, owner_of
from torchleaf.source.syntax import are_alike, has_attribute


class Origin(NamedTuple):
    made: Label
    """The operation that made the non-leaf."""
    is_lost_leaf: bool
    """Whether it was plainly meant to be a leaf, so that the edit belongs at `made`."""
    related: list[Label]
    cures: list[Cure]
    is_nameless: bool = False
    """Whether nothing refers to the leaf any more."""


def origin_of(evidence: Evidence, facts: Facts, read: Place | None = None) -> Origin:
    """`read` is the `.grad` that is found to be None."""
    chain = chain_to(facts)
    place = facts.step.place if facts.step else None
    is_named = chain is not None and any(map(loses_leaf, evidence.bindings(facts)))
    if chain is not None and (is_named or chain.at_once or chain.only_moves or chain.is_local):
        origin = lost_leaf(chain, is_nameless=is_named or chain.at_once or chain.is_local)
        # Random values are scaled to start from. Data that is scaled has two gradients.
        is_data = not (chain.leaf.step and chain.leaf.step.name.startswith("rand"))
        cure = MakeLeaf(
            chain.end,
            chain,
            is_dense=facts.tensor in evidence.whole.flattened,
            read=read if chain.rescales and is_data and not chain.at_once else None,
            along=tuple(_updates(evidence, facts, chain.end, read)),
        )
        return origin._replace(cures=[cure])
    cures: list[Cure] = []
    is_flagged = facts.tensor in evidence.whole.asked_for_grad and not _hides_trained(
        evidence, facts
    )
    if place is not None and is_flagged and _is_value(place):
        cures.append(Detach(place))  # The program sets the flag later, as one does on a leaf.
    return Origin(Label(place, how_made(facts)), False, [], cures)


def _updates(evidence: Evidence, facts: Facts, made: Place, read: Place | None) -> list[Cure]:
    """A step by hand that autograd records will raise once the tensor is a leaf."""
    writes = {
        event.place.node: event.place
        for event in evidence.writes.get(facts.tensor, ())
        if any(state.modes.records for state in event.state.values())
    }
    # `w -= w.grad` raises before it writes.
    if read and isinstance(line := statement_at(read), ast.AugAssign) and line.value is read.node:
        is_guarded = any(isinstance(node, ast.With) for node in around(read))
        if are_alike(line.target, owner_of(read).node) and not is_guarded:
            writes.setdefault(line, read.at(line))
    return [
        StopRecording(place, owner_of(place), safe=False)
        for place in writes.values()
        if place.site.source is made.site.source and has_attribute(place.node, "grad")
    ]


def lost_leaf(chain: Chain, is_nameless: bool = True) -> Origin:
    facts = chain.links[-1]
    what = "the copy" if chain.steps[-1].kind in ("move", "cast") else "that"
    names = f", and {named(facts)} names {what}" if facts.tensor and facts.tensor.name else ""
    leaf = "the leaf: the gradient goes here" + (
        ", and nothing refers to it" if is_nameless else ""
    )
    made = Label(chain.end, how_made(facts) + names)
    return Origin(
        made, True, [Label(chain.leaf.flagged, leaf)], [MakeLeaf(chain.end, chain)], is_nameless
    )


def _hides_trained(evidence: Evidence, facts: Facts) -> bool:
    """Whether it took the name of a leaf that an optimizer has, and would go on stepping alone."""
    name = facts.tensor.name if facts.tensor else ""
    leaves = [other.tensor for other in upstream(facts, limit=60) if other.leaf and other.tensor]
    return any(leaf.name == name and leaf in evidence.whole.optimised for leaf in leaves)


def _is_value(place: Place) -> bool:
    return isinstance(place.node, ast.Call | ast.BinOp | ast.Subscript | ast.UnaryOp)
