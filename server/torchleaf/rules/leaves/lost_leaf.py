from __future__ import annotations

from collections.abc import Iterator

from torchleaf.analysis.core.events import Assigned
from torchleaf.rules.base.chains import loses_leaf
from torchleaf.rules.base.finding import Mistake
from torchleaf.rules.base.non_leaves import lost_leaf
from torchleaf.rules.base.notes import notes
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import code, cpu_note, quoted, written

PAGE = """
A new leaf is moved, cast or scaled at once, so its name refers to a tensor that is not a leaf.

## Why it matters

The name refers to the result, and nothing refers to the leaf. That is harmless until someone
reads `.grad` or hands the tensor to an optimizer; then `non-leaf-grad` or `non-leaf-optimizer`
takes this hint's place.

## Example

```python
import torch

w = torch.ones(3, requires_grad=True) * 0.01
```

## Cure

```python
import torch

w = (torch.ones(3) * 0.01).requires_grad_()
```

## Fix safety

The fixes are those of `non-leaf-grad`. `--fix` applies the fix of a hint only when you select its
rule by name.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Assigned):
        chain = loses_leaf(event)
        if chain is None or not chain.at_once:
            continue
        facts, origin = chain.links[-1], lost_leaf(chain)
        if facts.tensor is not None:
            yield Mistake(
                event,
                f"{quoted(event.place)} is not a leaf tensor, "
                f"so {code(written(event.place) + '.grad')} would be None",
                origin.made,
                origin.related,
                "hint",
                notes=cpu_note(facts),
                cures=origin.cures,
                unless=notes("kept", [facts.tensor]),
            )


RULE = Rule("lost-leaf", PAGE, "hint", check)
