"""Statements that move, cast or detach a tensor and drop the result."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchleaf.analysis.core.events import Assigned, DevicesMixed, Unused
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import UNKNOWN_FACTS, Facts, Step
from torchleaf.rules.base.loop_variables import is_dropped
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.strays import ancestry


def discards(evidence: Evidence) -> Iterator[tuple[Unused, Step, Place, Facts]]:
    """Each such statement with its last step, and the variable and tensor that it starts from."""
    for event in evidence.of(Unused):
        node = event.place.node
        if not isinstance(node, ast.Expr):
            continue
        facts, subject = _dropped(event, node.value), node.value
        if (step := facts.step) is None:
            continue
        while (inner := facts.step) and (receiver := _converted(inner, subject)):
            facts, subject = common(inner.inputs[0].facts), receiver
        is_variable = isinstance(subject, ast.Name | ast.Attribute | ast.Subscript)
        if is_variable and not (_is_displayed(event) or _is_timed(event)):
            yield event, step, event.place.at(subject), facts


def _dropped(event: Unused, call: ast.expr) -> Facts:
    """The tensor that the call makes, on a path that counts."""

    def is_made(facts: Facts) -> bool:
        return facts.step is not None and _converted(facts.step, call) is not None

    options = event.tensor.values()
    # A module moves in place. Among tensors alone, it is enough that one path drops a copy.
    if all(one.tensor for one in options):
        return next(filter(is_made, options), UNKNOWN_FACTS)
    hit = event.tensor.find(is_made)
    return hit.value if hit else UNKNOWN_FACTS


def loop_discards(evidence: Evidence) -> Iterator[tuple[Assigned, Step, Facts]]:
    """Each `for t in ts: t = t.to(d)` that does no more with `t`, with the step and the tensor.

    A loop may be there for its timing, so the tensor must be seen to be on the wrong device later.
    """
    pairs = [pair for event in evidence.of(DevicesMixed) for pair in event.operands.values()]
    strays = {one.tensor for pair in pairs for facts in pair or () for one in ancestry(facts)}
    strays.discard(None)
    for event in evidence.of(Assigned) if strays else ():
        if event.previous is None or not isinstance(event.value, ast.Call):
            continue
        step = event.tensor.values()[0].step
        receiver = step and _converted(step, event.value)
        if step and getattr(receiver, "id", None) == event.place.span.text:
            source = common(step.inputs[0].facts)
            if source.tensor in strays and is_dropped(event.place, event.place):
                yield event, step, source


def _converted(step: Step, node: ast.expr) -> ast.expr | None:
    """The `x` of `x.to(...)`, if that very call is the step."""
    method = node.func if isinstance(node, ast.Call) and step.place.node is node else None
    if not isinstance(method, ast.Attribute) or method.attr != step.name:
        return None
    return method.value if step.kind in ("move", "cast") or step.name == "detach" else None


def _is_timed(event: Unused) -> bool:
    """A benchmark moves a tensor for the sake of the move, and then waits for it."""
    source, last = event.place.site.source, event.place.node.end_lineno or 0
    following = range(last + 1, min(last + 3, len(source.line_starts) + 1))
    return any("synchronize(" in source.line(number) for number in following)


def _is_displayed(event: Unused) -> bool:
    """The last expression of a notebook cell is there to be shown."""
    span, source = event.place.span, event.place.site.source
    if event.place.node.col_offset or (span.position.cell is None and "# %%" not in source.text):
        return False
    end = next((part.end for part in source.parts if part.end >= span.end), len(source.text))
    rest = source.text[span.end : end].partition("# %%")[0].splitlines()
    return all(not line.strip() or line.lstrip().startswith("#") for line in rest)
