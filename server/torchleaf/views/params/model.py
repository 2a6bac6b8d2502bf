"""The table as plain data. A fact that is not known is None."""

from __future__ import annotations

from collections import Counter
from typing import Literal, NamedTuple, TypeAlias, get_args

from torchleaf.analysis.results import Related
from torchleaf.source.text import Span

Status: TypeAlias = Literal[
    "not registered",
    "stale",
    "cut off",
    "non-finite",
    "zero gradient",
    "no optimizer",
    "never stepped",
    "not updated",
    "never used",
    "not known",
    "frozen",
    "can learn",
    "learns",
]
STATUSES: tuple[Status, ...] = get_args(Status)
"""In the order of the table."""
PROBLEMS = STATUSES[: STATUSES.index("not known")]
_COUNTED = {"no optimizer": "in no optimizer", "zero gradient": "with a zero gradient"}


class Seen(NamedTuple):
    """What only a run can tell."""

    shape: tuple[int, ...] | None
    gradient: str | None
    """One of "none", "zero", "finite" and "non-finite"."""
    norm: float | None
    updated: bool | None


class Row(NamedTuple):
    name: str
    status: Status
    requires_grad: bool | None = None
    gets_gradient: bool | None = None
    optimizers: tuple[str, ...] | None = None
    cause: Related | None = None
    """Why it will not learn."""
    note: str = ""
    """What it stands for, or what is not known of it."""
    is_presumed: bool = False
    seen: Seen | None = None

    @property
    def label(self) -> str:
        return f"{self.status} (presumed)" if self.is_presumed else self.status


class Table(NamedTuple):
    name: str
    span: Span
    rows: tuple[Row, ...]
    presumes: str = ""

    @property
    def verdict(self) -> str:
        """Such as "2 will not learn (1 cut off, 1 never used), 4 learn"."""
        counts = Counter(row.status for row in self.rows)
        presumed = {row.status for row in self.rows if row.is_presumed}

        def counted(status: Status) -> str:
            text: str = "learn" if status == "learns" and counts[status] > 1 else status
            text = _COUNTED.get(status, text)
            number = "all" if counts[status] == len(self.rows) > 1 else counts[status]
            return f"{number} {text}{' (presumed)' * (status in presumed)}"

        problems = [status for status in PROBLEMS if counts[status]]
        total = sum(counts[status] for status in problems)
        first = [f"{total} will not learn ({', '.join(map(counted, problems))})"] if total else []
        rest = [counted(status) for status in STATUSES[len(PROBLEMS) :] if counts[status]]
        return ", ".join(first + rest)
