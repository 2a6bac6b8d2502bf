"""Keeps each file's result between runs, for as long as nothing that it depends on changes.

What is known before an analysis makes the key: torchleaf itself, the file, its settings and its
environment. What the analysis went on to look at is stored with the result, and looked at again.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import torchleaf
from torchleaf.analysis.results import Finding, Offer, Related
from torchleaf.project.disk import real_path
from torchleaf.project.inputs import Inputs, digest
from torchleaf.project.resolver import Receipt
from torchleaf.project.settings import Settings
from torchleaf.project.store import Store
from torchleaf.project.workspace import Workspace
from torchleaf.source.errors import SourceError
from torchleaf.source.text import Edit, Source, Span

_LIBRARIES = ("jedi", "parso", "libcst")
_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (Finding, Related, Offer, Edit)}
"""Loading can make these, and JSON's own types. So it executes nothing."""


class Cache:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.store = Store()
        # Taken now, so that a server never files its results under code that it does not run.
        self.version = digest(repr([torchleaf.__version__, sys.version, *_own_files()]))


class Slot:
    """The place of one file's result.

    `path` is canonical, and `purpose` is whatever else shapes the result. `settings_at` tells how
    the caller treats another path, as far as the result depends on it.
    """

    def __init__(
        self,
        cache: Cache,
        path: str,
        settings: Settings,
        purpose: object,
        settings_at: Callable[[str], object],
    ) -> None:
        self._cache, self._workspace = cache, cache.workspace
        self._path, self._python = path, settings.python
        self._settings_at = settings_at
        # A project without a mark of its root starts at the working folder.
        self._context = _as_json([cache.version, real_path(os.curdir), path, settings, purpose])

    def load(self) -> Any:
        """None unless there is a result that still holds. Its sources are the workspace's."""
        present = self._workspace.present(self._path, self._python)
        stored = self._cache.store.get(digest(self._context + present.fingerprint))
        if stored is None:
            return None
        questions, answers, encoded = json.loads(stored)
        try:
            # This reads the files that findings lie in, so the answers will be about those texts.
            result = _decoded(encoded, self._workspace.source)
        except SourceError:
            return None
        now = [
            self._settings_answer(subject) if kind == "settings" else present.answer(kind, subject)
            for kind, subjects in questions.items()
            for subject in subjects
        ]
        if digest("\0".join(now)) != answers:
            return None
        self._workspace.adopt(self._path, questions.get("path", ()))
        return result

    def save(self, result: object, source: Source, receipt: Receipt, paths: Iterable[str]) -> None:
        """`source` was analysed, and the settings at `paths` were looked up meanwhile."""
        if receipt.unanswered or self._workspace.source(self._path).text != source.text:
            return
        inputs = Inputs(receipt.inputs)
        inputs["settings"] = {path: self._settings_answer(path) for path in paths}
        inputs["text"] = inputs.get("text", {}).copy()
        present = self._workspace.present(self._path, self._python)
        inputs.note("text", self._path, present.answer("text", self._path))
        questions = {kind: list(answers) for kind, answers in inputs.items()}
        answers = digest("\0".join(one for kind in inputs.values() for one in kind.values()))
        stored = json.dumps([questions, answers, _encoded(result)]).encode()
        self._cache.store.put(digest(self._context + present.fingerprint), stored)

    def _settings_answer(self, path: str) -> str:
        return _as_json(self._settings_at(path))


def _as_json(value: object) -> str:
    return json.dumps(value, default=sorted)


def _own_files() -> Iterator[tuple[str, int, int]]:
    """As with Python's own compiled files, a size and a time stand for the code."""
    folders = [torchleaf.__path__[0]]
    specs = filter(None, map(find_spec, _LIBRARIES))
    files = [(spec.origin, os.stat(spec.origin)) for spec in specs if spec.origin]
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_file() and entry.name.endswith((".py", ".json")):
                    files.append((entry.path, entry.stat()))
                elif entry.is_dir() and entry.name != "__pycache__":
                    folders.append(entry.path)
    return ((path, status.st_size, status.st_mtime_ns) for path, status in sorted(files))


def _encoded(value: object) -> object:
    """Every container is a list that starts with the name of its type."""
    if isinstance(value, Span):
        return ["Span", value.source.path, value.start, value.end]
    if isinstance(value, dict):
        return ["dict", *map(_encoded, value.items())]
    if type(value) in (list, tuple, *_RECORDS.values()):
        assert isinstance(value, list | tuple)
        return [type(value).__name__, *map(_encoded, value)]
    if isinstance(value, str | int | None):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _decoded(value: Any, source_at: Callable[[str], Source]) -> Any:
    if not isinstance(value, list):
        return value
    name, *parts = (_decoded(part, source_at) for part in value)
    if name == "Span":
        return Span(source_at(parts[0]), *parts[1:])
    if name in _RECORDS:
        return _RECORDS[name](*parts)
    return {"dict": dict, "list": list, "tuple": tuple}[name](parts)
