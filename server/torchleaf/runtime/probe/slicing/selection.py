"""Chooses the statements of a slice.

A statement that is kept runs every time that the slice comes to it, so the needs of all those runs
are kept too. Code that the analysis did not follow is kept whole, with what its names refer to.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from torchleaf.analysis.core.values import NONE, Class, Obj
from torchleaf.runtime.probe.slicing.devices import gpu_variables
from torchleaf.runtime.probe.slicing.linking import Global, Linker
from torchleaf.runtime.probe.tracing import outside
from torchleaf.runtime.probe.tracing.runs import Run
from torchleaf.runtime.probe.tracing.tracer import Tracer
from torchleaf.source.index import index_of
from torchleaf.source.parsing import Skipped
from torchleaf.source.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    LOOPS,
    blocks_of,
    header,
    last_name,
    within,
)
from torchleaf.source.text import Source

_WRITING_MODES = "w wb wt w+ a ab a+ x xb r+".split()
_TRAINERS = re.compile(r"Lightning|Callback")
_CALLED_BY_TORCH = frozenset(
    "forward backward setup_context jvp vmap reset_parameters train _apply right_inverse".split()
)


class Selection:
    def __init__(self, trace: Tracer, linker: Linker, entries: list[Run]) -> None:
        self.kept: dict[ast.stmt, Source] = {}
        self.live: set[Run] = set()
        """The runs that happen in the slice."""
        self.left_out: dict[ast.stmt, Source] = {}
        """Statements that might matter, and must not run."""
        self._trace, self._linker, self._entries = trace, linker, entries
        self._runs: dict[ast.AST | None, list[Run]] = defaultdict(list)
        for run in trace.runs:
            self._runs[run.node].append(run)
        self._wanted: set[Run] = set()
        self._pending: list[Run] = list(entries)
        self._followed: set[ast.AST] = set()
        self._whole: set[ast.stmt] = set()
        self._upstream: dict[Run, set[Obj]] = {}
        self.unpacked = {
            run.node for run in trace.runs if run.unpacks_absent and self.may_happen(run)
        }
        self.backwards = [run for run in trace.runs if run.backward and self.may_happen(run)]

    def may_happen(self, run: Run) -> bool:
        return run.entry is None or run.entry in self._entries

    def arguments_of_output(self, node: ast.stmt) -> list[ast.expr] | None:
        """For a statement that prints, logs or saves: those of its arguments that make calls."""
        call = node.value if isinstance(node, ast.Expr) else None
        if not isinstance(call, ast.Call) or call not in self._trace.absences.outputs:
            return None
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        acts = ast.Call | ast.comprehension | ast.NamedExpr
        return [node for node in given if any(isinstance(part, acts) for part in ast.walk(node))]

    def want(self, run: Run, for_its_calls: bool = False) -> None:
        if (run in self._wanted and not for_its_calls) or not self.may_happen(run):
            return
        self._wanted.add(run)
        for other in run.chain():
            if other.unwanted and isinstance(other.node, ast.stmt):
                if self.arguments_of_output(other.node) is None:
                    self.left_out[other.node] = other.source
                if (other is run and not for_its_calls) or other.node in self.left_out:
                    return
        for other in run.chain():
            if isinstance(other.node, ast.stmt):
                self.keep(other.node, other.source)
            elif other.node is not None:
                self._pending.append(other)

    def keep(self, node: ast.stmt, source: Source) -> None:
        if node in self.kept:
            return
        self.kept[node] = source
        self._pending += self._runs.get(node, ())
        if parent := index_of(source).parents[node]:
            self.keep(parent, source)
        for child in _inseparable(node):
            self.keep(child, source)

    def upstream(self, run: Run) -> set[Obj]:
        """Every object that may have gone into a run."""
        if run not in self._upstream:
            seen, pending = {run}, [run]
            while pending:
                other = pending.pop()
                calls = [] if hasattr(other.node, "body") or other.node is None else other.children
                fresh = {*other.needs, *_descendants(calls)} - seen
                seen |= fresh
                pending += fresh
            callers = {run for each in seen for run in each.chain()}
            self._upstream[run] = {obj for caller in callers for obj in caller.touches}
            # An argument is made by the call's statement, from what that one needs.
            for caller in callers - seen:
                if not hasattr(caller.node, "body"):
                    self._upstream[run] |= self._made_from(caller)
        return self._upstream[run]

    def _made_from(self, run: Run) -> set[Obj]:
        seen: set[Run] = set()
        pending = list(run.needs)
        while pending:
            if (other := pending.pop()) not in seen:
                seen.add(other)
                pending += other.needs
        return {obj for run in seen for obj in run.touches}

    def finish(self) -> None:
        for run in self._trace.settings:
            if run.function is None and run.source is self._trace.source:
                self.want(run)
        while True:
            while self._pending:
                self._wake(self._pending.pop())
            count = len(self.kept)
            self._add_gpu_variables()
            self._add_unfollowed()
            if len(self.kept) == count and not self._pending:
                return

    def _add_gpu_variables(self) -> None:
        """On a shared server, `CUDA_VISIBLE_DEVICES` says which GPU is the user's."""
        for source in dict.fromkeys(self.kept.values()):
            for node in filter(gpu_variables, index_of(source).parents):
                for run in self._runs.get(node, ()):
                    run.unwanted = False
                    self.want(run)
                if source is not self._trace.source and index_of(source).parents[node] is None:
                    self.keep(node, source)

    def _wake(self, run: Run) -> None:
        if run in self.live or (run.parent is not None and run.parent not in self.live):
            return
        self.live.add(run)
        for need in set(run.needs):
            self.want(need)
        self._gradients(run)
        for child in run.children:
            is_call = child.function is not run.function or child.source is not run.source
            if is_call and run.unpacks_absent:
                continue
            if is_call:
                self._called(run, child)
            if child in self._trace.settings:
                self.want(child)
            if child.node in self.kept or child in self._wanted:
                self._pending.append(child)

    def _gradients(self, run: Run) -> None:
        if run.grads:
            for other in self.backwards:
                if other.order < run.order and not self.upstream(other).isdisjoint(run.grads):
                    self.want(other)
        if run.backward:
            # A change to a tensor after its use still matters to the pass back through it.
            for obj in self.upstream(run):
                for change in self._trace.past.changes.get(obj, ()):
                    if change.order < run.order:
                        self.want(change)

    def _called(self, caller: Run, first: Run) -> None:
        function = first.function
        if not isinstance(function, FUNCTIONS):
            return
        self.keep(function, first.source)
        value = getattr(caller.node, "value", None)
        is_dropped = isinstance(caller.node, ast.Expr) and isinstance(value, ast.Call)
        is_dropped = is_dropped and last_name(getattr(value, "func", function)) == function.name
        if isinstance(last := function.body[-1], ast.Return) and caller.node and not is_dropped:
            self.keep(last, first.source)
        if ("cut short", function) not in self._trace.m.coverage:
            self._followed.add(function)

    def visible(self, node: ast.stmt) -> Iterator[ast.AST]:
        """A statement's own nodes that are still there once stand-ins have taken their places."""
        hidden: set[ast.AST] = set()
        if node in self.unpacked:
            hidden.update(ast.walk(node.iter if isinstance(node, ast.For) else node.value))  # type: ignore[attr-defined]
        given = self.arguments_of_output(node)
        for part in header(node if given is None else ast.Tuple(given)):
            if part in self._trace.absences.replaced and part not in hidden:
                hidden.update(ast.walk(part))
            for name in ("annotation", "returns"):
                if (annotation := getattr(part, name, None)) is not None:
                    hidden.update(ast.walk(annotation))
            if part not in hidden:
                yield part

    def _add_unfollowed(self) -> None:
        traced = {run.node for run in self.live}
        attributes = {
            part.attr
            for node in self.kept
            for part in self.visible(node)
            if isinstance(part, ast.Attribute)
        }
        unseen_reads: set[str] = set()
        is_driven = any(run.drives for run in self.live)
        for node, source in list(self.kept.items()):
            if isinstance(node, ast.ClassDef):
                # A trainer calls the methods of its own classes, and reads their attributes.
                is_trainers = is_driven and any(map(_TRAINERS.search, self._lineage(node)))
                for method in node.body:
                    if isinstance(method, FUNCTIONS) and is_trainers:
                        self._keep_whole(method, source)
                    elif isinstance(method, FUNCTIONS) and _may_be_called(method.name, attributes):
                        self.keep(method, source)
            elif isinstance(node, FUNCTIONS) and (
                node not in self._followed or _is_custom_gradient(node, source)
            ):
                self._keep_whole(node, source)
            is_traced = node in traced and not any(
                isinstance(part, ast.Lambda) for part in header(node)
            )
            self.bind_names(node, source, list(self.visible(node)), all_of_them=not is_traced)
            if not is_traced:
                unseen_reads.update(getattr(part, "attr", "") for part in header(node))
        for node, source in list(self.kept.items()):
            if isinstance(node, FUNCTIONS) and node.name == "__init__":
                for child in within(node):
                    if not unseen_reads.isdisjoint(_stored_attributes(child)):
                        self.keep(child, source)

    def _keep_whole(self, function: ast.stmt, source: Source) -> None:
        if function not in self._whole:
            self._whole.add(function)
            self.keep(function, source)
            absences = self._trace.absences
            for node in within(function, ()):
                is_out = _reaches_outside(node) and absences.risked.isdisjoint(header(node))
                if not (is_out or isinstance(node, ast.Assert | Skipped)):
                    self.keep(node, source)
                for part in header(node):
                    if isinstance(part, ast.Call) and _is_outside(part) and not self._reads(part):
                        absences.replaced.setdefault(part, [])

    def _reads(self, call: ast.Call) -> bool:
        """Whether a call that was not followed may read a file itself, as a dataset does."""
        absences, short = self._trace.absences, last_name(call.func)
        is_local = outside.is_local(ast.unparse(call.func), short)
        writes = any(getattr(part, "value", "") in _WRITING_MODES for part in ast.walk(call))
        if is_local and not writes and call not in absences.replaced:
            return absences.risks(call, NONE, [])
        return call in absences.risked

    def _lineage(self, node: ast.ClassDef) -> Iterator[str]:
        for base in node.bases:
            value = self._trace.absences.values.get(base, NONE)
            yield last_name(base)
            yield from (cls.name for cls in value.lineage) if isinstance(value, Class) else ()

    def bind_names(
        self, node: ast.stmt, source: Source, parts: list[ast.AST], all_of_them: bool
    ) -> None:
        """Sees to it that the names in some parts of a statement are bound."""
        index = index_of(source)
        for part in parts:
            if not isinstance(part, ast.Name | ast.Attribute) or isinstance(part.ctx, ast.Store):
                continue
            meaning = self._linker.meaning(source, node, part)
            if isinstance(meaning, Global):
                home = meaning.source
                binders = index_of(home).binders(None, meaning.name)
                if home is not self._trace.source:
                    binders = _set_up(home, meaning.name, binders)
                is_all = all_of_them or home is not self._trace.source
            elif meaning is None and isinstance(part, ast.Name):
                home, is_all = source, all_of_them
                scope = index.scope_of(node, part.id)
                binders = index.binders(scope, part.id)
            else:
                continue
            if is_all or not any(statement in self.kept for statement in binders):
                for binder in binders:
                    self.keep(binder, home)


def _descendants(runs: list[Run]) -> Iterator[Run]:
    for run in runs:
        yield run
        yield from _descendants(run.children)


def _inseparable(node: ast.stmt) -> Iterator[ast.stmt]:
    """The statements inside one that decide how it runs."""
    if isinstance(node, ast.ClassDef):
        yield from (line for line in node.body if isinstance(line, ast.Assign | ast.AnnAssign))
    elif isinstance(node, ast.Try):
        yield from (line for line in node.body if isinstance(line, IMPORTS))
    elif isinstance(node, LOOPS):
        jumps = within(node, (*DEFINITIONS, *LOOPS))
        yield from (jump for jump in jumps if isinstance(jump, ast.Break | ast.Continue))
    elif isinstance(node, FUNCTIONS):
        for statement in within(node):
            is_early_return = isinstance(statement, ast.Return) and statement is not node.body[-1]
            if (
                is_early_return
                or isinstance(statement, ast.Global | ast.Nonlocal)
                or any(
                    isinstance(part, ast.Yield | ast.YieldFrom) or last_name(part) == "__init__"
                    for part in header(statement)
                )
            ):
                yield statement
    yield from (line for block in blocks_of(node) for line in block if isinstance(line, ast.Raise))


def _is_custom_gradient(function: ast.stmt, source: Source) -> bool:
    """What `forward` leaves in `ctx` is read by a `backward` that only torch calls."""
    owner = index_of(source).parents[function]
    return isinstance(owner, ast.ClassDef) and "Function" in map(last_name, owner.bases)


def _may_be_called(method: str, mentioned: set[str]) -> bool:
    return method in mentioned or method in _CALLED_BY_TORCH or method.startswith("__")


def _stored_attributes(node: ast.stmt) -> set[str]:
    """Also those that `register_buffer` and its kin name in a string."""
    names = set()
    for part in header(node):
        if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store):
            names.add(part.attr)
        elif isinstance(part, ast.Call) and last_name(part.func).startswith("register_"):
            names.update(str(arg.value) for arg in part.args[:1] if isinstance(arg, ast.Constant))
    return names


def _reaches_outside(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _is_outside(node.value)
    )


def _is_outside(call: ast.Call) -> bool:
    """Judged by spelling alone, for code that the analysis did not follow."""
    text, short = ast.unparse(call.func), last_name(call.func)
    keywords = [keyword.arg or "" for keyword in call.keywords]
    is_log = text.startswith("plt.") or "logger." in text
    return is_log or outside.is_output(text, short) or outside.is_input(text, short, keywords)


def _set_up(source: Source, name: str, binders: list[ast.stmt]) -> list[ast.stmt]:
    """What importing a file does to one of its names."""
    index = index_of(source)
    changes = [
        statement for statement in index.statements_for(name) if not hasattr(statement, "body")
    ]
    return [
        node
        for node in (*binders, *changes)
        if not _reaches_outside(node)
        and not any(
            isinstance(statement, FUNCTIONS)
            or (isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test))
            for statement in index.around(node)
        )
    ]
