"""What a variable that is given a model's weights is meant for, as the syntax shows it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torchleaf.analysis.core.places import Place
from torchleaf.analysis.presume.names import BEST
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.syntax import LOOPS, are_alike, bound_names, end_of, last_name, start_of

_SHALLOW = ("copy", "dict", "OrderedDict")
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Kept(NamedTuple):
    value: Place
    statement: ast.Assign
    target: ast.Name | ast.Attribute

    @property
    def _around(self) -> list[ast.AST]:
        """The statements of its own function that hold it, innermost first."""
        around = list(index_of(self.value.site.source).ancestors(self.statement))
        function = self.value.site.function
        return around[: around.index(function)] if function in around else around

    def _reads(self) -> Iterator[ast.expr]:
        """Those that may see this value: for a name, the later ones until it is bound again."""
        site, target = self.value.site, self.target
        if isinstance(target, ast.Attribute):
            uses = index_of(site.source).attributes(target.attr)
            yield from (use for use in uses if isinstance(use.ctx, ast.Load))
            return
        nodes = ast.walk(site.function or site.source.parsed.tree)
        names = [node for node in nodes if isinstance(node, ast.Name) and node.id == target.id]
        for name in sorted(names, key=start_of):
            if start_of(name) < end_of(self.statement):
                continue
            if isinstance(name.ctx, ast.Load):
                yield name
            elif not any(
                isinstance(outer, ast.If) and _keeps_score(outer) and outer not in self._around
                for outer in index_of(site.source).ancestors(name)
            ):
                return  # Under a test of another score, it is bound again only at times.

    def use_of_best(self) -> Place | None:
        """If it is assigned when a score improves: a place outside that test which reads it."""
        tests = [node for node in self._around if isinstance(node, ast.If)]
        is_named = BEST.search(last_name(self.target))
        test = next(filter(_keeps_score, tests), tests[0] if tests and is_named else None)
        if test is None:
            return None
        inside = any(self.statement in ast.walk(node) for node in test.body)
        block = test.body if inside else test.orelse
        # A loop that goes through several models, or stops here, leaves this one as it is.
        root = next(iter(effects_of(self.value.node).variables), "")
        loops = [node for node in self._around if isinstance(node, ast.For)]
        if ast.Subscript in effects_of(self.value.node).kinds or isinstance(block[-1], ast.Break):
            return None
        if any(root in bound_names(loop.target) for loop in loops):
            return None
        first, last = start_of(block[0]), end_of(block[-1])
        use = next((read for read in self._reads() if not first <= start_of(read) <= last), None)
        return self.value.at(use) if use else None

    def loads(self) -> Iterator[Place]:
        """The calls of `load_state_dict` that are given it, if nothing changes it first."""
        index = index_of(self.value.site.source)
        for read in self._reads():
            call = index.holder(read)
            if isinstance(call, ast.Call) and last_name(call.func) == "load_state_dict":
                yield self.value.at(call)
            elif isinstance(call, ast.Subscript | ast.Attribute):
                return

    def runs_before(self, place: Place, load: Place) -> bool:
        """Whether a place runs between this statement and a later one of the same function."""
        outer: Place | None = place
        while outer is not None and outer.site is not self.value.site:
            outer = outer.site.caller
        if outer is None or start_of(outer.node) < end_of(self.statement):
            return False
        around = index_of(load.site.source).ancestors(load.node)
        loops = [node for node in around if isinstance(node, LOOPS) and node not in self._around]
        return start_of(outer.node) < (end_of(loops[-1]) if loops else start_of(load.node))

    def is_a_second_model(self) -> bool:
        """Whether it is always bound so, and both names stay in use."""
        if any(isinstance(node, ast.If) for node in self._around):
            return False
        is_given = getattr(self.value.node, "id", "") in self.value.site.arguments
        if is_given and isinstance(self.target, ast.Attribute):
            return False  # As in an attack's `self.target_model = model`.
        function = self.value.site.function or self.value.site.source.parsed.tree
        later = (
            node
            for node in ast.walk(function)
            if isinstance(node, ast.Name | ast.Attribute)
            and start_of(node) > end_of(self.statement)
            if last_name(node) == last_name(self.value.node) and are_alike(node, self.value.node)
        )
        # `old = model` before `model = Net()` keeps a model that is no longer trained.
        contexts = [type(node.ctx) for node in later]
        is_rebound = ast.Store in contexts or last_name(self.target).lower().startswith("best")
        return bool(contexts) and not is_rebound and any(self._reads())


def _keeps_score(test: ast.If) -> bool:
    """Whether it is like `if loss < lowest:`, and then sets `lowest = loss`."""
    compared = [
        {ast.unparse(node.left), ast.unparse(node.comparators[0])}
        for node in ast.walk(test.test)
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], _ORDERS)
    ]
    return any(
        {ast.unparse(target), ast.unparse(value)} in compared
        for node in test.body
        if isinstance(node, ast.Assign)
        for target, value in _pairs(node)
    )


def _pairs(statement: ast.Assign) -> Iterable[tuple[ast.expr, ast.expr]]:
    """Each target with its value, also in `best, state = loss, model.state_dict()`."""
    target, value = statement.targets[0], statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return zip(target.elts, value.elts, strict=False)
    return [(target, value)]


def kept_as(value: Place) -> Kept | None:
    """The assignment that keeps a value, perhaps in a shallow copy or a dict."""
    for outer in index_of(value.site.source).ancestors(value.node):
        if isinstance(outer, ast.Assign):
            holders = (name for name, part in _pairs(outer) if value.node in ast.walk(part))
            target = next(holders, None)
            return (
                Kept(value, outer, target) if isinstance(target, ast.Name | ast.Attribute) else None
            )
        name = last_name(getattr(outer, "func", outer))
        if name not in _SHALLOW and not isinstance(outer, ast.Dict | ast.Tuple):
            return None
    return None
