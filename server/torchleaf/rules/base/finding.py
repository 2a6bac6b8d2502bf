"""What a rule reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchleaf.analysis.core.events import Event
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.results import Note, Severity
from torchleaf.rules.base.cures import Cure


class Label(NamedTuple):
    place: Place | None
    message: str


@dataclass(frozen=True)
class Mistake:
    """A finding as a rule writes it, with places that may lie in any file."""

    event: Event
    message: str
    at: Label
    """Where the user must edit."""
    related: Sequence[Label] = ()
    severity: Severity = "warning"
    raises: str | None = None
    """The exception that it causes. A program that expects this one is left alone."""
    notes: Sequence[str] = ()
    cures: Sequence[Cure] = ()
    advice: str = ""
    """The cure in words, for where no fix can be offered."""
    presumes: str = ""
    """What it rests on that the code does not show. It is then a warning at most."""
    cause: Place | None = None
    """Mistakes with one cause are one finding. The default is the place of `at`."""
    unless: Sequence[Note] = ()
    """What any unit of the file may do to avert it."""
    needs: Sequence[Sequence[Note]] = ()
    """Some unit must do one thing of each group."""
