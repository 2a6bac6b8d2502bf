from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import FlagSet, OddAttribute
from torchleaf.rules.base.cures import FlagItself, Respell
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule, certainty
from torchleaf.rules.base.spelling import is_like_requires_grad
from torchleaf.rules.base.wording import code, owner_of, quoted
from torchleaf.source.index import index_of
from torchleaf.source.syntax import last_name

PAGE = """
`requires_grad` is misspelt, as in `require_grad`, or is set on a Module.

## Why it matters

Python lets any attribute be set, so nothing complains and nothing is frozen or unfrozen. A Module
has no `requires_grad` flag of its own; its method `requires_grad_` sets that of each parameter.
Setting the flag on `.data` is lost too, since each `.data` is a new tensor.

## Example

```python
import torch

layer = torch.nn.Linear(3, 1)
layer.requires_grad = False
assert not layer.weight.requires_grad
```

## Cure

```python
import torch

layer = torch.nn.Linear(3, 1)
layer.requires_grad_(False)
assert not layer.weight.requires_grad
```

## Fix safety

The fix corrects the spelling. That is safe for a call or a keyword, which used to raise. It is
unsafe for an assignment, which starts to take effect and so changes what is trained.
"""


def _is_own_attribute(event: OddAttribute) -> bool:
    """Whether the program keeps a setting of its own under this name."""
    owner = owner_of(event.place).node
    first = next(iter(event.place.site.arguments), None)
    in_init = getattr(event.place.site.function, "name", "") == "__init__"
    is_self = isinstance(owner, ast.Name) and owner.id == (first if in_init else "self")
    index = index_of(event.place.site.source)
    owners = [last_name(node.value) for node in index.attributes(event.name)]
    is_read = "self" in owners or event.name in index.keys or isinstance(event.place.node, ast.Call)
    return event.owner != "tensor" and (is_self or is_read)


def _on_data(evidence: Evidence) -> Iterator[Mistake]:
    """Each `.data` is a new tensor, so a flag that is assigned on it is lost at once."""
    for event in evidence.of(FlagSet):
        owner, step = owner_of(event.place), event.tensor.values()[0].step
        is_data = step is not None and step.name == "data" and step.place == owner
        is_data = is_data or ast.unparse(owner.node).endswith((".weight.data", ".bias.data"))
        if event.how == "attribute" and is_data:
            yield Mistake(
                event,
                f"{quoted(owner)} is a new tensor, so setting its `requires_grad` "
                f"has no effect on {quoted(owner_of(owner))}",
                Label(event.place, "nothing keeps this tensor"),
                cures=[FlagItself(owner)],
            )


def check(evidence: Evidence) -> Iterator[Mistake]:
    yield from _on_data(evidence)
    for event in evidence.of(OddAttribute):
        name, owner = event.name, quoted(owner_of(event.place))
        is_right = name == "requires_grad" and event.stored and event.owner != "module"
        if (
            is_right
            or not is_like_requires_grad(name)
            or (event.stored and _is_own_attribute(event))
        ):
            continue
        if event.is_presumed and event.stored:
            message = f"setting {code(name)} on {owner} has no effect"
        elif event.owner == "module":
            message = f"{owner} is a Module, so setting {code(name)} on it has no effect"
        elif event.stored:
            message = f"setting {code(name)} has no effect: the flag is `requires_grad`"
        elif name == "requires_grad":
            message = "`requires_grad` is a bool, so calling it will raise: use `requires_grad_`"
        else:
            message = f"{code(name)} does not exist, so this will raise: it is `requires_grad`"
        kind = "Module" if event.owner == "module" else "Module or a tensor"
        yield Mistake(
            event,
            message,
            Label(event.place, "torch never reads this" if event.stored else ""),
            severity="warning" if event.stored else certainty(event, {}),
            raises=None
            if event.stored
            else "TypeError"
            if event.owner == "call"
            else "AttributeError",
            presumes=f"{owner} is a {kind}" if event.is_presumed else "",
            cures=[
                Respell(event.place, name, event.owner in ("module", "unknown"), not event.stored)
            ],
        )


RULE = Rule("misspelled-requires-grad", PAGE, "error", check, rank=5)
