"""Follows the interpreter, and notes each statement's reads and writes."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Hashable, Iterator, Sized
from contextlib import contextmanager
from functools import cache

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.escape import holder
from torchleaf.analysis.core.events import Backward, Event, OptimizerStepped
from torchleaf.analysis.core.machine import Frame, Machine
from torchleaf.analysis.core.places import FunctionNode, Node
from torchleaf.analysis.core.tensors import GRAD, Tensor
from torchleaf.analysis.core.values import (
    NONE,
    Bound,
    Class,
    Function,
    Instance,
    Native,
    Obj,
    Scope,
    Unknown,
    Value,
)
from torchleaf.analysis.frameworks.lightning import LIGHTNING
from torchleaf.analysis.python.packages import dotted_name, root_of
from torchleaf.runtime.probe.tracing.absences import FACTORIES, Absences, is_users
from torchleaf.runtime.probe.tracing.heap import History, objects
from torchleaf.runtime.probe.tracing.runs import Block, Run
from torchleaf.runtime.probe.tracing.uses import Demand
from torchleaf.source.syntax import (
    bound_by_header,
    last_name,
)

_SETTING = re.compile(r"torch\.(\w+\.)*(set_\w+|manual_seed\w*)|(numpy\.)?random\.seed")
_CHANGES_RECEIVER = re.compile(r"\w*[^_]_|register_\w+|add_\w+")
_TRAINER_CALLS = ("fit", "validate", "test", "predict")
_HARMLESS_PACKAGES = frozenset({"torch", "numpy", *sys.stdlib_module_names})


class Tracer:
    """Listens to a machine.

    `watched` is the probed node. `anchor` is an expression around it that can run alone.
    """

    def __init__(self, m: Machine, absences: Absences, watched: Node, anchor: Node) -> None:
        self.m, self.source, self.resolver = m, m.source, m.resolver
        self.current: Run | None = None
        self.absences = absences
        self.past = History()
        self.runs: list[Run] = []
        self.settings: list[Run] = []
        """Runs that switch something for all of torch."""
        self.sightings: list[tuple[Run, Value]] = []
        """Each time that the watched node ran: the run of its statement, and its value."""
        self.anchors: list[Run] = []
        self.entries: dict[Run, tuple[FunctionNode | None, Instance | None]] = {}
        """For each entry into code that nothing calls: the function, and its instance."""
        self._watched, self._anchor = watched, anchor
        self._running: Frame | None = None
        self._blocks: list[tuple[Run | None, Block]] = []
        """For each block that is running: what it runs under, and this run of it."""
        self._expressions: list[tuple[int, ...]] = []
        """For each expression that is running: how long its run's lists were when it began."""
        self._muted = [False]
        """For each call and block that is running: whether its writes are no changes."""
        self._binds = cache(bound_by_header)

    def _start(self, node: ast.stmt | ast.expr | None, parent: Run | None, block: Block) -> Run:
        site = self.m.frame.site
        run = Run(node, site.source, site.function, parent, block, len(self.runs), self.m.reached)
        self.runs.append(run)
        if parent is not None:
            parent.children.append(run)
        return run

    @contextmanager
    def entering(self) -> Iterator[None]:
        self.current = self.absences.entry = self._start(None, None, Block())
        yield
        self.current = None

    @contextmanager
    def running_block(self) -> Iterator[None]:
        outer, before, frame = self.current, self._running, self.m.frame
        is_import = frame is not before and frame.site.function is None
        parent = None if is_import and frame.site.source is not self.source else outer
        # The top level comes one statement at a time, and the body of a `with` always runs.
        is_with = frame is before and isinstance(outer and outer.node, ast.With)
        opened = outer.block if outer and is_with else Block()
        self._running = frame
        self._blocks.append((parent, opened))
        self._muted.append(False)
        yield
        self.current, self._running = outer, before
        self._blocks.pop()
        self._muted.pop()
        if parent is not None and not is_with:
            opened.is_open = False

    def running(self, node: ast.stmt) -> None:
        self.current = run = self._start(node, *self._blocks[-1])
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self._read_name(run, node.target.id)
            value = self.m.lookup(self.m.frame.scope, node.target.id)
            self.past.use(run, value)
            self._saw(node.target, value)

    def evaluating(self, node: ast.expr) -> None:
        if (run := self.current) is not None:
            lists: list[Sized] = [run.needs, run.touches, run.grads, run.children]
            self._expressions.append(tuple(map(len, lists)))
            if isinstance(node, ast.Name):
                self._read_name(run, node.id)

    def evaluated(self, node: ast.expr, value: Value) -> None:
        if (run := self.current) is None:
            return
        needs, touches, grads, children = self._expressions.pop()
        self.past.use(run, value)
        is_replaced = self.absences.evaluated(node, value)
        if isinstance(node, ast.Call):
            self._called(run, node, is_replaced)
        # What a `print` is given may have to run, though the `print` never does.
        if is_replaced and not (run.unwanted and node in self.absences.outputs):
            del run.needs[needs:], run.touches[touches:], run.grads[grads:]
            del run.children[children:]
        self._saw(node, value)
        if node is self._anchor:
            anchor = self._start(node, run.parent, run.block)
            anchor.needs, anchor.grads = run.needs[needs:], run.grads[grads:]
            anchor.children = run.children[children:]
            run.children[children:] = []
            run.needs.append(anchor)
            for child in anchor.children:
                child.parent = anchor
            self.anchors.append(anchor)
        if _takes_apart(run.node, node) and self.absences.lacks(value):
            run.unpacks_absent = True
            del run.needs[needs:]

    def _saw(self, node: Node, value: Value) -> None:
        if node is self._watched and self.current is not None:
            self.sightings.append((self.current, value))
            if self.absences.lacks(value):
                self.absences.uses.note(value, Demand("tensor"))

    def binding(self, node: Node, value: Value) -> None:
        run = self.current
        if run is None:
            return
        if isinstance(node, ast.arg):
            is_entry = run.node is None and value is not self.m.frame.receiver
            if is_entry and node not in _optional(self.m.frame) and not self._gets_settings():
                self.absences.mark(node, value)
            self.absences.named(node.arg, value)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if run.unpacks_absent and node is not counter_of(run.node):
                self.absences.mark(node, value)
            self.absences.named(last_name(node), value)
        else:
            return
        if not (isinstance(run.node, ast.AugAssign) and isinstance(node, ast.Name)):
            self._saw(node, value)

    def _gets_settings(self) -> bool:
        hydra = self.absences.hydra_of(self.m.frame.site.function)
        return hydra is not None and self.absences.risks(
            hydra, self.absences.values[hydra.func], []
        )

    def _read_name(self, run: Run, name: str) -> None:
        if scope := holder(self.m.frame.scope, name):
            run.needs += self.past.writers(scope, name)

    def _called(self, run: Run, node: ast.Call, is_replaced: bool) -> None:
        values, name = self.absences.values, last_name(node.func)
        callee = values.get(node.func, NONE)
        if is_users(callee):
            return
        dotted = dotted_name(callee) or ""
        is_bare = isinstance(run.node, ast.Expr) and run.node.value is node
        is_foreign = bool(dotted) and root_of(dotted) not in _HARMLESS_PACKAGES
        changed: list[Value] = []
        run.clears |= name == "zero_grad"
        if is_bare and (is_replaced or is_foreign or self.absences.is_missing(callee)):
            run.unwanted = True
        if node in self.absences.outputs:
            return
        given = [values.get(part, NONE) for part in (*node.args, *(k.value for k in node.keywords))]
        if name in _TRAINER_CALLS and any(map(_is_lightning_module, given)):
            run.unwanted = not self.absences.risks(node, callee, given)
            run.drives = None if run.unwanted else name
            self._train(run, backward=run.drives == "fit")
        elif is_bare and _SETTING.fullmatch(dotted):
            self.settings.append(run)
        elif name in ("backward", "manual_backward") and not is_replaced:
            self._train(run, backward=True)
        elif is_bare and (is_foreign or dotted.startswith("torch.nn.")):
            changed = [values.get(part, NONE) for part in node.args]
        elif isinstance(node.func, ast.Attribute) and not dotted and name != "zero_grad":
            is_change = is_bare or _CHANGES_RECEIVER.fullmatch(name)
            changed = [values.get(node.func.value, NONE)] if is_change else []
        for value in changed:
            self._change(run, value)

    def _change(self, run: Run, value: Value) -> None:
        for obj in objects(value):
            self.past.changed(obj, run)
            if isinstance(obj, Unknown) and obj.owner is not None:
                self._change(run, obj.owner)

    def _train(self, run: Run, backward: bool) -> None:
        run.backward |= backward
        for other in run.chain():
            other.trains = True

    def recording(self, event: Event) -> None:
        run = self.current
        if run is not None and isinstance(event, Backward):
            self._train(run, backward=False)
        elif run is not None and isinstance(event, OptimizerStepped):
            self._train(run, backward=False)
            for facts in event.tensors:
                self._read_grad(run, facts.tensor or NONE)

    def _read_grad(self, run: Run, owner: Value) -> None:
        for obj in objects(owner):
            run.grads.append(obj)
            run.needs += self.past.grad_changes.get(obj, ())

    def calling(self, callee: Value, call: Call) -> None:
        run, dotted = self.current, dotted_name(callee) or ""
        if run is not None and run.node is None and run not in self.entries:
            self.entries[run] = _entered(callee)
        elif run is not None and isinstance(callee, (Native, Unknown)) and not is_users(callee):
            self.past.use_all(run, [getattr(callee, "owner", None) or callee, *call.values()])
        # What the analysis forgets about the arguments of unknown code is no change to them.
        is_unknown = isinstance(callee, Unknown) and root_of(dotted) not in ("torch", "builtins")
        self._muted.append(is_unknown)

    def called(self, callee: Value, call: Call, result: Value) -> None:
        self._muted.pop()
        uses, dotted = self.absences.uses, dotted_name(callee) or ""
        if isinstance(callee, Instance) and callee.cls.node is None:
            uses.applied(callee, call.args, result)
        elif isinstance(callee, Class) or dotted.removeprefix("torch.") in FACTORIES:
            uses.made(result, call)

    def written(self, obj: Obj, key: Hashable) -> None:
        run = self.current
        if run is None or run.node is None or self._muted[-1] or obj is self.m.world:
            return
        if isinstance(obj, Scope):
            if key in self._binds(run.node):
                self.past.wrote(obj, str(key), run)
        elif hasattr(run.node, "body"):
            return  # A loop widens what its body has written.
        elif isinstance(obj, Instance) and str(key).isidentifier() and key != "training":
            self.past.wrote(obj, str(key), run)
        else:
            self.past.changed(obj, run, grad=key == GRAD)

    def getting(self, value: Value, name: str) -> None:
        if (run := self.current) is not None:
            if name == "grad":
                self._read_grad(run, value)
            for obj in objects(value):
                if not isinstance(obj, Tensor):
                    run.needs += self.past.writers(obj, name)

    def setting(self, target: Value, name: str, value: Value) -> None:
        if (run := self.current) is not None:
            if name in ("requires_grad", "grad", "data"):
                self.absences.uses.note(target, Demand("tensor"))
            elif self.absences.lacks(target) and isinstance(value, Instance):
                self.absences.uses.note(target, Demand("model", sure=True))
            run.unwanted |= self.absences.lacks(target)
            for obj in objects(target):
                if isinstance(obj, (Tensor, Unknown)):
                    self.past.changed(obj, run)
                else:
                    run.needs += self.past.writers(obj, name)
                    self.past.wrote(obj, name, run)

    def setting_item(self, target: Value) -> None:
        if (run := self.current) is not None:
            run.unwanted |= self.absences.lacks(target)
            self._change(run, target)


def counter_of(statement: ast.AST | None) -> ast.expr | None:
    """The `i` of `for i, batch in enumerate(...)`."""
    if isinstance(statement, ast.For) and isinstance(statement.target, ast.Tuple):
        counts = last_name(getattr(statement.iter, "func", statement)) == "enumerate"
        return statement.target.elts[0] if counts else None
    return None


def _is_lightning_module(value: Value) -> bool:
    return any(isinstance(obj, Instance) and obj.cls.derives(LIGHTNING) for obj in objects(value))


def _takes_apart(statement: ast.AST | None, node: ast.expr) -> bool:
    if isinstance(statement, ast.Assign):
        return node is statement.value and isinstance(statement.targets[0], (ast.Tuple, ast.List))
    return isinstance(statement, ast.For) and node is statement.iter


def _entered(callee: Value) -> tuple[FunctionNode | None, Instance | None]:
    receiver = callee.receiver if isinstance(callee, Bound) else None
    while isinstance(callee, Bound) or (isinstance(callee, Native) and callee.holds):
        callee = callee.function if isinstance(callee, Bound) else callee.holds[0]
    function = callee.node if isinstance(callee, Function) else None
    return function, receiver if isinstance(receiver, Instance) else None


def _optional(frame: Frame) -> list[ast.arg]:
    function = frame.function
    if function is None:
        return []
    args = function.node.args
    every = [*args.posonlyargs, *args.args, *args.kwonlyargs]
    return [arg for arg in every if arg.arg in function.defaults]
