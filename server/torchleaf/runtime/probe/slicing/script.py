"""Puts the rewritten statements of all files together as one script."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torchleaf.runtime.probe.slicing.linking import Global, Linker
from torchleaf.runtime.probe.slicing.rewriting import WATCH, parsed
from torchleaf.runtime.probe.slicing.selection import Selection
from torchleaf.source.index import index_of
from torchleaf.source.syntax import (
    IMPORTS,
    header,
    within,
)
from torchleaf.source.text import Source

_AGENT = Path(__file__).parents[2] / "agent"
_HELPERS = {
    "StandIn.": "stand_ins.py",
    "Passes.": "passes.py",
    "with_hydra_settings(": "hydra_settings.py",
}
_FUTURE = "from __future__ import annotations\n"
_OWN_IMPORTS = ("contextlib", "itertools", "torch")
_WATCH = f"""\
watched_tensors = []


def {WATCH}(tensor):
    watched_tensors.append(tensor)
    return tensor
"""
_ADDED_BACKWARD = """\
    if tensor.requires_grad:
        tensor.backward(tensor.new_ones(tensor.shape), retain_graph=True)
"""
_REPORT = """\
    print("is_leaf:", tensor.is_leaf, "requires_grad:", tensor.requires_grad, end=" ")
    print("has_grad:", tensor.grad is not None)
"""


class FlatNames:
    """The name in the script of each file's globals. The main file keeps its own."""

    def __init__(self, main: Source, linker: Linker) -> None:
        self._main, self._linker = main, linker
        self._names: dict[Global, str] = {}

    def __call__(self, wanted: Global) -> str:
        source, name = wanted
        if source is self._main or _is_imported(wanted):
            return name
        if wanted not in self._names:
            while self._is_mains(name) or name in self._names.values():
                name += f"_{''.join(filter(str.isalnum, Path(source.path).stem))}"
            self._names[wanted] = name
        return self._names[wanted]

    def _is_mains(self, name: str) -> bool:
        main = self._main
        return any(
            self._linker.meaning(main, node, ast.Name(name)) == Global(main, name)
            for node in index_of(main).binders(None, name)
        )


def _is_imported(wanted: Global) -> bool:
    binders = index_of(wanted.source).binders(None, wanted.name)
    return any(isinstance(binder, IMPORTS) for binder in binders)


def import_order(main: Source, selection: Selection, linker: Linker) -> list[Source]:
    """The files that the slice draws on, each after those that it uses."""
    uses: dict[Source, dict[Source, None]] = {}
    for node, source in selection.kept.items():
        used = uses.setdefault(source, {})
        for part in selection.visible(node):
            meaning = linker.meaning(source, node, part) if isinstance(part, ast.expr) else None
            if isinstance(meaning, Global):
                used[meaning.source] = None
    seen = {main}

    def visit(source: Source) -> Iterator[Source]:
        for other in (*uses.get(source, ()), *(uses if source is main else ())):
            if other not in seen:
                seen.add(other)
                yield from visit(other)
        yield source

    return list(visit(main))


def tidy_imports(
    body: list[ast.stmt], installed: Callable[[str], bool], origins: dict[ast.stmt, Any]
) -> list[ast.stmt]:
    """Moves the top level's imports to the start, and leaves out those that nothing uses."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}

    def is_needed(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
        root, *rest = alias.name.split(".")
        if isinstance(node, ast.ImportFrom) and alias.name == "*":
            return installed((node.module or "").partition(".")[0])
        if alias.asname:
            return alias.asname in used
        return root in used and attributes.issuperset(rest)

    def prune(block: list[ast.stmt]) -> list[ast.stmt]:
        for node in block:
            if isinstance(node, IMPORTS):
                node.names = [alias for alias in node.names if is_needed(node, alias)]
        return [node for node in block if getattr(node, "names", True)]

    for node in nodes:
        for field in ("body", "orelse", "finalbody"):
            if isinstance(node, ast.Try) and field == "body":
                continue  # Whether an import succeeds may be the very question.
            if isinstance(block := getattr(node, field, None), list) and block:
                setattr(node, field, prune(block) or [ast.Pass()])
    bound = {
        alias.name.partition(".")[0]
        for node in body
        if isinstance(node, ast.Import)
        for alias in node.names
        if not alias.asname and not is_needed(node, alias)
    }
    own = [parsed(f"import {name}") for name in sorted({*_OWN_IMPORTS, *bound}) if name in used]
    for node in prune(body):
        if isinstance(node, ast.Import):
            for alias in node.names:
                own.append(ast.Import([alias]))
                origins[own[-1]] = origins[node]
        elif isinstance(node, ast.ImportFrom):
            own.append(node)
    imports = {ast.unparse(line): line for line in own}
    return [*imports.values(), *(node for node in body if not isinstance(node, IMPORTS))]


def write(body: list[ast.stmt], origins: dict[ast.stmt, Any]) -> tuple[str, dict[int, Any]]:
    """The text, and for each of its lines the origin of the statement there."""
    tree = ast.fix_missing_locations(ast.Module(body, []))
    text = ast.unparse(tree) + "\n"
    lines = {}
    for old, new in zip(within(tree, ()), within(ast.parse(text), ()), strict=True):
        if old in origins:
            last = max(getattr(node, "lineno", 0) for node in header(new))
            lines.update(dict.fromkeys(range(new.lineno, last + 1), origins[old]))
    return text, lines


def standalone(title: str, notes: list[str], body: str, adds_backward: bool) -> str:
    """The script for people: the body, with what the probe's agent would give it."""
    comments = "".join(f"# {' '.join(line.split())}\n" for line in (title, *notes))
    files = [(_AGENT / name).read_text("utf-8") for use, name in _HELPERS.items() if use in body]
    helpers = _FUTURE * bool(files) + "".join(text.split(_FUTURE)[1] + "\n\n" for text in files)
    ending = "for tensor in watched_tensors:\n" + _ADDED_BACKWARD * adds_backward + _REPORT
    return f"{comments}{helpers}{_WATCH}\n\n{body}\n{ending}"
