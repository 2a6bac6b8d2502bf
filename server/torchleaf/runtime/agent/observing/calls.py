"""Sees each Python call into torch, and passes it on as it is."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import flows, sites
from .flows import Call, flow_of
from .ledger import Cause, aside, ledger
from .sites import Site
from .values import describe, fingerprint

# These give no values, or are watched elsewhere.
_IGNORED = set(
    """shape size dim ndim dtype device layout numel stride requires_grad is_leaf grad_fn is_cuda
    is_sparse is_meta is_nested is_complex is_floating_point is_contiguous __len__ __hash__
    __repr__ __format__ __deepcopy__ __reduce_ex__ untyped_storage data_ptr _version _base
    retains_grad retain_grad register_hook backward differentiate""".split()
)
_EXITS = {"item", "tolist", "numpy", "__array__", "__float__", "__int__"}
_COPIES = {"tensor", "as_tensor", "asarray", "new_tensor"}
_FIRST_ONLY = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_WRITES = {"__setitem__", "set data"}
_ACTIVATIONS = {
    "cross_entropy": ("softmax",),
    "nll_loss": ("softmax", "exp"),
    "binary_cross_entropy_with_logits": ("sigmoid",),
}
_LIKE_THE_FLAG = re.compile(r"requ?ire[sd]?_?grad(s|ient|_)?", re.IGNORECASE)
_LONGEST_LIST = 64
_MOST_SHAPES = 3


class _State:
    unrecorded: Site | None = None
    """Where recording was turned off."""
    missing: Cause | None = None
    """The script's last read of a `.grad` that was None."""
    missing_made: Cause | None = None


state = _State()
_names: dict[Any, str] = {torch.autograd.grad: "differentiate"}


def _name(func: Any) -> str:
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        owner = getattr(func.__self__, "fget", func.__self__)
        name = f"{'set ' * (name == '__set__')}{getattr(owner, '__name__', '')}"
    _names[func] = name
    return name


class Watcher(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _watched(func, _names.get(func) or _name(func), args, kwargs or {})


def _watched(func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name in _IGNORED:
        return func(*args, **kwargs)
    call, handler = None, _HANDLERS.get(name)
    is_transformed = torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state()
    if not (handler or ledger.is_updating or is_transformed):
        with aside():
            call, is_direct = _before(name, args, kwargs)
    result = func(*args, **kwargs)
    if handler and not is_transformed:
        with aside():
            handler(result, *args, **kwargs)
    elif call:
        with aside():
            _after(call, is_direct, kwargs, result)
            if is_direct and call.made.site:
                is_function = getattr(func, "__module__", None) not in (None, "torch._tensor")
                _note_shapes(call.made.site, [None] * is_function + [*args], result)
    return result


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value:
            is_data = len(value) > _LONGEST_LIST and not isinstance(value[0], torch.Tensor)
            found += [] if is_data else _tensors(value)
    return found


def _before(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, bool]:
    """An operation in place changes its operand's flow, so the flows are read first."""
    if name.endswith("_like") or (name.startswith("new_") and name not in _COPIES):
        operands = []
    elif name in _FIRST_ONLY:
        operands = _tensors(args[:1])
    else:
        operands = _tensors((*args[name == "new_tensor" :], *kwargs.values()))
    site, is_direct = sites.caller()
    operation = "" if is_direct else name
    if name in ("detach", "detach_", "data", "set data"):
        cut = Cause(site, "detached", operation)
    elif not torch.is_grad_enabled():
        cut = _unrecorded(site)
    else:
        cut = Cause(site, "copied" if name in _COPIES else "not differentiable", operation)
    made = Cause(site, name, operation)
    return Call(
        made, (*args, *kwargs.values()), operands, [*map(flow_of, operands)], cut
    ), is_direct


def _unrecorded(site: Site | None) -> Cause:
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        # Torch turns both off inside a custom function, as a reentrant checkpoint is.
        stack = sites.frames()
        for index, frame in enumerate(stack):
            if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
                user = next(one for one in stack[index:] if sites.is_users(one.f_code.co_filename))
                return Cause(sites.site_of(user, user.f_lasti), "checkpoint")
    return Cause(state.unrecorded or site, "not recording")


def _after(call: Call, is_direct: bool, kwargs: dict[str, Any], result: Any) -> None:
    name, site, operands = call.made.reason, call.made.site, call.operands
    if name in _EXITS:
        _leave(call)
        return
    first = operands[0] if operands else None
    is_in_place = name in _WRITES or name[-1:] == "_" != name[-2:-1] or kwargs.get("inplace")
    if is_in_place and first is not None and not name.startswith("_foreach"):
        _write(first, call)
    else:
        for output in _tensors([result]):
            if not any(output is operand for operand in operands):
                flows.derive(output, call, is_checked="empty" not in name)
                if output.requires_grad and not operands:
                    ledger.leaf(output, site)
    is_moved = name in ("to", "cuda") and is_direct and result is not first
    if is_moved and isinstance(first, torch.nn.Parameter) and not first.requires_grad:
        ledger.lookalikes.set(result, (Cause(site, "moved"), ledger.leaf(first)))
    is_picking = name == "nll_loss" and kwargs.get("reduction") == "none"
    if call.flows and call.flows[0].kind in _ACTIVATIONS.get(name, ()) and not is_picking:
        ledger.sign("activated", site, loss=name, cause=call.flows[0].made)
    is_tracking = name == "batch_norm" and kwargs.get("training") and kwargs.get("momentum")
    if is_tracking and call.args[1] is not None and kwargs.get("weight") is not None:
        ledger.leaf(kwargs["weight"]).tracks = site


def _leave(call: Call) -> None:
    cause = call.made._replace(reason="left torch")
    for flow in call.flows:
        for cut, leaves in {cause: flow.live, **flow.cuts}.items():
            if leaves:
                flows.exits[cut] = flows.exits.get(cut, 0) | leaves
        if flow.live and call.made.reason == "item":
            flows.last_item[:] = [(cause, flow)]


def _write(target: torch.Tensor, call: Call) -> None:
    name, base = call.made.reason, target._base
    if name == "zero_":
        _note_clearing(target, call.made.site)
    is_recorded = torch.is_grad_enabled() and not target.is_leaf and name != "set data"
    if is_recorded or not target.requires_grad:
        flows.derive(target, call, is_checked=True)
    if base is not None and not base.requires_grad:
        flows.derive(base, call._replace(flows=[*call.flows, flow_of(base)]), is_checked=False)
    if is_recorded:
        return
    if not target.requires_grad and sites.is_inside("torch.nn.init"):
        ledger.lookalikes.set(target, (Cause(call.made.site, "initialised"), None))
    # Before there is an optimizer, and when a model moves, parameters only take their values.
    written, given = flows.sources(call.flows[:1]), flows.sources(call.flows[1:])
    if ledger.holders and written and given & ~written:
        if name == "set data" and target.is_leaf:
            others = [flows.without(flow, written) for flow in call.flows[1:]]
            flows.cut_off(target, others, call.cut)
        for holder in ledger.holders.values():
            for leaf in holder.leaves:
                leaf.is_written |= leaf.bit == written


def _note_shapes(site: Site, args: Sequence[Any], result: Any) -> None:
    """`args` start with the tensor whose method it is, or else with None."""
    seen = ledger.shapes.setdefault(site, [])
    if len(seen) < _MOST_SHAPES and not isinstance(result, (bool, int, float)):
        results = result if isinstance(result, tuple) else None
        described = [describe(result), [*map(describe, results or ())], [*map(describe, args)]]
        if described not in seen:
            seen.append(described)


def _read_grad(grad: Any, tensor: torch.Tensor) -> None:
    if ledger.is_updating:
        return
    site, is_direct = sites.caller()
    leaf = ledger.leaves.get(tensor)
    if leaf and grad is not None:
        _owners[:] = [(id(grad), leaf)]
    if not is_direct or not site:
        return
    state.missing = None
    if grad is None:
        state.missing = Cause(site, "leaf" if tensor.is_leaf else "no leaf")
        state.missing_made = flow_of(tensor).made
    elif leaf and not leaf.holders and leaf.glance is None:
        leaf.is_read, leaf.glance = True, fingerprint(tensor, False)
    _note_shapes(site, [tensor], grad)


_owners: list[tuple[int, Any]] = []
"""The last `.grad` that was read, and its leaf: `zero_()` sees only the former."""


def _note_clearing(grad: torch.Tensor, site: Site | None) -> None:
    for key, leaf in _owners:
        if key == id(grad):
            leaf.cleared = site


def _set_grad(_: Any, tensor: torch.Tensor, grad: Any) -> None:
    if leaf := ledger.leaves.get(tensor):
        leaf.is_spent = leaf.is_mixed = False
        if grad is None and leaf.reached:
            leaf.cleared = sites.here()


def _set_flag(_: Any, tensor: torch.Tensor, requires_grad: bool = True) -> None:
    if tensor.is_leaf and (requires_grad or isinstance(tensor, torch.nn.Parameter)):
        site = sites.here()
        ledger.leaf(tensor, site).flagged = None if requires_grad else site
        if flow := flows.plain.get(tensor):
            flows.plain.set(tensor, flow._replace(cuts=flows.without_derivatives(flow.cuts)))


def _set_recording(_: Any, enabled: bool) -> None:
    if enabled:
        state.unrecorded = None
    elif state.unrecorded is None:
        state.unrecorded = sites.here()
        frame: Any = sys._getframe()
        while frame is not None and not sites.is_users(frame.f_code.co_filename):
            if frame.f_code.co_name == "decorate_context":
                code = getattr(frame.f_locals.get("func"), "__code__", None)
                if code and sites.is_users(code.co_filename):
                    state.unrecorded = sites.start_of(code)
            frame = frame.f_back


_HANDLERS: dict[str, Callable[..., None]] = {
    "grad": _read_grad,
    "set grad": _set_grad,
    "set requires_grad": _set_flag,
    "requires_grad_": _set_flag,
    "_set_grad_enabled": _set_recording,
}
_WATCHER = Watcher()


def _watch_wrapping(kind: Any) -> None:
    """No mode sees `Parameter(x)` or `Variable(x)`."""
    create = kind.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        result = create(cls, *args, **kwargs)
        with aside():
            site = sites.here()
            # Before there is an optimizer, a Parameter only takes its first values so.
            if ledger.holders or kind is not torch.nn.Parameter:
                given = [*map(flow_of, _tensors([*args, *kwargs.values()]))]
                flows.cut_off(result, given, Cause(site, "copied"))
            if result.requires_grad or kind is torch.nn.Parameter:
                ledger.leaf(result, site)
        return result

    kind.__new__ = staticmethod(new)


def _watch_modules(method: str) -> None:
    original = getattr(torch.nn.Module, method)

    @wraps(original)
    def noted(module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        # Where it is built, and not the `super().__init__()` of its own class.
        stack = (
            sites.site_of(frame, frame.f_lasti)
            for frame in sites.frames()
            if sites.is_users(frame.f_code.co_filename) and not _builds(frame.f_code, module)
        )
        ledger.modules.set(module, (next(stack, None), next(ledger.clock)))

    setattr(torch.nn.Module, method, noted)


def _watch_attributes(kind: Any) -> None:
    assign = kind.__setattr__

    def __setattr__(owner: Any, name: str, value: Any) -> None:
        assign(owner, name, value)
        if leaf := ledger.leaves.get(value):
            leaf.attribute = name
        elif value is False and name in vars(owner) and _LIKE_THE_FLAG.fullmatch(name):
            # A module's own constructor may keep such an option.
            site, frame = sites.here(), sys._getframe(1)
            if site and frame.f_code.co_filename == site.file and not _builds(frame.f_code, owner):
                ledger.flags.set(owner, (name, site))

    kind.__setattr__ = __setattr__


def _builds(code: Any, module: torch.nn.Module) -> bool:
    return any(getattr(kind.__init__, "__code__", None) is code for kind in type(module).__mro__)  # type: ignore[misc]


def _watch_layer_calls() -> None:
    """Not by a global hook, since a model may ask whether there are any."""
    original: Any = torch.nn.Module._call_impl

    @wraps(original)
    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        result = original(module, *args, **kwargs)
        if not torch._C._are_functorch_transforms_active():
            site, is_direct = sites.caller()
            if site and is_direct and not torch._C._get_tracing_state():
                with aside():
                    _note_shapes(site, [None, *args], result)
        return result

    torch.nn.Module._call_impl = call  # type: ignore[method-assign,assignment]


def _spare_fast_path(kind: Any) -> None:
    """In evaluation these take a fused kernel, with other results, unless they find a mode."""
    original = kind.forward

    @wraps(original)
    def forward(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        may_be_fused = not module.training and not (
            torch.is_grad_enabled() and any(one.requires_grad for one in module.parameters())
        )
        if not may_be_fused or torch.overrides._get_current_function_mode() is not _WATCHER:
            return original(module, *args, **kwargs)
        with torch.overrides._pop_mode_temporarily():
            operands = [*args, *kwargs.values(), [*module.parameters()]]
            return _watched(lambda *_: original(module, *args, **kwargs), "attention", operands, {})

    kind.forward = forward


def _spare_swapping() -> None:
    """Torch refuses to swap a tensor that has a weak reference."""
    swap: Any = torch.utils.swap_tensors

    @wraps(swap)
    def swap_tensors(first: torch.Tensor, second: torch.Tensor) -> None:
        pair = first, second
        leaves = [*map(ledger.leaves.pop, pair)]
        for tensor in pair:
            flows.plain.pop(tensor)
        swap(first, second)
        for tensor, leaf in zip(pair, leaves):
            if leaf:
                ledger.leaves.set(tensor, leaf)

    torch.utils.swap_tensors = swap_tensors


def install() -> None:
    for kind in (torch.nn.Parameter, torch.autograd.Variable):
        _watch_wrapping(kind)
    for method in ("__init__", "__setstate__"):
        _watch_modules(method)
    _watch_layer_calls()
    nn = torch.nn
    for owner in (nn.Module, nn.Parameter):
        _watch_attributes(owner)
    for layer in (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder):
        _spare_fast_path(layer)
    _spare_swapping()
    torch._C._push_on_torch_function_stack(_WATCHER)
