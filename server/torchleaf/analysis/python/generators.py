"""Generators. One is run to its end when it is made, though its body really runs on demand.

If something that it may depend on has changed by the time an item is taken, that run no longer
counts: its mistakes are dropped, and the tensors that it made are unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.escape import escape, holder
from torchleaf.analysis.core.facts import as_tensor, is_tensor, vague_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import ITEMS, Items, List, Scope, Tuple, Value


def generated(m: Machine, run: Callable[[], Items], scope: Scope, names: Iterable[str]) -> List:
    """`run` gives the items, and reads these names from `scope`."""
    entry, frame, node, started = m.entry, m.frame, m.node, m.tick()
    first_event = len(entry.events)
    result = m.new_list(run())
    m.early.append(range(started, m.time + 1))
    events = entry.events[first_event:]
    modes, altered = m.modes, len(m.altered)
    read = [(where, name, where.slots[name]) for name in names if (where := holder(scope, name))]
    is_stale = False

    def is_new(value: Value) -> bool:
        parts = value.items.values if isinstance(value, Tuple | List) else leaves(value)
        return any((tensor := as_tensor(part)) and tensor.time >= started for part in parts)

    def taken(item: Value) -> Value:
        nonlocal altered, is_stale
        if not is_stale and (
            m.modes != modes
            or any(time < started for time in m.altered[altered:])
            or any(where.slots.get(name) is not value for where, name, value in read)
        ):
            is_stale = True
            for event in events:
                event.doubted = True
            saved, m.frame, m.node = (m.frame, m.node), frame, node
            with m.aside(), m.unrecorded():
                run()  # So that hover inside it has this state too.
            m.frame, m.node = saved
        altered = len(m.altered)
        if not (is_stale and is_new(item)):
            return item
        escape(m, [item])
        return vague_tensor(m) if is_tensor(item) else m.unknown()

    if events or any(map(is_new, result.slots[ITEMS].values)):
        result.taken = taken
    return result
