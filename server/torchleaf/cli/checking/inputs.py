"""Which files a run checks."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.cli.errors import Trouble, trouble_of
from torchleaf.project.discovery import Discovered, discover, is_excluded
from torchleaf.project.settings import Settings, SettingsError, SettingsLoader


def find_files(paths: list[str], loader: SettingsLoader, troubles: list[Trouble]) -> Discovered:
    found = discover(paths, _tolerant(loader, troubles))
    troubles += [Trouble(*problem) for problem in found.problems]
    return found


def not_excluded(paths: list[str], loader: SettingsLoader, troubles: list[Trouble]) -> list[str]:
    return [path for path in paths if not is_excluded(path, _tolerant(loader, troubles))]


def _tolerant(loader: SettingsLoader, troubles: list[Trouble]) -> Callable[[str], Settings]:
    def settings_for(folder: str) -> Settings:
        try:
            return loader.for_folder(folder)
        except SettingsError as error:  # It stops only the files that it applies to.
            troubles.append(trouble_of(error))
            return Settings()

    return settings_for
