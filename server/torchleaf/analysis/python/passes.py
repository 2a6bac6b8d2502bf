"""The passes of one loop: running them, and telling when another could show nothing new."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Atom, leaves, prune
from torchleaf.analysis.core.escape import Reach, escape
from torchleaf.analysis.core.events import Turn
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.state import Side, Slot
from torchleaf.analysis.core.tensors import FREED, WRITTEN, Tensor
from torchleaf.analysis.core.values import MISSING, Const, List, Obj, Scope, Value
from torchleaf.analysis.core.widening import (
    acts_alike,
    covers,
    is_blank,
    outline_of,
    settle,
    widen,
)
from torchleaf.analysis.python import liveness
from torchleaf.analysis.python.assignments import Inline
from torchleaf.analysis.python.blocks import Narrowing, resume, running
from torchleaf.analysis.python.liveness import Loop
from torchleaf.source.effects import effects_of

_FLAGS = frozenset({"requires_grad", "requires_grad_"})


def only_computes(m: Machine) -> bool:
    """Whether this is a library's code that trains nothing, and sets no flag and picks no GPU.

    There it does not matter how the graph is linked, or which of several like objects one is.
    """
    units = m.source.parsed.tree, m.frame.site.function or m.source.parsed.tree
    is_library = m.entered > 0 and not m.is_survey
    return is_library and not any(
        effects.uses_gradients or "cuda" in effects.calls or _FLAGS & effects.words
        for effects in map(effects_of, units)
    )


class Passes(Narrowing):
    """`loop` is the statement, if there is one."""

    def __init__(self, m: Machine, loop: Loop | None) -> None:
        super().__init__(m)
        self.loop = loop
        self.going = True
        self.changed = True
        self.counted = False
        """Whether a constant number decided anything in the last pass."""
        self.before: dict[Slot, object] = {}
        self.own: list[Value] = []
        """The tensors that are this pass's item. The next pass has others to change."""
        self.started = self.previous = math.inf
        """When the last pass began, and the one before it."""
        self.habits: set[Hashable] = set()
        """What the last pass did to the tensors that the one before it had made."""
        self._is_general = False
        self._has_exits = False
        """Whether a path has left in the middle of a pass, with what the one before had stored."""
        self._first_look = List.next_look()

    def once(self, action: Callable[[], None], widen: bool, optional: bool = False) -> None:
        """`optional` says that the loop may have ended before this pass."""
        m = self.m
        tested = m.numbers_tested
        point = m.checkpoint()
        self.previous, self.started = self.started, m.time
        outer = m.turns
        if self.loop is not None:
            m.turns += (Turn(m.here.at(self.loop), m.time),)
        action()
        m.turns = outer
        resume(m, "continue")
        if optional and (m.dead or running(m) is False):
            # No path goes on, so there is no widening to allow for the loop's having ended.
            left = m.rewind(point)
            m.merge(Atom("", (True,)), left, Side(path=m.path))
            self.going = False
            return
        self.before = m.keep(point)
        self._has_exits |= running(m) is not True
        self.going = self.only_running()
        self.counted = m.numbers_tested > tested
        self.changed = True
        if widen:
            self.widen()

    def widen(self) -> None:
        """Makes the last pass's changes unknown, and notes whether another might act otherwise."""
        m, changed = self.m, False
        m.budget -= len(self.before)
        habits, self.habits = self.habits, set()
        for obj, key, old, new in self._changes() if self.going else ():
            if isinstance(obj, Scope) and (old is MISSING or new is MISSING):
                continue
            if obj.born >= self.previous and type(obj) is Tensor:
                # If each pass does this to what the one before it made, there is nothing new in it.
                habit = key, outline_of(old), outline_of(new)
                self.habits.add(habit)
                changed = changed or (habit not in habits and self._matters(obj, key, old, new))
            elif not changed and self._matters(obj, key, old, new):
                is_count = type(old) is Const and type(new) is Const and _same_number(old, new)
                changed = self.counted or not is_count
            m.write(obj, key, settle(m, old, new))
        m.after_join()
        self.changed = changed

    def would_repeat(self) -> bool:
        """Whether a second pass, given a like item, would do just what the first one did."""
        m = self.m
        is_exact = not only_computes(m)
        if not self.going or (is_exact and m.unseen_backward >= self.started):
            return False
        for obj, key, old, new in self._changes():
            if self._is_only_added_to(obj):
                # One sample would pass for the very item, at whichever index it is looked for.
                if is_exact and any(map(_has_identity, new.values[len(old.values) :])):
                    return False
            elif self._is_target(obj, key) or (self._is_dead(obj, key) and old not in leaves(new)):
                continue
            elif key in (WRITTEN, FREED) or not acts_alike(old, new, m.path, is_exact):
                return False
        return True

    def repeat(self) -> None:
        """Allows for any number of passes like the last, without running them."""
        for obj, key, old, new in self._changes():
            if type(obj) is List:
                self.m.write(obj, key, widen(self.m, old, new))
        self.m.after_join()
        self.changed = self.counted = False

    def generalise(self, action: Callable[[], None]) -> None:
        m = self.m
        saved, m.general, self._is_general = m.general, True, True
        for _ in range(limits.MOST_GENERAL_PASSES):
            if not (self.going and self.changed and m.reached):
                break
            self.once(action, widen=True)
            if m.budget <= 0:
                break
        if self.going and self.changed and m.reached:
            self._forget()
        m.general = saved

    def _changes(self) -> Iterator[tuple[Obj, Hashable, Any, Any]]:
        """Each slot that the last pass changed, with what it held before and holds now."""
        m = self.m
        for (obj, key), before in self.before.items():
            old, new = prune(before, m.path), m.read(obj, key)
            if obj is not m.frame and old is not new:
                yield obj, key, old, new

    def _matters(self, obj: Obj, key: Hashable, old: object, new: object) -> bool:
        # Marks decide findings and no facts, and those of a general pass show nothing new.
        if key in (WRITTEN, FREED) or obj in self.own or self._is_only_added_to(obj):
            return False
        # Items that differ call for a general pass, whose own item stands for them all.
        if self._is_dead(obj, key) and (self._is_general or not self._is_target(obj, key)):
            return False
        return not is_blank(old) and not covers(old, new, self.before)

    def _is_only_added_to(self, obj: Obj) -> bool:
        return type(obj) is List and obj.last_look < self._first_look and not self._has_exits

    def _is_target(self, obj: Obj, key: Hashable) -> bool:
        if self.loop is None:
            return isinstance(obj, Inline)
        return obj is self.m.frame.scope and key in liveness.targets_of(self.loop)

    def _is_dead(self, obj: Obj, key: Hashable) -> bool:
        """Whether it is a variable that each pass assigns before it reads it."""
        frame = self.m.frame
        if obj is not frame.scope or self.loop is None or self._has_exits:
            return False
        is_carried = key in liveness.carried_names(self.loop)
        return not is_carried and not liveness.is_captured(frame.scope, str(key))

    def _forget(self) -> None:
        """Gives up on what has not settled."""
        m = self.m
        unsettled: list[Value] = []
        for obj, key in self.before:
            if not isinstance(obj, Scope):
                unsettled.append(obj)
            elif obj is not m.frame:
                unsettled.append(obj.slots.get(key, MISSING))
                m.write(obj, key, m.unknown())
        escape(m, unsettled, Reach.ANYTHING)


def _has_identity(value: Value) -> bool:
    return any(kind_of(option) is None for option in leaves(value))


def _same_number(old: Const, new: Const) -> bool:
    return type(old.value) is type(new.value) and type(old.value) in (int, float)
