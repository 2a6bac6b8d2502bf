# mypy: allow-subclassing-any
"""Gives jedi its modules as text. jedi's own search swaps `sys.path` and imports compiled code."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jedi
import parso.cache
from jedi.api.environment import InterpreterEnvironment
from jedi.file_io import KnownContentFileIO
from jedi.inference.base_value import ValueSet
from jedi.inference.compiled import access
from jedi.inference.compiled.subprocess import InferenceStateSameProcess
from jedi.inference.compiled.subprocess.functions import ImplicitNSInfo
from jedi.inference.names import AbstractNameDefinition
from jedi.inference.value.klass import ClassValue
from jedi.inference.value.module import ModuleValue
from jedi.plugins import plugin_manager

from torchleaf.project.disk import View
from torchleaf.project.imports import STANDARD_LIBRARY, Location, SearchPath, find_in
from torchleaf.project.inference import known
from torchleaf.project.inference.child.stars import StarFilter

# parso's trees take about a kilobyte a line.
_KEPT_LINES = 4000


class ReadOnlyEnvironment(InterpreterEnvironment):
    def __init__(self, view: View, search: SearchPath) -> None:
        super().__init__()
        self.view = view
        self.search = search

    def get_sys_path(self) -> list[str]:
        return []

    def get_inference_state_subprocess(self, inference_state: Any) -> _Modules:
        return _Modules(inference_state, self)

    def find(self, name: str, folders: list[str] | None = None) -> Location | None:
        """A top-level module, or one in `folders`. The standard library is known by its stubs."""
        if folders is not None:
            return find_in(self.view, map(str, folders), name)
        return None if name in STANDARD_LIBRARY else self.search.find(self.view, name)


class _Modules(InferenceStateSameProcess):
    def __init__(self, inference_state: Any, environment: ReadOnlyEnvironment) -> None:
        super().__init__(inference_state)
        self._environment = environment

    def get_module_info(
        self,
        string: str,
        full_name: str,
        path: list[str] | None = None,
        sys_path: list[str] | None = None,
        is_global_search: bool = True,
    ) -> tuple[object, bool | None]:
        if full_name == "builtins":
            return None, False
        # For a relative import, jedi may pass the one folder to start from.
        if path is None and sys_path and list(sys_path) != list(self._environment.search.folders):
            path = sys_path
        location = self._environment.find(string, path)
        if location is None:
            return None, None
        if location.file is None:
            return ImplicitNSInfo(full_name, list(location.folders)), True
        self._environment.view.stamp(location.file + "i")  # jedi reads a stub by itself.
        source = self._environment.view.source(location.file)
        if source is None:
            return None, None
        evict_if_changed(location.file, source.text)
        return KnownContentFileIO(location.file, source.text), bool(location.folders)

    def load_module(self, dotted_name: str, sys_path: list[str]) -> object:
        """Only `builtins`, which is where jedi gets None, True and False from."""
        if dotted_name != "builtins":
            return None
        return access.load_module(self._inference_state_weakref(), dotted_name, [])


class KnownModule(ModuleValue):
    """Stands for any module of torch or NumPy, and holds what the table knows of it."""

    def __init__(self, state: Any, names: tuple[str, ...], code: str = "") -> None:
        lines = code.splitlines(keepends=True)
        super().__init__(state, state.grammar.parse(code), lines, string_names=names)

    def get_filters(self, origin_scope: object = None) -> Iterator[object]:
        yield from [self] if not self.code_lines else super().get_filters(origin_scope)

    def get(self, name: str) -> list[_KnownName]:
        return [_KnownName(self, name)]

    def member(self, name: str) -> Any:
        names = (*self.string_names, name)
        typed = known.lookup(".".join(names))
        if typed is None:
            return self.inference_state.import_module(names)
        *module, made = typed.lineage[0].split(".")
        if typed.kind == "class":
            return _known_class(self.inference_state, typed.lineage[0])
        code = f"from {'.'.join(module)} import {made}\ndef {name}(*a, **k) -> {made}: ...\n"
        return KnownModule(self.inference_state, self.string_names, code).py__getattribute__(name)


class KnownClass(ClassValue):
    lineage: tuple[str, ...]


def _known_class(state: Any, dotted: str) -> Any:
    """One value for each class, so that jedi sees when two are the same."""
    classes = state.memoize_cache.setdefault(_known_class, {})
    if dotted not in classes:
        *names, name = dotted.split(".")
        module = KnownModule(state, tuple(names), f"class {name}: ...\n")
        classes[dotted] = KnownClass(state, module.as_context(), module.tree_node.children[0])
        classes[dotted].lineage = known.lineage(dotted)
    return ValueSet([classes[dotted]])


class _KnownName(AbstractNameDefinition):
    api_type = "statement"

    def __init__(self, module: KnownModule, name: str) -> None:
        self._module = module
        self.parent_context = module.as_context()
        self.string_name = name

    def infer(self) -> Any:
        return self._module.member(self.string_name)


class _Plugin:
    @staticmethod
    def import_module(callback: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(state: Any, names: tuple[str, ...], *args: object, **kwargs: object) -> Any:
            if names[0] not in known.PACKAGES:
                return callback(state, names, *args, **kwargs)
            if state.module_cache.get(names) is None:
                state.module_cache.add(names, ValueSet([KnownModule(state, names)]))
            return state.module_cache.get(names)

        return wrapper


def install() -> None:
    jedi.settings.auto_import_modules = []
    plugin_manager.register(_Plugin)
    ModuleValue.iter_star_filters = lambda module: [StarFilter(module)]
    # parso's disk cache is pickles, and loading a pickle runs code.
    vars(parso.cache).update(
        _load_from_file_system=lambda *args, **kwargs: None,
        _save_to_file_system=lambda *args, **kwargs: None,
        _remove_cache_and_update_lock=lambda *args, **kwargs: None,
    )


def evict_if_changed(path: str, text: str) -> None:
    """parso goes by a file's time, which says nothing of a buffer."""
    for trees in parso.cache.parser_cache.values():
        item = trees.get(Path(path))
        if item is not None and "".join(item.lines) != text:
            del trees[Path(path)]


def trim_cache() -> None:
    caches = parso.cache.parser_cache.values()
    if sum(len(item.lines) for trees in caches for item in trees.values()) > _KEPT_LINES:
        parso.cache.parser_cache.clear()
        jedi.cache.clear_time_caches(delete_all=True)
        gc.collect()
