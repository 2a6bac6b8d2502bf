"""What each tensor was computed from, also where autograd has lost the way.

A set of leaves is an integer, with one bit for each.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import torch

from .ledger import Cause, Notes, ledger
from .sites import Site
from .values import kind_of

_KEY = "torchleaf"
_SUMS = set("add add_ sub sub_ __radd__ __rsub__ rsub".split())
_SCALINGS = set("mul mul_ div div_ __rmul__ neg mean sum to float cpu cuda squeeze clone".split())
_RESHAPES = set("view reshape flatten transpose permute contiguous squeeze unsqueeze t T".split())
_RESHAPES |= {"float", "to", "clone", "__getitem__"}
# After these, a derivative is plainly meant as data.
_USES_AS_DATA = set("detach data sign linear conv1d conv2d conv3d".split())
_MOST_TERMS = 8


class Term(NamedTuple):
    """A part of a sum that has no gradient."""

    cause: Cause
    leaves: int
    added: Site | None
    number: float | None = None
    """For a Python number: its value, and below, the last tensor that `.item()` was called on."""
    source: Flow | None = None


class Flow(NamedTuple):
    live: int = 0
    """The leaves that a gradient would reach."""
    cuts: Mapping[Cause, int] = {}
    """The leaves that it depends on only across a cut."""
    spoilt: Cause | None = None
    """The origin of its non-finite values."""
    made: Cause | None = None
    """Its `reason` is the operation's name."""
    kind: str = ""
    """The last operation that did more than reshape."""
    updates: int = 0
    is_view: bool = False
    terms: tuple[Term, ...] = ()
    sums: tuple[tuple[Site | None, int], ...] = ()
    """The additions that it comes straight from, each with the number of passes before it."""
    fed: Cause | None = None
    """The origin of its operands' non-finite values."""


_NOTHING = Flow()
plain: Notes[Flow] = Notes()
"""Of the tensors with no `grad_fn`. The others' flows lie in that node, and so die with it."""
exits: dict[Cause, int] = {}
"""Where values have left torch since the last backward pass."""
exits_before: dict[Site | None, int] = {}
"""How many of those there were when a place last made a number with a graph."""
last_item: list[tuple[Cause, Flow]] = []


def forget_exits() -> None:
    for record in (exits, exits_before, last_item):
        record.clear()


def tag_of(node: Any) -> Flow | None:
    flow: Flow | None = node.metadata.get(_KEY)
    return flow


def flow_of(tensor: torch.Tensor) -> Flow:
    try:
        node = tensor.grad_fn
    except RuntimeError:  # A view that was taken under `no_grad`, and has been written to.
        return _NOTHING
    if node is not None:
        return tag_of(node) or _gathered(node, plain.pop(tensor))
    flow = plain.get(tensor) or _NOTHING
    if not tensor.requires_grad:
        return flow
    leaf = ledger.leaves.get(tensor)
    if leaf is None and flow.cuts and tensor._is_view():
        return flow  # A view that is taken under `no_grad` has the flag, and gets no gradient.
    leaf = leaf or ledger.leaf(tensor)
    if not leaf.bit:
        leaf.bit, ledger.next_bit = ledger.next_bit, ledger.next_bit << 1
        ledger.parameter_bits |= leaf.bit if leaf.is_parameter else 0
    return flow._replace(live=leaf.bit) if flow is not _NOTHING else Flow(leaf.bit)


def _gathered(start: Any, inner: Flow | None) -> Flow:
    """For a node that was made unseen. `inner` is from inside a custom function's `forward`."""
    flows, pending, seen = [], [start], {start}
    while pending:
        node = pending.pop()
        if tag := flow_of(node.variable) if hasattr(node, "variable") else tag_of(node):
            flows.append(tag)
            continue
        fresh = {following for following, _ in node.next_functions} - {None} - seen
        seen |= fresh
        pending += fresh
    live, cuts = _joined(flows)
    spoilt = inner and inner.spoilt
    flow = start.metadata[_KEY] = Flow(live, cuts, spoilt)
    return flow


def _joined(flows: Iterable[Flow]) -> tuple[int, Mapping[Cause, int]]:
    live, cuts = 0, _NOTHING.cuts
    for flow in flows:
        live |= flow.live
        if flow.cuts and flow.cuts is not cuts:
            cuts = merged(cuts, flow.cuts) if cuts else flow.cuts
    return live, cuts


def merged(first: Mapping[Cause, int], second: Mapping[Cause, int]) -> Mapping[Cause, int]:
    return {**first, **{cut: leaves | first.get(cut, 0) for cut, leaves in second.items()}}


def cut_off(result: torch.Tensor, flows: Sequence[Flow], cause: Cause) -> None:
    """`result` has the values of these flows, and none of their graph."""
    live, cuts = _joined(flows)
    cuts = without_derivatives(cuts)
    if cuts := merged(cuts, {cause: live}) if live else cuts:
        plain.set(result, Flow(cuts=cuts))


def sources(flows: Iterable[Flow]) -> int:
    """All the leaves that these are computed from."""
    live, cuts = _joined(flows)
    return reduce(or_, cuts.values(), live)


def without(flow: Flow, leaves: int) -> Flow:
    cuts = {cut: some & ~leaves for cut, some in flow.cuts.items() if some & ~leaves}
    return Flow(flow.live & ~leaves, cuts)


def without_derivatives(cuts: Mapping[Cause, int]) -> Mapping[Cause, int]:
    return {cut: leaves for cut, leaves in cuts.items() if cut.reason not in DERIVATIVES}


DERIVATIVES = ("derivative", "slope")
"""Made without `create_graph`: for an input, and for anything that depends on a parameter."""


class Call(NamedTuple):
    made: Cause
    args: Sequence[Any]
    operands: list[torch.Tensor]
    flows: list[Flow]
    cut: Cause
    """What to blame if the result has no graph."""


def derive(result: torch.Tensor, call: Call, is_checked: bool) -> None:
    name, flows = call.made.reason, call.flows
    live, cuts = _joined(flows)
    node = result.grad_fn
    if any(cut.reason in DERIVATIVES for cut in cuts) and _is_used_as_data(result, call):
        cuts = without_derivatives(cuts)
    is_view = result._is_view()
    fed = next((flow.spoilt for flow in flows if flow.spoilt), None)
    spoilt = _spoilt(result, call, fed) if is_checked and (fed or not is_view) else None
    if node is None:
        cuts = merged(cuts, {call.cut: live}) if live else cuts
        if cuts or spoilt:
            plain.set(result, Flow(0, cuts, spoilt, call.made))
        else:
            plain.pop(result)
        return
    kind = flows[0].kind if name in _RESHAPES and flows else name
    terms: tuple[Term, ...] = ()
    if result.numel() == 1:
        terms, exits_before[call.made.site] = _terms(call), len(exits)
    notes: Any = node.metadata
    notes[_KEY] = Flow(
        live, cuts, spoilt, call.made, kind, ledger.updates, is_view, terms, _sums(call), fed
    )


def _is_used_as_data(result: torch.Tensor, call: Call) -> bool:
    """As in `x + eps * gradient`, where `x` does not come from a model."""
    name = call.made.reason
    if name in _USES_AS_DATA or not (torch.is_grad_enabled() and result.is_floating_point()):
        return True
    return name in _SUMS and any(
        operand.numel() > 1
        and not flow.live & ledger.parameter_bits
        and not any(cut.reason in DERIVATIVES for cut in flow.cuts)
        for operand, flow in zip(call.operands, call.flows)
    )


def _spoilt(result: torch.Tensor, call: Call, fed: Cause | None) -> Cause | None:
    kind = kind_of(result) if result.is_floating_point() else None
    if kind not in ("inf", "nan"):
        return None
    origins = (flow.spoilt for flow in call.flows if flow.spoilt)
    if origin := next((origin for origin in origins if origin.reason != "mask"), None):
        return origin
    # An infinity that the script writes itself is a mask. What makes a NaN of it is to blame.
    is_written = any(isinstance(value, float) and math.isinf(value) for value in call.args)
    if kind == "inf" and (fed or is_written or not call.operands):
        return call.made._replace(reason="mask")
    for operand, flow in zip(call.operands, call.flows):
        if operand is not result and not flow.spoilt and kind_of(operand) in ("inf", "nan"):
            # A step has carried it from a gradient into the weights.
            leaves = ledger.leaves.notes() if operand.requires_grad and operand.is_leaf else []
            earlier = (leaf.spoilt for leaf in leaves if leaf.spoilt)
            return next(earlier, call.made._replace(reason="given"))
    return call.made._replace(reason=kind)


def _terms(call: Call) -> tuple[Term, ...]:
    """The terms with no gradient, in a number that is a weighted sum of losses."""
    name, site = call.made.reason, call.made.site
    is_scaled = name in _SCALINGS and sum(bool(flow.live) for flow in call.flows) == 1
    if not (name in _SUMS or is_scaled):
        return ()
    terms = [term for flow in call.flows for term in flow.terms]
    if name in _SUMS:
        for flow in call.flows:
            # `a - a.detach()` and a baseline are subtracted on purpose.
            if flow.cuts and not flow.live and not (flow.made and "sub" in name):
                terms += [Term(cut, leaves, site) for cut, leaves in flow.cuts.items()]
        for number in call.args[:2]:
            if isinstance(number, float):
                terms += [Term(cut, flow.live, site, number, flow) for cut, flow in last_item]
    return tuple({term.cause: term for term in terms}.values())[:_MOST_TERMS]


def _sums(call: Call) -> tuple[tuple[Site | None, int], ...]:
    """Notes a sum that takes in its own result from before the last backward pass."""
    name, site = call.made.reason, call.made.site
    if name not in _SUMS and name not in _SCALINGS:
        return ()
    sums = dict(one for flow in call.flows for one in flow.sums)
    if name in _SUMS and sums.setdefault(site, ledger.passes) < ledger.passes:
        ledger.sign("accumulated", site)
    return (*sums.items(),)[-_MOST_TERMS:]
