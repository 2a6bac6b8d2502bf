"""What a unit does to objects that other units know too, which are told by where they were made."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from torchleaf.analysis.core.entries import Entry
from torchleaf.analysis.core.events import (
    Backward,
    LayersHeld,
    OptimizerBuilt,
    OptimizerStepped,
    Overwritten,
)
from torchleaf.analysis.core.places import Place, Site
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.updates import DataSet, Leaked
from torchleaf.analysis.core.values import Instance
from torchleaf.analysis.pytorch.optimizers import OPTIMIZER
from torchleaf.analysis.results import Note
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.chains import chain_to
from torchleaf.rules.base.nesting import function_name
from torchleaf.rules.base.rule import Evidence
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import DEFINITIONS, has_attribute, last_name
from torchleaf.source.text import Span

OPEN_OPTIMIZER = Note("an optimizer holds more than is known", ())


DEFAULT_DEVICE = Note("a script that imports this file sets the default device", ())
NO_GPU = Note("the project never mentions a GPU", ())
ONLY_ON_CPU = "the scripts that use the code at this place never mention a GPU"
TRAINED_BY_NAME = "another file takes the parameters of "
"""With an attribute's name after it."""
CLEARED_BY_CALLER = "another file clears gradients, and calls "
CALLED_UNDER_NO_GRAD = "some file turns recording off, and calls "
"""With a function's name after it. These are all settled by looking at other files."""


def trail(place: Place | None, until: Site | None = None) -> tuple[Span, ...]:
    """A place and the calls that led to it, as far back as a site."""
    spans = []
    while place is not None:
        span = place.span
        # An entry starts at a definition, which stays the same one whatever is edited inside it.
        spans.append(span._replace(end=span.start) if isinstance(place.node, DEFINITIONS) else span)
        place = None if place.site is until else place.site.caller
    return tuple(spans)


def notes(
    kinds: str, objects: Iterable[Tensor | Instance | None], until: Site | None = None
) -> list[Note]:
    """One for each of the comma-separated kinds and each object."""
    trails = [trail(made.place, until) for made in objects if made is not None]
    return [Note(kind, made) for kind in kinds.split(", ") for made in trails]


def notes_of(entry: Entry, evidence: Evidence) -> dict[Note, Span | None]:
    built, steps = evidence.of(OptimizerBuilt), evidence.of(OptimizerStepped, unreached_too=True)
    held = [layer for event in evidence.of(LayersHeld, unreached_too=True) for layer in event.held]
    given = [facts for event in built for tensor in event.tensors for facts in tensor.values()]
    passes = [event for event in evidence.of(Backward) if not event.is_presumed]
    reached = {facts.tensor for event in passes for facts in event.leaves}
    stepped = [(e.optimizer, e) for e in steps if isinstance(e.optimizer, Instance)]
    found: dict[Note, Span | None] = dict.fromkeys(
        notes("optimised", {facts.tensor for facts in given})
        + notes("in a loss", reached)
        + notes("grad read", evidence.grad_read | _differentiated_by(evidence))
        + notes("fed", {one for one, event in stepped if event.starved is None})
        + notes("stepped", {one for one, _ in stepped} | _lost_optimizers(evidence))
        + notes("written", _written(evidence))
        + notes("applied", (layer for layer in held if isinstance(layer, Tensor) and layer.used))
        + [OPEN_OPTIMIZER for event in built if not event.complete]
    )
    for (kind, made), place in entry.notes.items():
        is_older = made.born <= entry.started
        found[Note(kind, trail(made.place))] = place.span if place and is_older else None
    return found


def _lost_optimizers(evidence: Evidence) -> set[Instance]:
    leaked = (one for event in evidence.of(Leaked) for one in event.objects)
    return {one for one in leaked if one.cls.derives(OPTIMIZER)}


def _written(evidence: Evidence) -> set[Tensor | None]:
    """The leaves whose values the program changes by hand, other than to set them up."""
    found: set[Tensor | None] = {e.tensor for e in evidence.of(DataSet) if e.turns or e.entered}
    for event in evidence.of(Overwritten):
        if function_name(event.place) != "__init__":
            for state in event.state.values():
                for facts in upstream(state.target, limit=4):
                    found.add(facts.tensor)
                    if facts.step is None or facts.step.kind not in ("view", "detach"):
                        break
    return {tensor for tensor in found if tensor and (tensor.parent or tensor.name)}


def _differentiated_by(evidence: Evidence) -> set[Tensor | None]:
    """The inputs of `autograd.grad`, and the leaves of which they are parts or copies."""
    events = evidence.of(Backward)
    wanted = [facts for event in events for tensor in event.wanted for facts in tensor.values()]
    chains = filter(None, map(chain_to, wanted))
    return {facts.tensor for facts in (*wanted, *(chain.leaf for chain in chains))}


def is_differentiated_by(module: Instance, name: str) -> bool:
    """Whether its methods give `self.name` to `autograd.grad`, and so see to it themselves."""
    classes = [cls.node for cls in module.cls.lineage if cls.node]
    nodes = (node for cls in classes if "grad" in effects_of(cls).calls for node in ast.walk(cls))
    calls = (
        node for node in nodes if isinstance(node, ast.Call) and last_name(node.func) == "grad"
    )
    return any(
        has_attribute(inputs, name)
        for call in calls
        for inputs in (*call.args[1:2], *(k.value for k in call.keywords if k.arg == "inputs"))
    )
