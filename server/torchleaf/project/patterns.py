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
        # Compiling all of a usual `.gitignore` takes longer than the rest of a run from the cache.
        for line in (line for line, part in reversed(_plain_parts(self.lines)) if part in relative):
            for regex, folders_only, leaves_out in _compile(line) or ():
                if (is_folder or not folders_only) and regex.search(relative):
                    return leaves_out
        return None


def invalid_patterns(lines: tuple[str, ...]) -> list[str]:
    return [line for line in lines if _compile(line) is None]


@lru_cache(maxsize=256)
def _plain_parts(lines: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each line, with a part of it that every path that it matches must hold."""
    return [(line, max(re.split(r"\[.*\]|[*?/\\!\s]", line), key=len)) for line in lines]


@lru_cache(maxsize=4096)
def _compile(line: str) -> list[_Pattern] | None:
    """None if the line is invalid."""
    from pathspec import GitIgnoreSpec  # Many runs have no pattern.

    folders_only = line.rstrip().endswith("/")
    try:
        spec = GitIgnoreSpec.from_lines([line.rstrip()[:-1] if folders_only else line])
    except (ValueError, re.error):
        return None
    patterns = []
    for pattern in spec.patterns:
        if pattern.regex is not None:
            # pathspec lets a match on a folder reach all within it, so that `!src` would
            # bring back ignored files. Git judges each entry by itself as it walks.
            regex = re.compile(pattern.regex.pattern.replace("(?P<ps_d>/)", "(?!)"))
            patterns.append(_Pattern(regex, folders_only, bool(pattern.include)))
    return patterns
