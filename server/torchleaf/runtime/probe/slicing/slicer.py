"""From a tensor in a program to the smallest script that makes it and runs backward through it."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.schedule.entry import run_machine
from torchleaf.check.report import Report
from torchleaf.project.environments.choice import Environment
from torchleaf.project.environments.packages import Packages
from torchleaf.runtime.errors import ProbeError, Undecidable
from torchleaf.runtime.probe.slicing import script
from torchleaf.runtime.probe.slicing.devices import Devices, devices_in
from torchleaf.runtime.probe.slicing.entries import call_of, entries_for, owner_of, source_of
from torchleaf.runtime.probe.slicing.folder import is_at_hand, working_folder
from torchleaf.runtime.probe.slicing.linking import Linker
from torchleaf.runtime.probe.slicing.rewriting import Plan, Rewriter
from torchleaf.runtime.probe.slicing.selection import Selection
from torchleaf.runtime.probe.slicing.settings import drop_unread
from torchleaf.runtime.probe.slicing.substitutes import Input, Substitutes, quote
from torchleaf.runtime.probe.slicing.target import Target
from torchleaf.runtime.probe.slicing.waiting import waits_of
from torchleaf.runtime.probe.tracing.absences import Absences
from torchleaf.runtime.probe.tracing.heap import objects
from torchleaf.runtime.probe.tracing.runs import Run
from torchleaf.runtime.probe.tracing.tracer import Tracer
from torchleaf.source.effects import effects_of
from torchleaf.source.index import index_of
from torchleaf.source.parsing import UNKNOWN, Skipped
from torchleaf.source.syntax import (
    FUNCTIONS,
    IMPORTS,
    header,
)
from torchleaf.source.text import Source, Span

ADDED_BACKWARD = "no backward pass reaches it, so one is added"
# The slice leaves progress bars out, and a missing torch gets a message of its own.
_TAKEN_FOR_GRANTED = frozenset({"torch", "numpy", "tqdm", *sys.stdlib_module_names})
_TRAINING_CALLS = frozenset("backward manual_backward grad fit".split())
_FACTS = ("leaf", "requires_grad", "device", "dtype")


@dataclass(frozen=True)
class Slice:
    path: str
    name: str
    """The tensor, as the program writes it."""
    static: Mapping[str, object]
    """What the analysis is sure of, by the names in `Facts`."""
    through_grad: bool = False
    body: str = ""
    """What the agent runs."""
    script: str = ""
    """The same, able to run by itself."""
    substitutions: tuple[str, ...] = ()
    lines: Mapping[int, Span] = field(default_factory=dict)
    """The statement behind each line of the body."""
    adds_backward: bool = False
    is_complete: bool = False
    """Whether it holds all that the program does to the tensor's gradient before it is read."""
    builds_model: bool = False
    """Whether it makes the instance whose method it calls, which a real caller might move."""
    devices: Devices = Devices()  # noqa: RUF009
    folder: str | None = None
    """Where it runs, if it reads the project's files."""
    fallback: Slice | None = None
    """The same with stand-ins for those files, in case they cannot be read."""
    has_stand_ins: bool = False
    has_inputs: bool = False
    has_guesses: bool = False
    """Whether the user has not given the shape and dtype of every stand-in."""
    obstacle: str | None = None
    """Why there is no script."""


def installed_in(environment: Environment) -> Callable[[str], bool]:
    packages = Packages(environment.site_packages)
    return lambda name: name in _TAKEN_FOR_GRANTED or packages.find(name) is not None


def make_slice(
    report: Report, target: Target, installed: Callable[[str], bool], inputs: Mapping[str, Input]
) -> Slice:
    """Raises ProbeError for an input that names no stand-in."""
    sighting = target.sighting
    known = {name: sighting.fact(attrgetter(name)) for name in _FACTS if sighting.states}
    bare = Slice(
        report.source.path,
        " ".join(sighting.name.split()),
        {name: value for name, value in known.items() if value is not None},
        sighting.through_grad,
    )

    def cut(reads: bool) -> Slice:
        absences = Absences(installed, inputs, partial(is_at_hand, bare.path) if reads else None)
        m = Machine(report.source, report.resolver)
        trace = m.listener = Tracer(m, absences, target.node, target.anchor)
        run_machine(m, observe=False)
        try:
            return _Slicer(trace, target, installed, inputs).slice(bare)
        except Undecidable as reason:
            return replace(bare, obstacle=str(reason))

    if inputs and (described := cut(reads=False)).has_inputs:
        return described  # Whoever describes a stand-in wants it used.
    piece = cut(reads=True)
    if piece.folder is None:
        return piece
    fallback = cut(reads=False)
    return piece if fallback.obstacle else replace(piece, fallback=fallback)


class _Slicer:
    def __init__(
        self,
        trace: Tracer,
        target: Target,
        installed: Callable[[str], bool],
        inputs: Mapping[str, Input],
    ) -> None:
        self.trace, self.target, self.installed = trace, target, installed
        self.source = trace.source
        self.linker = Linker(trace.resolver)
        self.substitutes = Substitutes(trace.absences, inputs)
        if not trace.sightings:
            raise Undecidable("the analysis never comes to it, so what it needs is not known")
        best = min((run for run, _ in trace.sightings), key=_remoteness)
        around = [
            getattr(node, "name", "") for node in index_of(self.source).around(target.statement)
        ]
        self.drives = [
            run
            for run in trace.runs
            if best.entry and run.drives and run.reached and run.entry is not best.entry
            if run.drives == "fit" or any(run.drives in name for name in around)
        ]
        """The calls of a trainer that may come to the tensor, which no code in sight does."""
        entry = self.drives[0].entry if self.drives else best.entry
        self.entries = entries_for(trace, entry) if entry else []
        self.sightings = [pair for pair in trace.sightings if pair[0].entry is best.entry]
        trace.absences.settle(self.entries)
        self.selection = Selection(trace, self.linker, self.entries)
        self.alone = self._is_watched_alone()

    def _is_watched_alone(self) -> bool:
        """Whether the rest of its statement is beside the point, or must not run."""
        target, replaced = self.target, self.trace.absences.replaced
        if not any(run.entry is self.sightings[0][0].entry for run in self.trace.anchors):
            return False
        return (
            target.sighting.through_grad
            or any(run.unwanted for run, _ in self.sightings)
            or any(
                node in replaced and node is not target.node and target.node in ast.walk(node)
                for node in header(target.statement)
            )
        )

    def _select(self) -> bool:
        """Gives whether one of the program's backward passes may reach the tensor."""
        trace, selection, source = self.trace, self.selection, self.source
        statement = self.target.statement
        if self.alone:
            for run in trace.anchors:
                if run.entry is self.sightings[0][0].entry:
                    selection.want(run)
            if parent := index_of(source).parents[statement]:
                selection.keep(parent, source)
            selection.bind_names(statement, source, list(ast.walk(self.target.anchor)), False)
            # In `print(y.numpy())` it is the argument that raises.
            if selection.arguments_of_output(statement) and not self.target.sighting.through_grad:
                for run, _ in self.sightings:
                    selection.want(run, for_its_calls=True)
        else:
            selection.keep(statement, source)
            for run, _ in self.sightings:
                selection.want(run, for_its_calls=True)
        for entry in self.entries:
            function, owner = trace.entries[entry][0], owner_of(trace, entry)
            assert isinstance(function, FUNCTIONS)
            selection.keep(function, source_of(trace, entry))
            if owner is not None:
                selection.keep(owner, source)
        tensors = {obj for _, value in self.sightings for obj in objects(value)}
        passes = [run for run in selection.backwards if tensors & selection.upstream(run)]
        passes += self.drives
        last = max((run.order for run in passes), default=len(trace.runs))
        changes = [run for obj in tensors for run in trace.past.changes.get(obj, ())]
        symptoms = [run for run in trace.runs if run.node in self.target.symptoms and run.reached]
        clears = [run for run in trace.runs if run.clears and self.target.sighting.through_grad]
        for run in (*passes, *symptoms, *clears, *(run for run in changes if run.order < last)):
            selection.want(run)
        selection.finish()
        return any(run.reached for run in passes)

    def _may_add_backward(self) -> bool:
        """Only for a file that leaves it to others, and not for an attribute that it never uses."""
        effects, node = effects_of(self.source.parsed.tree), self.target.node
        if self.target.sighting.through_grad or effects.calls & _TRAINING_CALLS:
            return False
        uses = (
            index_of(self.source).attributes(node.attr) if isinstance(node, ast.Attribute) else []
        )
        return not uses or any(isinstance(use.ctx, ast.Load) for use in uses)

    def where(self, source: Source, node: ast.stmt) -> str:
        return describe(source.span(node), self.source.path)

    def slice(self, bare: Slice) -> Slice:
        adds_backward = not self._select() and self._may_add_backward()
        selection, substitutes = self.selection, self.substitutes
        self._refuse_unparsed()
        names = script.FlatNames(self.source, self.linker)
        wanted = [run for run in selection.backwards if run in selection.live]
        waits = waits_of(selection.live, [*(run for run, _ in self.sightings), *wanted])
        plan = Plan(
            *(self.trace, selection, self.linker, self.target, self.alone),
            *(substitutes, names, self.where, {}, waits),
        )
        body: list[ast.stmt] = []
        for source in script.import_order(self.source, selection, self.linker):
            top = source.parsed.tree.body
            selection.kept.update((node, source) for node in top if isinstance(node, IMPORTS))
            body += Rewriter(plan, source).block(top)
        if self.entries:
            body.append(call_of(plan, self.entries))
        for node, source in selection.left_out.items():
            if node not in selection.kept and node is not self.target.statement:
                substitutes.note(self.where(source, node), f"{quote(node)} is left out")
        if unused := sorted(substitutes.unused_inputs):
            raise ProbeError(f"the input `{unused[0]}` names nothing that this slice replaces")
        body = script.tidy_imports(drop_unread(body), self.installed, plan.origins)
        text, origins = script.write(body, plan.origins)
        notes = [*substitutes.notes, *[ADDED_BACKWARD] * adds_backward]
        place = describe(self.target.sighting.span, "")
        title = f"The slice for `{bare.name}` at {place}."
        absences = self.trace.absences
        visible = [part for node in selection.kept for part in selection.visible(node)]
        texts = [node.value for node in visible if isinstance(node, ast.Constant)]
        reads = not absences.risked.isdisjoint(visible)
        return replace(
            bare,
            body=text,
            script=script.standalone(title, notes, text, adds_backward),
            substitutions=tuple(notes),
            lines={line: source.span(node) for line, (source, node) in origins.items()},
            adds_backward=adds_backward,
            is_complete=not (self.entries or selection.left_out),
            builds_model=any(owner_of(self.trace, entry) for entry in self.entries),
            devices=devices_in(visible, absences.values),
            folder=working_folder(bare.path, map(str, texts)) if reads else None,
            has_stand_ins=substitutes.any,
            has_inputs=substitutes.any_given,
            has_guesses=substitutes.any_guessed,
        )

    def _refuse_unparsed(self) -> None:
        for node, source in self.selection.kept.items():
            names = {getattr(part, "id", getattr(part, "name", "")) for part in header(node)}
            if isinstance(node, Skipped) or UNKNOWN in names:
                raise Undecidable(f"it depends on {self.where(source, node)}, which is not Python")


def describe(span: Span, main: str) -> str:
    """A place, with its file's name unless that is `main`."""
    line, _, cell = span.position
    text = f"line {line}" if cell is None else f"cell {cell}, line {line}"
    return text if span.source.path == main else f"{os.path.basename(span.source.path)}, {text}"


def _remoteness(run: Run) -> tuple[bool, bool]:
    """What the program itself runs comes first."""
    return not run.reached, run.entry is not None
