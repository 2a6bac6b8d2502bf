from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from torchleaf.analysis.core.events import (
    Backward,
    Event,
    GradRead,
    InferenceSaved,
    OptimizerStepped,
)
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Cut, Facts, Presumed
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.results import Severity
from torchleaf.analysis.training.naming import full_name
from torchleaf.rules.base import flagging
from torchleaf.rules.base.cures import MoveAfter, UseNoGrad
from torchleaf.rules.base.cuts import blocking, cut_terms
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.mending import ADVICE, mends
from torchleaf.rules.base.notes import notes as notes_on
from torchleaf.rules.base.operands import name_at, operand
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.spelling import misspelt_flag
from torchleaf.rules.base.starving import is_accidental, is_listed, unreached
from torchleaf.rules.base.stepping import optimizer_at
from torchleaf.rules.base.wording import code, condition_note, how_cut, owner_of, quoted

PAGE = """
No gradient can flow back from the loss, or from one of its terms, to the tensors that should learn.

## Why it matters

`argmax`, comparisons, integer casts, `.item()`, `.numpy()`, `.detach()`, `torch.tensor(...)` and
`no_grad` all end the graph. If the whole loss is cut, backward raises. If only a term is, or the
loss is wrapped in a new leaf, training runs and silently learns nothing from it. Setting
`requires_grad=True` on the loss only hides the error. `torch.func` and
`torch.autograd.functional` give zeros for a function that is cut off from its input.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
loss = torch.tensor([w.sum(), (w * w).sum()]).mean()
loss.backward()
```

## Cure

```python
import torch

w = torch.ones(3, requires_grad=True)
loss = torch.stack([w.sum(), (w * w).sum()]).mean()
loss.backward()
```

## Fix safety

The fix removes the cut, or replaces `torch.tensor([...])` with `torch.stack`. Code that takes a
gradient and is called under `no_grad`, such as an attack, is put under `enable_grad`. An input of
`autograd.grad` gets `requires_grad` before the forward pass. All of these are unsafe, because
gradients start to flow where they did not.

An operation that has no gradient gets no fix. It needs another formula, such as a softmax in place
of an `argmax`.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for backward in evidence.of(Backward):
        if backward.gives_zeros:
            yield from _zero_derivative(backward)
            continue
        if backward.is_presumed:
            yield from _untrainable(backward)
            continue
        yield from _whole_loss(evidence, backward)
        yield from _unreachable_inputs(evidence, backward)
        if backward.result is not None:
            yield from _silent(evidence, backward)
    yield from _starved(evidence)
    yield from _left_behind(evidence)
    for event in evidence.of(InferenceSaved):
        mode = event.tensor.inference
        assert isinstance(mode, Place)
        name = name_at(evidence, event, event.tensor, "its input")
        yield Mistake(
            event,
            f"{name} is made under `inference_mode`, so it cannot take part in training",
            Label(mode, "its results can never be saved for backward"),
            [Label(event.place, "RuntimeError here")],
            certainty(event, {}),
            raises="RuntimeError",
            cures=[UseNoGrad(mode)],
        )


def _at_cut(
    event: Event,
    cut: Cut,
    harm: str,
    symptom: str,
    severity: Severity = "warning",
    notes: list[str] | None = None,
    presumed: Presumed | None = None,
) -> Mistake:
    place = cut.step.place
    return Mistake(
        event,
        f"{how_cut(cut)}, so {harm}",
        Label(
            cut.mode or place, "nothing in here is recorded" if cut.mode else "the graph ends here"
        ),
        [Label(place, "this is not recorded"), Label(event.place, symptom)],
        severity,
        raises="RuntimeError" if notes is not None else None,
        notes=notes or [],
        cures=mends(event, cut),
        advice=ADVICE[cut.reason],
        presumes=presumption(presumed),
        cause=place,
    )


def _is_cut_off(facts: Facts) -> bool:
    """A tensor that is only presumed to have no graph counts if one is seen to be cut."""
    if facts.requires_grad is not False or facts.tensor is None:
        return False
    is_cut = facts.cut is not None and is_founded(facts.cut.presumed, Presumed.ARGUMENT)
    return not facts.guess or (is_cut and facts.guess >= Presumed.BATCH)


def _untrainable(event: Backward) -> Iterator[Mistake]:
    """For what a loss function returns, with no backward in sight."""
    site, losses = event.place.site, event.loss.values()
    if len(losses) != 1 or not event.is_loss:
        return
    loss, trained = losses[0], Presumed.ARGUMENT
    for cut in cut_terms(loss):
        harm = "this term of the loss trains nothing"
        yield _at_cut(event, cut, harm, "it adds no gradient here", presumed=trained)
    is_rewrapped = loss.leaf and loss.requires_grad and loss.flagged
    if loss.cut and (is_rewrapped or _is_cut_off(loss)) and event.is_only_result:
        # A function that is detached or turned off as a whole is there to report a number.
        is_meant = loss.cut.reason not in ("not differentiable", "copied") and not is_rewrapped
        if not is_meant and loss.cut.step.place.seen_from(site.source):
            harm = "this loss trains nothing"
            yield _at_cut(event, loss.cut, harm, "no gradient flows back", presumed=trained)


def _whole_loss(evidence: Evidence, event: Backward) -> Iterator[Mistake]:
    hit = event.loss.find(_is_cut_off)
    if hit is None:
        return
    facts, severity = hit.value, certainty(event, hit.conditions)
    loss = name_at(evidence, event, facts, "the output")
    if event.result:
        loss = quoted(event.given or owner_of(event.place))
    if facts.cut is not None:
        harm = f"{loss} does not require grad and backward will raise"
        yield _at_cut(
            event,
            facts.cut,
            harm,
            "RuntimeError here",
            severity,
            condition_note(hit.conditions),
            facts.guess and (facts.cut.presumed or facts.guess),
        )
    else:
        yield Mistake(
            event,
            f"nothing that {loss} is computed from requires grad, so backward will raise",
            Label(event.place, "RuntimeError here"),
            severity=severity,
            raises="RuntimeError",
            notes=condition_note(hit.conditions),
            cause=misspelt_flag(evidence, facts),
            advice="call `requires_grad_()` on what should learn, and not on the loss",
        )


def _unreachable_inputs(evidence: Evidence, event: Backward) -> Iterator[Mistake]:
    """The inputs of `autograd.grad`."""
    if event.loss.find(_is_cut_off):
        return
    frozen = [
        hit.value
        for snapshot in event.wanted
        if (hit := snapshot.find(lambda f: f.shown.requires_grad is False and f.tensor))
    ]
    for facts in (frozen or event.unused)[:1]:
        name = name_at(evidence, event, facts, "an input")
        if cut := None if frozen else blocking(event, [facts.tensor]):
            harm = f"no gradient reaches {name}"
            yield _at_cut(event, cut, harm, "RuntimeError here", certainty(event, {}), [])
            continue
        why, advice = "does not require grad", flagging.ADVICE
        cause = Label(facts.step.place if facts.step else None, "made here")
        if flagging.first_use(event, facts) is None:
            why = "was not used to compute the output"
            advice = "ask for the gradient of the very tensor that the forward pass is given"
        elif not frozen:
            why = "did not require grad yet in the forward pass"
            cause = Label(facts.flagged, "this comes too late")
        variable = operand(evidence, event.place, facts, event.time)
        yield Mistake(
            event,
            f"{name} {why}, so asking for its gradient will raise",
            Label(event.place, "RuntimeError here"),
            [cause],
            "warning",
            raises="RuntimeError",
            cures=flagging.flags(evidence, event, facts, variable),
            advice=advice,
            cause=misspelt_flag(evidence, facts) or cause.place,
        )


def _zero_derivative(event: Backward) -> Iterator[Mistake]:
    """Holding some of the inputs constant is an idiom, so all of them must be cut off."""
    unused = [facts.tensor for facts in event.unused]
    if len(unused) == len(event.wanted) and (cut := blocking(event, unused)):
        harm = "the derivative of this function is all zeros"
        yield _at_cut(event, cut, harm, "this gives zeros, and no error")


def _silent(evidence: Evidence, event: Backward) -> Iterator[Mistake]:
    losses = event.loss.values()
    for cut in cut_terms(losses[0]) if len(losses) == 1 else ():
        yield _at_cut(
            event,
            cut,
            "this term of the loss trains nothing",
            "it adds no gradient here",
            presumed=cut.presumed,
        )
    # A scaled loss may be the loss itself, and is then no other leaf.
    ends = [facts for facts in event.leaves if facts.leaf or facts.is_foreign]
    wrapped = [facts.cut for facts in ends if facts.cut and _is_wrapped(facts, losses)]
    if wrapped and len(wrapped) == len(ends) and event.seems_complete:
        mistake = _at_cut(
            event, wrapped[0], "backward will train nothing", "this reaches only a copy of the loss"
        )
        tensors = [facts.tensor for facts in event.leaves]
        yield replace(mistake, unless=notes_on("grad read, optimised", tensors))


def _is_wrapped(leaf: Facts, losses: list[Facts]) -> bool:
    """Whether a leaf is a copy of a loss, and no input whose gradient is wanted."""
    is_number = leaf.cut is not None and leaf.cut.step.name == "item"
    return bool(leaf.leaf and leaf.flagged and (leaf.rank == 0 or is_number or leaf in losses))


def _starved(evidence: Evidence) -> Iterator[Mistake]:
    steps = evidence.of(OptimizerStepped)
    reads = [event for event in evidence.of(GradRead) if event.use.raised]
    already_failed = {state.facts.tensor for event in reads for state in event.state.values()}
    for event in steps:
        grad, backward = event.starved, event.backward
        if grad is None or backward is None or not isinstance(event.optimizer, Instance):
            continue
        if not any(facts.requires_grad for facts in event.tensors) or not backward.leaves:
            continue
        tensors = {facts.tensor for facts in event.tensors}
        if any(facts.leaf is False for facts in event.tensors) or tensors & already_failed:
            continue
        is_later = all(tensor and tensor.born > backward.time for tensor in tensors)
        if is_later and backward.place.site is not event.place.site:
            continue  # That backward pass belongs to an earlier model.
        name = quoted(owner_of(event.place))
        fed = notes_on("fed", [event.optimizer], until=event.optimizer.place.site)
        if not tensors & backward.through and (cut := blocking(backward, tensors)):
            harm = f"no gradient reaches what {name} trains"
            yield replace(_at_cut(event, cut, harm, "this changes nothing"), unless=fed)
            continue
        is_reached = tensors & backward.through or not backward.complete
        is_cleared = grad.state == "cleared" and grad.time > backward.time and is_reached
        yield Mistake(
            event,
            f"none of the tensors of {name} has a gradient, so this step changes nothing",
            Label(event.place, "nothing to step on"),
            [
                Label(grad.place, "this clears the gradients before they are used")
                if is_cleared
                else Label(backward.place, "this reaches none of them"),
                Label(event.optimizer.place, "the optimizer's tensors are chosen here"),
            ],
            cures=[MoveAfter(grad.place, event.place)] if is_cleared and grad.place else [],
            advice="clear the gradients after the step, or before `backward()`"
            if is_cleared
            else "give the optimizer the tensors that the loss is computed from",
            unless=fed,
        )


def _left_behind(evidence: Evidence) -> Iterator[Mistake]:
    """Backward runs, and a cut keeps it from some of an optimizer's tensors, or from all."""
    found = [one for one in unreached(evidence) if one[1].requires_grad]
    counts = Counter(step.place for step, _, _ in found)
    for step, facts, reach in found:
        tensor = facts.tensor
        if tensor is None or reach.cut is None:
            continue
        holding = evidence.training.holdings.get(tensor, {}).get(step.optimizer)
        is_all = counts[step.place] == sum(one.requires_grad is not False for one in step.tensors)
        if is_all or is_accidental(reach.cut, holding is not None and is_listed(tensor, holding)):
            whose = f"what {quoted(optimizer_at(step))} trains"
            name = whose if is_all and len(step.tensors) > 1 else code(full_name(tensor) or "it")
            mistake = _at_cut(step, reach.cut, f"no gradient reaches {name}", "this skips it")
            yield replace(mistake, unless=notes_on("in a loss, written", [tensor]))


RULE = Rule("graph-cut", PAGE, "error", check, rank=1)
