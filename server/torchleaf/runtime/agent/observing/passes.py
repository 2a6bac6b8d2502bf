"""Watches each backward pass: which leaves it reaches, and where a gradient goes wrong."""

from __future__ import annotations

import dis
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from . import flows, sites, steps
from .flows import Flow, Term, flow_of, tag_of
from .ledger import Cause, Leaf, Notes, aside, ledger
from .sites import Site
from .values import fingerprint, kind_of, measure

# These would stop any gradient, even where a later operation has made it zero already.
_STAIRS = re.compile(r"(Round|Sign|Floor|Ceil|Trunc)Backward")
# These hand a gradient on as it is, so it need not be read again.
_RESHAPES = re.compile(r"(T|View|UnsafeView|Transpose|Permute|Reshape\w*|(Uns|S)queeze)Backward\d")
losses: Notes[tuple[Site, int]] = Notes()
"""The losses that still live, each with its place and the number of its pass."""
loss_counts: dict[Site, int] = {}
differentiated: set[Site | None] = set()
_running: list[_Pass] = []
"""More than one inside a reentrant checkpoint."""


class _Pass:
    def __init__(self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool) -> None:
        self.site = sites.here()
        self.accumulates = accumulates
        tensors = [root for root in roots if isinstance(root, torch.Tensor)]
        self.roots = tensors
        self.flows = [*map(flow_of, tensors)]
        self.inputs = inputs
        self.wanted = 0 if inputs else -1
        for tensor in inputs:
            self.wanted |= flow_of(tensor).live if isinstance(tensor, torch.Tensor) else 0
        self.reached: dict[Leaf, torch.Tensor] = {}
        self._tags: dict[Any, Flow] = {}
        self._stale: dict[Leaf, Cause | None] = {}
        self._flowing: set[Any] = set()
        self._zero: dict[Any, Cause] = {}
        self._spoilt: dict[Any, Cause] = {}
        self._hooks: list[Any] = []

    def hook(self) -> None:
        pending: list[Any] = []
        for root, flow in zip(self.roots, self.flows):
            if (node := root.grad_fn) is not None and node not in self._tags:
                self._tags[node] = flow
                self._flowing.add(node)
                pending.append(node)
            elif node is None and root.requires_grad:
                self.reached[ledger.leaf(root)] = root
        while pending:
            node = pending.pop()
            tag = self._tags[node]
            differentiated.add(tag.made and tag.made.site)
            self._hooks.append(node.register_hook(partial(self._after_node, node)))
            for following, _ in node.next_functions:
                if hasattr(following, "variable"):
                    self._note_age(ledger.watch(following.variable), tag)
                elif following is not None and following not in self._tags:
                    # One call may make several nodes, of which only the last has a flow.
                    self._tags[following] = tag_of(following) or tag
                    pending.append(following)

    def unhook(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _note_age(self, leaf: Leaf, tag: Flow) -> None:
        """The loss is stale if all that it knows of a leaf was computed before the last update."""
        is_old = tag.made and not tag.is_view and tag.updates < leaf.last_update
        if not is_old:
            self._stale[leaf] = None
        else:
            self._stale.setdefault(leaf, tag.made)

    def _blame(self, node: Any, reason: str) -> Cause:
        if function := getattr(node, "_forward_cls", None):
            code = getattr(function.backward, "__code__", None)
            if code and sites.is_users(code.co_filename):
                return Cause(sites.start_of(code), reason, f"{function.__name__}.backward")
        made = self._tags[node].made
        return made._replace(reason=reason) if made else Cause(self.site, reason, node.name())

    def _after_node(self, node: Any, given: Sequence[Any], received: Sequence[Any]) -> None:
        with aside():
            name, tag = node.name(), self._tags[node]
            is_flowing, spoilt = node in self._flowing, self._spoilt.get(node)
            for (following, _), grad in zip(node.next_functions, given):
                if following is None or grad is None:
                    continue
                if not _RESHAPES.fullmatch(name):
                    kind = kind_of(grad)
                else:
                    kind = "nan" if spoilt else "finite" if is_flowing else "zero"
                if kind == "zero":
                    zero = None if is_flowing or _STAIRS.match(name) else self._zero.get(node)
                    self._zero.setdefault(following, zero or self._blame(node, name))
                else:
                    self._flowing.add(following)
                if kind in ("inf", "nan"):
                    forward = (one for one in (tag.fed, tag.spoilt) if one and one.reason != "mask")
                    origin = spoilt or next(forward, None) or self._blame(node, "derivative")
                    self._spoilt.setdefault(following, origin)
                if hasattr(following, "variable"):
                    self._reach(following)
            if hasattr(node, "_forward_cls"):
                self._check_custom(node, given, received)

    def _reach(self, node: Any) -> None:
        leaf = ledger.leaf(node.variable)
        self.reached[leaf] = node.variable
        leaf.zero = None if node in self._flowing else self._zero.get(node)
        # A scaler's first passes overflow on purpose.
        is_settled = any(used and used.kind == "non-finite" for used in leaf.used)
        if not is_settled and (leaf.spoilt is None or ledger.has_scaler):
            leaf.spoilt = self._spoilt.get(node)

    def _check_custom(self, node: Any, given: Sequence[Any], received: Sequence[Any]) -> None:
        """A `backward` that never reads the gradient it is given breaks the chain rule."""
        code = getattr(node._forward_cls.backward, "__code__", None)
        if not (code and code.co_argcount == 2 and sites.is_users(code.co_filename)):
            return
        name, upstream = code.co_varnames[1], received[0]
        operands = (one.argval for one in dis.get_instructions(code))
        if any(name in (one if isinstance(one, tuple) else (one,)) for one in operands):
            return
        gives = any(grad is not None and kind_of(grad) == "finite" for grad in given)
        if gives and upstream is not None and kind_of(upstream.detach() - 1) == "finite":
            function = node._forward_cls.__name__
            ledger.sign("ignored", sites.start_of(code), function=function, name=name)

    def note_cuts(self) -> None:
        """Before the pass, which may raise for the very lack of a graph."""
        cuts: dict[Cause, int] = {}
        for flow in self.flows:
            cuts.update(flows.merged(cuts, flow.cuts))
        if cuts or self._exits():
            # A copy is seldom meant, as the cut of a sampled action or of a target is.
            inner = sorted(cuts.items(), key=lambda pair: pair[0].reason != "copied")
            every = [*inner, *self._exits()]
            for leaf in ledger.leaves.notes():
                if (leaf.bit and leaf.last_reached == ledger.passes) or leaf.cut is None:
                    leaf.cut = next((cut for cut, leaves in every if leaves & leaf.bit), None)
        blamed = (cut for cut, leaves in {**cuts, **flows.exits}.items() if leaves & self.wanted)
        ledger.last_cut = next(blamed, None)
        for cut in cuts:
            if cut.reason == "derivative" and self.accumulates:
                ledger.sign("derivative", cut.site, loss=self.site)

    def _exits(self) -> list[tuple[Cause, int]]:
        """Values that left torch once the loss was made are only being logged."""
        made = {flow.made and flow.made.site for flow in self.flows}
        return [*flows.exits.items()][: max(flows.exits_before.get(site, 0) for site in made)]

    def note_term(self, term: Term) -> None:
        trained = sum(leaf.bit for leaf in ledger.leaves.notes() if leaf.holders)
        if not term.leaves & (trained if ledger.holders else -1):
            return
        if term.source is None:
            ledger.sign("term", term.added, cause=term.cause, loss=self.site)
        elif not any(tag is term.source for tag in self._tags.values()):
            # A number that is the same each time is a constant of the formula.
            sign = ledger.sign("number", term.added, cause=term.cause, loss=self.site)
            if sign.setdefault("value", repr(term.number)) != repr(term.number):
                sign["kind"] = "term"

    def finish(self) -> None:
        for leaf, tensor in self.reached.items():
            if tensor.grad is None and not leaf.holders:
                continue
            leaf.reached += leaf.last_reached != ledger.passes
            leaf.last_reached, leaf.last_pass = ledger.passes, _running[0].site
            leaf.is_mixed, leaf.stale = leaf.is_spent, self._stale.get(leaf)
            if tensor.grad is not None:
                leaf.latest = measure(tensor.grad, ledger.scale)
            if leaf.is_parameter or leaf.reached > 1:
                ledger.keep(tensor)


def _begin(one: _Pass) -> None:
    if len(_running) == 1:
        one.note_cuts()
        if one.accumulates:
            steps.before_pass()
            ledger.passes += 1
    if one.accumulates:
        one.hook()
    if one.accumulates and len(_running) == 1:
        for root, flow in zip(one.roots, one.flows):
            harmless = ("mask", "inf") if ledger.has_scaler else ("mask",)
            if flow.spoilt and flow.spoilt.reason not in harmless:
                ledger.sign("spoilt", None, cause=flow.spoilt)
            for term in flow.terms:
                one.note_term(term)
            if flow.made and (site := flow.made.site):
                losses.set(root, (site, ledger.passes))
                loss_counts[site] = loss_counts.get(site, 0) + 1


def _note_derivatives(one: _Pass, results: Any, has_graph: bool) -> None:
    """For `autograd.grad`."""
    for leaf in ledger.leaves.notes():
        leaf.is_wanted |= bool(leaf.bit & one.wanted) and not leaf.is_parameter
    is_training = has_moved = False
    for tensor, result in zip(one.inputs, results):
        if result is None or not isinstance(tensor, torch.Tensor):
            continue
        if not has_graph:
            reason = "slope" if one.wanted & ledger.parameter_bits else "derivative"
            flows.cut_off(result, one.flows, Cause(one.site, reason))
        if isinstance(tensor, torch.nn.Parameter):
            leaf, glance = ledger.watch(tensor), fingerprint(tensor, False)
            has_moved |= leaf.differentiated not in (None, glance)
            leaf.differentiated, leaf.latest, is_training = glance, measure(result), True
            leaf.is_wanted = True
            ledger.keep(tensor)
    ledger.rounds += is_training
    ledger.turns += has_moved


def install() -> None:
    run_engine = vars(torch.autograd)["_engine_run_backward"]

    def run_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        one = None
        if not torch._C._are_functorch_transforms_active():
            with aside():
                inputs = args[3] if len(args) > 3 else kwargs["inputs"]
                _running.append(one := _Pass(roots, inputs, kwargs["accumulate_grad"]))
                _begin(one)
        try:
            results = run_engine(roots, *args, **kwargs)
            if one is not None:
                with aside():
                    one.finish() if one.accumulates else _note_derivatives(one, results, args[2])
        finally:
            if one is not None:
                one.unhook()
                _running.remove(one)
        if not _running:
            if kwargs.get("accumulate_grad"):
                flows.forget_exits()
                ledger.rounds += 1
                ledger.turns += 1
            ledger.idle += 1
            ledger.on_progress()
        return results

    vars(torch.autograd)["_engine_run_backward"] = run_backward
