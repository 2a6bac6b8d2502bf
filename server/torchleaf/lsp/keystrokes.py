"""Tells from the edits alone whether a line is being typed, and whether it looks finished.

Most halves of a line parse, and mean something else than the whole: `loss.backward` lacks its
brackets, and `total += loss` its `.item()`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from torchleaf.source.changes import change_between
from torchleaf.source.index import statements_at
from torchleaf.source.syntax import blocks_of
from torchleaf.source.text import Source

_PAIRS = ("()", "[]", "{}", '""', "''")
_CLOSERS = tuple(pair[1] for pair in _PAIRS)
_MOST_AT_ONCE = 40
"""Characters: a completion, or the keys that a client has gathered."""
_FINISHED = re.compile(r"""(^\s*#.*|[])}"']|\b(True|False|None|\d+))$""")


class OpenLine(NamedTuple):
    uri: str
    source: Source
    cursor: int
    is_left: bool = False
    """Whether the last key was Enter, or the indentation after it."""

    @property
    def looks_finished(self) -> bool:
        line = self.source.line_number(self.cursor)
        before = self.source.text[self.source.line_starts[line - 1] : self.cursor]
        return _FINISHED.search(before) is not None

    def is_inside_statement(self, parsed: Source) -> bool:
        """As after Enter between brackets that the editor has closed."""
        holders = statements_at(parsed, self.cursor)
        return bool(holders) and not any(blocks_of(holders[-1]))


def after_edit(line: OpenLine | None, uri: str, old: Source, new: Source) -> OpenLine | None:
    """None unless the edit is typing. Anything that is pasted or applied is taken as finished."""
    line = line if line and line.uri == uri else None
    if old.text == new.text:
        # The user has typed over a bracket that the editor had closed.
        is_over = line and new.text.startswith(_CLOSERS, line.cursor)
        return line._replace(cursor=line.cursor + 1) if line and is_over else line
    start, old_end, new_end = change_between(old.text, new.text)
    added, number = new.text[start:new_end], new.line_number(start)
    is_enter = added.isspace() and ("\n" in added or "\r" in added)
    if is_enter or (added.isspace() and not new.line(number).strip()):
        return line and OpenLine(uri, new, start, is_left=True)
    is_key = len(added) == 1 or added in _PAIRS or (not added and old_end - start == 1)
    goes_on = line and old.line_number(line.cursor) == number
    if is_key or (goes_on and max(old_end, new_end) - start <= _MOST_AT_ONCE):
        return OpenLine(uri, new, new_end)
    return None
