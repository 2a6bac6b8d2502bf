"""The same tensor before and after a fix."""

from __future__ import annotations

from typing import NamedTuple

from torchleaf.analysis.results import SEVERITIES, Finding
from torchleaf.check.report import Report
from torchleaf.fixes.fix import Fix
from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.slicing.target import Target, statement_at, target_at, target_of
from torchleaf.source.text import Edit
from torchleaf.views.actions import findings_at, fixes_for
from torchleaf.views.tensors import bindings


class Comparison(NamedTuple):
    fix: Fix
    before: Target
    report: Report
    """On the fixed text."""
    after: Target


def findings_near(report: Report, offset: int) -> list[Finding]:
    """Those at a position, or else in the statement there."""
    statement = statement_at(report.source, offset)
    _, start, end = report.source.span(statement) if statement else (None, offset, offset)
    return findings_at(report, offset, offset) or findings_at(report, start, end)


def compare(report: Report, offset: int, title: str | None = None) -> Comparison:
    """For the first fix in the menu there, or the one with this title. Raises ProbeError."""
    source, found = report.source, findings_near(report, offset)
    for finding in sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)):
        menu = (
            fix for cure in report.cures_of(finding) for fix in fixes_for(report, finding, cure)
        )
        fix = next((offered for offered in menu if title in (None, offered.title)), None)
        named = finding.span.start if finding.span.source is source else offset
        before = target_at(report, named) or target_at(report, offset)
        if fix is None or before is None:
            continue
        edited, is_here = fix.source.edited(fix.edits), fix.source is source
        fixed = report.again(source, edited, watched=edited if is_here else source)
        if after := _counterpart(fixed, before, fix.edits if is_here else ()):
            return Comparison(fix, before, fixed, after)
    raise ProbeError("there is no fix to verify here")


def _counterpart(fixed: Report, before: Target, edits: tuple[Edit, ...]) -> Target | None:
    old = before.sighting
    offset = _moved(old.span.start, edits)
    same_place = target_at(fixed, offset)
    if same_place is not None and same_place.sighting.name == old.name:
        return same_place
    # The fix has rewritten the statement, perhaps into several.
    _, start, end = old.span.source.span(before.statement)
    start, end = _moved(start, edits), _moved(end, edits, to_end=True)
    for sighting in bindings(fixed.analysis):
        if sighting.name == old.name and start <= sighting.span.start < end:
            return target_of(fixed, sighting)
    line = fixed.source.line_number(offset)
    return same_place or target_at(fixed, fixed.source.line_starts[line - 1], whole_line=True)


def _moved(offset: int, edits: tuple[Edit, ...], to_end: bool = False) -> int:
    """A place inside an edit goes to the start, or the end, of the new text."""
    shift = 0
    for edit in sorted(edits):
        if edit.end <= offset:
            shift += len(edit.text) - (edit.end - edit.start)
        elif edit.start < offset:
            return edit.start + shift + len(edit.text) * to_end
    return offset + shift
