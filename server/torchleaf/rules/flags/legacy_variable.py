from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.core.events import VariableMade
from torchleaf.analysis.core.joins import blur_facts
from torchleaf.analysis.core.places import Node
from torchleaf.rules.base.cures import DropVariable
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence, Rule

PAGE = """
`Variable(...)` is used, though a tensor can require grad by itself.

## Why it matters

It looks like a harmless wrapper, but it always detaches: `Variable(w)` does not require grad even
if `w` does.

## Example

```python
import torch
from torch.autograd import Variable

x = Variable(torch.ones(3), requires_grad=True)
```

## Cure

```python
import torch

x = torch.ones(3, requires_grad=True)
```

## Fix safety

The fix takes `Variable` away, and is safe. It adds `.detach()` unless the data is known not to
require grad, because `Variable` detaches too.
"""


def check(evidence: Evidence) -> Iterator[Mistake]:
    calls: dict[Node, list[VariableMade]] = defaultdict(list)
    own = {event.place.node: event for event in evidence.of(VariableMade, unreached_too=True)}
    # The cure must suit every call, whichever entry made it.
    for event in evidence.whole.of(VariableMade, unreached_too=True) if own else ():
        if event.place.node in own:
            calls[event.place.node].append(event)
    for node, events in calls.items():
        place = own[node].place
        data = blur_facts([facts.shown for event in events for facts in event.data.values()])
        yield Mistake(
            own[node],
            "`Variable` is deprecated: a tensor can require grad by itself",
            Label(place, ""),
            severity="hint",
            cures=[DropVariable(place, data, agreed([event.asks_grad for event in events]))],
        )


RULE = Rule("legacy-variable", PAGE, "hint", check, rank=-1)
