"""Statements that move, cast or detach a tensor and drop the result."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from torchleaf.analysis.core.events import Assigned, DevicesMixed, Unused
from torchleaf.analysis.core.facts import common
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import UNKNOWN_FACTS, Facts, Step
from torchleaf.analysis.frameworks.marimo import is_cell_output
from torchleaf.rules.base.loop_variables import is_dropped
from torchleaf.rules.base.rule import Evidence
from torchleaf.rules.base.strays import ancestry
from torchleaf.source.cells import TIMED
from torchleaf.source.index import index_of
from torchleaf.source.magics import has_cell_markers
from torchleaf.source.syntax import header, last_name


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
        if is_variable and not (is_displayed(event) or is_timed(event)):
            yield event, step, event.place.at(subject), facts


def _dropped(event: Unused, call: ast.expr) -> Facts:
    """The tensor that the call makes, on a path that counts."""

    def is_made(facts: Facts) -> bool:
        return facts.step is not None and _converted(facts.step, call) is not None

    options = event.tensor.values()
    # A module moves in place. Among tensors alone, it is enough that one path drops a copy.
    if all(option.tensor for option in options):
        return next(filter(is_made, options), UNKNOWN_FACTS)
    hit = event.tensor.find(is_made)
    return hit.value if hit else UNKNOWN_FACTS


def loop_discards(evidence: Evidence) -> Iterator[tuple[Assigned, Step, Facts]]:
    """Each `for t in ts: t = t.to(d)` that does no more with `t`, with the step and the tensor.

    A loop may be there for its timing, so the tensor must be seen to be on the wrong device later.
    """
    pairs = [pair for event in evidence.of(DevicesMixed) for pair in event.operands.values()]
    strays = {other.tensor for pair in pairs for facts in pair or () for other in ancestry(facts)}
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


def is_timed(event: Unused) -> bool:
    """A benchmark moves a tensor for the sake of the move, and then waits for it."""
    assert isinstance(event.place.node, ast.stmt)
    if getattr(event.place.site.function, "name", "") == TIMED:
        return True
    following = islice(index_of(event.place.site.source).after(event.place.node), 2)
    return any(last_name(node) == "synchronize" for later in following for node in header(later))


def is_displayed(event: Unused) -> bool:
    """The last expression of a notebook cell is there to be shown."""
    node, source = event.place.node, event.place.site.source
    assert isinstance(node, ast.stmt)
    if index_of(source).parents[node] is not None:
        return is_cell_output(event.place.site.function, node)
    following = next(index_of(source).after(node), None)
    if (cell := event.place.span.position.cell) is not None:
        return following is None or source.span(following).position.cell != cell
    # A script's cells are marked by comments, which lie between its statements.
    if following:
        return has_cell_markers(source.text[event.place.span.end : source.span(following).start])
    spans = [source.span(top) for top in source.parsed.tree.body]
    edges = [0, *(edge for span in spans for edge in span[1:]), len(source.text)]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return any(has_cell_markers(source.text[a:b]) for a, b in gaps)
