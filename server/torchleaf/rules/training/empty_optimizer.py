from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import (
    LayersHeld,
    ModuleStored,
    OptimizerBuilt,
    OptimizerStepped,
)
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.values import Value
from torchleaf.analysis.pytorch.optimizers import OPTIMIZERS
from torchleaf.rules.base.cures import InList
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import statement_at
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.stepping import (
    optimizer_at,
    reads_gradients,
)
from torchleaf.rules.base.wording import (
    quoted,
)
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name

PAGE = """
An optimizer gets no parameters, only frozen ones, or one tensor in place of a list.

## Why it matters

`parameters()` gives a generator, which is empty once something has gone through it. It also leaves
out buffers, and layers in a plain list. torch raises "optimizer got an empty parameter list". With
frozen parameters only, the optimizer runs and changes nothing.

## Example

```python
import torch

net = torch.nn.Linear(3, 1)
parameters = net.parameters()
print(sum(one.numel() for one in parameters))
optimizer = torch.optim.SGD(parameters, lr=0.1)
```

## Cure

```python
import torch

net = torch.nn.Linear(3, 1)
parameters = list(net.parameters())
print(sum(one.numel() for one in parameters))
optimizer = torch.optim.SGD(parameters, lr=0.1)
```

## Fix safety

Putting a lone tensor in a list is unsafe, since the program then starts to train it. The other
cases have no fix, because the cause lies in how the parameters are chosen.
"""

_LAZY = ("parameters", "named_parameters", "filter", "chain")
_CONSUMERS = ("list", "tuple", "sum", "set", "sorted", "enumerate", "zip")


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(OptimizerBuilt):
        node = event.place.node
        if not isinstance(node, ast.Call) or event.place != event.optimizer.place:
            continue
        at = Label(event.place, "ValueError here")
        if event.is_bare:
            yield _bare(event, node)
        elif spent := _spent(event.place, node):
            message = f"{quoted(spent)} is a generator that is used up, so the optimizer will raise"
            related = [Label(spent, "this takes all its items")]
            advice = "make a `list(...)` of it, or call `parameters()` again"
            yield Mistake(event, message, at, related, raises="ValueError", advice=advice)
        elif event.is_empty:
            cause = next((held.place for held in evidence.so_far(LayersHeld)), None)
            lost = [one for one in evidence.so_far(ModuleStored) if one.in_init and _has_flag(one)]
            if cause is None and not lost:
                message = "this optimizer gets no parameter, so it will raise"
                yield Mistake(
                    event,
                    message,
                    at,
                    severity=certainty(event, {}),
                    raises="ValueError",
                    advice="make the weights Parameters, or list the tensors by hand",
                )
    yield from _frozen(evidence)


def _bare(event: OptimizerBuilt, call: ast.Call) -> Mistake:
    given = [*call.args, *(one.value for one in call.keywords if one.arg == "params")]
    at = event.place.at(given[0] if given else call)
    return Mistake(
        event,
        f"{quoted(at)} is one tensor, and an optimizer takes a list of them, so this will raise",
        Label(at, "TypeError here"),
        severity=certainty(event, {}),
        raises="TypeError",
        cures=[InList(at)] if given else [],
    )


def _has_flag(event: ModuleStored) -> bool:
    """Such a tensor is `unregistered-parameter`'s to report."""
    return any(facts.requires_grad for facts in event.tensor.values())


def _spent(place: Place, call: ast.Call) -> Place | None:
    """Where the generator that an optimizer is given has been gone through."""
    given = call.args[0] if call.args else None
    statement, index = statement_at(place), index_of(place.site.source)
    if not isinstance(given, ast.Name) or statement is None:
        return None
    binders = index.binders(index.scope_of(statement, given.id), given.id)
    value = binders[0].value if len(binders) == 1 and isinstance(binders[0], ast.Assign) else None
    is_lazy = isinstance(value, ast.Call) and last_name(value.func) in _LAZY
    if not (is_lazy or isinstance(value, ast.GeneratorExp)):
        return None
    for earlier in index.after(binders[0]):
        if earlier is statement or statement in ast.walk(earlier):
            break
        is_loop = isinstance(earlier, ast.For) and ast.Break not in effects_of(earlier).kinds
        for node in ast.walk(earlier) if is_loop or not hasattr(earlier, "body") else ():
            if (taken := _taken_by(node)) is not None and last_name(taken) == given.id:
                return place.at(taken) if isinstance(taken, ast.Name) else None
    return None


def _taken_by(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Call) and node.args:
        name = last_name(node.func)
        return node.args[0] if name in _CONSUMERS or f"torch.optim.{name}" in OPTIMIZERS else None
    return node.iter if isinstance(node, ast.For | ast.comprehension) else None


def _frozen(evidence: Evidence) -> Iterator[Mistake]:
    steps: dict[Value, list[OptimizerStepped]] = {}
    for step in evidence.of(OptimizerStepped):
        steps.setdefault(step.optimizer, []).append(step)
    for built in evidence.training.built if steps else ():
        held = [facts for step in steps.get(built.optimizer, ()) for facts in step.tensors]
        given = [facts for snapshot in built.tensors for facts in snapshot.values()]
        if not held or any(
            f.shown.requires_grad is not False or not f.parameter for f in held + given
        ):
            continue
        step = steps[built.optimizer][0]
        # If nothing requires grad, backward raises, which `graph-cut` reports.
        if step.backward and step.backward.leaves and not reads_gradients(evidence, None):
            yield Mistake(
                built,
                f"all the parameters of {quoted(optimizer_at(step))} are frozen, "
                "so its steps change nothing",
                Label(built.place, "none of these requires grad"),
                [Label(held[0].flagged, "frozen here"), Label(step.place, "this changes nothing")],
                advice="call `requires_grad_(True)` on the parameters that should learn",
            )


RULE = Rule("empty-optimizer", PAGE, "error", check)
