"""Calls that take `device=`, and where their result goes when it is left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from . import randomness
from .labels import common_device, device_of, label, real_device
from .moves import move
from .state import CPU, Placement, backing, call_on, gpu, machine, resolve

CONSTRUCTORS = frozenset(_device_constructors())
_MAY_SHARE = frozenset({torch.as_tensor, torch.asarray})
_SPARSE = frozenset(f for f in CONSTRUCTORS if f.__name__.startswith("sparse_"))
# These take the device of a tensor that they are given as data.
_FROM_DATA = _MAY_SHARE | _SPARSE | {torch.tensor}


def create(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a constructor, or any function that was given a device."""
    device = _target(func, args, kwargs)
    randomness.check_generator(kwargs.get("generator"), device)
    if func in _MAY_SHARE:
        return _convert(func, device, *args, **kwargs)
    if func in _SPARSE:
        # The result shares its parts' storage, so they must be there already.
        args = [move(arg, device) if isinstance(arg, torch.Tensor) else arg for arg in args]
    return _make_on(device, func, *args, **{**kwargs, "device": backing(device)})


def create_beside(func: Any, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """`new` and `new_tensor` take their tensor's device, wherever the data is."""
    if kwargs.get("device") is not None:
        return create(func, (tensor, *args), kwargs)
    return _make_on(device_of(tensor), func, tensor, *args, **kwargs)


def _make_on(target: torch.device, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = call_on(Placement(target, named=True), func, *args, **kwargs)
    if not machine.has_data and isinstance(result, torch.Tensor):
        label(result, target)  # Torch makes `meta` tensors from data without any operator.
    return result


def _target(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device:
    if kwargs.get("device") is not None:
        return resolve(kwargs["device"])
    # `set_default_device` puts its mode below ours, so it has not yet added `device=`.
    for mode in reversed(_get_current_function_mode_stack()):
        if isinstance(mode, DeviceContext):
            return resolve(mode.device)
    if kwargs.get("out") is not None:
        return device_of(kwargs["out"])
    data = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Tensor)]
    if data and func in _FROM_DATA:
        return common_device(data)
    return gpu() if machine.gpu_by_default else CPU


def _convert(func: Any, target: torch.device, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    """`as_tensor` and `asarray` share memory with their argument only if it stays where it is."""
    data = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    source = device_of(data) if isinstance(data, torch.Tensor) else CPU
    if source != target and kwargs.get("copy") is False:
        raise ValueError(f"can't alias tensor from device '{source}' to '{target}'.")
    requires_grad = kwargs.pop("requires_grad", None) if source != target else None
    if not (source == target == CPU and kwargs.get("device") is not None):  # "cpu:0" copies.
        kwargs["device"] = real_device(data) if isinstance(data, torch.Tensor) else CPU
    result = move(call_on(Placement(source, named=True), func, *args, **kwargs), target)
    if requires_grad is None:
        return result
    return result.requires_grad_() if requires_grad else result.detach()
