"""What the run of one unit leaves behind, and the findings that are settled from it.

All of it is plain data. It holds no heap, and refers to code only by spans.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

from torchleaf.source.text import Edit, Source, Span

T = TypeVar("T")

Severity: TypeAlias = Literal["error", "warning", "hint"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "hint")
"""The gravest first."""

Sentence: TypeAlias = tuple[str | Span, ...]
"""A span in it reads as "line 4", so that the sentence stays true when the code moves."""

EntryKind: TypeAlias = Literal["top level", "constructor", "uncalled", "leftover", "typical"]
Visit: TypeAlias = Literal["ran", "glanced", "called", "recorded", "cut short"]
"""A statement ran, or was glanced at. A function was called, was called while autograd may
record, or had a call that was not followed to its end."""


class Related(NamedTuple):
    span: Span
    message: str


class Offer(NamedTuple):
    """A verified fix."""

    title: str
    safe: bool
    file: Span
    """The start of the file that it edits."""
    preview: str = ""
    edits: tuple[Edit, ...] = ()


class Finding(NamedTuple):
    rule: str
    severity: Severity
    message: str
    """One line, with the user's own code between backticks."""
    span: Span
    label: str = ""
    """What happens at `span`."""
    related: tuple[Related, ...] = ()
    notes: tuple[str, ...] = ()
    has_cure: bool = False
    is_own: bool = True
    """Whether it lies in the file whose analysis found it."""
    is_selected: bool = False
    """Whether the settings ask for its rule by name."""
    fixes: tuple[Offer, ...] = ()
    """Worked out only for output that lists them."""

    @property
    def places(self) -> list[Span]:
        return [self.span, *(related.span for related in self.related)]

    @property
    def weight(self) -> Severity:
        """A hint that was asked for by name is shown and fixed as a warning is."""
        return "warning" if self.severity == "hint" and self.is_selected else self.severity

    @property
    def may_fix(self) -> bool:
        """Whether fixing the whole file would try to cure it."""
        return self.has_cure and self.weight != "hint"


class Note(NamedTuple):
    """Something that was done to an object, such as "optimised", which other units may need."""

    kind: str
    made: tuple[Span, ...]
    """Where the object was made, then the calls that led there. A start of that matches too."""


class Candidate(NamedTuple):
    """A finding that still depends on the other units' candidates and notes."""

    finding: Finding
    cause: Span
    """Candidates with one cause are one finding."""
    rank: int
    through: Span | None
    """If it lies in another file: where its trouble enters the checked one."""
    unless: tuple[Note, ...] = ()
    needs: tuple[tuple[Note, ...], ...] = ()
    """One note of each of these groups."""
    is_presumed: bool = False


class Context(NamedTuple):
    """One way in which a line runs."""

    label: Sentence
    call: Span | None
    presumed: bool


class Pass(NamedTuple):
    """A backward pass from a loss."""

    span: Span
    leaves: tuple[Sentence, ...]
    """Those that surely get a gradient, by name."""
    is_complete: bool
    is_empty: bool


class Row(NamedTuple):
    """What a value is on one path of one context. Hover is worded from these."""

    context: Context
    remoteness: int
    """Only the least remote rows of a span count. A run that the program makes has 0."""
    conditions: tuple[tuple[str, str], ...]
    """Each as a subject and its state, such as "`args.cuda`" and "true"."""
    is_tensor: bool
    leaf: bool | None
    requires_grad: bool | None
    presumed: str
    """A sentence that states what these two rest on. Empty if they are known."""
    is_leaf_sure: bool
    device: str | None
    device_symbol: str | None
    dtype: str | None
    grad: str
    loses_grad: bool
    """Whether it is a non-leaf that so far neither has a gradient nor retains one."""
    is_flagged: bool
    is_unrecorded: bool
    made: tuple[Span, ...]
    kept: Span | None
    """Where this unit gives it a gradient although it may be no leaf."""
    reasons: tuple[Sentence, ...]
    grad_reason: Sentence
    unknown: Sentence
    """Why its facts are not known, if they are not."""
    passes: tuple[Pass, ...]


class Gap(NamedTuple):
    """A call that was not followed."""

    span: Span
    why: Sentence


class Surroundings(NamedTuple):
    """What held when a statement first ran."""

    records: bool | None = True
    has_defaults: bool = True
    """Whether torch's default device and dtype were the usual ones."""
    handled: frozenset[str] = frozenset()


class Result(NamedTuple):
    kind: EntryKind
    unit: Span
    candidates: tuple[Candidate, ...]
    notes: Mapping[Note, Span | None]
    """With the place of the deed, where it shows in the hover of another unit."""
    gaps: tuple[Gap, ...]


def map_spans(data: T, change: Callable[[Span], Span]) -> T:
    """A copy of any of the above, with every span changed."""

    def copy(part: Any) -> Any:
        if isinstance(part, Span):
            return change(part)
        if isinstance(part, dict):
            return {copy(key): copy(value) for key, value in part.items()}
        if isinstance(part, tuple | list):
            return getattr(part, "_make", type(part))(map(copy, part))
        return part

    return cast(T, copy(data))


def detached(data: T, copy_of: Callable[[Source], Source] = lambda source: source.edited(())) -> T:
    """A copy whose sources hold no syntax tree, so that it is cheap to keep and can be pickled."""
    copies: dict[Source, Source] = {}

    def change(span: Span) -> Span:
        if span.source not in copies:
            copies[span.source] = copy_of(span.source)
        return span._replace(source=copies[span.source])

    return map_spans(data, change)
