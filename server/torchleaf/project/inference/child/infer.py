"""Puts one request to jedi."""

from __future__ import annotations

import copy
import os
from typing import Any

import jedi
from jedi.inference.base_value import ValueSet
from jedi.inference.value.instance import AnonymousInstance

from torchleaf.analysis.resolver import Typed
from torchleaf.project.disk import Disk, View, upwards
from torchleaf.project.imports import SearchPath, is_site_packages
from torchleaf.project.inference.child.describe import describe
from torchleaf.project.inference.child.modules import ReadOnlyEnvironment, evict_if_changed
from torchleaf.project.inputs import Inputs
from torchleaf.source.text import Source


class Inference:
    """Starts afresh, so that an answer does not depend on the questions before it."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        disk = Disk()
        for path, text in request.get("buffers", {}).items():
            disk.set_buffer(path, Source(path, text))
        self._view = View(disk)
        folders, named = request["search"]
        self._search = SearchPath(tuple(folders), named)

    def answer(self) -> Typed | None:
        dotted = self._request.get("dotted")
        return describe(self._named(dotted) if dotted else self._expression())

    def looked_at(self) -> list[str]:
        """The paths to watch. Installed packages are watched as a whole."""
        if "dotted" in self._request:
            return []
        return [p for p in self._view.looked_at if not any(map(is_site_packages, upwards(p)))]

    def inputs(self) -> Inputs:
        """An installed package's files are many and large, so they are not read for a digest."""
        inputs, disk = Inputs(), self._view.disk
        for path, state in self._view.inputs.get("path", {}).items():
            is_file = disk.stamp(path).kind == "file"
            if any(map(is_site_packages, upwards(path))):
                if is_file:
                    inputs.note("version", path, disk.size_and_time(path))
            elif path != self._request.get("path"):  # That text came from the asker.
                inputs.note("path", path, state)
                if is_file:
                    inputs.note("text", path, disk.digest(path))
        return inputs

    def _script(self, text: str, path: str | None, base: str) -> Any:
        # A project that is passed in reads no `.jedi/` settings.
        project = jedi.Project(base, sys_path=self._search.folders, smart_sys_path=False)
        environment = ReadOnlyEnvironment(self._view, self._search)
        return jedi.Script(text, path=path, project=project, environment=environment)

    def _named(self, dotted: str) -> Any:
        state = self._script("", None, os.curdir)._inference_state
        top, *names = dotted.split(".")
        values = state.import_module((top,))
        for name in names:
            # An instance has the class's members, and also what `__init__` assigns.
            owners = (
                AnonymousInstance(state, value.parent_context, value) if value.is_class() else value
                for value in values
            )
            values = ValueSet(owners).py__getattribute__(name)
        return values

    def _expression(self) -> Any:
        request = self._request
        source = Source(request["path"], request["text"])
        self._view.disk.set_buffer(source.path, source)
        evict_if_changed(source.path, source.text)
        script = self._script(source.text, source.path, request["base"])
        start, end = (source.position(request[side]) for side in ("start", "end"))
        node = _node_at(
            script._module_node, (start.line, start.column - 1), (end.line, end.column - 1)
        )
        if node is None:
            return []
        context = script._get_module_context().create_context(node)
        if node.type == "name" and node.is_definition():
            return context.create_name(node).infer()
        return context.infer_node(node)


def _node_at(module: Any, start: tuple[int, int], end: tuple[int, int]) -> Any:
    """parso's node for an expression of `ast`'s."""
    node = module.get_leaf_for_position((start[0], start[1] + 1))
    while node is not None and node.end_pos < end:
        node = node.parent
    if node is None or node.start_pos != start or node.type == "error_node":
        return None
    if node.end_pos == end:
        return node
    # parso has one flat node for `a.b(c).d`, and none for `a.b(c)`.
    if node.type not in ("atom_expr", "power"):
        return None
    part = copy.copy(node)
    part.children = [child for child in node.children if child.end_pos <= end]
    return part
