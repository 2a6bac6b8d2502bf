"""Finds the user's Python environment from its folders, without starting it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torchleaf.project.disk import absolute, stamp_of, upwards

_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_VERSION = re.compile(r"(\d+)\.(\d+)")


class BadPython(Exception):
    """`--python`, or the `python` setting, names no environment. The text is for the user."""


class Environment(NamedTuple):
    interpreter: str | None
    """None when the environment's folder holds no Python."""
    site_packages: tuple[str, ...]


def find_environment(python: str | None = None, local: Iterable[str] = ()) -> Environment:
    """The environment that `python` names, or else the one in use.

    `local` are the project's own candidates, such as its `.venv` folder.
    """
    if python:
        return _named(python)
    for prefix in [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), *local]:
        if prefix and (environment := _of_folder(absolute(prefix))):
            return environment
    for name in ("python", "python3"):
        # A launcher, such as the one Windows has for its store, belongs to no environment.
        if (path := _on_path(name)) and (environment := _of_interpreter(path)).site_packages:
            return environment
    return _of_interpreter(sys.executable)


def read_text(path: str) -> str:
    """A small file of an environment. Empty if it cannot be read."""
    if stamp_of(path).kind != "file":
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def list_folder(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _named(python: str) -> Environment:
    path = absolute(os.path.expanduser(python))
    if os.path.isdir(path) and (environment := _of_folder(path)):
        return environment
    is_name = not os.path.dirname(python)
    if is_name and (found := _on_path(python)):
        return _of_interpreter(found)
    if os.path.isdir(path):
        raise BadPython(
            f"`{python}` is not a Python environment: it has no interpreter and no site-packages"
        )
    if not os.path.isfile(path):
        where = "is not on PATH, and is not a file or folder" if is_name else "does not exist"
        raise BadPython(f"the Python `{python}` {where}")
    if not os.access(path, os.X_OK):
        raise BadPython(f"`{python}` is not a Python interpreter: it is not executable")
    return _of_interpreter(path)


def _on_path(name: str) -> str | None:
    for folder in os.get_exec_path():
        for suffix in ("", ".exe", ".bat") if os.name == "nt" else ("",):
            path = absolute(os.path.join(folder, name + suffix))
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
    return None


def _of_folder(prefix: str) -> Environment | None:
    interpreter = _interpreter_in(prefix)
    sites = _site_packages(prefix, _version_of(interpreter))
    return Environment(interpreter, sites) if interpreter or sites else None


def _interpreter_in(prefix: str) -> str | None:
    paths = (os.path.join(prefix, *name.split("/")) for name in _INTERPRETERS)
    return next(filter(os.path.isfile, paths), None)


def _of_interpreter(path: str) -> Environment:
    path = _behind_shim(path) or path
    prefix = _prefix_of(path)
    # A virtual environment's interpreter is a link that must not be followed.
    if not _venv_settings(prefix):
        prefix = _prefix_of(os.path.realpath(path))
    return Environment(path, _site_packages(prefix, _version_of(path)))


def _behind_shim(path: str) -> str | None:
    """The interpreter that one of pyenv's shims would start here."""
    root, shims = os.path.split(os.path.dirname(path))
    if shims != "shims":
        return None
    files = [os.path.join(folder, ".python-version") for folder in upwards(absolute(os.curdir))]
    chosen = os.environ.get("PYENV_VERSION", "").replace(":", " ") or next(
        filter(None, map(read_text, [*files, os.path.join(root, "version")])), ""
    )
    installed = sorted(list_folder(os.path.join(root, "versions")), key=_numbers, reverse=True)
    for wanted in chosen.split():
        for version in installed:
            real = os.path.join(root, "versions", version, "bin", os.path.basename(path))
            if f"{version}.".startswith(f"{wanted}.") and os.path.isfile(real):
                return real
    return None


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _prefix_of(interpreter: str) -> str:
    return _above_bin(os.path.dirname(interpreter))


def _above_bin(folder: str) -> str:
    parent, name = os.path.split(folder)
    return parent if name in ("bin", "Scripts") else folder


def _version_of(interpreter: str | None) -> str | None:
    match = (
        _VERSION.search(os.path.basename(os.path.realpath(interpreter))) if interpreter else None
    )
    return match.group() if match else None


def _venv_settings(prefix: str) -> dict[str, str]:
    lines = read_text(os.path.join(prefix, "pyvenv.cfg")).splitlines()
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def _site_packages(prefix: str, version: str | None) -> tuple[str, ...]:
    settings = _venv_settings(prefix)
    if match := _VERSION.match(settings.get("version") or settings.get("version_info", "")):
        version = match.group()
    version = version or _newest_version(prefix)
    sites = list(_sites_under(prefix, version))
    if not settings and sites:
        sites[:0] = _user_sites(version or "")
    elif settings.get("include-system-site-packages", "").lower() == "true":
        sites += _user_sites(version or "")
        if home := settings.get("base-prefix") or settings.get("home"):
            sites += _sites_under(_above_bin(home), version)
    return tuple(dict.fromkeys(map(os.path.realpath, sites)))


def _newest_version(prefix: str) -> str | None:
    names = list_folder(os.path.join(prefix, "lib"))
    matches = (re.fullmatch(r"(?:python|pypy)(\d+\.\d+)t?", name) for name in names)
    return max((match[1] for match in matches if match), key=_numbers, default=None)


def _sites_under(prefix: str, version: str | None) -> Iterator[str]:
    places = ["Lib/site-packages"]
    if version:
        places += [
            # Debian keeps pip's packages apart from its own.
            f"local/lib/python{version}/dist-packages",
            f"lib/python{version}/site-packages",
            f"lib64/python{version}/site-packages",
            f"lib/python{version}t/site-packages",
            f"lib/pypy{version}/site-packages",
            "lib/python3/dist-packages",
        ]
    return filter(os.path.isdir, (os.path.join(prefix, *place.split("/")) for place in places))


def _user_sites(version: str) -> list[str]:
    """Where `pip install --user` puts packages, on Linux, macOS and Windows."""
    if os.environ.get("PYTHONNOUSERSITE"):
        return []
    base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    places = [
        os.path.join(base, "lib", f"python{version}"),
        os.path.expanduser(f"~/Library/Python/{version}/lib/python"),
    ]
    if roaming := os.environ.get("APPDATA"):
        places.append(os.path.join(roaming, "Python", "Python" + version.replace(".", "")))
    return list(filter(os.path.isdir, (os.path.join(place, "site-packages") for place in places)))
