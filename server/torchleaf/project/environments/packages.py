"""What is installed in an environment, read from its files as text."""

from __future__ import annotations

import ast
import os
import re
from collections import deque
from collections.abc import Iterator
from functools import cached_property

from torchleaf.project.disk import Disk, View, real_path
from torchleaf.project.environments.reading import list_folder, read_text
from torchleaf.project.imports import Location, SearchPath
from torchleaf.project.inputs import digest

_SETUPTOOLS_MAP = r"(?m)^MAPPING\b[^=\n]*=\s*(\{.*\})\s*$"
_EDITABLES_MAP = r"(?m)\.map_module(\(.*\))\s*$"
_IMPORTS_TORCH = r"(?:import|from) torch\b"
# How much of a package is searched for an import of torch.
_SEARCHED_FILES = 40
_SEARCHED_FOLDERS = 40


class Packages:
    def __init__(self, site_packages: tuple[str, ...]) -> None:
        self._sites = site_packages
        self._times = self._modified()
        self._view = View(Disk())
        self._found: dict[str, Location | None] = {}
        self._uses_torch: dict[str, bool] = {}

    def is_stale(self) -> bool:
        """Whether something was installed or removed since this was made."""
        return self._times != self._modified()

    @cached_property
    def path(self) -> SearchPath:
        """The environment's `sys.path` without the standard library, and its editable installs."""
        folders = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        named: dict[str, str] = {}
        for site, names in self._listings.items():
            folders.append(site)
            for name in names:
                if name.endswith(".pth"):
                    folders += _pth_folders(site, name)
                elif name.endswith(".py") and name.startswith(("__editable__", "_editable_impl_")):
                    named = _editable_modules(os.path.join(site, name)) | named
        return SearchPath(tuple(dict.fromkeys(map(real_path, folders))), named)

    @cached_property
    def fingerprint(self) -> str:
        """The name of a package's record holds its version, so this changes with an upgrade."""
        names = [name for site in self._listings.values() for name in site if name != "__pycache__"]
        return digest(repr([self.path, names]))

    def find(self, name: str) -> Location | None:
        if name not in self._found:
            self._found[name] = self.path.find(self._view, name)
        return self._found[name]

    def may_use_torch(self, name: str) -> bool:
        """A cheap test, which spares most packages the cost of reading them with jedi."""
        if name not in self._uses_torch:
            location = self.find(name)
            self._uses_torch[name] = location is not None and self._mentions_torch(name, location)
        return self._uses_torch[name]

    def _mentions_torch(self, name: str, location: Location) -> bool:
        metadata = self._metadata(name)
        if "torch" in name or "torch" in metadata.lower():
            return True
        # Research code seldom declares what it needs.
        for count, file in enumerate(_files_of(location)):
            if count == _SEARCHED_FILES:
                return not metadata
            if re.search(_IMPORTS_TORCH, read_text(file)):
                return True
        return False

    def _metadata(self, module: str) -> str:
        records = [
            (name.partition("-")[0].lower().replace(".", "_"), os.path.join(site, name))
            for site, names in self._listings.items()
            for name in names
            if name.endswith((".dist-info", ".egg-info"))
        ]
        folders = [folder for name, folder in records if name == module.lower()]
        folders = folders or [folder for _, folder in records if module in _top_level(folder)]
        return "".join(
            read_text(os.path.join(folder, file))
            for folder in folders
            for file in ("METADATA", "PKG-INFO", "requires.txt")
        )

    @cached_property
    def _listings(self) -> dict[str, list[str]]:
        return {site: list_folder(site) for site in self._sites}

    def _modified(self) -> list[int | None]:
        times: list[int | None] = []
        for site in self._sites:
            try:
                times.append(os.stat(site).st_mtime_ns)
            except OSError:
                times.append(None)
        return times


def _top_level(record: str) -> list[str]:
    return read_text(os.path.join(record, "top_level.txt")).split()


def _files_of(location: Location) -> Iterator[str]:
    """A package's sources, the shallowest first."""
    if location.file and not location.folders:
        yield location.file
    folders = deque(location.folders)
    for _ in range(_SEARCHED_FOLDERS):
        if not folders:
            return
        folder = folders.popleft()
        for name in list_folder(folder):
            if name.endswith((".py", ".pyi")):
                yield os.path.join(folder, name)
            elif name.isidentifier() and name != "__pycache__":
                folders.append(os.path.join(folder, name))


def _pth_folders(site: str, name: str) -> Iterator[str]:
    for line in read_text(os.path.join(site, name)).splitlines():
        # Python would run the lines that start with `import`.
        if line.strip() and not line.startswith(("#", "import ", "import\t")):
            folder = os.path.join(site, line.rstrip())
            if os.path.isdir(folder):
                yield folder


def _editable_modules(finder: str) -> dict[str, str]:
    """The map in the import hook that setuptools, hatch or pdm writes for an editable install."""
    text = read_text(finder)
    try:
        pairs = [ast.literal_eval(call) for call in re.findall(_EDITABLES_MAP, text)]
        for mapping in re.findall(_SETUPTOOLS_MAP, text):
            pairs += ast.literal_eval(mapping).items()
        stems = {name: re.sub(r"([/\\]__init__)?\.py$", "", path) for name, path in pairs}
    except (SyntaxError, ValueError, TypeError, AttributeError):
        return {}
    return {name: real_path(stem) for name, stem in stems.items()}
