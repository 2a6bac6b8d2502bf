"""The front of this package: files, environments and types, for a run or a server."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from torchleaf.project.disk import (
    FOLDER,
    Disk,
    Stamp,
    View,
    canonical,
    real_path,
    stamp_of,
    upwards,
)
from torchleaf.project.environments.choice import (
    LOCAL_MARKS,
    BadPython,
    Environment,
    find_environment,
)
from torchleaf.project.environments.packages import Packages
from torchleaf.project.imports import Layout, layout_of
from torchleaf.project.inference.answers import Answers, Asker
from torchleaf.project.present import Present
from torchleaf.project.resolver import ProjectResolver
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Source

# Half-typed imports leave look-ups behind, so a server sweeps them now and then.
_ANALYSES_PER_SWEEP = 200

_Choice = tuple[str | None, tuple[str, ...]]
"""What decides on an environment: the `python` asked for, and the project's own candidates."""


class _Record(NamedTuple):
    """What is kept of a path's last analysis. It holds no text, so a long run stays small."""

    key: str
    """Its real path."""
    path: str
    looked_at: set[str]
    is_shelved: bool = False


class Workspace:
    """Safe to call from several threads. A resolver belongs to the thread that analyses.

    `python` overrides each file's own setting; a wrong one raises BadPython.
    Without `on_answer`, a resolver waits for jedi. With it, a slow answer is None for now, and
    `on_answer` is later called, on another thread, with the paths to analyse again.
    `on_failure` hears, in a line for the user, that jedi's process gave no answer.
    Every analysis, and `poll`, calls `interrupt` now and then, which may raise to abandon it.
    Paths that are handed back are spelled as in the sources that were analysed.
    """

    def __init__(
        self,
        python: str | None = None,
        *,
        on_answer: Callable[[set[str]], None] | None = None,
        on_failure: Callable[[str], None] = lambda _: None,
        interrupt: Callable[[], None] = lambda: None,
    ) -> None:
        self._python = python
        self._interrupt = interrupt
        self._is_server = on_answer is not None
        self._disk = Disk()
        self._lock = self._disk.lock
        self._answers = Answers(self._disk, on_answer, on_failure)
        self._buffer_keys: dict[str, str] = {}
        """Where each buffer's path led when it was set."""
        self._analyses: dict[str, _Record] = {}
        self._analysis_count = 0
        self._shelved: dict[str, Stamp] = {}
        """The paths that shelved analyses looked at, as they were then."""
        self._layouts: dict[str, Layout] = {}
        self._environments: dict[_Choice, Environment] = {}
        self._packages: dict[tuple[str, ...], Packages] = {}
        if python:
            self._environments[python, ()] = find_environment(python)

    def source(self, path: str) -> Source:
        """The file as imports see it, so that it is parsed once. Raises SourceError.

        Its `path` is absolute if an import read it first.
        """
        return self._disk.source(canonical(path), path)

    def parseable(self, source: Source) -> Source:
        """An equal source whose syntax tree imports share, if there is one, or else a copy."""
        with suppress(SourceError):
            shared = self.source(source.path)
            if (shared.path, shared.text) == (source.path, source.text):
                return shared
        return source.edited(())

    def resolver(self, source: Source, python: str | None = None) -> ProjectResolver:
        """For one analysis of `source`, whose setting is `python`. Raises BadPython."""
        # As Python does for a script, a link imports what lies beside its target.
        key = real_path(source.path)
        own = dict.fromkeys([key, canonical(source.path)], source)
        asker = Asker(key, source.path, View(self._disk, own))
        with self._lock:
            # Trying out a fix analyses a text that is not the buffer's. That leaves no record.
            if self._disk.buffers.get(key, source).text == source.text:
                self._analyses[key] = _Record(key, source.path, asker.view.looked_at)
                self._answers.carry_over(asker)
            layout = layout_of(asker.view, os.path.dirname(key))
            packages = self._packages_for(asker.view, layout, python)
            self._analysis_count += 1
            if self._is_server and self._analysis_count % _ANALYSES_PER_SWEEP == 0:
                self._sweep()
            return ProjectResolver(asker, layout, packages, self._answers, self._interrupt)

    def present(self, path: str, python: str | None = None) -> Present:
        """For telling whether a canonical path's stored result still holds. Raises BadPython."""
        view, folder = View(self._disk), os.path.dirname(self._disk.real_path(path))
        with self._lock:
            if self._is_server or folder not in self._layouts:
                self._layouts[folder] = layout_of(view, folder)
            packages = self._packages_for(view, self._layouts[folder], python)
            return Present(self._disk, packages, path)

    def adopt(self, path: str, looked_at: Iterable[str]) -> None:
        """A stored result stands for the file's analysis, so a server watches what that read."""
        if self._is_server:
            view, key = View(self._disk), real_path(path)
            view.look_at(looked_at)
            with self._lock:
                self._analyses[key] = _Record(key, path, view.looked_at)

    def environment(self, path: str, python: str | None = None) -> Environment:
        """The environment of the file at `path`, whose setting is `python`. Raises BadPython."""
        view = View(self._disk)
        with self._lock:
            layout = layout_of(view, os.path.dirname(real_path(path)))
            return self._environment(view, layout, python)

    def set_buffer(self, source: Source) -> set[str]:
        """Lets an editor's text take the place of its file. Gives the paths to analyse again."""
        key = real_path(source.path)
        with self._lock:
            has_moved = self._buffer_keys.get(source.path, key) != key
            paths = self.close_buffer(source.path) if has_moved else set()
            self._buffer_keys[source.path] = key
            is_same = self._is_seen_as(key, source.text)
            self._disk.set_buffer(key, source)
            if is_same:
                return paths
            self._answers.withdraw(key)
            return paths | self._invalidate(key)

    def close_buffer(self, path: str) -> set[str]:
        """Goes back to the file, and forgets its analysis. Gives the paths to analyse again."""
        with self._lock:
            key = self._buffer_keys.pop(path, None) or real_path(path)
            buffer = self._disk.buffers.get(key)
            self._disk.set_buffer(key, None)
            self._shelved.pop(key, None)
            self.forget([key])
            return set() if buffer and self._is_seen_as(key, buffer.text) else self._invalidate(key)

    def forget(self, keys: Iterable[str]) -> None:
        """Drops the analyses of these real paths, and all that only they needed."""
        with self._lock:
            for key in keys:
                self._analyses.pop(key, None)
                self._answers.withdraw(key, for_good=True)
            self._sweep()

    def shelve(self, keys: set[str]) -> None:
        """Lets go of the syntax trees that only the analyses of these real paths need.

        A change to one of those files is still noticed.
        """
        with self._lock:
            records = [r for r in self._analyses.values() if r.key in keys and not r.is_shelved]
            if records:
                self._analyses.update({r.key: r._replace(is_shelved=True) for r in records})
                self._sweep()

    def changed(self, path: str) -> set[str]:
        """Notes a file or folder written, made or deleted. Gives the paths to analyse again."""
        paths: set[str] = set()
        with self._lock:
            for key in {canonical(path), real_path(path)}:
                self._disk.changed(key)
                self._shelved.pop(key, None)
                if key not in self._disk.buffers:
                    paths |= self._invalidate(key)
                    if own := self._analyses.get(key):
                        self._answers.withdraw(key)
                        paths.add(own.path)
        return paths

    def poll(self) -> set[str]:
        """Looks for changes that nobody reported, to installed packages too.

        Gives the paths to analyse again.
        """
        stale = self.stale({*self._disk.stamps(), *self._shelved.copy().items()})
        with self._lock:
            paths = {found for path in stale for found in self.changed(path)}
            if self._environments_changed():
                self._environments.clear()
                self._packages.clear()
                self._answers.clear()
                return {record.path for record in self._analyses.values()}
            return paths

    def stale(self, stamps: Iterable[tuple[str, Stamp]]) -> set[str]:
        """The paths that are no longer as stamped."""
        paths = set()
        for path, stamp in stamps:
            self._interrupt()
            if stamp != stamp_of(path):
                paths.add(path)
        return paths

    @property
    def awaits_types(self) -> bool:
        """Whether jedi has questions left that it has not tried yet."""
        return self._answers.is_busy

    def dependents(self, path: str) -> set[str]:
        """The other analysed paths whose last analysis read, or looked for, a file or folder."""
        with self._lock:
            return {record.path for record in self._dependents(canonical(path))}

    def close(self) -> None:
        """Ends jedi's process. Later questions about types get None."""
        self._answers.close()

    def _is_seen_as(self, key: str, text: str) -> bool:
        """Whether importers have read this very text, so that nothing changes for them."""
        if buffer := self._disk.buffers.get(key):
            return buffer.text == text
        with suppress(SourceError):
            stamp = self._shelved.get(key) or self._disk.stamp(key)
            if key.endswith(".py") and stamp == stamp_of(key):
                return self._disk.source(key).text == text
        return False

    def _dependents(self, key: str) -> list[_Record]:
        # A folder that was missing comes with the first file in it.
        paths = {key, *(folder for folder in upwards(key) if stamp_of(folder) == FOLDER)}
        is_file = key in self._disk.buffers or key.endswith((".py", ".ipynb"))
        below = None if is_file else os.path.join(key, "")
        return [
            record
            for record in self._analyses.values()
            if record.key != key
            and (
                not paths.isdisjoint(record.looked_at)
                or (below and any(path.startswith(below) for path in record.looked_at.copy()))
            )
        ]

    def _invalidate(self, key: str) -> set[str]:
        dependents = self._dependents(key)
        for record in dependents:
            self._answers.forget(record.key)
        return {record.path for record in dependents}

    def _sweep(self) -> None:
        active: set[str] = set()
        shelved: set[str] = set()
        for record in self._analyses.values():
            (shelved if record.is_shelved else active).update(record.looked_at, [record.key])
        known = self._shelved
        self._shelved = {p: known[p] if p in known else self._disk.stamp(p) for p in shelved}
        self._disk.keep_only(active)
        buffers = self._disk.buffers
        # A copy has no syntax tree.
        buffers.update({key: buffers[key].edited(()) for key in buffers.keys() - active})

    def _packages_for(self, view: View, layout: Layout, python: str | None) -> Packages:
        sites = self._environment(view, layout, python).site_packages
        if not layout.homes:
            # A package in site-packages imports its neighbours.
            sites = tuple(dict.fromkeys([layout.base, *sites]))
        if sites not in self._packages:
            self._packages[sites] = Packages(sites)
        return self._packages[sites]

    def _environment(self, view: View, layout: Layout, python: str | None) -> Environment:
        python = self._python or python
        local = (os.path.join(home, name) for home in layout.homes for name in LOCAL_MARKS)
        choice = (python, () if python else tuple(filter(view.exists, local)))
        if choice not in self._environments:
            self._environments[choice] = find_environment(*choice)
        return self._environments[choice]

    def _environments_changed(self) -> bool:
        try:
            moved = any(find_environment(*c) != was for c, was in self._environments.items())
        except BadPython:
            return True
        return moved or any(packages.is_stale() for packages in self._packages.values())
