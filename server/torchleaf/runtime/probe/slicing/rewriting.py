"""Copies the kept statements of one file, with stand-ins, short loops and the watch put in."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple

from torchleaf.analysis.core.values import NONE
from torchleaf.analysis.python.packages import dotted_name
from torchleaf.runtime.probe.slicing.linking import Global, Linker
from torchleaf.runtime.probe.slicing.selection import Selection
from torchleaf.runtime.probe.slicing.substitutes import Substitutes, quote
from torchleaf.runtime.probe.slicing.target import Target
from torchleaf.runtime.probe.slicing.waiting import Waits
from torchleaf.runtime.probe.tracing.tracer import Tracer, counter_of
from torchleaf.source.parsing import Skipped
from torchleaf.source.syntax import (
    FUNCTIONS,
    IMPORTS,
    header,
    last_name,
)
from torchleaf.source.text import Source

WATCH = "watch_tensor"
_TRAINER = re.compile(r"(pytorch_)?lightning\.(\w+\.)*Trainer")
_BRIEFLY = (
    "fast_dev_run=2, devices=1, num_nodes=1, strategy='auto', logger=False, "
    "accumulate_grad_batches=1"
)
_PROGRESS_BARS = ("tqdm", "tqdm_notebook")


class Plan(NamedTuple):
    trace: Tracer
    selection: Selection
    linker: Linker
    target: Target
    alone: bool
    """Whether the tensor is watched in a statement of its own."""
    substitutes: Substitutes
    flat_name: Callable[[Global], str]
    where: Callable[[Source, ast.stmt], str]
    origins: dict[ast.stmt, tuple[Source, ast.stmt]]
    """For each new statement, the one that it was made from."""
    waits: Waits


def parsed(code: str) -> Any:
    return ast.parse(code).body[0]


class Rewriter:
    def __init__(self, plan: Plan, source: Source) -> None:
        self._plan, self._source = plan, source
        self._replaced = plan.trace.absences.replaced
        self._training = {
            run.node for run in plan.trace.runs if run.trains
        } - plan.selection.unpacked
        self._statement: ast.stmt = ast.Pass()

    def block(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        plan, block = self._plan, []
        for node in nodes:
            outer, self._statement = self._statement, node
            is_target = node is plan.target.statement
            made: list[ast.stmt] = []
            if any(node in awaited for awaited in plan.waits.values()):
                made.append(parsed(f"Passes.come_to({plan.where(self._source, node)!r})"))
            if is_target and plan.alone:
                made.append(ast.Expr(self._node(plan.target.anchor, watching=True)))
            if node in plan.selection.kept and not isinstance(node, Skipped):
                made += self._kept(node)
            for new in made:
                plan.origins.setdefault(new, (self._source, node))
            block += made
            self._statement = outer
        return block

    def _kept(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, IMPORTS):
            new = copy(node)
            module = self._plan.linker.module
            new.names = [name for name in node.names if not module(self._source, node, name)]
            return [new] if new.names else []
        made: list[ast.stmt] = [self._node(self._trimmed(node), not self._plan.alone)]
        self._mend(node, made[0])
        if node is self._plan.target.statement and not self._plan.alone:
            made = self._watch_binding(node, made[0])
        if isinstance(node, ast.With):
            return self._without_absent_managers(node, made[0])
        if isinstance(node, ast.While) and node in self._training:
            return self._two_passes(node, made[0])
        return made

    def _trimmed(self, node: ast.stmt) -> ast.stmt:
        """Keeps `f(x)` of `print(f(x))`, and `loss.backward()` of `loss.backward().cpu()`."""
        if (given := self._plan.selection.arguments_of_output(node)) is not None:
            is_single = len(given) == 1 and not isinstance(given[0], ast.Starred)
            return ast.Expr(given[0] if is_single else ast.Tuple(given))
        if isinstance(node, ast.Assert):  # What it checks may rest on what is left out.
            return ast.Expr(node.test)
        if not isinstance(node, ast.Expr) or node is self._plan.target.statement:
            return node
        part = node.value
        while isinstance(part, ast.Call | ast.Attribute):
            if isinstance(part, ast.Call) and last_name(part.func) == "backward":
                return ast.Expr(part)
            part = part.func if isinstance(part, ast.Call) else part.value
        return node

    def _node(self, node: Any, watching: bool) -> Any:
        new = self._plain(node, watching)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if watching and node is self._plan.target.node and is_read and isinstance(node, ast.expr):
            return _watch(new)
        return new

    def _plain(self, node: Any, watching: bool) -> Any:
        if not isinstance(node, ast.AST):
            return node
        statement = self._statement
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if statement in self._plan.selection.unpacked and node is _taken_apart(statement):
            return self._unpacked(statement)
        if isinstance(node, ast.expr) and node in self._replaced and not is_stored:
            return self._stand_in(node)
        if isinstance(node, ast.Call) and node.args and last_name(node.func) in _PROGRESS_BARS:
            return self._node(node.args[0], watching)
        if getattr(node, "id", "") == "__file__" and self._source is not self._plan.trace.source:
            return ast.Constant(self._source.path)
        if isinstance(node, ast.Name | ast.Attribute):
            meaning = self._plan.linker.meaning(self._source, statement, node)
            if isinstance(meaning, Global):
                return ast.Name(self._plan.flat_name(meaning), node.ctx)
        new: Any = copy(node)
        for field, value in ast.iter_fields(node):
            if field in ("annotation", "returns"):
                # A dataclass needs its annotations, though not their values.
                is_needed = isinstance(node, ast.AnnAssign)
                value = ast.Constant(ast.unparse(value)) if is_needed else None
            elif isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                value = self.block(value)
                if not value and field != "orelse":
                    value = [ast.Pass()]
            elif isinstance(value, list):
                value = [
                    self._node(child, watching) for child in value if not self._drops(field, child)
                ]
            else:
                value = self._node(value, watching)
            setattr(new, field, value)
        if isinstance(node, ast.Call) and last_name(node.func) == "trange":
            new.func, new.keywords = ast.Name("range"), []
        if isinstance(node, ast.Call):
            self._tame(node, new)
        return new

    def _tame(self, node: ast.Call, new: ast.Call) -> None:
        """Keeps a framework from writing logs, starting processes and training to the end."""
        absences = self._plan.trace.absences
        if node is absences.hydra_of(self._statement):
            new.func, new.args = ast.Name("with_hydra_settings"), [ast.Name("__file__"), *new.args]
        elif _TRAINER.fullmatch(dotted_name(absences.values.get(node.func, NONE)) or ""):
            own = parsed(f"_({_BRIEFLY})").value.keywords
            taken = {keyword.arg for keyword in own}
            new.keywords = [*(one for one in new.keywords if one.arg not in taken), *own]
            self._note("the trainer runs two batches on one device, and logs and saves nothing")

    def _drops(self, field: str, node: Any) -> bool:
        absences = self._plan.trace.absences
        is_unread = node is absences.hydra_of(self._statement) and node not in absences.risked
        if field == "decorator_list" and (node in self._replaced or is_unread):
            self._note(f"the decorator {quote(node)} is left out")
            return True
        return False

    def _note(self, text: str) -> None:
        self._plan.substitutes.note(self._plan.where(self._source, self._statement), text)

    def _stand_in(self, node: ast.expr) -> ast.expr:
        statement = self._statement
        if isinstance(statement, ast.ClassDef) and node in statement.bases:
            self._note(f"the base class {quote(node)} is replaced by `torch.nn.Module`")
            self._plan.substitutes.any = True
            return ast.parse("torch.nn.Module", mode="eval").body
        if node in self._plan.trace.absences.outputs:
            return ast.Constant(None)
        name = last_name(statement.targets[0]) if isinstance(statement, ast.Assign) else ""
        return self._substitute(node, name or ast.unparse(node), quote(node))

    def _substitute(self, node: ast.AST, name: str, subject: str) -> ast.expr:
        where = self._plan.where(self._source, self._statement)
        return self._plan.substitutes.expression(node, name, where, subject)

    def _unpacked(self, statement: ast.stmt) -> ast.expr:
        def item(target: ast.expr) -> ast.expr:
            if isinstance(target, ast.Tuple | ast.List):
                return ast.Tuple([item(elt) for elt in target.elts])
            if target is counter_of(statement):
                return ast.Name("_")
            subject = f"{quote(target)}, from {quote(_taken_apart(statement))},"
            return self._substitute(target, last_name(target), subject)

        if isinstance(statement, ast.Assign):
            return item(statement.targets[0])
        assert isinstance(statement, ast.For)
        is_long = statement in self._plan.waits
        code = "(_ for _ in range(1000))" if is_long else "[_ for _ in range(2)]"
        batches: ast.ListComp = parsed(code).value
        batches.elt = item(statement.target)
        return self._cut(statement, batches) if is_long else batches

    def _mend(self, node: ast.stmt, new: Any) -> None:
        plan = self._plan
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            meaning = plan.linker.meaning(self._source, node, ast.Name(node.name))
            if isinstance(meaning, Global) and meaning.source is self._source:
                new.name = plan.flat_name(meaning)
        elif isinstance(node, ast.Global):
            new.names = [plan.flat_name(Global(self._source, name)) for name in node.names]
        elif isinstance(node, ast.For) and node in self._training and not _is_short(node.iter):
            new.iter = self._cut(node, new.iter)

    def _cut(self, loop: ast.stmt, items: ast.expr) -> ast.expr:
        awaited = self._plan.waits.get(loop, {})
        places = list(dict.fromkeys(self._plan.where(home, node) for node, home in awaited.items()))
        if not places:
            self._note("the loop is cut to two passes")
            return ast.Call(parsed("itertools.islice").value, [items, ast.Constant(2)], [])
        self._note(f"the loop is cut short once it has come to {' and '.join(places)}")
        return ast.Call(parsed("Passes.until").value, [items, *map(ast.Constant, places)], [])

    def _two_passes(self, node: ast.While, new: Any) -> list[ast.stmt]:
        loop = parsed("for _pass in itertools.count():\n    if not _: break")
        loop.iter = self._cut(node, loop.iter)
        loop.body[0].test.operand = new.test
        loop.body += new.body
        return [loop]

    def _without_absent_managers(self, node: ast.With, new: Any) -> list[ast.stmt]:
        for old, item in zip(node.items, new.items, strict=True):
            if old.context_expr in self._replaced:
                item.context_expr = parsed("contextlib.nullcontext()").value
        return [new]

    def _watch_binding(self, node: ast.stmt, new: Any) -> list[ast.stmt]:
        watched = self._plan.target.node
        if isinstance(watched, ast.arg):
            new.body.insert(0, ast.Expr(_watch(ast.Name(watched.arg))))
            return [new]
        if not isinstance(getattr(watched, "ctx", None), ast.Store):
            return [new]
        # The value is watched before it is stored, as the store itself may raise.
        is_annotated = isinstance(node, ast.AnnAssign) and watched is node.target
        if is_annotated or watched in getattr(node, "targets", ()):
            new.value = _watch(new.value)
            return [new]
        if _watch_inline(new, watched):
            return [new]
        watch = ast.Expr(_watch(self._node(watched, watching=False)))
        if hasattr(new, "body"):
            new.body.insert(0, watch)
            return [new]
        return [watch, new, copy(watch)] if isinstance(node, ast.AugAssign) else [new, watch]


def _watch(value: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(WATCH), [value], [])


def _watch_inline(new: ast.stmt, watched: ast.AST) -> bool:
    """Watches a name that `:=` or a comprehension binds."""
    name = last_name(watched)
    for node in header(new):
        if isinstance(node, ast.NamedExpr) and node.target.id == name:
            node.value = _watch(node.value)
            return True
        if isinstance(node, ast.comprehension) and name in map(last_name, ast.walk(node.target)):
            node.ifs.insert(0, ast.List([_watch(ast.Name(name))]))
            return True
    return False


def _taken_apart(statement: ast.stmt) -> ast.expr:
    assert isinstance(statement, ast.For | ast.Assign)
    return statement.iter if isinstance(statement, ast.For) else statement.value


def _is_short(iterable: ast.expr) -> bool:
    if isinstance(iterable, ast.List | ast.Tuple):
        return len(iterable.elts) <= 2
    return ast.unparse(iterable) in ("range(1)", "range(2)")
