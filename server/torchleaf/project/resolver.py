"""Answers one analysis's questions about other files and installed packages."""

from __future__ import annotations

import ast
import copy
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf

from torchleaf.analysis.resolver import ProjectModule, Typed, Unanswered
from torchleaf.project.disk import View, canonical, is_inside, real_path, upwards
from torchleaf.project.environments.packages import Packages
from torchleaf.project.imports import (
    STANDARD_LIBRARY,
    Layout,
    Location,
    SearchPath,
    find_in,
    is_site_packages,
    layout_of,
    package_at,
)
from torchleaf.project.inference import known
from torchleaf.project.inference.answers import Answers, Asker
from torchleaf.project.inference.questions import AboutExpression, AboutName, Question
from torchleaf.project.sys_path import WORKING, Change, absolute_imports, own_changes
from torchleaf.project.texts import files_with
from torchleaf.source.errors import SourceError
from torchleaf.source.index import imports_of
from torchleaf.source.limits import LARGE_FILE
from torchleaf.source.text import Source

_MOST_OTHERS = 150
"""Each is parsed, and a question that so many files answer was too wide."""


class Receipt:
    """What an analysis was told, and what it was not. It holds no syntax tree."""

    def __init__(self, asker: Asker, answers: Answers) -> None:
        self.inputs = asker.view.inputs
        self.unanswered: set[Unanswered] = set()
        # A question may wait long for jedi, and must not keep the analysis's syntax trees alive.
        self._asker = asker._replace(view=asker.view.without_texts())
        self._answers = answers
        self._pending: list[Question] = []

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending)

    def ask(self, question: Question) -> Typed | None:
        answer = self._answers.get(question, self._asker)
        if answer is None:
            self._pending.append(question)
        if answer is None or answer.has_failed:
            self.unanswered.add("pending" if answer is None else "timed out")
        else:
            self.inputs.add(answer.inputs)
        return answer and answer.typed

    def collect(self) -> None:
        """Takes the answers that have come since. Only a type would have changed the analysis."""
        questions, self._pending = self._pending, []
        self.unanswered.discard("pending")
        if any(list(map(self.ask, questions))):
            self.unanswered.add("pending")
            self._pending.clear()


class ProjectResolver:
    def __init__(
        self,
        asker: Asker,
        layout: Layout,
        packages: Packages,
        answers: Answers,
        interrupt: Callable[[], None],
    ) -> None:
        self.receipt = Receipt(asker, answers)
        self.unanswered, self._inputs = self.receipt.unanswered, self.receipt.inputs
        self._view: View = asker.view
        self._packages = packages
        self._interrupt = interrupt
        self._start(asker.key, layout)

    def _start(self, script: str, layout: Layout) -> None:
        self._script, self._layout = script, layout
        self._paths: dict[Source, str] = {}
        self._layouts = {os.path.dirname(script): layout}
        self._inherited: dict[str, list[Change]] = {}
        """The changes to `sys.path` that had been made when each module was imported."""
        self._made: dict[Source, list[Change]] = {}
        self._searches: dict[Source, tuple[SearchPath, tuple[str, ...]]] = {}
        self._imports: dict[tuple[Source, str, int], ProjectModule | None] = {}
        self._folders: dict[str, tuple[str, ...]] = {}

    def module(self, importer: Source, name: str, level: int) -> ProjectModule | None:
        key = (importer, name, level)
        if key not in self._imports:
            parts = name.split(".") if name else []
            changes = self._changes(importer, "" if level or not parts else parts[0])
            if level:
                location = self._package_above(importer, level)
            else:
                location = self._top_level(importer, parts.pop(0), changes) if parts else None
            for part in parts:
                location = location and find_in(self._view, location.folders, part)
            self._imports[key] = self._module_at(location, changes)
        return self._imports[key]

    def submodule(self, package: ProjectModule, name: str) -> ProjectModule | None:
        # The name may come from `getattr`, and must not lead out of the package.
        if not name.isidentifier() or name == "__init__":
            return None
        location = find_in(self._view, self._folders.get(package.key, ()), name)
        return self._module_at(location, self._inherited.get(package.key, []))

    def installed(self, dotted: str) -> Typed | None:
        top, _, rest = dotted.partition(".")
        if top in known.PACKAGES:
            return known.lookup(dotted)
        if not rest or top in STANDARD_LIBRARY or not self._may_use_torch(top):
            return None
        return self.receipt.ask(AboutName(self._packages, dotted))

    def type_of(self, source: Source, node: ast.expr) -> Typed | None:
        path = self._path_of(source)
        roots, guesses = self._search(source)
        installed = self._packages.path
        search = SearchPath(
            tuple(dict.fromkeys([*roots.folders, *installed.folders, *guesses])),
            {**installed.named, **roots.named},
        )
        span = source.span(node)
        base = self._layout_of(os.path.dirname(path)).base
        question = AboutExpression(path, source.text, span.start, span.end, base, search)
        return self.receipt.ask(question)

    def others(self, *groups: Iterable[str]) -> list[Source] | None:
        root = next(iter((*self._layout.homes, *self._layout.roots.named.values())), None)
        if root is None:
            return []
        words = [sorted(group) for group in groups]
        paths = files_with(self._view.disk, root, words)
        self._inputs.note("search", json.dumps([root, words]), repr(paths))
        if paths is None or len(paths) > _MOST_OTHERS:
            return None
        sources = list(filter(None, map(self._view.source, paths)))
        try:
            # One huge file must not fail the check of every file that has a word in common with it.
            for source in (one for one in sources if len(one.text) > LARGE_FILE):
                with suppress(SourceError):
                    source.parsed  # noqa: B018
        except MemoryError:
            self.unanswered.add("out of memory")
            return None
        return sources

    def for_file(self, source: Source, *edited: Source) -> ProjectResolver:
        other, script = copy.copy(self), real_path(source.path)
        other._view = self._view.showing(source, *edited)
        other._start(script, self._layout_of(os.path.dirname(script)))
        return other

    def interrupt(self) -> None:
        self._interrupt()

    def _location(self, package: str) -> Location | None:
        location = self._packages.find(package)
        self._inputs.note("location", package, repr(location))
        return location

    def _may_use_torch(self, package: str) -> bool:
        may_use = self._packages.may_use_torch(package)
        self._inputs.note("uses torch", package, repr(may_use))
        return may_use

    def _module_at(self, location: Location | None, changes: list[Change]) -> ProjectModule | None:
        if location is None:
            return None
        key = location.file or os.pathsep.join(location.folders)
        self._folders[key] = location.folders
        self._inherited.setdefault(key, changes)
        source = self._view.source(key) if location.file else None
        if source is not None:
            self._paths[source] = key
        return ProjectModule(key, source)

    def _package_above(self, importer: Source, level: int) -> Location | None:
        folders = list(upwards(self._path_of(importer)))
        if level >= len(folders) or is_site_packages(folders[level]):
            return None
        return package_at(self._view, folders[level])

    def _changes(self, importer: Source, name: str) -> list[Change]:
        """The changes to `sys.path` that come before the importer's first import of a name."""
        path = self._path_of(importer)
        changes = [] if path == self._script else list(self._inherited.get(path, ()))
        if not name or name == "torch" or name in STANDARD_LIBRARY:
            return changes
        imports = absolute_imports(importer)
        line = next((line for line, module, _ in imports if module.partition(".")[0] == name), inf)
        made = list(self._own_changes(importer))
        # As in `import _init_paths`, which is there only to make them.
        for before, module, is_at_top in imports:
            helper = self.module(importer, module, 0) if is_at_top and before < line else None
            if helper and helper.source:
                own = self._own_changes(helper.source)
                made += [change._replace(line=before) for change in own if change.is_on_import]
        return changes + sorted((c for c in made if c.line <= line), key=lambda c: c.line)

    def _own_changes(self, source: Source) -> list[Change]:
        if source not in self._made:
            self._made[source] = own_changes(source, self._path_of(source))
        return self._made[source]

    def _top_level(self, importer: Source, name: str, changes: list[Change]) -> Location | None:
        """None for an installed module, and where it cannot be told which one is meant."""
        if name == "torch" or name in STANDARD_LIBRARY:
            return None
        usual = self._usual(importer, name)
        if not changes:
            return usual
        folder = os.path.dirname(self._script)
        for change in _in_order(changes):
            if not isinstance(change, Change):
                beside = usual and usual == find_in(self._view, [folder], name)
                if self._location(name) if change == "installed" else beside:
                    break
                continue
            if change.folder is None:
                return None
            starts = [folder, *self._layout.homes]
            written = [change.folder.replace(WORKING, start) for start in starts]
            self._view.look_at(above for path in written for above in upwards(path))  # For links.
            folders = set(map(real_path, written))
            found = {find_in(self._view, [one], name) for one in folders}
            modules = [place for place in found if place and (place.file or usual is None)]
            if modules:
                is_clear = len(modules) == 1 and not any(map(is_site_packages, folders))
                return modules[0] if is_clear else None
        return usual

    def _usual(self, importer: Source, name: str) -> Location | None:
        roots, guesses = self._search(importer)
        found = roots.find(self._view, name)
        if found and found.file:
            return found
        # A folder of logs called `wandb` does not hide the installed package.
        installed = self._location(name)
        if installed and installed.file:
            return None
        guessed = SearchPath((*roots.folders, *guesses), roots.named).find(self._view, name)
        return found if guessed and guessed.file == self._path_of(importer) else guessed

    def _search(self, importer: Source) -> tuple[SearchPath, tuple[str, ...]]:
        """Where the importer's absolute imports are: before, and after, installed packages."""
        if importer not in self._searches:
            folder = os.path.dirname(self._path_of(importer))
            # Every module of a program sees the folder of the script that started it.
            entry, own = self._layout, self._layout_of(folder)
            editable = self._editable((*entry.homes, *own.homes))
            folders = [*entry.roots.folders, *own.roots.folders, *editable.folders]
            named = {**editable.named, **own.roots.named, **entry.roots.named}
            guesses = [*entry.guesses, *own.guesses]
            # Scripts often lie beside a stray `__init__.py`. A relative import shows a real module.
            if own.homes and own.base != folder and not _imports_relatively(importer):
                guesses.insert(0, folder)
            roots = SearchPath(tuple(dict.fromkeys(folders)), named)
            self._searches[importer] = roots, tuple(dict.fromkeys(guesses))
        return self._searches[importer]

    def _editable(self, homes: tuple[str, ...]) -> SearchPath:
        """The part of the environment's path that points into the project."""

        def is_ours(path: str) -> bool:
            inside = any(is_inside(path, home) for home in homes)
            return inside and not any(map(is_site_packages, upwards(path)))

        folders, named = self._packages.path
        return SearchPath(
            tuple(filter(is_ours, folders)),
            {name: stem for name, stem in named.items() if is_ours(stem)},
        )

    def _layout_of(self, folder: str) -> Layout:
        if folder not in self._layouts:
            self._layouts[folder] = layout_of(self._view, folder)
        return self._layouts[folder]

    def _path_of(self, source: Source) -> str:
        if source not in self._paths:
            self._paths[source] = canonical(source.path)
        return self._paths[source]


def _in_order(changes: list[Change]) -> list[Change | str]:
    """As in `sys.path`, which starts with the script's folder and the installed packages."""
    order: list[Change | str] = ["script", "installed"]
    for change in changes:
        if change.position is None:
            order.append(change)
        else:
            order.insert(min(change.position, order.index("installed")), change)
    return order


def _imports_relatively(source: Source) -> bool:
    return any(getattr(node, "level", 0) for node in imports_of(source.parsed.tree))
