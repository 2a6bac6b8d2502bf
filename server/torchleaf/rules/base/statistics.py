"""Running statistics of a module that take in each batch's graph, for `graph-retained`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.escape import BUFFER
from torchleaf.analysis.core.events import Event, Kept, Overwritten
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Facts, Presumed
from torchleaf.analysis.core.values import Instance
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.nesting import function_name, guards, outwards, statement_at
from torchleaf.rules.base.presuming import is_founded, presumption
from torchleaf.rules.base.retention import ARITHMETIC, SUMS, detaches, held_by, summand
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.wording import code, owner_of
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import FUNCTIONS, has_attribute, last_name

_STATISTIC = re.compile(r"(?i)running|moving|(^|_)(ema|avg|average|mean|var|variance|std)(_|$)")
_TRAINED = ("forward", "training_step")


def absorbed_statistics(evidence: Evidence) -> Iterator[Mistake]:
    for event in evidence.of(Kept):
        if isinstance(event.holder, Instance) and _runs_in_training(event):
            node, statement = event.place.node, statement_at(event.place)
            given = node.args[1:2] if isinstance(node, ast.Call) else []
            value = given[0] if given else getattr(statement, "value", None)
            if value and (summand(statement) or _reads(event.place, value, event.name)):
                new = summand(statement) or value
                yield from _absorbed(event, event.holder, event.name, event.tensors, new)
    for write in evidence.of(Overwritten):
        call, module = write.place.node, write.place.site.arguments.get("self")
        if not isinstance(call, ast.Call) or not call.args or not isinstance(module, Instance):
            continue
        target = owner_of(write.place)
        while isinstance(target.node, ast.Call) and last_name(target.node.func).endswith("_"):
            target = owner_of(target)
        name = last_name(target.node)
        if ast.unparse(target.node) != f"self.{name}" or not _runs_in_training(write):
            continue
        is_blend = last_name(call.func)[:-1] in SUMS or _reads(write.place, call.args[0], name)
        if is_blend and write.state.find(lambda state: state.modes.records):
            incoming = [facts for edge in write.inputs[1:] for facts in leaves(edge.facts)]
            yield from _absorbed(write, module, name, incoming, call.args[0])


def _runs_in_training(event: Event) -> bool:
    return any(function_name(place) in _TRAINED for place in outwards(event.place))


def _reads(place: Place, value: ast.expr, name: str) -> bool:
    """Whether a value is computed from an attribute's old one, perhaps through variables."""
    pending, index = [value], index_of(place.site.source)
    unit = place.site.function if isinstance(place.site.function, FUNCTIONS) else None
    is_by_name = last_name(getattr(place.node, "func", place.node)) in (
        "register_buffer",
        "setattr",
    )
    for node in pending:
        effects = effects_of(node)
        if has_attribute(node, name) or (is_by_name and "getattr" in effects.calls):
            return True
        for binder in (one for word in effects.variables for one in index.binders(unit, word)):
            if isinstance(binder, ast.Assign) and binder.value not in pending:
                pending.append(binder.value)
    return False


def _absorbed(
    event: Event, module: Instance, name: str, tensors: list[Facts], value: ast.expr
) -> Iterator[Mistake]:
    """Recurrent state is blended with new values too, so a statistic must show two signs."""
    steps = {facts.step.name for facts in held_by(tensors, ARITHMETIC) if facts.step}
    in_training = any("training" in effects_of(test.test).words for test in guards(event.place))
    signs = (
        BUFFER + name in module.slots,
        _STATISTIC.search(name),
        in_training or steps & {"mean", "var"},
    )
    if sum(map(bool, signs)) < 2 or _is_released(module, name):
        return
    # Where paths join, the flag of an argument may be lost while the presumption stays.
    levels = [
        facts.guess
        for facts in held_by(tensors)
        if facts.requires_grad or facts.guess is Presumed.ARGUMENT
        if is_founded(facts.guess, Presumed.ARGUMENT)
    ]
    # `self.mean = blended` only stores what an earlier line has summed.
    sums = (facts.step.place for facts in tensors if facts.step and facts.step.name in SUMS)
    own = [
        place for place in sums if place.site is event.place.site and isinstance(value, ast.Name)
    ]
    at = own[0] if own and isinstance(event, Kept) else event.place
    if levels:
        yield Mistake(
            event,
            f"{code(f'self.{name}')} keeps the graph of every batch, "
            "so memory grows as training runs",
            Label(at, "this adds the batch's graph to that of all earlier ones"),
            cures=detaches(event.place.at(value)),
            presumes=presumption(Presumed.ARGUMENT if event.entered else levels[0]),
        )


def _is_released(module: Instance, name: str) -> bool:
    """Whether some method detaches the attribute."""
    for cls in (cls.node for cls in module.cls.lineage if cls.node):
        for node in ast.walk(cls):
            if isinstance(node, ast.Assign) and name in map(last_name, node.targets):
                value = node.value.func if isinstance(node.value, ast.Call) else node.value
                if last_name(value) in ("detach", "data"):
                    return True
            elif last_name(node) == "detach_" and last_name(getattr(node, "value", node)) == name:
                return True
    return False
