"""The order of clearing, backward and stepping, and what code that is not seen may add to it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.events import Backward, Event, GradRead, OptimizerStepped, Turn
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.updates import Cleared, GradTouched, NotCalled, UnseenCall
from torchleaf.analysis.core.values import Function, Instance, Unknown, Value
from torchleaf.analysis.presume import names
from torchleaf.rules.base.cures import AddBrackets
from torchleaf.rules.base.finding import Label, Mistake
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.wording import owner_of, quoted
from torchleaf.source.index import file_effects
from torchleaf.source.syntax import last_name

_CALLBACK = re.compile(r"(?i)hook|callback|handler|event|fire|trigger|emit|notify|^_?(on|after)_")
_LEAVES_ALONE = re.compile(
    r"(?i)save|load|state_dict|log|print|lr|rate|sched|clip|unscale|checkpoint|ckpt|display|watch"
)


def optimizer_at(step: OptimizerStepped) -> Place:
    """`opt` in `opt.step()` and in `scaler.step(opt)`."""
    node = step.place.node
    if isinstance(node, ast.Call) and node.args and names.SCALER.search(names.receiver(node)):
        return step.place.at(node.args[0])
    return owner_of(step.place)


def distinct_steps(evidence: Evidence) -> Iterable[OptimizerStepped]:
    """The last time that each optimizer steps at each place."""
    return {(one.place, one.optimizer): one for one in evidence.of(OptimizerStepped)}.values()


def is_in(event: Event, loop: Place | None) -> bool:
    """Without a loop, the whole run counts."""
    return loop is None or any(turn.loop == loop for turn in event.turns)


def training_turn(evidence: Evidence, step: OptimizerStepped) -> Turn | None:
    """The innermost loop around a step that also runs backward."""
    for turn in reversed(step.turns):
        if any(event.fills for event in evidence.reached_in(Backward, turn.loop)):
            return turn
    return None


def made_at(evidence: Evidence, optimizer: Instance | Unknown) -> int:
    built = (event.time for event in evidence.training.built if event.optimizer is optimizer)
    return next(built, optimizer.born)


def reads_gradients(evidence: Evidence, loop: Place | None) -> bool:
    return bool(evidence.in_loop(GradRead, loop) or evidence.in_loop(GradTouched, loop))


def unseen_calls(evidence: Evidence, loop: Place | None) -> list[UnseenCall]:
    """Other than those that are understood by their names."""
    kinds = Cleared, OptimizerStepped
    known = {event.place.node for kind in kinds for event in evidence.of(kind, unreached_too=True)}
    return [event for event in evidence.in_loop(UnseenCall, loop) if event.place.node not in known]


def may_do(call: UnseenCall, method: str, deed: re.Pattern[str], optimizer: Value) -> bool:
    """Whether a call that is not followed may call a method. `deed` matches telling names."""
    name, callee = last_name(getattr(call.place.node, "func", call.place.node)), call.callee
    if isinstance(callee, Function):
        effects = file_effects(callee.source)
        return method in effects.words or "grad" in effects.changed
    given = [option for value in call.given for option in leaves(value)]
    is_given = optimizer in given or getattr(callee, "owner", None) is optimizer
    if deed.search(name) or (is_given and not _LEAVES_ALONE.search(name)):
        return True
    has_state = any(
        isinstance(one, Instance) or getattr(one, "role", "") == "module" for one in given
    )
    is_own = names.receiver(call.place.node) in ("self", "trainer")
    return bool(_CALLBACK.search(name) and (has_state or is_own))


def lacks_brackets(evidence: Evidence, method: str) -> Iterator[Mistake]:
    for event in evidence.of(NotCalled):
        if event.name == method and (event.turns or event.place.site.function):
            yield Mistake(
                event,
                f"{quoted(event.place)} has no brackets, so it is never called",
                Label(event.place, "this does nothing"),
                cures=[AddBrackets(event.place)],
            )
