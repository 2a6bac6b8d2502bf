"""Patterns as in `.gitignore`, which the setting `exclude` uses too."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import NamedTuple


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    folders_only: bool
    leaves_out: bool


class Patterns(NamedTuple):
    folder: str
    lines: tuple[str, ...]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True to leave an absolute path out, False to keep it, None if no pattern matches."""
        prefix = os.path.join(self.folder, "")
        if not path.startswith(prefix):
            return None
        relative = path[len(prefix) :].replace(os.sep, "/")
        for regex, folders_only, leaves_out in reversed(_compile(self.lines)[0]):
            if (is_folder or not folders_only) and regex.search(relative):
                return leaves_out
        return None


def invalid_patterns(lines: tuple[str, ...]) -> list[str]:
    return _compile(lines)[1]


@lru_cache(maxsize=256)
def _compile(lines: tuple[str, ...]) -> tuple[list[_Pattern], list[str]]:
    """The valid patterns, and the invalid lines."""
    patterns, invalid = [], []
    for line in lines:
        from pathspec import GitIgnoreSpec  # Most runs have no pattern.

        folders_only = line.rstrip().endswith("/")
        try:
            spec = GitIgnoreSpec.from_lines([line.rstrip()[:-1] if folders_only else line])
        except (ValueError, re.error):
            invalid.append(line)
            continue
        for pattern in spec.patterns:
            if pattern.regex is not None:
                # pathspec lets a match on a folder reach all within it, so that `!src` would
                # bring back ignored files. Git judges each entry by itself as it walks.
                regex = re.compile(pattern.regex.pattern.replace("(?P<ps_d>/)", "(?!)"))
                patterns.append(_Pattern(regex, folders_only, bool(pattern.include)))
    return patterns, invalid
