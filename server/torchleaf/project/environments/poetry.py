"""Where Poetry keeps a project's environment, read from its settings without starting it."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from contextlib import suppress
from typing import Any

import platformdirs

from torchleaf.project.environments.reading import list_folder, read_text, version_numbers
from torchleaf.project.settings import parse_toml


def environments_of(project: str) -> list[str]:
    """One for each version of Python: the one chosen by `poetry env use`, then the newest."""
    folder = _environments_folder(project)
    # Poetry names it NAME-HASH-pyX.Y, where the hash is of the project's path.
    path = os.fsencode(os.path.normcase(os.path.realpath(project)))
    mark = base64.urlsafe_b64encode(hashlib.sha256(path).digest()).decode()[:8]
    matches = (re.fullmatch(rf"(.*-{mark})-py([\d.]+)", name) for name in list_folder(folder))
    chosen = _read(os.path.join(folder, "envs.toml"))

    def rank(match: re.Match[str]) -> tuple[bool, list[int]]:
        return _value(chosen, match[1], "minor") == match[2], version_numbers(match[2])

    ranked = sorted(filter(None, matches), key=rank, reverse=True)
    return [os.path.join(folder, match[0]) for match in ranked]


def _environments_folder(project: str) -> str:
    usual = platformdirs.user_config_dir("pypoetry", appauthor=False, roaming=True)
    users = os.path.join(os.environ.get("POETRY_CONFIG_DIR") or usual, "config.toml")
    tables = [_read(os.path.join(project, "poetry.toml")), _read(users)]

    def setting(variable: str, *keys: str) -> str | None:
        values = [os.environ.get(variable), *(_value(table, *keys) for table in tables)]
        return next(filter(None, values), None)

    cache = setting("POETRY_CACHE_DIR", "cache-dir")
    cache = cache or platformdirs.user_cache_dir("pypoetry", appauthor=False)
    folder = setting("POETRY_VIRTUALENVS_PATH", "virtualenvs", "path") or "{cache-dir}/virtualenvs"
    folder = os.path.expanduser(folder.replace("{cache-dir}", cache))
    return os.path.normpath(os.path.join(project, folder))


def _read(path: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):  # Poetry reports its own mistakes.
        return parse_toml(read_text(path))
    return {}


def _value(table: Any, *keys: str) -> str | None:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, str) else None
