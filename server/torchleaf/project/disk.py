"""What the disk and the editor's buffers hold, and which of it each analysis looked at."""

from __future__ import annotations

import os
import stat
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from torchleaf.project.files import read_file
from torchleaf.project.inputs import Inputs, digest
from torchleaf.source.errors import SourceError
from torchleaf.source.limits import MAX_NOTEBOOK_BYTES
from torchleaf.source.text import Source


class Stamp(NamedTuple):
    """Differs when a file was written, or a link pointed elsewhere, but not as a folder fills."""

    kind: Literal["missing", "folder", "file"]
    version: tuple[int, ...] = ()
    target: str | None = None
    """Where it leads, if it is a link."""


MISSING, FOLDER = Stamp("missing"), Stamp("folder")

# A syntax tree takes about thirty times the memory of its text.
_KEPT_CHARACTERS = 6_000_000
_IGNORES_CASE = sys.platform in ("win32", "darwin")


def stamp_of(path: str) -> Stamp:
    try:
        status, target = os.lstat(path), None
        if stat.S_ISLNK(status.st_mode):
            status, target = os.stat(path), real_path(path)
        # Python's imports mind the case even where the file system does not.
        if _IGNORES_CASE:
            folder, name = os.path.split(path)
            if name and name not in os.listdir(folder):
                return MISSING
    except (OSError, ValueError):
        return MISSING
    if stat.S_ISDIR(status.st_mode):
        return Stamp("folder", target=target)
    # Reading a pipe or a device might never end.
    if not stat.S_ISREG(status.st_mode):
        return MISSING
    return Stamp("file", (status.st_mtime_ns, status.st_size, status.st_ino), target)


def absolute(path: str) -> str:
    """A server may outlive its working folder. A relative path then starts at the root."""
    try:
        return os.path.abspath(path)
    except OSError:
        return os.path.normpath(os.path.join(os.sep, path))


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return absolute(path)


def canonical(path: str) -> str:
    """One spelling for each file. A link to a file keeps its name, as it does in an import."""
    folder, name = os.path.split(path)
    return os.path.join(real_path(folder), name)


def upwards(path: str) -> Iterator[str]:
    """The path, then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


class Disk:
    """Looks at each path once, until told that it changed. All paths are canonical."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.buffers: dict[str, Source] = {}
        """By real path, so that every link to a file shows its unsaved text."""
        self.version = 0
        """Counts the changes seen."""
        self._stamps: dict[str, Stamp] = {}
        self._real_paths: dict[str, str] = {}
        self._sources: OrderedDict[str, Source] = OrderedDict()
        self._errors: dict[str, SourceError] = {}
        self._digests: dict[str, str] = {}
        self._characters = 0

    def stamp(self, path: str) -> Stamp:
        stamp = self._stamps.get(path)
        if stamp is None:
            with self.lock:
                stamp = self._stamps[path] = stamp_of(path)
        return stamp

    def state(self, path: str) -> str:
        """What an import sees of a path before it reads it."""
        kind, _, target = self.stamp(path)
        return f"{'file' if path in self.buffers else kind} {target}"

    def size_and_time(self, path: str) -> str:
        return str(self.stamp(path).version[:2])

    def digest(self, path: str) -> str:
        """Of the text that `source` gave, or would give. A file need not be decoded for it."""
        with self.lock:
            if buffer := self.buffer(path):
                return digest(buffer.text)
            if path not in self._digests:
                self._digests[path] = ""
                kind, version, _ = self.stamp(path)
                if kind == "file" and version[1] <= MAX_NOTEBOOK_BYTES:
                    with suppress(OSError), open(path, "rb") as file:
                        self._digests[path] = digest(file.read())
            return self._digests[path]

    def real_path(self, path: str) -> str:
        real = self._real_paths.get(path)
        if real is None:
            real = self._real_paths[path] = real_path(path)
        return real

    def buffer(self, path: str) -> Source | None:
        return self.buffers.get(self.real_path(path)) if self.buffers else None

    def source(self, path: str, spelling: str | None = None) -> Source:
        """The buffer, or else the file. Raises SourceError."""
        with self.lock:
            if buffer := self.buffer(path):
                return buffer
            if path in self._errors:
                raise self._errors[path].with_traceback(None)
            if path in self._sources:
                self._sources.move_to_end(path)
                return self._sources[path]
            self.stamp(path)
            try:
                source, data, _ = read_file(spelling or path)
            except SourceError as error:
                # The cause may pass though the bytes stay, so this matches no later digest.
                self._errors[path], self._digests[path] = error, "unreadable"
                raise
            self._sources[path], self._digests[path] = source, digest(data)
            self._characters += len(source.text)
            while self._characters > _KEPT_CHARACTERS:
                self._drop_text(next(iter(self._sources)))
            return source

    def set_buffer(self, path: str, source: Source | None) -> None:
        with self.lock:
            self.version += 1
            self._drop(path)
            if source is None:
                self.buffers.pop(path, None)
            else:
                self.buffers[path] = source

    def changed(self, path: str) -> None:
        """Forgets a file or a whole folder, links to it, and folders that came or went with it."""
        with self.lock:
            self.version += 1
            self._real_paths.clear()
            below = os.path.join(path, "")
            within = [
                known
                for known, stamp in self._stamps.items()
                if known.startswith(below) or (stamp.target and is_inside(stamp.target, path))
            ]
            for known in [*upwards(path), *within]:
                self._drop(known)

    def stamps(self) -> list[tuple[str, Stamp]]:
        """Each path, as it was when looked at."""
        with self.lock:
            return list(self._stamps.items())

    def keep_only(self, paths: set[str]) -> None:
        with self.lock:
            self._real_paths.clear()
            for path in self._stamps.keys() - paths:
                self._drop(path)

    def _drop(self, path: str) -> None:
        self._stamps.pop(path, None)
        self._errors.pop(path, None)
        self._digests.pop(path, None)
        self._drop_text(path)

    def _drop_text(self, path: str) -> None:
        if source := self._sources.pop(path, None):
            self._characters -= len(source.text)


class View:
    """One analysis's look at the disk. It records every path that its result may depend on."""

    def __init__(self, disk: Disk, own: dict[str, Source] | None = None) -> None:
        self.disk = disk
        self.looked_at: set[str] = set()
        """Files, and paths where nothing was found."""
        self.inputs = Inputs()
        self._sources: dict[str, Source | None] = dict(own or {})

    def without_texts(self) -> View:
        """The same look, but it keeps no syntax tree alive."""
        view = View(self.disk)
        view.looked_at, view.inputs = self.looked_at, self.inputs
        return view

    def showing(self, *sources: Source) -> View:
        """The same look, but with these texts in the place of their files."""
        view = self.without_texts()
        view._sources = dict(self._sources)
        for source in sources:
            view._sources.update(
                dict.fromkeys([canonical(source.path), real_path(source.path)], source)
            )
        return view

    def stamp(self, path: str) -> Stamp:
        stamp, path = self.disk.stamp(path), sys.intern(path)
        self.inputs.note("path", path, sys.intern(self.disk.state(path)))
        # A folder that exists is left out: what happens inside it does not matter by itself.
        if stamp != FOLDER:
            self.looked_at.add(path)
        if stamp.target and stamp.kind == "file":
            self.look_at([stamp.target])
        return stamp

    def look_at(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.stamp(path)

    def is_file(self, path: str) -> bool:
        on_disk = self.stamp(path).kind == "file"
        return on_disk or path in self._sources or path in self.disk.buffers

    def is_folder(self, path: str) -> bool:
        return self.stamp(path).kind == "folder"

    def exists(self, path: str) -> bool:
        return self.stamp(path) != MISSING

    def source(self, path: str) -> Source | None:
        """The same object each time, whatever changes meanwhile. None if it cannot be read."""
        if path not in self._sources:
            self.stamp(path)
            try:
                self._sources[path] = self.disk.source(path)
            except SourceError:
                self._sources[path] = None
            self.inputs.note("text", path, self.disk.digest(path))
        return self._sources[path]
