from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import Backward, GradRead, GradState
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Presumed
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.clearing import is_cleared_at
from torchleaf.rules.base.cures import Cure, GuardNone, KeepZeros
from torchleaf.rules.base.cuts import blocking
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.flagging import ADVICE, flags
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.presuming import presumption
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.spelling import misspelt_flag
from torchleaf.rules.base.wording import condition_note, how_cut, owner_of, quoted
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name, within

PAGE = """
`.grad` is used while it is None: before backward, after `zero_grad()`, or without `requires_grad`.

## Why it matters

`.grad` starts as None, and since torch 2.0 `zero_grad()` sets it to None again rather than to
zeros. A tensor that does not require grad never gets one. It is reported where using the None
raises; merely printing it after a backward is a hint.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True)
for _ in range(2):
    w.grad.zero_()
    (w * w).sum().backward()
```

## Cure

```python
import torch

w = torch.ones(3, requires_grad=True)
for _ in range(2):
    if w.grad is not None:
        w.grad.zero_()
    (w * w).sum().backward()
```

## Fix safety

A line that only clears the gradient gets a test for None, which is safe. The same test is offered
as unsafe around the update of a frozen Parameter.

Where the program writes to a gradient after `zero_grad()`, the fix passes `set_to_none=False`. That
is unsafe, because optimizers then step on zeros.

An input that never got `requires_grad`, or got it too late, is given it before the forward pass.
That is unsafe, because the caller's tensor changes too. A read that comes at the wrong time gets no
fix, since only you know which gradient you want to see.
"""

_MAY_ASK = {"requires_grad", "requires_grad_", "retain_grad", "Variable", "register_hook"}


def _is_none(state: GradState) -> bool:
    return state.grad.is_none and (state.facts.shown.leaf is True or state.facts.retains is True)


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(GradRead):
        use = event.use
        is_shown = use.passed and event.backward and not use.tested
        hit = event.state.find(_is_none) if (use.raised or is_shown) and not use.caught else None
        if hit is None:
            yield from _unflagged_input(evidence, event)
            continue
        facts, grad = hit.value
        name, cut = quoted(owner_of(event.place)), blocking(event.backward, [facts.tensor])
        cures: list[Cure] = [GuardNone(event.place, True, along=_next_clearings(event.place))]
        if facts.requires_grad is False:
            made = facts.flagged or (facts.step.place if facts.step else None)
            why, cause = f"{name} does not require grad", Label(made, "no `requires_grad` here")
            # Skipping a frozen Parameter is right. For any other tensor it would hide the mistake.
            cures = [GuardNone(event.place, only_clearing=False)] if facts.parameter else []
            advice = ADVICE
            if event.backward is not None:
                cures += flags(evidence, event.backward, facts, owner_of(event.place))
            if facts.cut is not None:
                cause = Label(facts.cut.mode or facts.cut.step.place, how_cut(facts.cut))
        elif cut is not None:
            cures, advice = [], "keep the graph whole from there to the loss"
            why, cause = f"no gradient reaches {name}", Label(cut.step.place, how_cut(cut))
        elif asked := _asked_instead(evidence, event, hit.value):
            cures, advice = [], "use the result of `autograd.grad`, or call `backward()`"
            why = "`autograd.grad` returns gradients, and does not store them"
            cause = Label(asked.place, "use what this returns")
        elif grad.state == "cleared" and grad.place and not _misses(event, hit.value):
            advice = "read it between `backward()` and `zero_grad()`"
            why, cause = "it has been cleared", Label(grad.place, "this sets it to None")
        elif event.backward is not None and _was_flagged_late(event.backward, facts):
            cures, advice = flags(evidence, event.backward, facts, owner_of(event.place)), ADVICE
            why = f"{name} did not require grad yet in the forward pass"
            cause = Label(facts.flagged, "this comes too late")
        elif event.backward is not None:
            why = f"no backward has reached {name} yet"
            advice = "compute the loss from this very tensor, or test `.grad` for None"
            cause = Label(event.backward.place, f"this does not reach {name}")
        else:
            why, cause = "no backward has run yet", Label(None, "")
            advice = "call `backward()` first, or test `.grad` for None"
        is_cleared = grad.state == "cleared" and facts.requires_grad is not False and cures
        if is_cleared and grad.place and _is_written(event.place):
            cures.append(KeepZeros(grad.place))
        yield Mistake(
            event,
            f"{quoted(event.place)} is None here, because {why}",
            Label(event.place, "None here"),
            [cause],
            certainty(event, hit.conditions, not use.always) if use.raised else "hint",
            notes=condition_note(hit.conditions),
            cures=cures,
            advice=advice,
            cause=misspelt_flag(evidence, facts) or _shared_cause(event, cause, cut is not None),
        )


def _unflagged_input(evidence: Evidence, read: GradRead) -> Iterator[Mistake]:
    """For a batch, or the input of a model that is not seen: nothing is sure, but no code asks."""
    backward, owner, function = read.backward, owner_of(read.place), read.place.site.function
    if backward is None or backward.place.site is not read.place.site or read.use.tested:
        return
    user = index_of(owner.site.source).holder(read.place.node)
    states = read.state.values()
    if not isinstance(user, ast.Attribute | ast.BinOp) or len(states) > 1 or read.handled:
        return
    facts, scope = states[0].facts, function or owner.site.source.parsed.tree
    if not isinstance(owner.node, ast.Name) or facts.tensor is None or facts.requires_grad:
        return
    if _MAY_ASK & effects_of(scope).words or _is_handed_over(scope, owner.node.id):
        return
    used = [one for one in upstream(*backward.loss.values()) if one.tensor is facts.tensor]
    if used and all(_is_plain_input(one) for one in used):
        yield Mistake(
            read,
            f"{quoted(read.place)} is None here, because {quoted(owner)} does not require grad",
            Label(read.place, "None here"),
            [Label(facts.step.place if facts.step else None, "no `requires_grad` here")],
            cures=flags(evidence, backward, facts, owner),
            advice=ADVICE,
            presumes=presumption(used[0].guess) or "the model leaves the flag of its input alone",
            cause=misspelt_flag(evidence, facts),
        )


def _is_plain_input(facts: Facts) -> bool:
    is_known = facts.guess in (None, Presumed.BATCH)
    return facts.requires_grad is False and is_known and not facts.parameter


def _is_handed_over(scope: ast.AST, name: str) -> bool:
    """A call whose result is dropped is there to change something, perhaps the flag."""
    calls = (node.value for node in within(scope) if isinstance(node, ast.Expr))
    return any(name in map(last_name, getattr(call, "args", ())) for call in calls)


def _next_clearings(read: Place) -> tuple[Cure, ...]:
    """The lines right below that clear other gradients in the same way, and fail in turn."""
    index, statement, found = index_of(read.site.source), statement_at(read), []
    for later in index.after(statement) if statement else ():
        grads = [node for node in ast.walk(later) if last_name(node) == "grad"]
        is_plain = isinstance(later, ast.Expr | ast.AugAssign) and len(grads) == 1
        if not is_plain or not isinstance(grad := grads[0], ast.Attribute):
            break
        if is_cleared_at(index, grad):
            found.append(GuardNone(read.at(grad), only_clearing=True))
    return tuple(found)


def _misses(read: GradRead, state: GradState) -> bool:
    """Whether a backward has run since the clearing, which is then not the cause."""
    return read.backward is not None and read.backward.time > state.grad.time


def _asked_instead(evidence: Evidence, read: GradRead, state: GradState) -> Backward | None:
    """An `autograd.grad` for this tensor, since `.grad` was last cleared."""
    for event in evidence.so_far(Backward):
        wanted = (facts.tensor for snapshot in event.wanted for facts in snapshot.values())
        if state.grad.time < event.time < read.time and state.facts.tensor in wanted:
            return event
    return None


def _was_flagged_late(backward: Backward, facts: Facts) -> bool:
    used = upstream(backward.loss.values()[0])
    return any(other.tensor is facts.tensor and other.requires_grad is False for other in used)


def _is_written(read: Place) -> bool:
    """Zeros serve code that adds to a gradient. To code that only reads it, they hide the loss."""
    for node in index_of(read.site.source).ancestors(read.node):
        name = getattr(node, "attr", "")
        if isinstance(getattr(node, "ctx", None), ast.Store) or name.endswith("_"):
            return True
        if name != "data" and not isinstance(node, ast.Subscript):
            return isinstance(node, ast.AugAssign) and node.target is read.node
    return False


def _shared_cause(event: GradRead, cause: Label, is_cut: bool) -> Place | None:
    """The cause that `graph-cut` or `leaf-rebound` would give, if they report the same."""
    backward = event.backward
    for facts, _ in event.state.values():
        if facts.cut is not None and facts.requires_grad is False:
            return facts.cut.step.place
    loss = (
        backward.loss.find(lambda facts: facts.shown.requires_grad is False) if backward else None
    )
    if backward and loss:
        return loss.value.cut.step.place if loss.value.cut else backward.place
    return cause.place if is_cut else None


RULE = Rule("grad-not-computed", PAGE, "error", check)
