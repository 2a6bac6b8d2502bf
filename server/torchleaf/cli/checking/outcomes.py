"""What comes of checking one file. It holds no syntax tree, and can pass between processes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torchleaf.analysis.results import Finding
from torchleaf.cli.errors import Trouble
from torchleaf.project.files import SourceFile
from torchleaf.source.text import Source


class Rewrite(NamedTuple):
    file: SourceFile
    fixed: Source
    findings: int
    """How many it fixes."""


@dataclass
class Outcome:
    path: str
    findings: list[Finding] = field(default_factory=list)
    """Their sources are named as the output should spell them. Some may be other files."""
    cured_in: list[str] = field(default_factory=list)
    """The other files of the run in which one of them may have a fix."""
    unfollowed: int = 0
    """The number of calls that were not followed."""
    unknown: list[str] = field(default_factory=list)
    """A line for each of those, if they are asked for."""
    skipped: str = ""
    left_out: list[str] = field(default_factory=list)
    """The cells that are not analysed on purpose, each with the reason."""
    warnings: list[str] = field(default_factory=list)
    rewrite: Rewrite | None = None
    checked: bool = False
    trouble: Trouble | None = None
