from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import LayerRebuilt, LayersHeld
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.results import Note
from torchleaf.rules.base.cures import AddLine, Cure, Wrap
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import around, statement_at
from torchleaf.rules.base.notes import TRAINED_BY_NAME, is_differentiated_by, notes
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import code
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of

PAGE = """
Layers or Parameters sit in a plain container, or are built in `forward`.

## Why it matters

A Module does not look inside lists, tuples, dicts or other objects. What they hold is missing from
`parameters()` and `state_dict()`, and `.to(device)` leaves it behind. A layer that is built in
`forward` gets new random weights on every call. Layers that are also registered, handed to an
optimizer, frozen, or passed in from outside are left alone.

## Example

```python
from torch import nn

class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(3, 3), nn.Linear(3, 1)]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

assert list(Stack().parameters())
```

## Cure

```python
from torch import nn

class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 1)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

assert list(Stack().parameters())
```

## Fix safety

The fix uses `nn.ModuleList` or its like. It is unsafe, because the layers add keys to `state_dict`,
so old checkpoints stop loading. If the constructor goes on to freeze all its parameters, the fix
keeps these layers trainable. A layer that is built in `forward` gets no fix, since its sizes may
not be known in `__init__`.
"""

_MANAGES_ITS_OWN = frozenset({"parameters", "named_parameters", "state_dict", "_apply", "to"})
_SETS_WEIGHTS = frozenset(
    "weight state_dict load_state_dict requires_grad requires_grad_ init apply".split()
)


def check(evidence: Evidence) -> Iterator[Mistake]:
    for held in evidence.of(LayersHeld):
        own = [cls for cls in held.module.cls.lineage if cls.node is not None]
        is_managed = any(_MANAGES_ITS_OWN & cls.slots.keys() for cls in own)
        if not is_managed and not is_differentiated_by(held.module, held.name):
            yield _held(held)
    for event in evidence.of(LayerRebuilt):
        if _is_unconditional(event) and not evidence.optimised.intersection(event.tensors):
            yield Mistake(
                event,
                "this layer is built anew in every `forward`, so it will never be trained",
                Label(event.layer.place, "new random weights on each call"),
                [Label(event.place, "used here")],
                advice="build it in `__init__`",
                cause=_outermost_call(event.layer.place),
            )


def _outermost_call(place: Place) -> Place:
    """The layers of one `nn.Sequential(...)` are one mistake."""
    calls = [node for node in around(place) if isinstance(node, ast.Call)]
    return place.at(calls[-1]) if calls else place


def _held(event: LayersHeld) -> Mistake:
    kinds = {"Parameter" if isinstance(module, Tensor) else "Module" for module in event.held}
    first = event.held[0]
    what, wrapper = "parameters", ""
    if len(kinds) == 1:
        what = "layers" if "Module" in kinds else "Parameters"
        if event.container != "object":
            wrapper = kinds.pop() + ("Dict" if event.container == "dict" else "List")
    # A `forward` that nothing calls is run on an instance of its own, which another call made.
    needs = [notes("applied", event.held, until=event.place.site)]
    # A copy may be a target network, and a helper object may see to its own layers.
    if event.container == "object" or any(getattr(layer, "copied", 0) for layer in event.held):
        needs.append(notes("in a loss", event.tensors))
    return Mistake(
        event,
        f"{code(f'self.{event.name}')} is a plain {event.container}, "
        f"so its {what} will not be trained, saved or moved",
        Label(event.place, "a Module does not look inside this"),
        [Label(None if isinstance(first, Tensor) else first.place, "never registered")],
        cures=_wraps(event, wrapper) if wrapper and event.is_flat else [],
        advice=f"use {code(f'nn.{wrapper}')}" if wrapper else "keep them in an `nn.Module`",
        unless=[
            *notes("optimised, grad read", event.tensors),
            *notes("adopted, listed", event.held),
            Note(TRAINED_BY_NAME + event.name, ()),
        ],
        needs=needs,
    )


def _wraps(event: LayersHeld, wrapper: str) -> list[Cure]:
    """A later freeze of all the parameters has passed these by, and would no longer."""
    statement, index = statement_at(event.place), index_of(event.place.site.source)
    classes = (node for node in index.ancestors(event.place.node) if isinstance(node, ast.ClassDef))
    last_line = next((node.end_lineno or 0 for node in classes), 0)
    for later in index.after(statement) if statement else ():
        if later.lineno > last_line:
            break
        subject = getattr(later, "iter", None) or getattr(later, "value", None) or later
        callee = ast.unparse(getattr(subject, "func", subject))
        sets_flag = {"requires_grad", "requires_grad_"} & effects_of(later).words
        if sets_flag and callee in ("self.parameters", "self.requires_grad_"):
            line = f"self.{event.name}.requires_grad_(True)"
            thaw = AddLine(event.place.at(later), line, is_after=True)
            return [Wrap(event.place, wrapper, along=(thaw,))]
    return [Wrap(event.place, wrapper)]


def _is_unconditional(event: LayerRebuilt) -> bool:
    """Not built once on first use, nor given fixed weights."""
    site, built = event.layer.place.site, event.layer.place.node
    if site.function is None or _SETS_WEIGHTS & effects_of(site.function).words:
        return False
    guards = [
        node for node in ast.walk(site.function) if isinstance(node, ast.If | ast.IfExp | ast.Try)
    ]
    return not any(node is built for guard in guards for node in ast.walk(guard))


RULE = Rule("unregistered-module", PAGE, "warning", check, rank=3)
