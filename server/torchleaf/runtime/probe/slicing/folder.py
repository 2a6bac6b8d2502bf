"""Where a script is run from, which decides what its relative paths mean."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

_MOST_PARENTS = 4
_LARGEST_FILE = 512 << 20


def _candidates(script: str) -> list[str]:
    return [*map(str, Path(script).absolute().parents[:_MOST_PARENTS]), os.getcwd()]


def is_at_hand(script: str, path: str, whole: bool) -> bool:
    """Whether the file is there, and small enough if it is read `whole`."""
    found = [os.path.join(folder, os.path.expanduser(path)) for folder in _candidates(script)]
    return any(
        os.path.exists(file) and not (whole and os.path.getsize(file) > _LARGEST_FILE)
        for file in found
    )


def working_folder(script: str, texts: Iterable[str]) -> str:
    """The one in which most of these strings name a file."""
    paths = set(texts)
    return max(
        _candidates(script),
        key=lambda folder: sum(os.path.exists(os.path.join(folder, path)) for path in paths),
    )
