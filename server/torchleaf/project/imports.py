"""Finds the module that an import names, by looking at folders."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torchleaf.project.disk import View, is_inside, upwards

STANDARD_LIBRARY = sys.stdlib_module_names | {"__main__"}

_REPOSITORY_MARKS = (".git", ".hg")
_PROJECT_MARKS = ("pyproject.toml", "torchleaf.toml", "setup.py", "setup.cfg", *_REPOSITORY_MARKS)
# These also lie in docs/ and examples/, so they count only when nothing better is there.
_WEAK_MARKS = ("requirements.txt", "environment.yml", "pixi.toml", ".venv", "venv")


class Location(NamedTuple):
    """Where a module is."""

    file: str | None
    """None for a namespace package."""
    folders: tuple[str, ...]
    """Where its submodules are. Empty unless it is a package."""


class SearchPath(NamedTuple):
    """Where top-level modules are looked for."""

    folders: tuple[str, ...]
    named: Mapping[str, str]
    """Single modules that lie elsewhere: each name's folder, or its file without `.py`."""

    def find(self, view: View, name: str) -> Location | None:
        stems = [os.path.join(folder, name) for folder in self.folders]
        return _locate(view, [*stems, self.named[name]] if name in self.named else stems)


def is_site_packages(folder: str) -> bool:
    return os.path.basename(folder) in ("site-packages", "dist-packages")


def find_in(view: View, folders: Iterable[str], name: str) -> Location | None:
    return _locate(view, [os.path.join(folder, name) for folder in folders])


def package_at(view: View, folder: str) -> Location:
    init = os.path.join(folder, "__init__.py")
    return Location(init if view.is_file(init) else None, (folder,))


def _locate(view: View, stems: list[str]) -> Location | None:
    """As in Python, a folder without `__init__.py` counts only if no real module has its name."""
    portions: list[str] = []
    for stem in stems:
        if view.is_folder(stem):
            package = package_at(view, view.disk.real_path(stem))
            if package.file:
                return package
            portions += package.folders
        if view.is_file(stem + ".py"):
            return Location(stem + ".py", ())
    return Location(None, tuple(dict.fromkeys(portions))) if portions else None


class Layout(NamedTuple):
    """The project around one folder."""

    base: str
    """The folder itself, or the one above its top package."""
    roots: SearchPath
    """Searched before installed packages."""
    guesses: tuple[str, ...]
    """Folders that a script may have put on its path. Searched after installed packages."""
    homes: tuple[str, ...]
    """The project's root, then that of the repository around it. Empty in site-packages."""


def layout_of(view: View, folder: str) -> Layout:
    above = list(upwards(folder))
    for depth, site in enumerate(above):
        if is_site_packages(site):
            top = {os.path.basename(above[depth - 1]): above[depth - 1]} if depth else {}
            return Layout(site, SearchPath((), top), (), ())

    packages = 0
    while packages < len(above) - 1 and package_at(view, above[packages]).file:
        packages += 1
    base = above[packages]
    project = _marked(view, above, _PROJECT_MARKS) or _marked(view, above, _WEAK_MARKS)
    if project is None:
        # `python -m` puts the working folder on the path.
        working = view.disk.real_path(os.curdir)
        project = working if working in above[:-1] else base
    repository = _marked(view, above[above.index(project) :], _REPOSITORY_MARKS) or project

    roots = [base, project, os.path.join(project, "src")]
    named = {}
    if not is_inside(base, repository):
        # The repository is itself a package, and what lies beside it is someone else's.
        named[os.path.basename(above[packages - 1])] = above[packages - 1]
        del roots[0]
    between = [
        parent
        for parent in above[packages:]
        if is_inside(parent, repository) and parent not in roots
    ]
    return Layout(
        base,
        SearchPath(tuple(dict.fromkeys(roots)), named),
        tuple(between),
        tuple(dict.fromkeys([project, repository])),
    )


def _marked(view: View, folders: list[str], marks: tuple[str, ...]) -> str | None:
    for folder in folders:
        if any(view.exists(os.path.join(folder, mark)) for mark in marks):
            return folder
    return None
