"""Follows `from x import *` by reading text.

jedi parses every module that a star reaches. In transformers those are a million lines.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jedi.inference.value.module import ModuleValue

from torchleaf.project.disk import Stamp
from torchleaf.project.environments.reading import read_text
from torchleaf.project.imports import Location
from torchleaf.project.inference import known

_STAR = re.compile(r"^[ \t]*from[ \t]+(\.*)([\w.]*)[ \t]+import[ \t]*\*", re.MULTILINE)
_ALL = re.compile(
    r"""__all__\s*=\s*[\[(]((?:\s|,|#.*\n|"\w+"|'\w+')*)[\])][ \t]*(?:#.*)?\r?$""", re.M
)
# A decorator may add its function to `__all__`, as timm's does for each model.
_DECORATED = re.compile(r"\n@.*\ndef (\w+)")
_QUOTED = re.compile(r"""["'](\w+)["']""")

_Names = tuple[str, ...]


class _Outline(NamedTuple):
    stars: list[tuple[int, str]]
    """The level and the module of each star import."""
    exported: frozenset[str] | None
    """None unless `__all__` is one plain list."""


_outlines: dict[str, tuple[Stamp, _Outline]] = {}


def _outline(text: str) -> _Outline:
    stars = _STAR.findall(text) if re.search(r"import[ \t]*\*", text) else []
    listed = _ALL.match(text, text.find("__all__")) if text.count("__all__") == 1 else None
    return _Outline(
        [(len(dots), module) for dots, module in stars],
        frozenset(_QUOTED.findall(listed[1]) + _DECORATED.findall(text)) if listed else None,
    )


class StarFilter:
    """The names that one module gets from its star imports."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._state = module.inference_state
        self._environment = self._state.environment

    def get(self, name: str) -> list[Any]:
        stars = [
            (node.level, ".".join(part.value for part in node.get_from_names()))
            for node in self._module.tree_node.iter_imports()
            if node.is_star_import()
        ]
        if not stars:
            return []
        package = tuple(self._module.py__package__())
        for names in self._candidates(package, stars, name, set()):
            for module in self._state.import_module(names):
                # A module of the project answers for itself alone: its stars come next anyway.
                plain = type(module) is ModuleValue
                if found := next(module.get_filters()).get(name) if plain else module.goto(name):
                    return list(found)
        return []

    def _candidates(
        self, package: _Names, stars: list[tuple[int, str]], name: str, seen: set[_Names]
    ) -> Iterator[_Names]:
        """The modules that may define `name`. The last star import comes first, since it wins."""
        for level, module in reversed(stars):
            start = package[: max(len(package) - level + 1, 0)] if level else ()
            names = (*start, *filter(None, module.split(".")))
            if not names or names in seen:
                continue
            seen.add(names)
            if names[0] in known.PACKAGES:
                if known.lookup(".".join([*names, name])):
                    yield names
                continue
            location = self._locate(names)
            if location is None or location.file is None:
                yield names  # Perhaps it has a stub.
                continue
            inner, exported = self._outline_of(location.file)
            if exported is not None and name not in exported:
                continue
            if exported is not None or name in self._text(location.file):
                yield names
            yield from self._candidates(
                names if location.folders else names[:-1], inner, name, seen
            )

    def _locate(self, names: _Names) -> Location | None:
        location: Location | None = self._environment.find(names[0])
        for name in names[1:]:
            location = location and self._environment.find(name, location.folders)
        return location

    def _outline_of(self, path: str) -> _Outline:
        view = self._environment.view
        stamp = view.stamp(path)
        if view.disk.buffer(path):
            return _outline(self._text(path))
        if path not in _outlines or _outlines[path][0] != stamp:
            _outlines[path] = stamp, _outline(self._text(path))
        return _outlines[path][1]

    def _text(self, path: str) -> str:
        buffer = self._environment.view.disk.buffer(path)
        return str(buffer.text) if buffer else read_text(path)
