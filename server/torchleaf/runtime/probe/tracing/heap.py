"""Which runs have written each name and attribute, and changed each object."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    MODULE,
    Bound,
    Const,
    Dict,
    Instance,
    Items,
    List,
    Obj,
    Stream,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.runtime.probe.tracing.runs import Run


def objects(value: Value) -> Iterator[Obj]:
    """The objects that a value may be, with those that may share a tensor's identity."""
    for option in leaves(value):
        if isinstance(option, Obj):
            yield option
        tensor = option.shadow if isinstance(option, Unknown) else option
        if isinstance(tensor, Tensor):
            yield from (other for other in (tensor, *tensor.doubles()) if other is not option)


class History:
    def __init__(self) -> None:
        self.changes: dict[Obj, list[Run]] = defaultdict(list)
        self.grad_changes: dict[Obj, list[Run]] = defaultdict(list)
        self._writes: dict[tuple[Obj, str], list[Run]] = defaultdict(list)
        self._stores: dict[str, list[Run]] = defaultdict(list)

    def changed(self, obj: Obj, run: Run, grad: bool = False) -> None:
        _add((self.grad_changes if grad else self.changes)[obj], run)

    def wrote(self, obj: Obj, name: str, run: Run) -> None:
        _add(self._writes[obj, name], run)
        if isinstance(obj, Instance):
            _add(self._stores[name], run)

    def writers(self, obj: Obj, name: str) -> Iterator[Run]:
        """The latest first, back to one that surely ran."""
        runs = self._writes.get((obj, name))
        if runs is None and isinstance(obj, Instance):
            runs = self._stores.get(name)  # It may be a copy of another instance.
        for run in reversed(runs or ()):
            yield run
            # A module treats a new attribute according to what it replaces.
            if run.block.is_open and not isinstance(obj, Instance):
                return

    def use(self, run: Run, value: Value) -> None:
        for obj in objects(value):
            run.touches.append(obj)
            run.needs += self.changes.get(obj, ())
            if isinstance(obj, Tensor) and obj.memory is not None:
                run.needs += self.changes.get(obj.memory, ())

    def use_all(self, run: Run, values: Iterable[Value]) -> None:
        """For code that is not traced, which may look at all that the values hold."""
        pending: list[Any] = list(values)
        seen: set[Obj] = set()
        while pending:
            value = pending.pop()
            if isinstance(value, Obj):
                if value in seen:
                    continue
                seen.add(value)
                self.use(run, value)
            if isinstance(value, Instance):
                pending += self._held(run, value)
            else:
                pending += _contents(value)

    def _held(self, run: Run, instance: Instance) -> Iterator[Any]:
        # The project's own methods are traced, so their reads of plain attributes are seen.
        is_own = all(cls.node is not None or cls.name == MODULE for cls in instance.cls.lineage)
        for name, value in list(instance.slots.items()):
            if not (is_own and all(map(_is_plain, leaves(value)))):
                run.needs += self._writes.get((instance, str(name)), ())
                yield value


def _is_plain(value: Value) -> bool:
    return isinstance(value, Const) or (isinstance(value, Unknown) and value.kind is not None)


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, Choice):
        return leaves(value)
    if isinstance(value, (List, Dict, Unknown)):
        return list(value.slots.values())
    if isinstance(value, Tuple):
        return value.items.values
    if isinstance(value, Items):
        return value.values
    if isinstance(value, Bound):
        return [value.receiver]
    return value.holds if isinstance(value, Stream) else ()


def _add(runs: list[Run], run: Run) -> None:
    if not runs or runs[-1] is not run:
        runs.append(run)
