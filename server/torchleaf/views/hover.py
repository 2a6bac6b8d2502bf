"""What hover and `explain` say of a tensor: the verdict, then why, then the details."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.core.events import Backward, GradState
from torchleaf.analysis.core.tensors import Facts
from torchleaf.check.report import Report
from torchleaf.rules.base.chains import chain_to
from torchleaf.rules.base.wording import (
    code,
    conditions,
    cpu_note,
    how_cut,
    how_made,
    layer_name,
    quoted,
    where,
)
from torchleaf.source.text import Span
from torchleaf.views.tensors import Sighting, bindings, sighting_of, tensor_at, typed_tensor_at

_MOST_LEAVES = 6


@dataclass(frozen=True)
class Explanation:
    """A fact is None if it is not known, or differs between paths, passes or calls."""

    span: Span
    name: str
    is_leaf: bool | None
    requires_grad: bool | None
    device: str | None
    dtype: str | None
    verdict: str
    reasons: tuple[str, ...]
    """Sentences. Here and in the verdict, the user's text is always between backticks."""
    details: str

    @property
    def reason(self) -> str:
        return " ".join((f"{self.verdict}.", *self.reasons))

    @property
    def markdown(self) -> str:
        parts = (f"**{self.verdict}**", " ".join(self.reasons), self.details)
        return "\n\n".join(part for part in parts if part)


def explain_at(report: Report, offset: int) -> Explanation | None:
    """The tensor at a position. On `.grad`, the tensor that it is read from."""
    sighting = tensor_at(report.analysis, offset) or typed_tensor_at(report, offset)
    return explain(sighting) if sighting else None


def explain_bindings(report: Report, line: int | None = None) -> list[Explanation]:
    """Every tensor binding, or those on one line of the whole text.

    For a line that binds none, the largest tensor expression that starts first on it.
    """
    found = [one for one in bindings(report.analysis) if line in (None, one.node.lineno)]
    if not found and line is not None:
        nodes = [node for node in report.analysis.observations.tensors() if node.lineno == line]
        seen = [one for node in nodes if (one := sighting_of(report.analysis, node))]
        found = sorted(seen, key=lambda one: (one.span.start, -one.span.end))[:1]
    return [explain(sighting) for sighting in found]


def explain(sighting: Sighting) -> Explanation:
    presumed = any(state.facts.presumed for state in sighting.states)
    requires_grad = sighting.fact(lambda facts: facts.requires_grad)
    device = sighting.fact(lambda facts: facts.device.name if facts.device else None)
    dtype = sighting.fact(lambda facts: facts.dtype if isinstance(facts.dtype, str) else None)
    verdict, subject = _verdict(sighting)
    reasons = [*(_why(sighting, subject) if subject else ()), *_reached_leaves(sighting)]
    if presumed:
        reasons.append("Nothing here calls this code, so gradients are presumed to be enabled.")
    symbol = sighting.fact(lambda facts: facts.device.symbol if facts.device else None)
    details = {
        "requires_grad": None if requires_grad is None else str(requires_grad),
        "device": device or (symbol.name if symbol else None),
        "dtype": dtype,
    }
    return Explanation(
        sighting.span,
        sighting.name,
        None if presumed else sighting.fact(lambda facts: facts.leaf),
        None if presumed else requires_grad,
        device,
        dtype,
        verdict,
        tuple(reason[0].upper() + reason[1:] for reason in reasons),
        ", ".join(f"{name}: {code(value)}" for name, value in details.items() if value),
    )


def has_no_grad(state: GradState) -> bool:
    """Whether it is a non-leaf that nothing ever gives a gradient."""
    facts = state.facts
    is_kept = facts.tensor is not None and facts.tensor.kept is not None
    return facts.leaf is False and facts.retains is False and state.grad.is_none and not is_kept


def _verdict(sighting: Sighting) -> tuple[str, GradState | None]:
    """The verdict, and the alternative that the reasons should be about."""
    is_named = isinstance(sighting.node, ast.Name | ast.Attribute | ast.Subscript | ast.arg)
    name = code(sighting.name) if is_named else "This"
    grad = code(f"{sighting.name}.grad") if is_named else "its `.grad`"
    states = sighting.states
    leaf, first = sighting.fact(lambda facts: facts.leaf), states[0]
    if leaf is False:
        if all(map(has_no_grad, states)):
            return f"{name} is not a leaf tensor; {grad} will be None", first
        if all(state.facts.tensor and state.facts.tensor.kept for state in states):
            return f"{name} is not a leaf tensor, but it keeps its gradient in {grad}", first
        return f"{name} is not a leaf tensor", first
    if leaf:
        return f"{name} is a leaf tensor{_leaf_outlook(sighting, grad)}", first
    if lost := next(filter(has_no_grad, states), None):
        return f"{name} is not a leaf tensor {_when(sighting)}; {grad} will then be None", lost
    return f"{name} is a tensor; whether it is a leaf is not known", None


def _when(sighting: Sighting) -> str:
    """What tells the cases in which a tensor is no leaf from those in which it is one."""
    cases = [(path, state) for path, state in sighting.cases if state is not None]
    leaves = [(path, state.facts) for path, state in cases if state.facts.leaf]
    if leaves and all(facts.cut and facts.cut.reason == "not recording" for _, facts in leaves):
        return "while autograd records"
    way = next(path for path, state in cases if has_no_grad(state))
    is_telling = leaves and all(
        any(way.get(atom) is (not outcome) for atom, outcome in path.items()) for path, _ in leaves
    )
    return (is_telling and conditions(way)) or "on some paths"


def _leaf_outlook(sighting: Sighting, grad: str) -> str:
    requires_grad = sighting.fact(lambda facts: facts.requires_grad)
    state = agreed([one.grad.state for one in sighting.states])
    if sighting.through_grad and state == "filled":
        return f"; {grad} holds its gradient"
    if requires_grad is False:
        return " that does not require grad here"
    if not requires_grad or not all(one.facts.flagged for one in sighting.states):
        return ""
    if sighting.through_grad and state in ("unset", "cleared"):
        return f"; {grad} is None here, until a backward reaches it"
    return f"; a backward that reaches it fills {grad}"


def _why(sighting: Sighting, state: GradState) -> list[str]:
    facts, here = state.facts, sighting.analysis.source
    reasons = []
    if facts.leaf is False and facts.step is not None:
        reasons.append(f"At {where(facts.step.place, here)}, {how_made(facts)}.")
        if (chain := chain_to(facts)) and chain.leaf.flagged:
            leaf = chain.leaf.flagged
            there = "" if chain.at_once else f" from {where(leaf, here)}"
            reasons.append(f"The gradient goes to the leaf, {quoted(leaf)}{there}.")
        reasons += [f"{note}." for note in cpu_note(facts)]
        if facts.tensor is not None and facts.tensor.kept is not None:
            reasons.append(f"It is given a gradient at {where(facts.tensor.kept, here)}.")
    elif facts.flagged is not None:
        change = "requires grad" if facts.requires_grad else "has been frozen"
        if facts.requires_grad is not None:
            reasons.append(f"It {change} since {where(facts.flagged, here)}.")
    elif facts.cut is not None:
        place = facts.cut.mode or facts.cut.step.place
        reasons.append(
            f"No gradient flows back from it: at {where(place, here)}, {how_cut(facts.cut)}."
        )
    elif facts.step is not None and facts.requires_grad is False:
        reasons.append(
            f"Nothing that went into it at {where(facts.step.place, here)} requires grad."
        )
    grad = state.grad
    if sighting.through_grad and grad.place is not None:
        reasons.append(f"Its gradient was {grad.state} at {where(grad.place, here)}.")
    return reasons


def _reached_leaves(sighting: Sighting) -> list[str]:
    """For a loss: what its backward gives a gradient to."""
    tensors = {state.facts.tensor for state in sighting.states} - {None}
    passes = [
        event
        for event in sighting.analysis.events
        if isinstance(event, Backward) and event.result and event.reached
        if any(facts.tensor in tensors for facts in event.loss.values())
    ]
    if not passes:
        return []
    reached = [
        facts for event in passes for facts in event.leaves if facts.leaf and facts.requires_grad
    ]
    names = list(dict.fromkeys(filter(None, (_leaf_name(sighting, facts) for facts in reached))))
    start = f"Its backward at {where(passes[0].place, sighting.analysis.source)}"
    complete = all(event.complete for event in passes)
    if not names:
        nothing = complete and not any(event.leaves for event in passes)
        return [f"{start} gives nothing a gradient."] if nothing else []
    more = ", and more" if names[_MOST_LEAVES:] else "" if complete else ", and perhaps to more"
    return [f"{start} gives a gradient to {', '.join(names[:_MOST_LEAVES])}{more}."]


def _leaf_name(sighting: Sighting, facts: Facts) -> str | None:
    tensor = facts.tensor
    if tensor is not None and tensor.layer is not None:
        return f"the parameters of {layer_name(tensor.layer)}"
    if tensor is not None and tensor.name:
        return code(tensor.name)
    return facts.flagged and f"an unnamed leaf at {where(facts.flagged, sighting.analysis.source)}"
