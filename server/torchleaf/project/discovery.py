"""Turns the paths that a user names into the files to check."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable
from typing import NamedTuple

from torchleaf.project.disk import absolute, real_path, upwards
from torchleaf.project.files import describe_os_error
from torchleaf.project.imports import is_site_packages
from torchleaf.project.patterns import Patterns
from torchleaf.project.settings import Settings

_SUFFIXES = (".py", ".ipynb")
_SKIPPED_NAMES = re.compile(
    r"\.(bzr|direnv|eggs|git|hg|ipynb_checkpoints|mypy_cache|nox|pixi|pytest_cache|ruff_cache|svn"
    r"|tox|venv|virtual_documents)|__pycache__|__pypackages__|node_modules|site-packages"
)
# What an environment or a cache holds, whatever it is called.
_MARKERS = frozenset(["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"])


class Problem(NamedTuple):
    path: str
    message: str


class Discovered(NamedTuple):
    files: list[str]
    problems: list[Problem]
    strays: frozenset[str]
    """The files that only a link in a folder leads to. Nobody asked for those to be written."""


def discover(
    paths: Iterable[str | os.PathLike[str]], settings_for: Callable[[str], Settings]
) -> Discovered:
    """`settings_for` gives a folder's settings; its SettingsError is not caught.

    Files come in the order of `paths`, and by name within a folder, spelt as they were reached.
    """
    walk = _Walk(settings_for)
    for path in paths:
        walk.add_root(os.fspath(path))
    strays = frozenset(path for real, path in walk.files.items() if real not in walk.wanted)
    return Discovered(list(walk.files.values()), list(dict.fromkeys(walk.problems)), strays)


def is_excluded(path: str, settings_for: Callable[[str], Settings]) -> bool:
    """Whether `exclude` matches a file or a folder above it, by its name or where it leads."""
    for name in dict.fromkeys([absolute(path), real_path(path)]):
        exclude = _exclude(settings_for(os.path.dirname(name)))
        if exclude and any(exclude.verdict(above, above != name) for above in upwards(name)):
            return True
    return False


def is_excluded_or_installed(path: str, settings_for: Callable[[str], Settings]) -> bool:
    """Whether a file that another imports is to get no finding and no fix."""
    return any(map(is_site_packages, upwards(path))) or is_excluded(path, settings_for)


def _exclude(settings: Settings) -> Patterns | None:
    if not settings.exclude or settings.folder is None:
        return None
    return Patterns(settings.folder, settings.exclude)


class _Walk:
    def __init__(self, settings_for: Callable[[str], Settings]) -> None:
        self.settings_for = settings_for
        self.files: dict[str, str] = {}
        """By real path, so that a file with two names is checked once."""
        self.wanted: set[str] = set()
        """The real paths of the files that were named, or that a walk met by their own name."""
        self.problems: list[Problem] = []

    def add_root(self, path: str) -> None:
        mode = self._mode(path)
        if mode is None:
            return
        if not stat.S_ISDIR(mode):
            self._add(path, os.path.realpath(path), named=True)
            return
        real = os.path.realpath(path)
        pending = self._children(path, real, self._ignores_above(real), named=True)
        while pending:
            path, real, ignores = pending.pop()
            if ignores is None:
                self._add(path, real, named=False)
            else:
                pending += self._children(path, real, ignores, named=False)

    def _add(self, path: str, real: str, named: bool) -> None:
        is_link = os.path.islink(path)
        if named or not is_link:
            self.wanted.add(real)
        # A link elsewhere must not change a file's name, settings or place in the order.
        if not is_link and real in self.files and os.path.islink(self.files[real]):
            del self.files[real]
        self.files.setdefault(real, path)

    def _mode(self, path: str) -> int | None:
        try:
            return os.stat(path).st_mode
        except OSError as error:
            self.problems.append(Problem(path, describe_os_error(error)))
            return None

    def _children(
        self, folder: str, real_folder: str, ignores: list[Patterns], named: bool
    ) -> list[tuple[str, str, list[Patterns] | None]]:
        """In reverse order: each path, its real path and, for a folder, the patterns over it."""
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError as error:
            self.problems.append(Problem(folder, describe_os_error(error)))
            return []
        if not named and not _MARKERS.isdisjoint(entries):
            return []
        if ".git" in entries:  # Another repository: the patterns outside it do not apply.
            ignores = self._read_patterns(real_folder, os.path.join(".git", "info", "exclude"))
        if ".gitignore" in entries:
            ignores = ignores + self._read_patterns(real_folder, ".gitignore")
        exclude, here = _exclude(self.settings_for(folder)), absolute(folder)
        if named:
            # What the user asks for by name is wanted, though a pattern above matches it.
            ignores = [above for above in ignores if not above.verdict(real_folder, True)]
        children: list[tuple[str, str, list[Patterns] | None]] = []
        for name, entry in sorted(entries.items()):
            is_folder = entry.is_dir(follow_symlinks=False)
            wanted = not _SKIPPED_NAMES.fullmatch(name) if is_folder else name.endswith(_SUFFIXES)
            real = os.path.join(real_folder, name)
            if not wanted or _ignored(ignores, real, is_folder):
                continue
            if exclude and exclude.verdict(os.path.join(here, name), is_folder):
                continue
            path = name if folder == os.curdir else entry.path
            if entry.is_symlink():
                mode = self._mode(path)
                if mode is None or stat.S_ISDIR(mode):
                    continue
                real = os.path.realpath(path)
            children.append((path, real, ignores if is_folder else None))
        return children[::-1]

    def _ignores_above(self, folder: str) -> list[Patterns]:
        """The patterns from the root of the folder's repository down to its parent."""
        parents = []
        while not os.path.exists(os.path.join(folder, ".git")):
            folder, name = os.path.split(folder)
            if not name:
                return []
            parents.append(folder)
        ignores = self._read_patterns(folder, os.path.join(".git", "info", "exclude"))
        for parent in reversed(parents):
            ignores += self._read_patterns(parent, ".gitignore")
        return ignores

    def _read_patterns(self, folder: str, name: str) -> list[Patterns]:
        path = os.path.join(folder, name)
        if not os.path.isfile(path):
            return []
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                lines = [line for line in file.read().split("\n") if line and line[0] != "#"]
        except OSError as error:
            self.problems.append(Problem(path, describe_os_error(error)))
            return []
        # Git passes over invalid patterns too.
        return [Patterns(folder, tuple(lines))] if lines else []


def _ignored(ignores: list[Patterns], path: str, is_folder: bool) -> bool:
    verdicts = (patterns.verdict(path, is_folder) for patterns in reversed(ignores))
    return next((verdict for verdict in verdicts if verdict is not None), False)
