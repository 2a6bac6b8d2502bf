"""Answers today the questions that an earlier analysis asked. `inputs.py` lists them."""

from __future__ import annotations

import json

from torchleaf.project.disk import Disk
from torchleaf.project.environments.packages import Packages
from torchleaf.project.texts import files_with


class Present:
    def __init__(self, disk: Disk, packages: Packages, path: str) -> None:
        self._disk, self._packages = disk, packages
        self.fingerprint = f"{disk.digest(path)} {disk.state(path)} {packages.fingerprint}"
        """Of the file and its environment."""

    def answer(self, kind: str, subject: str) -> str:
        if kind == "path":
            return self._disk.state(subject)
        if kind == "text":
            return self._disk.digest(subject)
        if kind == "version":
            return self._disk.size_and_time(subject)
        if kind == "search":
            root, groups = json.loads(subject)
            return repr(files_with(self._disk, root, groups))
        if kind == "location":
            return repr(self._packages.find(subject))
        return repr(self._packages.may_use_torch(subject))
