"""Walking the autograd graph for `backward()` and `autograd.grad()`."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeAlias

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, agreed, leaves, prune
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import note_leak
from torchleaf.analysis.core.events import Backward, Stale
from torchleaf.analysis.core.facts import common, facts_of, grad_of, is_tensor, set_grad
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import (
    FREED,
    UNKNOWN_FACTS,
    UNKNOWN_GRAD,
    WRITTEN,
    Facts,
    Grad,
    Mark,
    Presumed,
    Step,
    Tensor,
    weakest,
)
from torchleaf.analysis.core.values import (
    MISSING,
    NONE,
    Absent,
    Items,
    NoneUse,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.python.tuples import mark_returned
from torchleaf.analysis.pytorch.arguments import operands
from torchleaf.analysis.pytorch.gradients import give_grad, gradient_for

Visit: TypeAlias = tuple[Tensor | None, Step | None]


class _Walk:
    """Finds what a gradient reaches. `True` marks what it surely does."""

    def __init__(self, m: Machine, event: Backward) -> None:
        self.m = m
        self.event = event
        self.tensors: dict[Tensor, bool] = {}
        self.steps: dict[Step, bool] = {}
        self.users = event.users = defaultdict(list)
        self.seen: dict[Visit, bool] = {}
        self.presumed: dict[Step | None, Presumed | None] = {}
        """What it rests on that the gradient comes to a step."""

    def run(self, roots: list[Tree[Facts]]) -> None:
        pending: list[tuple[Tree[Facts], bool, Step | None]] = [
            (root, True, None) for root in roots
        ]
        while pending:
            tree, sure, user = pending.pop()
            options: list[Facts] = leaves(prune(tree, self.m.path))
            alike = agreed(
                [
                    (option.tensor, option.step, option.leaf, option.requires_grad)
                    for option in options
                ]
            )
            for facts in options[:1] if alike else options:
                step = self.visit(facts, sure and alike is not None, user)
                if step is not None:
                    certain = self.steps[step]
                    pending += [(edge.facts, certain and edge.sure, step) for edge in step.inputs]

    def visit(self, facts: Facts, sure: bool, user: Step | None) -> Step | None:
        """Returns the step to go on with, if there is one."""
        event, tensor, step = self.event, facts.tensor, facts.step
        if facts.cut is not None:
            event.cuts.append(facts.cut)
        if facts.requires_grad is False:
            event.complete &= not facts.guess
            return None
        sure = sure and facts.requires_grad is True
        ends = facts.leaf and tensor is not None
        if user is not None:
            for reached in (tensor, None if ends else step):
                if reached is not None:
                    self.users[reached].append(user)
        if self.seen.get((tensor, step)) in (True, sure):
            return None
        self.seen[tensor, step] = sure
        self.m.budget -= 1
        if tensor is not None:
            event.through.add(tensor)
            if sure:
                event.surely.add(tensor)
            self.tensors[tensor] = sure or self.tensors.get(tensor, False)
            if facts.leaf is not False:
                event.leaves.append(facts)
        if step is None:
            # Even a leaf of unknown origin may be any other.
            event.complete = event.seems_complete = False
            self.note_unknown(facts)
        if ends or step is None:
            return None
        if not self.steps.get(step):
            self.presumed[step] = weakest(self.presumed.get(user), step.presumed, facts.guess)
        self.steps[step] = (sure and facts.leaf is False) or self.steps.get(step, False)
        return step

    def note_unknown(self, facts: Facts) -> None:
        tensor = facts.tensor
        if facts is not UNKNOWN_FACTS and (tensor is None or tensor.may_be):
            self.event.is_blurred = True
        elif not (facts.parameter or facts.guess is Presumed.ARGUMENT):
            self.event.is_blind = True

    def keep_to(self, wanted: list[Tensor]) -> None:
        """Only the steps between the outputs and the wanted inputs run."""
        needed: dict[Step, bool] = {}
        pending = [user for tensor in wanted for user in self.users.get(tensor, ())]
        while pending:
            step = pending.pop()
            if step not in needed:
                needed[step] = self.steps.get(step, False)
                pending += self.users.get(step, ())
        self.steps = needed

    def consume(self, retains: bool | None) -> None:
        m, event = self.m, self.event
        mark = Mark(event.place, m.tick())
        for step, sure in self.steps.items():
            edges = [edge for edge in step.inputs if edge.sure and common(edge.facts).requires_grad]
            if not sure or not edges:
                continue
            if (freed := m.read(step, FREED)) is not MISSING:
                event.freed.append(Stale(step, m.snapshot(freed), None, self.presumed[step]))
            for edge, tensor in [(one, saved) for one in edges for saved in one.saves]:
                written = m.read(tensor.memory or tensor, WRITTEN)
                later = any(
                    isinstance(option, Mark) and option.time > step.time
                    for option in leaves(written)
                )
                if later and not any(step.time in times for times in m.early):
                    presumed = weakest(self.presumed[step], common(edge.facts).guess)
                    event.modified.append(Stale(step, m.snapshot(written), tensor, presumed))
            if retains is False and any(edge.frees for edge in edges):
                m.write(step, FREED, mark)

    def fill(self, only: list[Tensor] | None, leaves_too: bool, has_graph: bool | None) -> None:
        m = self.m
        filled = Grad("filled", self.event.place, m.tick(), None, has_graph)
        for tensor, sure in self.tensors.items():
            now = common(facts_of(m, tensor))
            if only is not None and tensor in only:
                gets: bool | None = True
            elif now.leaf is False:
                gets = now.retains
            elif now.leaf and now.requires_grad is False and now.flagged:
                gets = False  # It was frozen after the forward pass.
            elif only is not None or not leaves_too:
                gets = False if now.leaf or now.retains is False else None
            else:
                # A view made without recording has the flag, yet nothing flows into it.
                gets = True if now.leaf and now.requires_grad and now.flagged else None
            if gets is not False:
                old = leaves(grad_of(m, now))
                had = all(grad.state == "filled" for grad in old)
                # Adding to a gradient that has a graph keeps that graph.
                keeps = any(grad.has_graph is not False for grad in old)
                new = filled._replace(has_graph=None) if keeps else filled
                set_grad(m, tensor, new if had or (gets and sure) else UNKNOWN_GRAD)


def _start(call: Call, outputs: Value, result: NoneUse | None) -> _Walk:
    m = call.m
    roots = operands(m, outputs) or [UNKNOWN_FACTS]
    loss = roots[0] if len(roots) == 1 else UNKNOWN_FACTS
    walk = _Walk(m, Backward(m.here, m.snapshot(loss), m.snapshot(m.modes), result, roots=roots))
    walk.run(roots)
    return walk


def _graph_options(call: Call, position: int) -> tuple[bool | None, bool | None]:
    """Whether the graph is kept, and whether the gradients get one of their own."""
    m = call.m
    creates = known_truth(m, call.given(position + 1, "create_graph"))
    given = call.given(position, "retain_graph")
    return creates if given in (None, NONE) else known_truth(m, given), creates


def _tensors(trees: list[Tree[Facts]]) -> list[Tensor]:
    return [facts.tensor for tree in trees for facts in leaves(tree) if facts.tensor is not None]


@native("Tensor.backward", "torch.autograd.backward")
def backward(call: Call) -> Value:
    m, loss = call.m, call.arg(0, "tensors")
    use = NoneUse() if is_tensor(loss) or common(facts_of(m, loss)).step else None
    walk = _start(call, loss, use)
    keyword = "gradient" if call.name.startswith("Tensor") else "grad_tensors"
    walk.event.needs_scalar = call.given(1, keyword) in (None, NONE)
    retains, creates = _graph_options(call, 2)
    if "retain_variables" in call.keywords:
        retains = None  # The name that `retain_graph` had before torch 0.2.
    inputs = call.given(4 if call.name.startswith("Tensor") else 5, "inputs") or NONE
    wanted = None if inputs == NONE else operands(m, inputs)
    is_vague = wanted is not None and any(common(tree).step is None for tree in wanted)
    if not walk.event.complete or is_vague:
        m.unseen_backward = m.tick()
    if is_vague:
        for tensor in walk.tensors:
            set_grad(m, tensor, UNKNOWN_GRAD)
            give_grad(m, tensor)
    else:
        only = None if wanted is None else _tensors(wanted)
        if only is not None:
            walk.keep_to(only)
            for tensor in only:
                walk.tensors.setdefault(tensor, False)
                give_grad(m, tensor)
        walk.consume(retains)
        walk.fill(only, leaves_too=True, has_graph=creates)
    walk.event.fills, walk.event.early = True, m.early
    m.last_backward = m.record(walk.event)
    return Absent(use) if use and is_tensor(loss) else m.unknown()


def presumed_backward(m: Machine, result: Value) -> Backward:
    """The typical caller's. It is recorded for the rules, and changes nothing."""
    walk = _start(Call(m), result, NoneUse())
    walk.event.is_presumed = True
    walk.consume(retains=True)
    return m.record(walk.event)


@native("torch.autograd.grad")
def _grad(call: Call) -> Value:
    m, inputs = call.m, call.arg(1, "inputs")
    walk = _start(call, call.arg(0, "outputs"), None)
    event = walk.event
    event.needs_scalar = call.given(2, "grad_outputs") in (None, NONE)
    retains, creates = _graph_options(call, 3)
    items = Items.of([inputs]) if is_tensor(inputs) else m.items(inputs)
    trees = [facts_of(m, item) for item in items.values]
    lenient = any(
        known_truth(m, given) is not False
        for given in (call.given(6, "allow_unused"), call.given(8, "materialize_grads"))
    )
    event.wanted = [m.snapshot(tree) for tree in trees[: items.sure]]
    if event.complete and not lenient:
        event.unused = [
            facts for tree in trees[: items.sure] if _is_unused(facts := common(tree), walk)
        ]
    if creates is not False:
        note_leak(m, list(event.through))  # The graph of the gradients is not modelled.
    walk.keep_to(_tensors(trees))
    walk.consume(retains)
    walk.tensors = dict.fromkeys(walk.tensors, False)
    walk.fill(None, leaves_too=False, has_graph=creates)
    m.record(event)

    def gradient(item: Value) -> Value:
        facts = common(facts_of(m, item))
        if "is_grads_batched" in call.keywords:
            facts = facts._replace(rank=None)
        tensor = gradient_for(m, facts, creates)
        if not lenient:
            return tensor
        perhaps = Unknown(m.birth)
        perhaps.shadow = tensor
        return perhaps

    return mark_returned(m, Tuple(items.each(gradient)))


def differentiate(call: Call, outputs: Value, inputs: list[Tensor]) -> Backward:
    """The pass that a transform makes. It frees nothing and fills no `.grad`."""
    m = call.m
    parts = outputs.items.values if isinstance(outputs, Tuple) else [outputs]
    walk = _start(call, outputs if all(map(is_tensor, parts)) else m.unknown(), None)
    event, trees = walk.event, [facts_of(m, tensor) for tensor in inputs]
    event.wanted, event.gives_zeros = [m.snapshot(tree) for tree in trees], True
    if event.complete:
        event.unused = [facts for tree in trees if _is_unused(facts := common(tree), walk)]
    walk.keep_to(inputs)
    walk.consume(retains=True)
    return event


def _is_unused(facts: Facts, walk: _Walk) -> bool:
    tensor = facts.tensor
    if tensor is None or facts.step is None:
        return False
    return all(other not in walk.tensors for other in (tensor, *tensor.doubles()))
