"""Finding where a gradient was cut off."""

from __future__ import annotations

import ast
from collections.abc import Collection

from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.tensors import Cut, Facts, Presumed, Tensor
from torchleaf.analysis.training.graphs import behind, likeliest_first
from torchleaf.rules.base.presuming import is_founded


def blocking(backward: Backward | None, tensors: Collection[Tensor | None]) -> Cut | None:
    """The cut that kept a backward from any of these tensors."""
    for cut in likeliest_first(backward.cuts if backward else ()):
        if any(facts.tensor is not None and facts.tensor in tensors for facts in behind(cut)):
            return cut
    return None


def cut_terms(loss: Facts) -> list[Cut]:
    """The cuts behind scalar terms that are added to a loss, and give it no gradient.

    A term that is detached, or made under `no_grad`, is taken to be a constant on purpose.
    """
    found: list[Cut] = []
    spine, seen = [loss], set()
    for facts in spine:
        step = facts.step
        if step is None or step in seen or facts.rank or facts.leaf is not False:
            continue
        seen.add(step)
        inputs = [edge.facts for edge in step.inputs if isinstance(edge.facts, Facts)]
        live = [facts for facts in inputs if facts.requires_grad]
        if not isinstance(step.place.node, ast.BinOp | ast.AugAssign | ast.UnaryOp):
            continue
        if step.name.endswith(("add", "sub")):
            spine += live
            found += [
                facts.cut for facts in inputs if facts.cut and _is_lost_term(facts, facts.cut, live)
            ]
        elif len(live) == 1 and step.name.endswith(("mul", "truediv", "neg")):
            spine += live if not any(facts.cut for facts in inputs) else []
    return found


def _is_lost_term(term: Facts, cut: Cut, others: list[Facts]) -> bool:
    if term.leaf and term.requires_grad and term.flagged and term.rank == 0:
        return len(others) > 1  # It is wrapped in a new leaf, which only hides the cut.
    if term.requires_grad is not False or term.rank:
        return False
    if not is_founded(cut.presumed, Presumed.ARGUMENT) or term.presumed is Presumed.CALL:
        return False
    # `loss - loss.item()` and its kin shift the value on purpose.
    shifts = any(facts.tensor is other.tensor for facts in behind(cut) for other in others)
    reads_weights = cut.step.name == "data" and any(facts.parameter for facts in behind(cut)[:1])
    is_accident = reads_weights or cut.reason in ("not differentiable", "left torch", "copied")
    return is_accident and not shifts
