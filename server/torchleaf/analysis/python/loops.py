"""`for` and `while`.

Short loops unroll. Others run twice, since many bugs show on the second pass, unless it could only
repeat the first. Then what still changes is made unknown, and general passes run until the state
stands for any number of them.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Atom, Choice, Tree, leaves
from torchleaf.analysis.core.dispatch import presume_loop, statement
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    Const,
    Items,
    List,
    Stream,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.assignments import assign
from torchleaf.analysis.python.blocks import Narrowing, glance, resume, running
from torchleaf.analysis.python.liveness import Loop, ignores_item
from torchleaf.analysis.python.passes import Passes, only_computes
from torchleaf.analysis.python.sequences import stream_of
from torchleaf.analysis.python.stacks import as_stack, is_building
from torchleaf.analysis.python.truth import truth
from torchleaf.source.effects import effects_of


def _tensors_of(item: Value) -> list[Value]:
    parts = item.items.values if isinstance(item, Tuple) else (item,)
    return [part for part in parts if isinstance(part, Tensor)]


def _likeness(item: Value) -> Hashable:
    """Equal for items of which nothing but the same kinds is known. None for any other."""
    if type(item) is Unknown:
        return None if item.shadow or item.slots or item.dotted else (item.kind,)
    if type(item) is Tuple:
        parts = item.items.values
    else:
        parts = item.leaves if type(item) is Choice else ()
    each = tuple(map(_likeness, parts))
    return (type(item) is Tuple, each) if each and all(each) else None


def _has_constant(item: Value) -> bool:
    if type(item) is Tuple:
        return any(map(_has_constant, item.items.values))
    return any(isinstance(option, Const) for option in leaves(item))


def _perhaps_runs() -> Tree[bool]:
    return Choice(Atom("", (True,)), True, False)


def _pared(m: Machine, stream: Stream) -> Stream:
    """The stream without the passes that could show nothing that others do not."""
    if stream.exact:
        return stream
    if stream.endless and m.general:
        # The passes that show a bug have been run with the outer loop's first ones.
        return replace(stream, samples=min(stream.sure, 1), sure=min(stream.sure, 1))
    if stream.endless and not stream.sure and only_computes(m) and is_building(m):
        # Which layer of a stack this is changes its sizes, and seldom anything else.
        return _uncounted(stream)
    return stream


def _uncounted(stream: Stream) -> Stream:
    return replace(stream, item=lambda _: stream.item(None))


class _Run:
    """One run of a `for` loop, or of its kin."""

    def __init__(
        self, m: Machine, stream: Stream, body: Callable[[Value], None], node: Loop | None
    ) -> None:
        self.m = m
        self.stream = _pared(m, stream)
        self.body = body
        self.passes = Passes(m, node)
        self.met: list[Hashable] = []
        """The likeness of each sample so far."""
        self.is_numbered = False
        """Whether the last item held a constant, which the next one may not."""

    def finish(self) -> None:
        stream, passes = self.stream, self.passes
        left = self.run_samples()
        if passes.going and (left or not stream.exact):
            # The body may have overwritten the counter, which then shows no change.
            passes.changed |= left > 0 or (passes.counted and not stream.holds)
            if not stream.samples:
                passes.only_if(_perhaps_runs())
                passes.once(partial(self.visit, None), widen=False)
                if passes.would_repeat():
                    passes.repeat()
                else:
                    passes.widen()
            passes.generalise(partial(self.visit, None))
        passes.end()

    def run_samples(self) -> int:
        """Gives how many are left to a general pass."""
        m, stream, passes = self.m, self.stream, self.passes
        budget, is_whole = m.budget, stream.holds or stream.stack
        for done in range(stream.samples):
            spent = budget - m.budget
            # More epochs would show little, and leave no steps for the general pass.
            is_costly = spent > (
                limits.COSTLY_PASS if done >= 2 else max(limits.COSTLY_PASS, m.budget // 2)
            )
            if not passes.going or (done and (m.budget <= 0 or (is_costly and not is_whole))):
                return stream.samples - done
            if done == stream.sure:
                passes.only_if(_perhaps_runs())
            if done >= stream.sure and self.is_third_of_a_kind(done):
                continue
            is_last = 0 < done == stream.samples - 1 and not stream.exact
            passes.once(
                partial(self.visit, done), done > stream.sure or is_last, done > stream.sure
            )
            is_counted = self.is_numbered and passes.counted
            if done == 0 and not is_counted and self.has_one_kind() and passes.would_repeat():
                if self.is_numbered or stream.sure:
                    return 1
                passes.repeat()
                break
        return 0

    def visit(self, position: int | None) -> None:
        item = self.stream.item(position)
        self.passes.own = _tensors_of(item) if self.stream.holds and position is not None else []
        self.is_numbered = self.stream.endless and _has_constant(item)
        self.body(item)

    def samples(self) -> tuple[Value, ...]:
        stream = self.stream
        return stream.holds if stream.is_listed else ()

    def is_third_of_a_kind(self, position: int) -> bool:
        """Two passes show all that such items can."""
        likeness = _likeness(self.samples()[position]) if self.samples() else None
        self.met.append(likeness)
        return likeness is not None and self.met.count(likeness) > 2

    def has_one_kind(self) -> bool:
        """Whether any number of items may come, and all are like the first."""
        stream = self.stream
        if stream.exact or stream.endless:
            return not stream.exact
        kinds = set(map(_likeness, self.samples()))
        return not stream.sure and (stream.samples == 1 or (len(kinds) == 1 and None not in kinds))


def loop(
    m: Machine, stream: Stream, body: Callable[[Value], None], node: Loop | None = None
) -> None:
    m.sampling += stream.stack == "sampled"
    _Run(m, stream, body, node).finish()
    m.sampling -= stream.stack == "sampled"


def _finish(m: Machine, node: ast.For | ast.AsyncFor | ast.While) -> None:
    ended = running(m)
    resume(m, "break")
    if node.orelse and not m.dead:
        m.branch(ended, lambda: m.run(node.orelse), lambda: None)


def _has_grown(before: Items, after: Items) -> bool:
    return len(after.values) > len(before.values) and before.exact


def _may_leave(node: ast.stmt) -> bool:
    return not effects_of(node).kinds.isdisjoint((ast.Break, ast.Return))


@statement(ast.For, ast.AsyncFor, ast.While)
def _loop(m: Machine, node: Loop) -> None:
    saved = m.handled
    if saved and "Warning" not in saved and effects_of(node).uses_gradients:
        # A catch-all around a whole training loop reports a failure. It does not expect one.
        m.handled = saved - {"Exception", "BaseException"}
    if isinstance(node, ast.While):
        _while(m, node)
    else:
        _for(m, node)
    m.handled = saved


def _for(m: Machine, node: ast.For | ast.AsyncFor) -> None:
    def body(item: Value) -> None:
        assign(m, node.target, item)
        m.run(node.body)

    iterable = m.eval(node.iter)
    m.node = node.iter
    stream = m.iterate(iterable)
    if m.presumes and isinstance(node, ast.For):
        stream = presume_loop.run(m, node, iterable, stream)
    if m.is_survey:
        stream = as_stack(m, node, stream)
    if stream.exact and not stream.samples:
        glance(m, node.body, lambda: body(m.unknown()))
    if not stream.endless and stream.samples > stream.sure + 1 and _may_leave(node):
        # Samples come in no known order, so an early one must not end the loop for the others.
        stream = replace(stream, samples=stream.sure, exact=False)
    is_one_sample = len(stream.holds) == stream.samples == 1 and not stream.exact
    if is_one_sample and "backward" in effects_of(node).calls:
        # One sample stands for all the batches, and many mistakes show on the second.
        stream = replace(stream, samples=2, holds=stream.holds * 2)
    if stream.endless and not stream.holds and ignores_item(node):
        stream = _uncounted(stream)
    before = iterable.items if isinstance(iterable, List) else None
    loop(m, stream, body, node)
    if isinstance(iterable, List) and before is not None and _has_grown(before, iterable.items):
        # The loop also meets what its body has added.
        paths = Narrowing(m)
        if paths.only_running():
            loop(m, stream_of(m, Items.some(iterable.items.values[before.sure :])), body)
        paths.end()
    _finish(m, node)


def _while(m: Machine, node: ast.While) -> None:
    passes = Passes(m, node)
    answer: Tree[bool] = True

    def body() -> None:
        m.run(node.body)

    def tested_body() -> None:
        m.branch(truth(m, m.eval(node.test)), body, lambda: None)

    for done in range(2):
        answer = truth(m, m.eval(node.test))
        passes.going = passes.only_if(answer)
        if passes.going:
            passes.once(body, widen=done > 0)
        if not passes.going:
            break
    # The test's own counter decides how long the loop goes on, so it must not stay a constant.
    passes.changed |= answer is True and not isinstance(node.test, ast.Constant)
    if answer is False:
        glance(m, node.body, body)
    passes.generalise(tested_body)
    if passes.going and passes.opened and isinstance(node.test, ast.Constant):
        m.dead = True  # Only the paths that broke out get past the loop.
    passes.end()
    _finish(m, node)
