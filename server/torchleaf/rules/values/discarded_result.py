from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import Assigned, Unused
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.tensors import Facts, Step
from torchleaf.operators.calls import tensor_attributes
from torchleaf.operators.layers import is_layer
from torchleaf.rules.base.cures import AssignResult, Cure, Rename
from torchleaf.rules.base.discards import is_displayed, is_timed
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import code, operation, owner_of, quoted
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.syntax import LOOPS, are_alike, end_of, last_name, start_of

PAGE = """
The result of `clamp`, of another operation that makes a new tensor, or of a layer is dropped.

## Why it matters

Only methods whose names end in `_` change a tensor. `z.clamp(-1, 1)` on a line of its own leaves
`z` as it was, so a projection or a mask is silently missing. Likewise, a layer whose result
`forward` drops takes no part in the model.

It is not reported in tests, in code that is being timed, or for a value that a notebook shows. Nor
is it reported at the top level of a script, outside any block.

## Example

```python
import torch

z = torch.full((4,), 3.0, requires_grad=True)
with torch.no_grad():
    z.clamp(-1, 1)
assert z.max() <= 1
```

## Cure

Change a tensor that is being optimised in place. Otherwise, assign the result.

```python
import torch

z = torch.full((4,), 3.0, requires_grad=True)
with torch.no_grad():
    z.clamp_(-1, 1)
assert z.max() <= 1
```

## Fix safety

The fix assigns the result, or changes the tensor in place. It is unsafe, because a line that did
nothing starts to take effect.
"""

_RESHAPES = ("view", "reshape", "permute", "flatten", "expand", "repeat")
_ACTIVATIONS = ("softmax", "log_softmax", "dropout", "normalize", "gelu", "leaky_relu")
_ONLY_OF_TENSORS = ("clamp", "clamp_min", "clamp_max", "masked_fill", "unsqueeze", "permute")


def _in_forward(place: Place) -> bool:
    return getattr(place.site.function, "name", "") == "forward"


def _subject(event: Unused, call: ast.Call, step: Step) -> Place | None:
    """The variable that the call seems to change."""
    source = common(step.inputs[0].facts) if step.inputs else Facts()
    node: Node | None
    if is_layer(f"torch.nn.{step.name}"):
        # A layer may be run for its hooks, or to update its statistics.
        is_watched = "register_forward_hook" in file_effects(event.place.site.source).calls
        is_pure = not is_watched and "BatchNorm" not in step.name and "Loss" not in step.name
        node = call.args[0] if call.args and is_pure and _in_forward(event.place) else None
    elif last_name(call.func) != step.name or any(k.arg in ("out", None) for k in call.keywords):
        return None
    elif f"{step.name}_" in tensor_attributes() or step.name in _RESHAPES + _ACTIVATIONS:
        owner = owner_of(event.place.at(call)).node
        is_function = last_name(owner) in ("torch", "F", "functional") or owner is call
        node = call.args[0] if is_function and call.args else owner
        # A set has `add`, and some boxes have a `clip` that works in place.
        is_tensor = is_function or not source.is_foreign or source.parameter
        node = node if is_tensor or step.name in _ONLY_OF_TENSORS else None
    else:
        return None
    is_variable = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    return event.place.at(node) if node and is_variable else None


def _matters(statement: Place, call: ast.Call, subject: Place, source: Facts) -> bool:
    """Whether the program goes on with the tensor."""
    index, function = index_of(statement.site.source), statement.site.function
    around = list(index.ancestors(statement.node))
    name = getattr(function, "name", "")
    if not around or name.startswith("test") or any(type(node) is ast.Try for node in around[:1]):
        return False
    if last_name(subject.node) == "grad" and not call.args:
        return False  # It is only looked at.
    if source.parameter or not isinstance(subject.node, ast.Name):
        return True
    uses = (
        node
        for node in ast.walk(function or statement.site.source.parsed.tree)
        if isinstance(node, ast.Name) and node.id == subject.node.id and node is not subject.node
    )
    is_carried = source.leaf and source.requires_grad and any(isinstance(n, LOOPS) for n in around)
    return bool(is_carried) or any(start_of(use) >= end_of(statement.node) for use in uses)


def _cures(event: Unused, step: Step, subject: Place, source: Facts) -> list[Cure]:
    is_shared = source.step is not None and source.step.kind == "detach"
    is_trained = source.parameter or (source.leaf and source.requires_grad)
    if isinstance(subject.node, ast.Name) and not (is_trained or is_shared):
        return [AssignResult(event.place, subject)]
    is_method = owner_of(step.place).node is subject.node
    has_twin = step.kind == "compute" and f"{step.name}_" in tensor_attributes()
    return [Rename(step.place, f"{step.name}_")] if is_method and has_twin else []


def _statements(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Unused):
        call, results = getattr(event.place.node, "value", None), event.tensor.values()
        step = results[0].step
        if not isinstance(call, ast.Call) or step is None or step.place.node is not call:
            continue
        if step.kind not in ("compute", "view") or step.presumed or event.handled:
            continue
        if any(facts.tensor is None or facts.tensor.may_be for facts in results):
            continue  # It may have worked in place.
        subject = _subject(event, call, step)
        source = common(step.inputs[0].facts) if step.inputs else Facts()
        if subject is None or not _matters(event.place, call, subject, source):
            continue
        if not is_displayed(event) and not is_timed(event):
            name = quoted(event.place.at(call.func)) if step.name[0].isupper() else operation(step)
            yield Mistake(
                event,
                f"{quoted(subject)} stays as it is, since {name} returns a new tensor",
                Label(event.place, "the result is dropped"),
                cures=_cures(event, step, subject, source),
                advice="assign the result, or use the form that works in place",
            )


def _bypasses(evidence: Evidence) -> Iterator[Mistake]:
    """One branch has `x = layer(x)`, and the other gives that result a name that nothing reads."""
    for event in evidence.of(Assigned):
        call, function = event.value, event.place.site.function
        if not (function and _in_forward(event.place) and isinstance(call, ast.Call) and call.args):
            continue
        if last_name(call.args[0]) != last_name(event.place.node) or event.previous is None:
            continue
        index = index_of(event.place.site.source)
        branch = index.holder(index.holder(call) or call)
        for other in (*branch.body, *branch.orelse) if isinstance(branch, ast.If) else ():
            if not isinstance(other, ast.Assign) or not are_alike(other.value, call):
                continue
            target = getattr(other.targets[0], "elts", other.targets)[0]
            name = getattr(target, "id", "_")
            uses = (node for node in ast.walk(function) if getattr(node, "id", "") == name)
            is_read = any(isinstance(getattr(use, "ctx", None), ast.Load) for use in uses)
            if not is_read and not name.startswith("_") and name not in effects_of(function).outer:
                yield Mistake(
                    event,
                    f"{quoted(event.place)} goes on without passing through "
                    f"{quoted(event.place.at(call.func))}, since nothing reads {code(name)}",
                    Label(event.place.at(target), "the result is never used"),
                    [Label(event.place, "the other branch keeps it")],
                )


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from _statements(evidence)
    yield from _bypasses(evidence)


RULE = Rule("discarded-result", PAGE, "warning", check, rank=1)
