from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator

from torchleaf.analysis.core.events import Backward, ModelRun
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Presumed
from torchleaf.analysis.presume.names import LOADER
from torchleaf.analysis.results import Note
from torchleaf.rules.base.cures import UnderNoGrad
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import around, function_name, outwards, statement_at
from torchleaf.rules.base.notes import CALLED_UNDER_NO_GRAD
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.rule import Evidence, Rule
from torchleaf.rules.base.wording import quoted
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, index_of, per_node
from torchleaf.source.syntax import LOOPS, start_of, within

PAGE = """
A model is evaluated in a loop while autograd records, and no backward pass follows.

## Why it matters

`eval()` changes how dropout and batch normalisation work, but does not stop autograd. Each call
still saves its activations for a backward pass, which takes far more memory than the evaluation
needs. If the results are kept, so are the activations of every batch.

It is a warning in a loop over batches, and a hint in any other loop. A function that the project
calls under `no_grad` somewhere is left alone, and so is code that uses gradients, as attacks do.

## Example

```python
import torch

net = torch.nn.Linear(3, 1)
net.eval()
scores = []
for batch in torch.rand(4, 2, 3):
    scores.append(net(batch))
assert scores[0].grad_fn is None
```

## Cure

```python
import torch

net = torch.nn.Linear(3, 1)
net.eval()
scores = []
with torch.no_grad():
    for batch in torch.rand(4, 2, 3):
        scores.append(net(batch))
assert scores[0].grad_fn is None
```

## Fix safety

The fix puts the loop under `no_grad`. It is unsafe, because code that torchleaf cannot see may run
backward from the results.
"""

_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.DictComp)
_NEEDS_GRAD = re.compile(
    r"(?i)(?<!no_)grad(?!_enabled|_fn)|backward|optim|attack|perturb|salien|fgsm|pgd"
    r"|(^|_)(adv|cam($|_))"
)
_TRAINS = re.compile(r"_?(train|fit|learn|finetune|fine_tune|adapt)")
_EVALUATES = re.compile(r"(?i)eval|valid|(^|_)val($|_)|test|predict|infer|accura|batch")
_HOOKS = re.compile(r"on_(validation|test|predict)|(validation|test|predict)_(step|epoch)")
"""Lightning calls these under `no_grad`."""


def check(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(ModelRun):
        results = [
            f for f in event.results if f.requires_grad and is_founded(f.guess, Presumed.MODEL)
        ]
        if not results or not isinstance(event.place.node, ast.Call):
            continue
        places = list(outwards(event.place))
        model = event.place.at(event.place.node.func)
        switch = next(filter(None, (_switch(place, event, model) for place in places)), None)
        if switch is None or "volatile" in file_effects(switch.site.source).words:
            continue  # Before torch 0.4, `volatile` did what `no_grad` does.
        places = places[: [place.site for place in places].index(switch.site) + 1]
        loops = [
            place.at(node)
            for place in places
            for node in around(place)
            if isinstance(node, (*LOOPS, *_COMPREHENSIONS)) and not place.at(node).holds(switch)
        ]
        if loops and not _needs_graph(evidence, event, places, loops[-1]):
            yield from _mistake(event, model, switch, loops[-1], results[0].guess)


def _switch(place: Place, event: ModelRun, model: Place) -> Place | None:
    """The `eval()` of this model that surely comes last before a place, in the same function."""
    unit, index = place.site.function or place.site.source.parsed.tree, index_of(place.site.source)
    switches = _switches_in(unit)
    names = {ast.unparse(model.node), getattr(event.model, "name", "")} if switches else ()
    earlier = [
        some[count - 1]
        for some in (switches.get(name, []) for name in names)
        if (count := bisect_left(some, start_of(place.node), key=_start))
    ]
    if not earlier:
        return None
    last, method = max(earlier, key=_start)
    is_sure = index.parents[last] in (None, unit, *around(place))
    return place.at(last) if method == "eval" and is_sure else None


def _start(switch: tuple[ast.stmt, str]) -> tuple[int, int]:
    return start_of(switch[0])


@per_node
def _switches_in(unit: ast.AST) -> dict[str, list[tuple[ast.stmt, str]]]:
    """The calls of `eval()` and `train()` in order, by what they are called on."""
    found: dict[str, list[tuple[ast.stmt, str]]] = {}
    for node in sorted(within(unit), key=start_of) if not isinstance(unit, ast.Lambda) else ():
        match getattr(node, "value", None):
            case ast.Call(func=ast.Attribute(value=model, attr="eval" | "train" as method)):
                found.setdefault(ast.unparse(model), []).append((node, method))
    return found


def _needs_graph(evidence: Evidence, event: ModelRun, places: list[Place], loop: Place) -> bool:
    """Whether the loop, or what follows it, may differentiate anything."""
    if any(facts.tensor in evidence.in_a_loss for facts in event.results):
        return True
    if evidence.reached_in(Backward, loop):
        return True
    if any(map(_TRAINS.match, effects_of(loop.node).calls)):
        return True
    function, names = loop.site.function, effects_of(loop.node).variables.keys()
    inner = [place.site.function for place in places if place.site is not loop.site]
    # A script goes on to other things, so there only what uses the loop's names counts.
    later = [
        node
        for node in within(function or loop.site.source.parsed.tree)
        if start_of(node) > start_of(loop.node) and not hasattr(node, "body")
        if function or not names.isdisjoint(effects_of(node).variables)
    ]
    words = {
        word for node in (loop.node, *inner, *later) if node for word in effects_of(node).words
    }
    return any(map(_NEEDS_GRAD.search, (*words, *map(function_name, outwards(event.place)))))


def _is_over_batches(loop: Place) -> bool:
    heads = [loop.node.target, loop.node.iter] if isinstance(loop.node, ast.For) else []
    heads += getattr(loop.node, "generators", ())
    words = {word for head in heads for word in effects_of(head).words}
    if words and "range" not in words:  # A count is more often that of the steps of decoding.
        words.add(function_name(loop))
    return any(LOADER.search(word) or _EVALUATES.search(word) for word in words)


def _mistake(
    event: ModelRun, model: Place, switch: Place, loop: Place, guess: Presumed | None
) -> Iterator[Mistake]:
    entry = [place for place in outwards(event.place) if place.site.function][-1:]
    caller = function_name(entry[0]) if entry and event.entered else ""
    if _HOOKS.match(caller):
        return
    statement = statement_at(loop)
    if statement and {ast.Yield, ast.YieldFrom, ast.Await} & effects_of(statement).kinds:
        statement = None  # Recording would stay off for the code that runs in between.
    yield Mistake(
        event,
        f"this loop takes more memory than it needs, because {quoted(model)} records a graph "
        "that no backward uses",
        Label(event.place, "this saves its activations"),
        [Label(switch, "this does not stop autograd")],
        "warning" if _is_over_batches(loop) else "hint",
        cures=[UnderNoGrad(loop.at(statement))] if statement else [],
        advice="run it under `with torch.no_grad():`",
        presumes=presumption(guess),
        cause=loop,
        unless=[Note(CALLED_UNDER_NO_GRAD + caller, ())] if caller else [],
    )


RULE = Rule("missing-no-grad", PAGE, "warning", check)
