"""Findings that rest on the typical caller: which may, and how they say so."""

from __future__ import annotations

from torchleaf.analysis.core.tensors import Facts, Presumed

_WORDS = {
    Presumed.CALL: "calls that are not followed keep the graph",
    Presumed.ARGUMENT: "this code is trained",
    Presumed.BATCH: "batches come on the CPU and without grad",
    Presumed.KEPT: "calls that are not followed leave `requires_grad` on",
    Presumed.MODEL: "the model that is not seen has trainable parameters",
}


def presumption(level: Presumed | None) -> str:
    """A clause for after "presuming that". Empty if there is nothing to state."""
    return _WORDS.get(level, "") if level else ""


def is_founded(level: Presumed | None, least: Presumed) -> bool:
    return level is None or level >= least


def is_non_leaf(facts: Facts, least: Presumed) -> bool:
    return facts.leaf is False and is_founded(facts.presumed, least)
