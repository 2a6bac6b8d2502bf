"""What a tensor is in each of the ways in which its line runs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from torchleaf.analysis.core.choices import agreed
from torchleaf.analysis.results import Row
from torchleaf.rules.base.wording import code, say
from torchleaf.source.text import Source

_LEAF = {True: "a leaf", False: "not a leaf"}
_GRAD = {True: "requires grad", False: "does not require grad"}


class InContext(NamedTuple):
    label: str
    presumed: bool
    is_leaf: bool | None
    requires_grad: bool | None
    device: str | None
    dtype: str | None

    @property
    def state(self) -> str:
        parts = [
            _LEAF[self.is_leaf] if self.is_leaf is not None else "",
            _GRAD[self.requires_grad] if self.requires_grad is not None else "",
            f"on {code(self.device)}" if self.device else "",
            code(self.dtype) if self.dtype else "",
        ]
        return ", ".join(filter(None, parts)) or "not known"

    @property
    def line(self) -> str:
        """As Markdown, in which a function's name, such as `__init__`, must be code."""
        label = re.sub(r"\w+\(\)", lambda call: code(call[0]), self.label)
        return f"{label}{' (presumed)' * self.presumed}: {self.state}"


def contexts_of(rows: Sequence[Row], here: Source) -> tuple[InContext, ...]:
    """The typical caller first, then the real ones in the order in which they ran."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.context.call is not None):
        label, call, _ = row.context
        groups[say(label, here), call and call.key].append(row)
    labels = Counter(say(group[0].context.label, here) for group in groups.values())
    contexts = []
    for group in groups.values():
        label, call, _ = group[0].context
        if call and labels[say(label, here)] > 1 and isinstance(label[1], str):
            label = *label[:2], " at ", call, *label[2:]  # One function calls it more than once.
        contexts.append(
            InContext(
                say(label, here),
                any(row.context.presumed for row in group),
                agreed([row.leaf for row in group]),
                agreed([row.requires_grad for row in group]),
                agreed([row.device for row in group]),
                agreed([row.dtype for row in group]),
            )
        )
    return tuple(dict.fromkeys(contexts))
