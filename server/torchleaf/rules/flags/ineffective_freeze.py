from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import FlagSet, Unused
from torchleaf.analysis.core.places import Place
from torchleaf.rules.base.cures import AssignFlag
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import owner_of, quoted
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import bound_names, last_name

PAGE = """
A statement that is meant to freeze a parameter leaves it trainable.

## Why it matters

The values of a `state_dict()` are detached, so their flags are not those of the parameters. And
`p.requires_grad == False` only compares. Either way the layer goes on learning, and nothing raises.

For a flag that is misspelt, or set on a Module or on `.data`, see `misspelled-requires-grad`.

## Example

```python
import torch

model = torch.nn.Linear(3, 1)
for weight in model.parameters():
    weight.requires_grad == False
assert not model.weight.requires_grad
```

## Cure

Assign the flag of each of `parameters()` or `named_parameters()`.

```python
import torch

model = torch.nn.Linear(3, 1)
for weight in model.parameters():
    weight.requires_grad = False
assert not model.weight.requires_grad
```

## Fix safety

The fix turns `==` into `=`. It is unsafe, because the layer stops learning. A loop over
`state_dict()` gets no fix, since it must be rewritten to go over the parameters.
"""


def _is_from_state_dict(owner: Place) -> bool:
    """Whether it is written as an entry of one, or is the variable of a loop over one."""
    around = index_of(owner.site.source).ancestors(owner.node)
    loops = (node for node in around if isinstance(node, ast.For))
    name = getattr(owner.node, "id", None)
    loop = next((loop for loop in loops if name in bound_names(loop.target)), None)
    if loop is not None and name in bound_names(*loop.body):
        return False
    node = loop.iter if loop else getattr(owner.node, "value", owner.node)
    if isinstance(node, ast.Call) and last_name(node.func) in ("items", "values"):
        node = getattr(node.func, "value", node)
    is_state = isinstance(node, ast.Call) and last_name(node.func) == "state_dict"
    return is_state and "keep_vars" not in effects_of(node).words


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(FlagSet):
        if event.value is False and _is_from_state_dict(owner := owner_of(event.place)):
            yield Mistake(
                event,
                f"this freezes nothing, since {quoted(owner)} comes from `state_dict()`, "
                "which detaches: use `named_parameters()`",
                Label(event.place, "the parameter keeps its own flag"),
            )
    for unused in evidence.of(Unused):
        # In a test, it is an `assert` that is missing.
        in_test = getattr(unused.place.site.function, "name", "").startswith("test")
        match getattr(unused.place.node, "value", None):
            case ast.Compare(ast.Attribute(attr="requires_grad"), [ast.Eq()], [ast.Constant()]):
                if not in_test and index_of(unused.place.site.source).holder(unused.place.node):
                    yield Mistake(
                        unused,
                        "the flag stays as it is, since `==` only compares: use `=`",
                        Label(unused.place, "the answer is dropped"),
                        cures=[AssignFlag(unused.place)],
                    )


RULE = Rule("ineffective-freeze", PAGE, "warning", check)
