"""Whether code may have callers that no analysis follows, as through a registry or a callback."""

from __future__ import annotations

import ast
from collections import defaultdict

from torchleaf.analysis.resolver import Resolver
from torchleaf.check.elsewhere import importers_of, parses, signs_of_import, statements_at, stem_of
from torchleaf.project.sys_path import absolute_imports
from torchleaf.source.index import file_effects, per_node
from torchleaf.source.syntax import FUNCTIONS, last_name, own_nodes, within
from torchleaf.source.text import Source, Span

_LOADERS = ("import_module", "__import__", "spec_from_file_location", "load_source", "run_path")
_LOOKUPS = ("getattr", "getmembers", "vars", "__dict__")
# These hand back the function, to be called by its name.
_PLAIN_DECORATORS = frozenset(
    "staticmethod classmethod property cached_property abstractmethod override final cache "
    "lru_cache contextmanager no_grad enable_grad inference_mode set_grad_enabled autocast".split()
)


def has_hidden_callers(resolver: Resolver, span: Span) -> bool:
    if (importers := importers_of(resolver, span)) is None:
        return True
    files = [source for source, _ in importers]
    passing = _passing_on(files, _functions_around(span))
    if not passing:
        return False
    for source in files:
        takes_any = not file_effects(source).calls.isdisjoint(("globals", "eval"))
        if takes_any or not passing.isdisjoint(_handed_on(source.parsed.tree)):
            return True
    for source, names in importers:
        # It may import the file and look something up, or reach the file and hold one of the names.
        signs = signs_of_import(source)
        others = resolver.others([*signs, *_LOADERS], [*signs, *names], [*_LOOKUPS, *names])
        if others is None or any(
            _reaches(resolver, other, source, names) for other in filter(parses, others)
        ):
            return True
    return False


def _functions_around(span: Span) -> set[str]:
    source = span.source
    functions = (node for top in statements_at(span) for node in (top, *within(top, ())))
    return {
        node.name
        for node in functions
        if isinstance(node, FUNCTIONS)
        if source.span(node).start <= span.start <= source.span(node).end
    }


def _passing_on(files: list[Source], names: set[str]) -> set[str]:
    """With their other names, and the functions that give them arguments of their own."""
    pending = list(names)
    for name in pending:
        for source in files:
            new = _feeders(source.parsed.tree).get(name, set()) - names
            pending += new
            names |= new
    return names


@per_node
def _feeders(tree: ast.Module) -> dict[str, set[str]]:
    found = defaultdict(set)
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.asname:
            found[node.name].add(node.asname)
        elif isinstance(node, FUNCTIONS):
            own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
            for call in (call for call in ast.walk(node) if isinstance(call, ast.Call)):
                given = (*call.args, *call.keywords)
                bare = (a.value if isinstance(a, ast.Starred | ast.keyword) else a for a in given)
                if any(getattr(arg, "id", None) in own for arg in bare):
                    found[last_name(call.func)].add(node.name)
    return found


@per_node
def _handed_on(tree: ast.Module) -> set[str]:
    """The names that are used as values, or whose functions a decorator may keep."""
    nodes = list(ast.walk(tree))
    skipped = {node.func for node in nodes if isinstance(node, ast.Call)}
    found = set()
    for node in nodes:
        if isinstance(node, FUNCTIONS):
            decorators = {last_name(getattr(one, "func", one)) for one in node.decorator_list}
            if not decorators <= _PLAIN_DECORATORS:
                found.add(node.name)
            code = own_nodes([node.args, *node.body])
            variables = {one.arg for one in code if isinstance(one, ast.arg)}
            variables |= {one.id for one in code if isinstance(one, ast.Name) and _is_stored(one)}
            skipped.update(o for o in code if isinstance(o, ast.Name) and o.id in variables)
    uses = (node for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    return found | {last_name(use) for use in uses if use not in skipped and not _is_stored(use)}


def _is_stored(node: ast.Name | ast.Attribute) -> bool:
    return type(node.ctx) is not ast.Load


def _reaches(resolver: Resolver, other: Source, source: Source, names: set[str]) -> bool:
    """Whether a file may take the names out of another in a way that imports do not show."""
    effects, stem = file_effects(other), stem_of(source)
    if other.path == source.path:
        return False
    if stem in _looked_into(other.parsed.tree):
        return True
    if names.isdisjoint(effects.words):
        return False
    if not effects.calls.isdisjoint(_LOADERS) or "%run" in other.text:
        return True
    resolver = resolver.for_file(other)
    return "path" in effects.words and any(
        module.rpartition(".")[2] == stem and resolver.module(other, module, 0) is None
        for _, module, _ in absolute_imports(other)
    )


@per_node
def _looked_into(tree: ast.Module) -> set[str]:
    """The last names of the modules that are searched by a string, as `models.__dict__[name]`."""
    owners, modules = set(), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == "__dict__":
            owners.add(last_name(node.value))
        elif isinstance(node, ast.Call) and last_name(node.func) in _LOOKUPS:
            owners.update(map(last_name, node.args[:1]))
        elif isinstance(node, ast.alias):
            last = node.name.rpartition(".")[2]
            modules[node.asname or last] = last
    return {modules[owner] for owner in owners & modules.keys()}
