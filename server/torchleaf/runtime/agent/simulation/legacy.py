"""`torch.cuda.FloatTensor` and its kin, `Tensor.type`, and the default tensor type."""

from __future__ import annotations

from typing import Any

import torch

from .labels import device_of
from .moves import move, send
from .state import CPU, gpu, machine, replace, resolve

_KINDS = ("Byte", "Char", "Short", "Int", "Long", "Bool", "Half", "BFloat16", "Float", "Double")
_set_default_type = torch._C._set_default_tensor_type


class _GpuType(type):
    cpu_type: Any

    def __call__(cls, *args: Any, device: Any = None) -> torch.Tensor:
        target = gpu() if device is None else resolve(device)
        if target.type != "cuda":
            raise RuntimeError(
                "legacy constructor expects device type: cuda "
                f"but device type: {target.type} was passed"
            )
        if len(args) == 1 and isinstance(args[0], torch.Tensor):
            if not isinstance(args[0], cls):
                raise TypeError(f"expected torch.cuda.{cls.__name__} (got {args[0].type()})")
            target = device_of(args[0])
        tensor: torch.Tensor = send(cls.cpu_type(*args), target)
        return tensor

    def __instancecheck__(cls, value: object) -> bool:
        return (
            isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.cpu_type.dtype
        )


def _gpu_type(name: str) -> _GpuType:
    cpu_type = getattr(torch, name)
    facts = {"dtype": cpu_type.dtype, "layout": torch.strided, "is_cuda": True, "is_sparse": False}
    return _GpuType(name, (), {"__module__": "torch.cuda", "cpu_type": cpu_type, **facts})


_GPU_TYPES = {f"{kind}Tensor": _gpu_type(f"{kind}Tensor") for kind in _KINDS}


def tensor_type(
    tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **options: Any
) -> Any:
    """`Tensor.type`: a type names a device as well as a dtype."""
    source = device_of(tensor)
    if dtype is None:
        name = tensor.type().replace("torch.meta.", "torch.", int(source.type != "meta"))
        return name.replace("torch.", "torch.cuda.") if source.type == "cuda" else name
    if isinstance(dtype, torch.dtype):
        return move(tensor, source, dtype, **options)
    if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
        dtype = _GPU_TYPES.get(dtype.rpartition(".")[2], dtype)
    if isinstance(dtype, _GpuType):
        on_gpu, target_dtype = True, dtype.cpu_type.dtype
    else:
        on_gpu = machine.gpu_by_default and dtype in (torch.Tensor, "torch.Tensor")
        target_dtype = torch.empty((), device=CPU).type(dtype).dtype
    if not on_gpu:
        return move(tensor, CPU, target_dtype, **options)
    return move(tensor, source if source.type == "cuda" else gpu(), target_dtype, **options)


def _set_default_tensor_type(default: Any) -> None:
    on_gpu = isinstance(default, _GpuType)
    _set_default_type(default.cpu_type if on_gpu else default)
    machine.gpu_by_default = on_gpu
    if on_gpu:
        # No mode sees `torch.Tensor(...)`, which follows the default type.
        replace(torch.Tensor, __new__=staticmethod(_new_tensor))


def _new_tensor(cls: type[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
    tensor = torch._C.TensorBase.__new__(cls, *args, **kwargs)
    if machine.gpu_by_default and cls is torch.Tensor and not tensor.is_cuda:
        return send(tensor, gpu())
    return tensor


def install() -> None:
    replace(torch.cuda, **_GPU_TYPES)
    replace(torch._C, _set_default_tensor_type=_set_default_tensor_type)
