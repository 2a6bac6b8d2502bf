from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.choices import Tree
from torchleaf.analysis.core.events import Compared
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Step
from torchleaf.rules.base.cures import Cure, DropActivation, Rename
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.steps import constant, options
from torchleaf.rules.base.wording import code, operation
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name

PAGE = """
A loss is given probabilities where it wants logits or log-probabilities.

## Why it matters

`cross_entropy` applies softmax itself, and `binary_cross_entropy_with_logits` applies sigmoid.
Given values that are already between 0 and 1, they can never be confident: the loss stays high and
the gradients are small. `nll_loss`, `kl_div` and `ctc_loss` want logarithms, and with probabilities
they compute another function. Nothing raises, and the model often still learns a little.

Soft targets are not reported, nor is `log_softmax` before `cross_entropy`, which changes nothing.

## Example

```python
import torch
import torch.nn.functional as F

logits = torch.tensor([[9.0, 0.0]], requires_grad=True)
loss = F.cross_entropy(F.softmax(logits, dim=1), torch.tensor([0]))
assert loss < 0.01
```

## Cure

Give the loss the logits, and apply softmax only where probabilities are needed.

```python
import torch
import torch.nn.functional as F

logits = torch.tensor([[9.0, 0.0]], requires_grad=True)
loss = F.cross_entropy(logits, torch.tensor([0]))
assert loss < 0.01
```

## Fix safety

The fix takes the activation out, or turns `softmax` into `log_softmax`. It is unsafe, because the
loss changes. There is no fix if other code can read the activation's result, since that code may
need the probabilities.
"""

_WANT_LOGS = ("nll", "kldiv", "ctc")
_APPLIES = {"crossentropy": "softmax", "bcewithlogits": "sigmoid"}
_KEEP_VALUES = ("clone", "contiguous", "reshape", "flatten", "dropout", "getitem")
_LONGEST = 8


def _plain(name: str) -> str:
    """One name for a layer and its function: `nll` for `NLLLoss` and `nll_loss`."""
    return name.lower().replace("_", "").removesuffix("loss").replace("binarycrossentropy", "bce")


def _made_by(tree: Tree[Facts], *names: str, depth: int = 0) -> Step | None:
    """The step with one of these names that gave a tensor its values, on every path."""
    found: list[Step | None] = []
    for facts in options(tree):
        step = facts.step
        if step is None or step.presumed or not step.inputs or depth > _LONGEST:
            return None
        if _plain(step.name) in names:
            found.append(step)
        elif step.kind in ("view", "move", "cast") or _plain(step.name) in _KEEP_VALUES:
            found.append(_made_by(step.inputs[0].facts, *names, depth=depth + 1))
        else:
            return None
    return found[0] if all(found) else None


def _probabilities(tree: Tree[Facts], *names: str) -> Step | None:
    power = _made_by(tree, "exp")
    if power and _made_by(power.inputs[0].facts, "logsoftmax"):
        return power
    return _made_by(tree, *names)


def _picks(event: Compared) -> bool:
    """`-nll_loss(p, y)` is a way to pick the probability of the right class."""
    outer = index_of(event.place.site.source).holder(event.place.node)
    is_each = constant(dict(event.keywords).get("reduction")) == "none"
    return is_each or isinstance(outer, ast.UnaryOp)


def _fault(event: Compared) -> tuple[Step, str, str] | None:
    """The activation, what is wrong with it, and the cure."""
    loss, scores = _plain(event.name), event.operands[0]
    if loss in _APPLIES:
        step = _probabilities(scores, "softmax", _APPLIES[loss])
        return (step, f"applies {_APPLIES[loss]} itself", "pass the logits") if step else None
    wants_logs = loss in _WANT_LOGS and not (loss == "nll" and _picks(event))
    if wants_logs and (step := _probabilities(scores, "softmax", "sigmoid")):
        return step, "wants log-probabilities", "pass those of `log_softmax`"
    outer, inner = ("sigmoid", "sigmoid") if loss == "bce" else ("logsoftmax", "softmax")
    if loss in ("nll", "bce") and (last := _made_by(scores, outer)):
        step = _made_by(last.inputs[0].facts, inner)
        return (step, "", f"apply {inner} only once") if step else None
    return None


def _only_feeds(activation: Place, loss: Place) -> bool:
    """Whether its result goes to a variable that nothing but the loss reads."""
    statement = statement_at(activation)
    if not isinstance(statement, ast.Assign) or statement.value is not activation.node:
        return False
    name = getattr(statement.targets[0], "id", None)
    scope = activation.site.function or activation.site.source.parsed.tree
    uses = [node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name]
    reads = [use for use in uses if isinstance(use.ctx, ast.Load)]
    return bool(reads) and all(loss.holds(activation.at(read)) for read in reads)


def _cures(event: Compared, step: Step) -> list[Cure]:
    callee = getattr(step.place.node, "func", step.place.node)
    is_own = event.place.holds(step.place) or _only_feeds(step.place, event.place)
    if not is_own or step.place.site is not event.place.site or last_name(callee) != step.name:
        return []
    if isinstance(callee, ast.Attribute) and last_name(callee.value) == "self":
        return []
    if _plain(event.name) in _APPLIES or step.name == "exp":
        return [DropActivation(step.place)]
    is_direct = common(event.operands[0]).step is step
    return [Rename(step.place, "log_softmax")] if is_direct and step.name == "softmax" else []


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Compared):
        fault = _fault(event)
        if fault is None or common(event.operands[0]).requires_grad is False:
            continue
        step, wish, cure = fault
        why = f"{code(event.name)} {wish}, and {operation(step)} gives probabilities"
        why = why if wish else f"{operation(step)} gives probabilities that are then squashed again"
        yield Mistake(
            event,
            f"this loss will train poorly, since {why}: {cure}",
            Label(event.place, "this is given probabilities"),
            [Label(step.place, "they are made here")],
            cures=_cures(event, step),
            cause=step.place,
        )


RULE = Rule("double-activation", PAGE, "warning", check)
