from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from torchleaf.analysis.core.choices import Path
from torchleaf.analysis.core.events import Conversion, Converted
from torchleaf.analysis.core.places import Node, Place
from torchleaf.analysis.core.tensors import Facts, Presumed, off_cpu
from torchleaf.analysis.pytorch.arrays import ELEMENTWISE
from torchleaf.rules.base.converting import for_list, in_torch
from torchleaf.rules.base.cures import Detach
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import around, statement_at
from torchleaf.rules.base.presuming import device_presumption, is_founded, presumption_to_raise
from torchleaf.rules.base.rule import Evidence, Rule, certainty, rests_on_caller
from torchleaf.rules.base.wording import condition_note, device_name, quoted
from torchleaf.source.effects import effects_of

PAGE = """
A tensor that requires grad, or is on a GPU, is handed to NumPy.

## Why it matters

`.numpy()` raises for both, and so does whatever calls it: `np.array`, `np.stack`, `plt.plot` or a
scikit-learn metric, also for a list of such tensors.

## Example

```python
import torch

output = torch.nn.Linear(3, 1).cuda()(torch.ones(3).cuda())
print(output.numpy())
```

## Cure

```python
import torch

output = torch.nn.Linear(3, 1).cuda()(torch.ones(3).cuda())
print(output.detach().cpu().numpy())
```

## Fix safety

The fix adds `.detach()` or `.cpu()`, which is safe where the value is always a tensor. It is not
offered if the result feeds a loss, which it would cut off. Nor is it offered if the program writes
to the array, since the write would go to a copy.

For a function such as `np.sin`, the first fix calls torch's own function, and turns a
`torch.tensor([...])` of the results into `torch.stack`. For a list of losses, each is detached
where it is put in. These fixes are unsafe.
"""


def _needs_grad(state: Conversion) -> bool:
    facts = state.facts
    is_sure = is_founded(facts.presumed, Presumed.KEPT)
    return bool(facts.requires_grad and state.modes.records and is_sure)


def _is_on_gpu(path: Path, state: Conversion) -> bool:
    device = state.facts.device
    if device is None or device.symbol is None:
        return device is not None and device.kind not in ("cpu", "meta")
    # A symbolic device counts only where the program itself put the tensor on it.
    return state.facts.placed is not None and path.get(off_cpu(device.symbol)) is not False


def _is_ruled_out(place: Place, facts: Facts) -> bool:
    """Behind `is_cuda`, a device that is only a symbol is the one that the test lets through."""
    tests = (node.test for node in around(place) if isinstance(node, ast.If | ast.IfExp))
    is_symbol = facts.device is not None and facts.device.symbol is not None
    return is_symbol and any("is_cuda" in effects_of(test).words for test in tests)


def _is_elementwise(place: Place) -> bool:
    node = place.node
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ELEMENTWISE


def _item_name(event: Converted) -> str:
    given = getattr(event.place.node, "args", None)
    return f"an item of {quoted(event.place.at(given[0]))}" if given else "a tensor in this"


def check(evidence: Evidence) -> Iterator[Mistake]:
    runs: dict[Node, list[Converted]] = defaultdict(list)
    formulas: dict[ast.stmt | None, dict[Node, Place]] = defaultdict(dict)
    for event in evidence.whole.of(Converted) if evidence.of(Converted) else ():
        runs[event.place.node].append(event)
        if _is_elementwise(event.place) and event.state.find(_needs_grad):
            formulas[statement_at(event.place)][event.place.node] = event.place
    for event in evidence.of(Converted):
        tracked = event.state.find(_needs_grad)
        if tracked is not None and rests_on_caller(event, tracked.value.facts):
            tracked = None
        on_gpu = event.state.find(partial(_is_on_gpu, event.state.path))
        if on_gpu and _is_ruled_out(event.place, on_gpu.value.facts):
            on_gpu = None
        if (hit := tracked or on_gpu) is None:
            continue
        facts = hit.value.facts
        argument = event.place.at(event.argument) if event.argument else None
        name = quoted(argument) if argument else _item_name(event)
        faults = ["requires grad"] * bool(tracked) + [f"is on {device_name(facts.device)}"] * bool(
            on_gpu
        )
        made = facts.flagged or (facts.step.place if facts.step else None)
        states = event.state.values()
        detaches = any(state.facts.shown.requires_grad is not False for state in states)
        to_cpu = any(getattr(state.facts.device, "kind", None) != "cpu" for state in states)
        # Such a formula is most likely part of a loss, which detaching would cut.
        is_formula = tracked is not None and _is_elementwise(event.place)
        calls = list(formulas[statement_at(event.place)].values()) if is_formula else []
        cures = in_torch(calls) if calls else []
        if tracked and not argument:
            cures = for_list(evidence, event, facts, to_cpu)
        # A write to the array is meant for the tensor, and would be lost on a copy.
        is_written = any(
            other.memory and other.memory.is_written for other in runs[event.place.node]
        )
        if argument and not (is_written and on_gpu):
            cures.append(Detach(argument, to_cpu and not is_written, detaches, safe=not is_formula))
        yield Mistake(
            event,
            f"{name} {' and '.join(faults)}, so NumPy cannot take it",
            Label(event.place, "this raises"),
            [
                Label(made if tracked else None, "it requires grad from here"),
                Label(facts.placed if on_gpu else None, "its device is chosen here"),
            ],
            certainty(event, hit.conditions, partly=tracked is None or bool(facts.presumed)),
            raises="RuntimeError" if tracked else "TypeError",
            notes=condition_note(hit.conditions),
            cures=cures,
            advice="" if argument else "keep `.item()` or `.detach().cpu()` of each in the list",
            cause=calls[0] if calls else None,
            presumes=device_presumption(facts)
            if on_gpu
            else presumption_to_raise(facts.presumed, hit.value.modes),
        )


RULE = Rule("numpy-conversion", PAGE, "error", check)
