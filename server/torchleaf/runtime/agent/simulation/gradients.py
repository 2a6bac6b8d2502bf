"""Keeps each gradient on the device of its tensor.

Backward formulas run in C++, which knows nothing of labels: their zeros are on the CPU, and they
do not send the gradient of a 0-dim CPU operand back. So a gradient is put right wherever Python
gets to see it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from .labels import device_of, label, storages_of, tensors_in
from .moves import send
from .state import call_on, replace

_OUTPUT_DEVICES = "simulated_output_devices"


def get_grad(tensor: torch.Tensor) -> torch.Tensor | None:
    grad = tensor.grad
    if grad is not None and device_of(grad) != device_of(tensor):
        label(grad, device_of(tensor))
    return grad


def set_grad(tensor: torch.Tensor, grad: Any) -> None:
    if isinstance(grad, torch.Tensor) and device_of(grad) != device_of(tensor):
        raise RuntimeError(
            f"attempting to assign a gradient with device '{device_of(grad)}' to a tensor with "
            f"device '{device_of(tensor)}'. Please ensure that the gradient and the tensor are "
            "on the same device"
        )
    tensor.grad = grad


def register_hook(tensor: torch.Tensor, hook: Callable[[Any], Any]) -> Any:
    # A parameter may move after this; any other tensor may be gone when the hook runs.
    owner, device = weakref.ref(tensor), device_of(tensor)

    def on_own_device(grad: torch.Tensor | None) -> Any:
        alive = owner()
        return hook(send(grad, device if alive is None else device_of(alive)))

    return tensor.register_hook(torch.utils.hooks.unserializable_hook(on_own_device))


def install(call_mode: type[TorchFunctionMode]) -> None:
    _patch_engine(call_mode)
    _patch_custom_functions()


def _patch_engine(call_mode: type[TorchFunctionMode]) -> None:
    run_engine = torch.autograd.graph._engine_run_backward

    def run_backward(outputs: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        _check_seeds(outputs, grads)
        if any(isinstance(mode, call_mode) for mode in _get_current_function_mode_stack()):
            results = call_on(None, run_engine, outputs, grads, *args, **kwargs)
        else:
            # The mode is off while it handles `backward()`, but hooks and custom functions need it.
            with call_mode():
                results = call_on(None, run_engine, outputs, grads, *args, **kwargs)
        if not results:
            return results
        inputs = args[2] if len(args) > 2 else kwargs["inputs"]
        return tuple(
            send(grad, device_of(source)) if isinstance(source, torch.Tensor) else grad
            for grad, source in zip(results, inputs)
        )

    replace(torch.autograd, _engine_run_backward=run_backward)


def _check_seeds(outputs: Any, grads: Any) -> None:
    for index, (output, grad) in enumerate(zip(outputs, grads)):
        if not isinstance(output, torch.Tensor) or grad is None or grad.dim() == 0:
            continue
        # The batches of `is_grads_batched` hide their storage, and so their label.
        if storages_of(grad) and device_of(grad) != device_of(output):
            raise RuntimeError(
                f"invalid gradient at index {index} - expected device {device_of(output)} "
                f"but got {device_of(grad)}"
            )


def _patch_custom_functions() -> None:
    forward = vars(torch.autograd.Function)["apply"]
    backward = vars(BackwardCFunction)["apply"]

    def apply_forward(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        result = forward.__get__(None, cls)(*args, **kwargs)
        for output in tensors_in([result]):
            node = output.grad_fn
            if isinstance(node, BackwardCFunction):
                vars(node).setdefault(_OUTPUT_DEVICES, {})[output.output_nr] = device_of(output)
        return result

    def apply_backward(node: BackwardCFunction, *grads: Any) -> Any:
        devices = vars(node).get(_OUTPUT_DEVICES, {})
        return backward(
            node, *(send(g, devices[i]) if i in devices else g for i, g in enumerate(grads))
        )

    replace(torch.autograd.Function, apply=classmethod(apply_forward))
    replace(BackwardCFunction, apply=apply_backward)
