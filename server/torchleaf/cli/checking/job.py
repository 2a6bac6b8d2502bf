"""What one run of `check` is asked to do."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.analysis.results import SEVERITIES, Finding


class Job(NamedTuple):
    paths: list[str]
    overrides: dict[str, object]
    """Settings from the command line."""
    python: str | None
    min_severity: str
    list_fixes: bool
    fix: bool
    unsafe_fixes: bool
    piped: bytes | None = None
    """The content of the only path, if it came from standard input."""
    show_unknown: bool = False
    uses_cache: bool = False

    def shows(self, finding: Finding) -> bool:
        return SEVERITIES.index(finding.weight) <= SEVERITIES.index(self.min_severity)
