"""Reads and writes `# torchleaf: ignore` comments."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torchleaf.source.lexing import Row, split_rows
from torchleaf.source.notebook import Notebook
from torchleaf.source.text import Edit, Source, Span

# A list that is still being typed matches nothing, so that it does not silence every rule.
_DIRECTIVE = (
    r"#[ \t]*torchleaf[ \t]*:[ \t]*ignore(?P<file>-file)?"
    r"(?:[ \t]*\[(?P<rules>[^\]#]*)\]|(?![\w-]|[ \t]*\[))"
)

_PUNCTUATION = r"[^\w#\r\n]"
_LEAD_IN = rf"(?:{_PUNCTUATION}+(?:only|rules?)(?![\w-]))*"
_WORD = r"\w[\w-]*"


class Suppression(NamedTuple):
    span: Span
    """The comment, from its `#` to the end of the directive."""
    names: tuple[Span, ...] | None
    """The rule names as written. None means every rule."""
    scope: Span
    """Findings that start here are silenced: the comment's line, or the whole text."""
    whole_file: bool

    @property
    def rules(self) -> tuple[str, ...] | None:
        return None if self.names is None else tuple(name.text for name in self.names)

    def covers(self, rule: str, offset: int) -> bool:
        rules = self.rules
        return self.scope.start <= offset <= self.scope.end and (rules is None or rule in rules)


def _has_form_of_rule(word: str) -> bool:
    return "-" in word or "_" in word


def find_suppressions(
    source: Source, means_rule: Callable[[str], bool] = _has_form_of_rule
) -> list[Suppression]:
    """`means_rule` tells a rule that lacks its square brackets from the first word of a reason."""
    if "torchleaf" not in source.text:
        return []
    return [
        suppression
        for part in source.parts
        if "torchleaf" in part.text
        for row in _rows(part)
        if row.code_end < row.end
        for suppression in _read_comment(part, row, means_rule)
    ]


def add_suppression(source: Source, offset: int, rule: str) -> Edit | None:
    """The edit that silences `rule` on the line that holds `offset`. None if it is silent."""
    part = [part for part in source.parts if part.start <= offset][-1]
    row = [row for row in _rows(part) if part.start + row.start <= offset][-1]
    comments = _read_comment(part, row, _has_form_of_rule)
    present = [found for found in comments if not found.whole_file]
    if any(found.covers(rule, offset) for found in present):
        return None
    if present and present[0].span.text.endswith("]"):
        names = present[0].names
        at = names[-1].end if names else present[0].span.end - 1
        return Edit(at, at, f", {rule}" if names else rule)
    end = part.start + row.end
    kept = source.text[part.start + row.start : end].rstrip(" \t")
    start = part.start + row.start + len(kept)
    return Edit(start, end, f"  # torchleaf: ignore[{rule}]")


def _rows(part: Span) -> list[Row]:
    text = part.text
    if "%%" in text:
        from torchleaf.source.magics import foreign_cell_end, has_cell_markers

        script = not isinstance(part.source, Notebook)
        if not script or has_cell_markers(text):
            return split_rows(text, partial(foreign_cell_end, script=script))
    return split_rows(text)


def _read_comment(part: Span, row: Row, means_rule: Callable[[str], bool]) -> list[Suppression]:
    source, end = part.source, part.start + row.end
    found = []
    for match in re.compile(_DIRECTIVE).finditer(source.text, part.start + row.code_end, end):
        if match["rules"] is None:
            names = _loose_names(Span(source, match.end(), end), means_rule)
        else:
            words = re.compile(r"[^,\s]+").finditer(source.text, *match.span("rules"))
            names = tuple(Span(source, *word.span()) for word in words)
        whole_file = match["file"] is not None
        scope = (0, len(source.text)) if whole_file else (part.start + row.start, end)
        span = Span(source, *match.span())
        found.append(Suppression(span, names, Span(source, *scope), whole_file))
    return found


def _loose_names(rest: Span, means_rule: Callable[[str], bool]) -> tuple[Span, ...] | None:
    """The rules in `ignore(a)`, `ignore=a` or `ignore a, b`. None if there is at most a reason."""
    source = rest.source
    lead = re.compile(_LEAD_IN).match(source.text, *rest[1:])
    at = lead.end() if lead else rest.start
    # What follows a reason's space or colon may be prose. What follows these marks is a list.
    is_list = re.compile(r"[({<]|[ \t]*=|:[ \t]*\[").match(source.text, *rest[1:]) is not None
    names: list[Span] = []
    while word := re.compile(rf"({_PUNCTUATION}+)({_WORD})").match(source.text, at, rest.end):
        is_item = word[1].strip(" \t'\"") == "," if names else is_list
        if not (means_rule(word[2]) or (is_list and is_item)):
            break
        names.append(Span(source, *word.span(2)))
        at = word.end()
    return tuple(names) if names or is_list else None
