"""Which files are checked though they are not open, and which of them are due. For the worker."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from torchleaf.lsp.entries import Entries, Entry
from torchleaf.project.workspace import Workspace

# Neighbours import the same files, so syntax trees are kept for a few. Many would slow down the
# collector, which nothing can interrupt.
_FILES_PER_SHELVING = 20


class ClosedFiles:
    def __init__(self, entries: Entries, workspace: Workspace) -> None:
        self.paths: dict[str, str] = {}
        """The canonical path of each file that is covered, open or not, by key."""
        self.keys: dict[str, str] = {}
        """The inverse."""
        self.due: dict[str, None] = {}
        self._entries = entries
        self._workspace = workspace
        self._unshelved: set[str] = set()

    def cover(self, paths: Mapping[str, str], resume: bool = False) -> None:
        """Replaces `paths`. `resume` also takes up the files that `stop` left out."""
        before, self.paths = self.paths, dict(paths)
        self.keys = {path: key for key, path in paths.items()}
        self._drop([key for key in before if key not in paths])
        known = self._entries.closed if resume else before
        self.outdate(key for key in paths if key not in known or before[key] != paths[key])

    def outdate(self, keys: Iterable[str]) -> None:
        opened = {entry.key for entry in self._entries.open.values()}
        for key in keys:
            if key in self.paths and key not in opened:
                self.due[key] = None
                if entry := self._entries.closed.get(key):
                    entry.is_stale = True

    def put_off(self, key: str) -> None:
        """A file that takes longer than the user's pauses must not hold up the others."""
        self.due.pop(key, None)
        self.due[key] = None

    def stop(self) -> None:
        """Gives up the files that are due. What is shown of them is out of date, and goes."""
        self._drop(list(self.due))

    def take_in(self, entry: Entry) -> None:
        """For a document that was closed."""
        if entry.key in self.paths and not self._entries.open_at({entry.key}):
            self._entries.closed[entry.key] = entry.successor(entry.snapshot)
            self.due[entry.key] = None

    def hand_over(self, key: str) -> Entry | None:
        """For a file that is opened."""
        self.due.pop(key, None)
        self._unshelved.discard(key)
        return self._entries.closed.pop(key, None)

    def finish(self, key: str) -> None:
        self.due.pop(key, None)
        self._unshelved.add(key)
        if len(self._unshelved) >= _FILES_PER_SHELVING or not self.due:
            self._workspace.shelve(self._unshelved)
            self._unshelved = set()

    def _drop(self, keys: list[str]) -> None:
        dropped = [entry for key in keys if (entry := self.hand_over(key))]
        self._entries.mark(key for entry in dropped for key in (entry.key, *entry.touches))
        if dropped:
            self._workspace.forget(entry.key for entry in dropped)
