"""The settings in force for each file: the project's, with the editor's on top."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from torchleaf.project.environments.choice import BadPython, find_environment
from torchleaf.project.settings import FILE_NAMES, Fault, Settings, SettingsLoader
from torchleaf.rules.base.catalogue import all_rules

EDITOR = "editor settings"


class Preferences:
    """A faulty entry is left out, and those beside it count.

    `complain` hears of each fault once, and `on_change` when one comes or goes.
    """

    def __init__(self, complain: Callable[[str], None], on_change: Callable[[Fault], None]) -> None:
        self.faults: dict[Fault, None] = {}
        """All that have been met, and still last."""
        self._complain = complain
        self._on_change = on_change
        self._python_faults = cache(_python_faults)
        self.override({}, os.sep)

    def override(
        self, overrides: Mapping[str, object], root: str, more: Iterable[tuple[str, str]] = ()
    ) -> None:
        """`more` has each other setting of the editor that is wrong, and what is wrong with it."""
        self._loader = SettingsLoader(all_rules(), overrides, EDITOR, root, lenient=True)
        self._overrides = overrides
        self._more = [Fault(text, word=key) for key, text in more]

    def for_folder(self, folder: str) -> Settings:
        for fault in self.faults_at(folder):
            if fault not in self.faults:
                self.faults[fault] = None
                self._complain(self.describe(fault, folder))
                self._on_change(fault)
        settings = self._loader.for_folder(folder)
        return settings._replace(python=None) if self._python_faults(settings.python) else settings

    def describe(self, fault: Fault, folder: str) -> str:
        """The cause comes first, since editors cut a message short. Then where to correct it."""
        cause = fault.text.removeprefix(f"{fault.path or EDITOR}: ")
        cause += "" if cause.endswith("?") else "."
        path = fault.path
        if fault.word == "python" and "python" not in self._overrides:
            home = self._loader.for_folder(folder).folder or folder
            paths = (os.path.join(home, name) for name in FILE_NAMES)
            path = path or next(filter(os.path.isfile, paths), None)
        if path:
            return f"{cause} Correct the file `{path}`."
        holders = (key for key, value in self._overrides.items() if repr(fault.word) in repr(value))
        return f"{cause} Correct the setting `torchleaf.{next(holders, fault.word)}`."

    def python_problem(self, folder: str) -> str | None:
        faults = self._python_faults(self._loader.for_folder(folder).python)
        return self.describe(faults[0], folder) if faults else None

    def faults_at(self, folder: str) -> list[Fault]:
        settings = self._loader.for_folder(folder)
        return [*settings.faults, *self._more, *self._python_faults(settings.python)]

    def reload(self, folders: Iterable[str]) -> dict[str, Settings]:
        """Reads the files again, and gives the settings of these folders."""
        self._loader.clear()
        self._python_faults.cache_clear()
        # Above every project, the editor's settings are all there is.
        folders = {*folders, os.sep, *(os.path.dirname(f.path) for f in self.faults if f.path)}
        lasting = {fault for folder in folders for fault in self.faults_at(folder)}
        for fault in self.faults.keys() - lasting:
            del self.faults[fault]
            self._on_change(fault)
        return {folder: self.for_folder(folder) for folder in folders}


def _python_faults(python: str | None) -> list[Fault]:
    try:
        if python:
            find_environment(python)
    except BadPython as error:
        return [Fault(str(error), word="python")]
    return []
