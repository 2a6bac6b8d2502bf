"""Finds the user's Python environment from its folders, without starting it."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from torchleaf.project.disk import absolute, upwards
from torchleaf.project.environments.reading import list_folder, read_text, version_numbers

LOCAL_MARKS = (
    ".venv",
    "venv",
    os.path.join(".pixi", "envs", "default"),
    ".conda",
    "env",
    "poetry.lock",
)
"""What may lead to an environment from a project's root, the likeliest first."""
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_VERSION = re.compile(r"(\d+)\.(\d+)")


class BadPython(Exception):
    """`--python`, or the `python` setting, names no environment. The text is for the user."""


class Environment(NamedTuple):
    interpreter: str | None
    """None when the environment's folder holds no Python."""
    site_packages: tuple[str, ...]
    reason: str = ""
    """Why it was chosen, as a clause for the user."""

    @property
    def has_torch(self) -> bool:
        return any(os.path.isdir(os.path.join(site, "torch")) for site in self.site_packages)


def find_environment(python: str | None = None, local: Iterable[str] = ()) -> Environment:
    """The environment that `python` names, or else the one in use.

    `local` are the paths in the project that `LOCAL_MARKS` name.
    """
    if python:
        return _named(python)._replace(reason="`--python` or the `python` setting names it")
    own, was_passed = _of_interpreter(sys.executable), False
    for environment, is_local in _candidates(local, own):
        # pre-commit, uvx and the like put an environment first that holds nothing but torchleaf.
        if not (is_local or environment.has_torch):
            was_passed = was_passed or environment.site_packages == own.site_packages
            if was_passed:
                continue
        return environment
    return own._replace(reason="it runs torchleaf, and no better one was found")


def _candidates(local: Iterable[str], own: Environment) -> Iterator[tuple[Environment, bool]]:
    """In order, each with whether it belongs to the project."""
    # conda's base is active in every shell, so it counts only by its place on PATH.
    is_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
    for variable in ("VIRTUAL_ENV",) if is_base else ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (prefix := os.environ.get(variable)) and (active := _of_folder(absolute(prefix))):
            yield active._replace(reason=f"it is active ({variable})"), False
    for path in local:
        prefixes, reason = [path], "it lies in the project"
        if os.path.basename(path) == "poetry.lock":
            from torchleaf.project.environments.poetry import environments_of

            prefixes, reason = (
                environments_of(os.path.dirname(path)),
                "Poetry made it for the project",
            )
        for environment in filter(None, map(_of_folder, prefixes)):
            yield environment._replace(reason=reason), True
    for name in ("python", "python3"):
        for environment in map(_of_interpreter, _on_path(name)):
            # A launcher, such as the one Windows has for its store, belongs to no environment.
            if environment.site_packages and (environment.has_torch or not own.has_torch):
                yield environment._replace(reason=f"it is `{name}` on PATH"), False
            if environment.site_packages != own.site_packages:
                break


def _named(python: str) -> Environment:
    path = absolute(os.path.expanduser(python))
    if os.path.isdir(path) and (environment := _of_folder(path)):
        return environment
    is_name = not os.path.dirname(python)
    if is_name and (found := next(_on_path(python), None)):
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


def _on_path(name: str) -> Iterator[str]:
    for folder in os.get_exec_path():
        for suffix in ("", ".exe", ".bat") if os.name == "nt" else ("",):
            path = absolute(os.path.join(folder, name + suffix))
            if os.path.isfile(path) and os.access(path, os.X_OK):
                yield path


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
    folder, name = os.path.split(path)
    root = os.path.dirname(folder)
    if os.path.basename(folder) != "shims" or not os.path.isdir(os.path.join(root, "versions")):
        return None
    files = [os.path.join(above, ".python-version") for above in upwards(absolute(os.curdir))]
    chosen = os.environ.get("PYENV_VERSION", "").replace(":", " ") or next(
        filter(None, map(read_text, [*files, os.path.join(root, "version")])), ""
    )
    installed = sorted(
        list_folder(os.path.join(root, "versions")), key=version_numbers, reverse=True
    )
    for wanted in chosen.split() or ["system"]:
        others = (
            one for one in _on_path(name) if os.path.basename(os.path.dirname(one)) != "shims"
        )
        if wanted == "system" and (system := next(others, None)):
            return system
        for version in installed:
            real = os.path.join(root, "versions", version, "bin", name)
            if f"{version}.".startswith(f"{wanted}.") and os.path.isfile(real):
                return real
    return None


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
    if extended := settings.get("extends-environment"):
        # `uv run --with` lays packages over the project's, from a new, empty environment each time.
        sites = [*(_overlays(sites) or sites), *_sites_under(extended, version)]
    elif not settings and sites:
        sites[:0] = _user_sites(version or "")
    elif settings.get("include-system-site-packages", "").lower() == "true":
        sites += _user_sites(version or "")
        if home := settings.get("base-prefix") or settings.get("home"):
            sites += _sites_under(_above_bin(home), version)
    return tuple(dict.fromkeys(map(os.path.realpath, sites)))


def _overlays(sites: list[str]) -> list[str]:
    """The folders that uv's `.pth` file would add, if it were run."""
    text = "".join(read_text(os.path.join(site, "_uv_ephemeral_overlay.pth")) for site in sites[:1])
    with suppress(SyntaxError, ValueError):
        values = (getattr(node, "value", None) for node in ast.walk(ast.parse(text)))
        paths = (os.fsdecode(value) for value in values if isinstance(value, str | bytes))
        return [path for path in paths if os.path.isabs(path) and os.path.isdir(path)]
    return []


def _newest_version(prefix: str) -> str | None:
    names = list_folder(os.path.join(prefix, "lib"))
    matches = (re.fullmatch(r"(?:python|pypy)(\d+\.\d+)t?", name) for name in names)
    return max((match[1] for match in matches if match), key=version_numbers, default=None)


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
