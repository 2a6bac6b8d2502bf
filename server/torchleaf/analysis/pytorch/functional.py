"""`torch.func` and `torch.autograd.functional`: running the function that they are given.

`torch.func` wraps the tensors inside. Only what comes from the differentiated input shows
`requires_grad` there, though an outer backward still reaches the rest. So those flags are unknown.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.events import Backward
from torchleaf.analysis.core.facts import common, facts_of, is_tensor, new_tensor, shadow
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import UNKNOWN_FACTS, Facts, Input, Modes, Tensor
from torchleaf.analysis.core.values import NONE, Const, Items, Native, Tuple, Unknown, Value
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.backward import differentiate
from torchleaf.analysis.pytorch.factories import new_leaf
from torchleaf.analysis.pytorch.flow import Flow, can_require_grad, computed, flow_of
from torchleaf.analysis.pytorch.modes import switching
from torchleaf.analysis.pytorch.parallel import each_tensor

_FORWARD = ("jacfwd", "jvp")


def _names(*names: str) -> list[str]:
    return [f"{package}.{name}" for package in ("torch.func", "functorch") for name in names]


class _Run(NamedTuple):
    output: Value
    aux: Value | None
    backward: Backward
    is_closed: bool
    """Whether nothing outside that requires grad went into the output."""


def _each(m: Machine, value: Value, change: Callable[[Value], Value]) -> Value:
    """Like `each_tensor`, for what may be a tensor without being known as one."""

    def changed(option: Value) -> Value:
        if not isinstance(option, Unknown) or option.kind is not None:
            return each_tensor(m, option, change)
        escape(m, [option])
        symbol = m.unknown()
        if isinstance(tensor := change(shadow(m, option)), Tensor):
            symbol.shadow = tensor
        return symbol

    result: Value = m.split(value, changed)
    return result


def _shifted(facts: Facts, by: int | None) -> int | None:
    return None if by is None or facts.rank is None else max(facts.rank + by, 0)


def _alias(m: Machine, name: str, by: int | None, source: Value) -> Tensor:
    """A tensor as it is handed into or out of a transform, with `by` more dimensions."""
    inputs = (Input(facts_of(m, source), frees=False),)
    step = m.step(name, "view", inputs)

    def make(tensor: Tensor, facts: Facts, flow: Flow) -> Facts:
        base = facts._replace(tensor=tensor, rank=_shifted(facts, by), contiguous=None)
        if facts.requires_grad is not False:
            flow = flow._replace(wanted=None, recording=None)
        return computed(base, step, flow, can_require_grad(facts.dtype))

    tensor = new_tensor(m, make, facts_of(m, source), flow_of(m, inputs))
    if isinstance(source, Tensor):
        tensor.base = source.base or source
        tensor.base.views += (tensor,)
    return tensor


def _input(m: Machine, name: str, source: Value) -> Tensor:
    """The leaf that a derivative is taken with respect to. Its history lies outside."""

    def base(facts: Facts) -> Facts:
        return facts._replace(parameter=False, cut=None)

    return new_leaf(m, m.step(name, "factory"), m.lift(base, facts_of(m, source)), True)


def _result(m: Machine, name: str, is_plain: bool, by: int | None, like: Value) -> Value:
    """What a derivative gives back. Unless it is plain, it may be part of an outer graph."""
    step = m.step(name, "compute", () if is_plain else (Input(UNKNOWN_FACTS, sure=False),))

    def make(tensor: Tensor, facts: Facts) -> Facts:
        return Facts(
            tensor=tensor,
            leaf=is_plain or None,
            requires_grad=False if is_plain else None,
            retains=False,
            parameter=False,
            device=facts.device,
            dtype=facts.dtype,
            rank=_shifted(facts, by),
            step=step,
            placed=facts.placed,
        )

    return new_tensor(m, make, facts_of(m, like))


def _call_inside(function: Value, call: Call, records: bool, began: int | None) -> Value:
    """`records` turns recording on. `began` is when `torch.func` started to wrap the arguments."""
    m, node, place = call.m, call.m.node, call.m.here

    def change(modes: Modes) -> Modes:
        modes = modes._replace(transformed=began or modes.transformed)
        if records and modes.inference is not False:
            return modes._replace(recording=None, inference=None)  # This differs between versions.
        return modes._replace(recording=True, switched=place, presumed=None) if records else modes

    fields = ("transformed", "recording", "switched", "inference", "presumed")
    result = switching(m, fields, change).result_of(lambda: m.call(function, call))
    m.node = node
    return result


def _parted(m: Machine, result: Value, has_aux: bool) -> tuple[Value, Value | None]:
    if not has_aux:
        return result, None
    if isinstance(result, Tuple) and result.items.exact and len(result.items.values) == 2:
        return result.items.values[0], result.items.values[1]
    escape(m, [result])
    return m.unknown(), m.unknown()


def _carried(call: Call, value: Value) -> Value:
    return _each(call.m, value, partial(_alias, call.m, call.short_name, 0))


def _reverse(function: Value, call: Call, positions: list[int], has_aux: bool) -> _Run:
    m, began, inputs, sources = call.m, call.m.tick(), list[Tensor](), list[Facts]()

    def tracked(source: Value) -> Value:
        sources.append(common(facts_of(m, source)))
        inputs.append(_input(m, call.short_name, source))
        return inputs[-1]

    args = [
        _each(m, value, tracked) if at in positions else _carried(call, value)
        for at, value in enumerate(call.args)
    ]
    output, aux = _parted(m, _call_inside(function, call.with_args(args), True, began), has_aux)
    event = differentiate(call, output, inputs)
    is_closed = (
        event.complete
        and all(facts.requires_grad is False for facts in sources)
        and all(facts.tensor in inputs for facts in event.leaves)
    )
    return _Run(output, aux, event, is_closed)


def _forward(function: Value, call: Call, positions: list[int], has_aux: bool) -> _Run:
    """Nothing requires grad in forward mode, so a silent run in reverse mode finds the cuts."""
    m = call.m
    observer, listener, m.observer, m.listener = m.observer, m.listener, None, None
    with m.aside(), m.unrecorded():
        trial = _reverse(function, call, positions, has_aux)
    m.observer, m.listener = observer, listener
    event = replace(trial.backward, freed=[], modified=[])
    if any(cut.reason == "not recording" for cut in event.cuts):
        event.unused = []  # `no_grad` does not stop forward mode.
    args = [_carried(call, value) for value in call.args]
    output, aux = _parted(m, _call_inside(function, call.with_args(args), False, m.tick()), has_aux)
    return _Run(output, aux, event, is_closed=False)


def _derive(function: Value, call: Call, positions: list[int], has_aux: bool, nests: bool) -> Value:
    """`nests` says that the derivatives come in a tuple, one for each position."""
    m, name = call.m, call.short_name
    expose(call)
    run = (_forward if name in _FORWARD else _reverse)(function, call, positions, has_aux)
    m.record(run.backward)
    is_off = m.common_modes.records is False

    def like(value: Value, is_plain: bool = is_off or run.is_closed, by: int | None = 0) -> Value:
        return _each(m, value, partial(_result, m, name, is_plain, by))

    aux = [] if run.aux is None else [like(run.aux, is_off)]
    if name == "vjp":
        return _tuple(like(run.output), Native("vjp", _unfollowed), *aux)
    if name == "jvp":
        return _tuple(like(run.output), like(run.output), *aux)
    given = [call.args[at] for at in positions]
    primal = _tuple(*given) if nests else given[0]
    derivative: Value = m.unknown()
    if name.startswith("grad"):
        derivative = like(primal)
    elif is_tensor(run.output) and (name != "hessian" or is_tensor(primal)):
        derivative = like(primal, by=None)
    if name == "grad_and_value":
        return _tuple(derivative, _tuple(like(run.output), *aux) if aux else like(run.output))
    return _tuple(derivative, *aux) if aux else derivative


def _tuple(*values: Value) -> Tuple:
    return Tuple(Items.of(values))


def _unfollowed(call: Call, *functions: Value) -> Value:
    expose(call)
    escape(call.m, [*functions, *call.values()])
    return call.m.unknown()


def _exact(value: Value) -> tuple[Value, ...] | None:
    return value.items.values if isinstance(value, Tuple) and value.items.exact else None


def _numbers(values: tuple[Value, ...]) -> list[int] | None:
    found = [one.value for one in values if isinstance(one, Const) and type(one.value) is int]
    return found if len(found) == len(values) else None


@native(*_names("grad", "grad_and_value", "jacrev", "jacfwd", "hessian"))
def _derivative(call: Call) -> Value:
    """These return the derivative, and leave every `.grad` alone."""
    m, function = call.m, call.arg(0, "func")
    argnums = call.given(1, "argnums") or Const(0)
    numbers = _numbers(_exact(argnums) or (argnums,))
    has_aux = known_truth(m, call.given(2, "has_aux"))

    def run(inner: Call) -> Value:
        if numbers is None or has_aux is None or (inner.more_args and min(numbers) < 0):
            return _unfollowed(inner, function)
        if inner.more_args:
            escape(m, inner.others)
            missing = range(len(inner.args), max(numbers) + 1)
            inner = replace(inner, args=[*inner.args, *(m.unknown() for _ in missing)], others=())
        count = len(inner.args)
        if not all(-count <= number < count for number in numbers):
            return _unfollowed(inner, function)
        positions = [number % count for number in numbers]
        return _derive(function, inner, positions, has_aux, isinstance(argnums, Tuple))

    return Native(call.short_name, run, (function,))


@native(*_names("vjp", "jvp"))
def _product(call: Call) -> Value:
    m = call.m
    primals = call.args[1:] if call.short_name == "vjp" else _exact(call.arg(1, "primals"))
    has_aux = known_truth(m, call.given(None, "has_aux"))
    if not primals or has_aux is None or call.more_args:
        return _unfollowed(call)
    expose(call)
    inner = Call(m, list(primals), name=call.name)
    return _derive(call.arg(0, "func"), inner, list(range(len(primals))), has_aux, True)


@native("torch.vmap", *_names("vmap"))
def _vmap(call: Call) -> Value:
    m, function = call.m, call.arg(0, "func")
    in_dims, out_dims = call.given(1, "in_dims") or Const(0), call.given(2, "out_dims") or Const(0)

    def batched(value: Value, dims: Value, by: int) -> Value:
        change = partial(_alias, m, "vmap", by if _numbers((dims,)) else None)
        return value if dims == NONE else _each(m, value, change)

    def run(inner: Call) -> Value:
        dims = _exact(in_dims) or (in_dims,) * len(inner.args)
        if len(dims) != len(inner.args) or inner.others:
            return _unfollowed(inner, function)
        args = [batched(value, dim, -1) for value, dim in zip(inner.args, dims, strict=True)]
        output = _call_inside(function, inner.with_args(args), False, m.tick())
        return batched(output, out_dims, 1)

    return Native("vmap", run, (function,))


@native(*(f"torch.autograd.functional.{n}" for n in "jacobian hessian vjp jvp hvp vhp".split()))
def _of_autograd(call: Call) -> Value:
    """These use the ordinary graph. Without `create_graph` they detach inputs and results."""
    m, name, given = call.m, call.short_name, call.arg(1, "inputs")
    is_product = name not in ("jacobian", "hessian")
    creates = known_truth(m, call.given(2 + is_product, "create_graph"))
    strict = known_truth(m, call.given(3 + is_product, "strict"))
    strategy = call.given(5, "outer_jacobian_strategy" if name == "hessian" else "strategy")
    values = _exact(given) or (given,)
    is_known = all(is_tensor(value) or isinstance(value, Unknown) for value in values)
    if not is_known or creates is None or strategy not in (None, Const("reverse-mode")):
        return _unfollowed(call)
    expose(call)
    inputs: list[Tensor] = []

    def tracked(source: Value) -> Value:
        flags = {facts.requires_grad for facts in leaves(facts_of(m, source))}
        inputs.append(_input(m, name, source))
        if name == "hessian" or (creates and flags != {False}):
            leaf = False if name == "hessian" or flags == {True} else None
            return _seen_through(m, name, inputs[-1], leaf)
        return inputs[-1]

    # An unknown input may be a tuple of any length.
    args = [_each(m, value, tracked) for value in values]
    inner = Call(m, args, more_args=isinstance(given, Unknown))
    output = _call_inside(call.arg(0, "func"), inner, True, None)
    event = differentiate(call, output, inputs)
    event.gives_zeros = not strict
    m.record(event)
    if not is_tensor(given) or not is_tensor(output):
        return m.unknown()
    like = partial(_result, m, name, not creates)
    if is_product:
        return _tuple(like(0, output), like(0, output if name == "jvp" else given))
    return like(None, given)


def _seen_through(m: Machine, name: str, tensor: Tensor, leaf: bool | None) -> Value:
    """The view that the function is given in place of an input that is already in a graph."""
    step = m.step(name, "view", (Input(facts_of(m, tensor), frees=False),))

    def make(view: Tensor, facts: Facts) -> Facts:
        return facts._replace(tensor=view, leaf=leaf, step=step, flagged=None, cut=None)

    return new_tensor(m, make, facts_of(m, tensor))
