"""The text of all of a project's files, for finding those that mention something."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from torchleaf.project.discovery import discover
from torchleaf.project.disk import Disk, Stamp, is_inside, stamp_of
from torchleaf.project.files import read_file
from torchleaf.project.settings import Settings
from torchleaf.source.errors import SourceError

# A script in a home folder is no reason to read all that lies there.
_MOST_FOLDERS, _MOST_FILES, _MOST_BYTES = 3000, 5000, 200_000_000
_REST = 20
"""After looking through the folders, the next look waits this many times as long as it took."""


class _TooLarge(Exception):
    pass


class _Texts:
    def __init__(self, root: str) -> None:
        self.root = root
        self.files: dict[str, tuple[Stamp, str]] | None = None
        self._version, self._rests_until = -1, 0.0

    def refresh(self, version: int) -> None:
        started = time.monotonic()
        if version == self._version or started < self._rests_until:
            return
        self._version, known = version, self.files or {}
        try:
            stamps = self._list()
        except _TooLarge:
            stamps = None
        self._rests_until = started + _REST * (time.monotonic() - started)
        self.files = None if stamps is None else {}
        for path, stamp in (stamps or {}).items():
            with suppress(SourceError):
                is_new = known.get(path, (None,))[0] != stamp
                entry = (stamp, read_file(path).source.text) if is_new else known[path]
                assert self.files is not None
                self.files[path] = entry

    def _list(self) -> dict[str, Stamp]:
        folders = 0

        def count(folder: str) -> Settings:
            nonlocal folders
            if (folders := folders + 1) > _MOST_FOLDERS:
                raise _TooLarge
            return Settings()  # A file that is excluded from checking may still be a caller.

        stamps = {path: stamp_of(path) for path in discover([self.root], count).files}
        size = sum(stamp.version[1] for stamp in stamps.values() if stamp.kind == "file")
        if len(stamps) > _MOST_FILES or size > _MOST_BYTES:
            raise _TooLarge
        return stamps


_kept: WeakKeyDictionary[Disk, dict[str, _Texts]] = WeakKeyDictionary()


def files_with(disk: Disk, root: str, groups: Sequence[Sequence[str]]) -> list[str] | None:
    """The files under `root` that hold a word of each group. None if there are too many to read."""
    texts = _kept.setdefault(disk, {}).setdefault(root, _Texts(root))
    texts.refresh(disk.version)
    if texts.files is None:
        return None
    current = {path: text for path, (_, text) in texts.files.items()}
    with disk.lock:
        current |= {path: open.text for path, open in disk.buffers.items() if is_inside(path, root)}
    for words in groups:
        current = {path: text for path, text in current.items() if any(w in text for w in words)}
    return sorted(current)
