"""The cures for a graph that is cut."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Backward, Event
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Cut, Step
from torchleaf.analysis.pytorch.arrays import ELEMENTWISE
from torchleaf.analysis.training.graphs import upstream
from torchleaf.rules.base.converting import in_torch
from torchleaf.rules.base.cures import Cure, DropMode, EnableGrad, EnableGradIn, KeepGraph, Stack
from torchleaf.rules.base.displays import DISPLAYS, is_number, items_of
from torchleaf.rules.base.nesting import outwards, statement_at
from torchleaf.source.index import index_of
from torchleaf.source.syntax import are_alike, last_name

ADVICE = {
    "detached": "leave it out, so that the gradient can pass",
    "not differentiable": "use a smooth formula in the loss, such as `softmax` for `argmax`",
    "not recording": "run the forward pass outside that block, or under `torch.enable_grad()`",
    "left torch": "compute the loss with torch's own operations",
    "copied": "use the tensors themselves, and join them with `torch.stack`",
    "frozen": "load the adapter with `is_trainable=True`",
}
_FORMULAS = frozenset(
    "add radd sub rsub mul rmul truediv div neg abs pow square sum mean float mse_loss".split()
)


def mends(event: Event, cut: Cut) -> list[Cure]:
    step = cut.step
    backward = event if isinstance(event, Backward) else None
    if cut.reason == "not recording":
        return _records(backward, cut) if backward else []
    along = tuple(_wrappers(backward, cut)) if backward else ()
    if cut.reason == "left torch" and step.name in ELEMENTWISE:
        return in_torch(_alike_calls(step.place))
    if cut.reason in ("detached", "left torch"):
        return [KeepGraph(step.place, is_wrapper=False, along=along)]
    if step.name in ("long", "int") and backward and _is_formula(backward, step):
        return [KeepGraph(step.place, is_wrapper=False)]
    return _uncopied(step) if cut.reason == "copied" else []


def _alike_calls(place: Place) -> list[Place]:
    """`math.cos(t)` and `math.sin(t)` in one statement."""
    call = place.node
    if not isinstance(call, ast.Call):
        return [place]
    return [
        place.at(node)
        for node in ast.walk(statement_at(place) or call)
        if isinstance(node, ast.Call) and last_name(node.func) in ELEMENTWISE and node.args
        if node is call or are_alike(node.args[0], call.args[0])
    ]


def _wrappers(backward: Backward, cut: Cut) -> list[Cure]:
    """A new leaf around the result was there to hide the error, and cuts the graph once more."""
    places = (facts.flagged for facts in backward.leaves if facts.leaf and facts.cut == cut)
    return [
        KeepGraph(place, is_wrapper=True)
        for place in dict.fromkeys(places)
        if place and last_name(getattr(place.node, "func", place.node)) in ("Variable", "tensor")
    ]


def _is_formula(backward: Backward, cast: Step) -> bool:
    """Whether the integers only go into arithmetic, which floats suit as well."""
    after = {facts.step for facts in upstream(*backward.loss.values()) if facts.step}
    later = (step for step in after if step.time > cast.time)
    return all(step.name in _FORMULAS for step in later)


def _uncopied(step: Step) -> list[Cure]:
    node = step.place.node
    if not isinstance(node, ast.Call) or not node.args:
        return []
    data = node.args[0]
    if isinstance(data, DISPLAYS):
        tensors = [item for item in items_of(data) if not is_number(item)]
        ranks = {facts.rank for edge in step.inputs for facts in leaves(edge.facts)}
        is_matrix = any(isinstance(part, DISPLAYS) for part in data.elts)
        are_scalars = ranks == {0} or not (is_matrix or any(ranks))
        return [Stack(step.place, are_scalars)] if len(tensors) == len(step.inputs) else []
    tensor = common(step.inputs[0].facts).tensor if len(step.inputs) == 1 else None
    made = common(step.inputs[0].facts).step
    is_named = tensor is not None and tensor.name == step.place.at(data).span.text
    if is_named or (made is not None and made.place.node is data) or step.name == "Variable":
        return [KeepGraph(step.place, is_wrapper=True)]
    is_list = isinstance(data, ast.ListComp) or _is_list(step.place, data)
    return [Stack(step.place)] if is_list else []


def _is_list(place: Place, node: ast.expr) -> bool:
    """Whether the program gives this variable a list display or comprehension."""
    values = [
        statement.value
        for statement in index_of(place.site.source).parents
        if isinstance(statement, ast.Assign)
        if any(last_name(to) == last_name(node) and are_alike(to, node) for to in statement.targets)
    ]
    return any(
        isinstance(value, ast.List | ast.ListComp)
        or (isinstance(value, ast.Call) and last_name(value.func) == "list")
        for value in values
    )


def _records(backward: Backward, cut: Cut) -> list[Cure]:
    """For code that differentiates, such as an attack, and is run under `no_grad` as a whole."""
    if not any(modes.switched == cut.mode for modes in backward.modes.values()):
        return []
    forward = {place.site: place for place in outwards(cut.step.place)}
    calls = list(outwards(backward.place))
    inner = next((place for place in calls if place.site in forward), None)
    if inner is None or cut.mode is None:
        return []
    decorated = (one for one in calls if cut.mode.node in _decorators(one))
    call = next(decorated, None) or next((one for one in calls if one.site is cut.mode.site), None)
    if call == inner or inner.site.caller is None:
        return [EnableGrad(forward[inner.site], inner)]
    if call and _is_whole_block(call, cut.mode):
        return [DropMode(call), EnableGradIn(inner)]
    # A function that is handed in, such as a closure, is for its caller to record.
    call, caller = call or inner.site.caller, inner.site.caller
    is_given = last_name(getattr(caller.node, "func", caller.node)) in caller.site.arguments
    return [*([] if is_given else [EnableGradIn(inner)]), EnableGrad(call, call)]


def _decorators(place: Place) -> list[ast.expr]:
    return getattr(place.site.function, "decorator_list", [])


def _is_whole_block(call: Place, mode: Place) -> bool:
    statement, block = statement_at(call), statement_at(mode)
    is_alone = isinstance(block, ast.With) and block.body == [statement]
    return is_alone and getattr(statement, "value", None) is call.node
