"""One heap for all paths. A branch undoes its writes from a log, so nothing is ever copied."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from torchleaf.analysis import limits
from torchleaf.analysis.core.choices import Atom, Choice, Path, Tree, assume, combine, prune
from torchleaf.analysis.core.joins import join, limit
from torchleaf.analysis.core.listener import Listener
from torchleaf.analysis.core.snapshots import Snapshot
from torchleaf.analysis.core.values import MISSING, Obj, Scope, Value

T = TypeVar("T")

Slot: TypeAlias = tuple[Obj, Hashable]


@dataclass(slots=True)
class Side:
    """How one side of a branch ended."""

    writes: dict[Slot, Any] = field(default_factory=dict)
    path: Path = field(default_factory=dict)
    dead: bool = False


@dataclass(slots=True)
class Checkpoint:
    """A moment that the state can return to."""

    mark: int
    floor: int
    path: Path


class State:
    most_alternatives = limits.MOST_ALTERNATIVES

    def __init__(self) -> None:
        self.time = 1
        self.birth = 1
        """The age that new objects get. Zero makes them older than every open branch."""
        self.path: Path = {}
        self.budget = 0
        """The steps that are left. `schedule/budgets.py` shares them out."""
        self.dead = False
        """Whether this path has raised or exited."""
        self.lost: list[Value] = []
        """Values that a join has replaced by an unknown one, which may now be any of them."""
        self.listener: Listener | None = None
        self._is_joining = False
        self._floor = 0
        self._log: list[tuple[Obj, Hashable, Any]] = []
        self._history: list[tuple[Obj, Hashable, Any]] | None = None
        self._formulas: dict[Choice[bool], Atom] = {}
        self._journal: dict[Slot, Any] = {}
        self._journal_floor = -1
        """Objects up to this age have their writes journalled."""

    def tick(self) -> int:
        self.time += 1
        if self.birth:
            self.birth = self.time
        return self.time

    def read(self, obj: Obj, key: Hashable) -> Any:
        value = obj.slots.get(key, MISSING)
        return prune(value, self.path) if type(value) is Choice else value

    def write(self, obj: Obj, key: Hashable, value: Any) -> None:
        # An object born inside the innermost branch does not exist on its other side.
        if obj.born < self._floor:
            self._log.append((obj, key, obj.slots.get(key, MISSING)))
        if obj.born <= self._journal_floor:
            self._journal.setdefault((obj, key), obj.slots.get(key, MISSING))
        if self._history is not None:
            self._history += ((obj, key, obj.slots.get(key, MISSING)), (obj, key, value))
        if value is MISSING:
            obj.slots.pop(key, None)
        else:
            obj.slots[key] = value
        if self.listener is not None and not self._is_joining:
            self.listener.written(obj, key)

    def write_always(self, obj: Obj, key: Hashable, value: Any) -> None:
        """Bypasses the log, for what was so all along and has only now been worked out."""
        obj.slots[key] = value

    def start_journal(self) -> dict[Slot, Any]:
        """Until the next call, it gathers what each slot that changes held before.

        Unlike the log, it outlives branches. Objects that are made meanwhile are left out.
        """
        self._journal, self._journal_floor = {}, self.time
        return self._journal

    def start_afresh(self) -> None:
        """Forgets the open branches and `try` blocks of a run that was broken off."""
        self._floor, self._log, self._history, self._is_joining = 0, [], None, False
        self.dead, self.lost = False, []
        self.tick()

    @contextmanager
    def history(self) -> Iterator[dict[Slot, list[Any]]]:
        """Gives, once the block has ended, all that each slot that it wrote has held on any path.

        An exception may leave a slot with any of these.
        """
        outer, held = self._history, dict[Slot, list[Any]]()
        entries = self._history = []
        yield held
        self._history = outer
        for obj, key, value in entries:
            values = held.setdefault((obj, key), [])
            if id(value) not in map(id, values[-limits.RECENT_VALUES :]):
                values.append(value)
        if outer is not None:
            outer += entries

    @contextmanager
    def off_the_record(self) -> Iterator[None]:
        """For writes that no exception can leave behind."""
        saved, self._history = self._history, None
        yield
        self._history = saved

    @contextmanager
    def restoring(self, obj: Obj, restore: Callable[[Any], Any]) -> Iterator[None]:
        """An exception that leaves the block has `restore` applied to what it wrote to `obj`."""
        entries = [] if self._history is None else self._history
        start = len(entries)
        yield
        for index in range(start, len(entries)):
            if entries[index][0] is obj:
                entries[index] = obj, entries[index][1], restore(entries[index][2])

    def lift(self, function: Callable[..., Any], *trees: Any) -> Any:
        """Applies a function without side effects to every alternative."""
        result = combine(function, trees, self.path)
        return limit(self, result) if type(result) is Choice else result

    def snapshot(self, tree: Tree[T]) -> Snapshot[T]:
        return Snapshot(tree, self.path)

    def checkpoint(self) -> Checkpoint:
        point = Checkpoint(len(self._log), self._floor, self.path)
        self._floor = self.tick()
        return point

    def rewind(self, point: Checkpoint) -> Side:
        """Undoes, and returns, all that happened since the checkpoint."""
        side = Side(self._undo(point.mark), self.path, self.dead)
        self._floor, self.path, self.dead = point.floor, point.path, False
        return side

    def _undo(self, mark: int) -> dict[Slot, Any]:
        writes: dict[Slot, Any] = {}
        if len(self._log) > mark:
            entries = self._log[mark:]
            del self._log[mark:]
            for obj, key, _ in entries:
                writes[obj, key] = obj.slots.get(key, MISSING)
            if self._journal_floor >= 0:
                for slot, value in writes.items():
                    if slot[0].born <= self._journal_floor:
                        self._journal.setdefault(slot, value)
            for obj, key, old in reversed(entries):
                if old is MISSING:
                    obj.slots.pop(key, None)
                else:
                    obj.slots[key] = old
        return writes

    def keep(self, point: Checkpoint) -> dict[Slot, Any]:
        """Gives up the checkpoint. Returns what each slot written since then held before."""
        entries = self._log[point.mark :]
        self._log[point.mark :] = [entry for entry in entries if entry[0].born < point.floor]
        self._floor = point.floor
        before: dict[Slot, Any] = {}
        for obj, key, old in entries:
            before.setdefault((obj, key), old)
        return before

    def replay(self, side: Side) -> None:
        self._is_joining = True
        for (obj, key), value in side.writes.items():
            self.write(obj, key, value)
        self._is_joining = False
        self.path, self.dead = side.path, side.dead

    def enter(self, atom: Atom, outcome: bool) -> Checkpoint:
        """Goes on along the paths where the atom has this outcome."""
        point = self.checkpoint()
        self.path = assume(self.path, atom, outcome)
        return point

    def leave(self, point: Checkpoint, atom: Atom, outcome: bool) -> None:
        """Joins with the paths that `enter` left out, on which nothing happened."""
        taken = self.rewind(point)
        other = Side(path=assume(self.path, atom, not outcome))
        self.merge(atom, *((taken, other) if outcome else (other, taken)))

    def merge(self, atom: Atom, yes: Side, no: Side) -> None:
        if yes.dead or no.dead:
            self.replay(no if yes.dead else yes)
            return
        for part in atom.parts:
            # As after `if d == "cuda" ... elif d == "cpu" ... else: raise`: where only paths that
            # differ in one simple condition go on, that is all that tells them apart.
            outcome = yes.path.get(part)
            if outcome is not None and no.path.get(part) is (not outcome):
                atom, (yes, no) = part, (yes, no) if outcome else (no, yes)
                break
        writes, self._is_joining = yes.writes | no.writes, True
        left_yes, left_no = self.scope_left(yes), self.scope_left(no)
        self.budget -= len(writes) // 2
        names: list[tuple[Obj, Hashable, Any, Any]] = []
        for slot in writes:
            obj, key = slot
            old = obj.slots.get(key, MISSING)
            a, b = yes.writes.get(slot, old), no.writes.get(slot, old)
            if not isinstance(obj, Scope):
                self.write(obj, key, a if a is b else join(self, atom, a, b))
            elif a is MISSING or b is MISSING:
                # Reading an unbound name raises, so only the side that binds it matters.
                self.write(obj, key, b if a is MISSING else a)
            elif obj is left_yes or obj is left_no:
                if (needed := b if obj is left_yes else a) is not old:
                    self.write(obj, key, needed)
            else:
                names.append((obj, key, a, b))
        # Names last: a join of them may have to look at their tensors' slots.
        for obj, key, a, b in names:
            self.write(obj, key, join(self, atom, a, b))
        self.after_join()
        self._is_joining = False

    def scope_left(self, side: Side) -> Scope | None:
        """The scope whose names nothing can read any more on this side of a branch."""
        return None

    def after_join(self) -> None:
        """A chance to deal with `lost`."""

    def atom_for(self, condition: Choice[bool]) -> tuple[Atom, bool]:
        """An atom, and the outcome of it that makes the condition true."""
        if condition.size == 2:
            return condition.atom, condition.yes is True
        atom = self._formulas.get(condition)
        if atom is None:
            atom = self._formulas[condition] = Atom(formula=condition)
        return atom, True

    def branch(
        self, condition: Tree[bool], then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        """Runs the sides that can occur, and joins their effects and their results."""
        condition = prune(condition, self.path)
        if not isinstance(condition, Choice):
            return then() if condition else otherwise()
        return self.fork(*self.atom_for(condition), then, otherwise)

    def fork(
        self, atom: Atom, outcome: bool, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        """`branch` on an open atom. `then` is for the given outcome."""
        # The hottest path of all, so it does without checkpoints, and without sides where it can.
        path, floor, log = self.path, self._floor, self._log
        mark = len(log)
        self._floor, self.path = self.tick(), assume(path, atom, outcome)
        first = then()
        writes = self._undo(mark)
        first_path, self.path = self.path, assume(path, atom, not outcome)
        if self.dead:
            self._floor, self.dead = floor, False
            return otherwise()
        self._floor = self.tick()
        second = otherwise()
        if writes or len(log) > mark or self.dead:
            sides = Side(writes, first_path), self.rewind(Checkpoint(mark, floor, path))
            self.merge(atom, *(sides if outcome else sides[::-1]))
            if sides[1].dead:
                return first
        else:
            self._floor, self.path = floor, path
        if first is second:
            return first
        result = join(self, atom, first, second) if outcome else join(self, atom, second, first)
        self.after_join()
        return result

    @contextmanager
    def timeless(self) -> Iterator[None]:
        """Runs code as if before every open branch: what it makes outlives them all."""
        saved = self.birth, self.path, self.dead, self._floor, self._log
        self.birth, self.path, self.dead, self._floor, self._log = 0, {}, False, 0, []
        journal_floor, self._journal_floor = self._journal_floor, -1
        try:
            with self.off_the_record():
                yield
        finally:
            self.birth, self.path, self.dead, self._floor, self._log = saved
            self._journal_floor = journal_floor
            self.tick()
