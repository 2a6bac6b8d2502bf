"""Watches the optimizers, gradient scalers, and updates that the script makes by hand."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import sites
from .ledger import Holder, Leaf, aside, ledger
from .values import fingerprint, kind_of, measure

_open: list[tuple[Holder, FrameType]] = []
"""The steps under way, since one may call another."""


def _holder(optimizer: Any) -> Holder:
    if id(optimizer) not in ledger.holders:
        forget = partial(_forget, id(optimizer))
        holder = Holder(weakref.ref(optimizer, forget), sites.here(), next(ledger.clock))
        ledger.holders[id(optimizer)] = holder
    return ledger.holders[id(optimizer)]


def _forget(key: int, _: object) -> None:
    """The script has dropped an optimizer before training began."""
    holder = ledger.holders.pop(key)
    for leaf in holder.leaves:
        leaf.holders[:] = [other for other in leaf.holders if other is not holder]


def held(holder: Holder) -> list[tuple[torch.Tensor, Leaf]]:
    """Read afresh, as frameworks exchange an optimizer's tensors."""
    groups = getattr(holder.optimizer, "param_groups", ())
    found = [(tensor, ledger.leaf(tensor)) for group in groups for tensor in group["params"]]
    for leaf in holder.leaves:
        leaf.holders[:] = [other for other in leaf.holders if other is not holder]
    holder.leaves = [leaf for _, leaf in found]
    for leaf in holder.leaves:
        leaf.holders += [holder] if holder not in leaf.holders else []
    return found


def _watch_models() -> None:
    for holder in [*ledger.holders.values()]:
        ledger.keep(holder.optimizer)
    for module, _ in ledger.modules.items():
        ledger.keep(module)
    for tensor, leaf in ledger.leaves.items():
        if leaf.is_parameter or leaf.holders:
            ledger.watch(tensor)


def _use(tensor: torch.Tensor, leaf: Leaf, scale: float = 1) -> None:
    grad = tensor.grad if tensor.is_leaf or tensor.retains_grad else None
    used = None if grad is None else measure(grad, scale)
    leaf.used.append(used)
    leaf.mixed += leaf.is_mixed and used is not None and used.kind != "zero"
    leaf.is_spent, leaf.is_mixed = used is not None, False
    leaf.last_update, leaf.passes_at_update = ledger.updates, ledger.passes


def before_pass() -> None:
    """Notes what the script has done to the gradients and values since the last pass."""
    for holder in [*ledger.holders.values()]:
        pairs = held(holder)
        filled = [tensor for tensor, leaf in pairs if leaf.reached and tensor.is_leaf][:1]
        if not (holder.steps or holder.skipped):
            holder.idle_rates.update(_rate(holder.optimizer))
            holder.clears += any(one.grad is None or kind_of(one.grad) == "zero" for one in filled)
    _watch_models()
    for tensor, leaf in ledger.leaves.items():
        glance, leaf.glance = leaf.glance, None
        if glance is not None and glance != fingerprint(tensor, False):
            ledger.updates += 1
            leaf.used.append(leaf.latest)
            leaf.mixed += leaf.is_mixed
            leaf.is_spent, leaf.last_update = True, ledger.updates
        if leaf.is_spent and (tensor.grad is None or kind_of(tensor.grad) == "zero"):
            leaf.is_spent = leaf.is_mixed = False


def _before_update(holder: Holder) -> None:
    optimizer = holder.optimizer
    _watch_models()
    ledger.updates += 1
    # A fused optimizer does the scaler's work itself.
    scale = getattr(optimizer, "grad_scale", None)
    for tensor, leaf in held(holder):
        ledger.watch(tensor).last_step = holder.site
        _use(tensor, leaf, 1 if scale is None else float(scale))
    holder.rates.update(_rate(optimizer))


def _rate(optimizer: Any) -> list[float]:
    """The highest learning rate, if it has any."""
    groups = getattr(optimizer, "param_groups", ())
    return sorted(float(group["lr"]) for group in groups if group.get("lr") is not None)[-1:]


def _overflows(optimizer: Any) -> bool:
    found = getattr(optimizer, "found_inf", None)
    return found is not None and bool(found)


def _watched_closure(holder: Holder, closure: Callable[[], Any]) -> Callable[[], Any]:
    @wraps(closure)
    def call(*args: Any, **kwargs: Any) -> Any:
        ledger.is_updating = False
        loss = closure(*args, **kwargs)
        with aside():
            if loss is None:
                ledger.sign("no loss", holder.site)
            _before_update(holder)
        ledger.is_updating = True
        return loss

    return call


def _before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with aside():
        stack = sites.frames()
        _open[:] = [step for step in _open if step[1] in stack]  # The others have raised.
        holder = _holder(optimizer)
        is_inner = any(step[0] is holder for step in _open)
        _open.append((holder, stack[1]))
        if is_inner:
            return None
        holder.site = sites.here()
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        holder.has_closure = callable(closure)
        if holder.has_closure:
            held(holder)
            _watch_models()
            watched = _watched_closure(holder, closure)  # type: ignore[arg-type]
            if len(args) > 1:
                args = (optimizer, watched, *args[2:])
            else:
                kwargs = {**kwargs, "closure": watched}
        elif not _overflows(optimizer):
            _before_update(holder)
        ledger.is_updating = True
    return args, kwargs


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    with aside():
        holder = _holder(optimizer)
        while _open and _open.pop()[0] is not holder:
            pass
        ledger.is_updating = bool(_open)
        if not _overflows(optimizer) and not any(step[0] is holder for step in _open):
            holder.steps += 1
            ledger.idle = 0
    if not _open:
        ledger.on_progress()


def _watch_optimizers() -> None:
    add = Optimizer.add_param_group

    @wraps(add)
    def add_param_group(optimizer: Optimizer, param_group: dict[str, Any]) -> None:
        add(optimizer, param_group)
        with aside():
            held(_holder(optimizer))

    Optimizer.add_param_group = add_param_group  # type: ignore[method-assign,assignment]
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _watch_scalers() -> None:
    scaler: Any = torch.amp.GradScaler
    scale, step = scaler.scale, scaler.step

    @wraps(scale)
    def scaled(self: Any, outputs: Any) -> Any:
        result = scale(self, outputs)
        with aside():
            ledger.scale = self.get_scale()
            ledger.has_scaler |= self.is_enabled()
        return result

    @wraps(step)
    def stepped(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        holder = ledger.holders.get(id(optimizer))
        before = holder and holder.steps
        result = step(self, optimizer, *args, **kwargs)
        if holder and holder.steps == before:
            holder.skipped += 1
        return result

    scaler.scale, scaler.step = scaled, stepped


def install() -> None:
    _watch_optimizers()
    _watch_scalers()
