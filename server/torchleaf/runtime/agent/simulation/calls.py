"""The mode above autograd: it sees each Python call into torch and places what the call makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import factories, gradients, host, legacy, moves, processes, randomness
from .labels import common_device, tensors_in
from .state import Placement, call_on

_Tensor: Any = torch.Tensor


def _device(*args: Any, **kwargs: Any) -> torch.device:
    """A bare index names a device of the current accelerator."""
    if len(args) == 1 and isinstance(args[0], int):
        return torch.device("cuda", args[0])
    return torch.device(*args, **kwargs)


_HANDLERS: dict[Any, Callable[..., Any]] = {
    torch.device: _device,
    torch._C._nn._parse_to: moves.parse_to,
    torch._pad_packed_sequence: moves.pad_packed_sequence,
    # These move their own arguments in C++, where a move has no effect, so nothing is checked.
    torch.ctc_loss: partial(call_on, None, torch.ctc_loss),
    torch.nn.functional.ctc_loss: partial(call_on, None, torch.nn.functional.ctc_loss),
    _Tensor.to: moves.to,
    _Tensor.cuda: moves.cuda,
    _Tensor.cpu: moves.cpu,
    _Tensor.type_as: moves.type_as,
    _Tensor.type: legacy.tensor_type,
    _Tensor.new: partial(factories.create_beside, _Tensor.new),
    _Tensor.new_tensor: partial(factories.create_beside, _Tensor.new_tensor),
    _Tensor.share_memory_: processes.share_memory,
    _Tensor.apply_: partial(host.on_cpu_only, _Tensor.apply_),
    _Tensor.map_: partial(host.on_cpu_only, _Tensor.map_),
    _Tensor.__cuda_array_interface__.__get__: host.cuda_array_interface,
    _Tensor.numpy: host.numpy,
    _Tensor.__array__: host.array,
    _Tensor.__dlpack__: host.dlpack,
    _Tensor.tolist: host.tolist,
    _Tensor.pin_memory: host.pin_memory,
    _Tensor.is_pinned: host.is_pinned,
    _Tensor.grad.__get__: gradients.get_grad,
    _Tensor.grad.__set__: gradients.set_grad,
    _Tensor.register_hook: gradients.register_hook,
}


class CallMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        handler = _HANDLERS.get(func)
        if handler is not None:
            return handler(*args, **kwargs)
        if kwargs.get("pin_memory"):
            unpinned = {**kwargs, "pin_memory": False}
            return host.mark_pinned(self.__torch_function__(func, types, args, unpinned))
        if func in factories.CONSTRUCTORS or kwargs.get("device") is not None:
            return factories.create(func, args, kwargs)
        device = common_device(tensors_in([*args, *kwargs.values()]))
        randomness.check_generator(kwargs.get("generator"), device)
        return call_on(Placement(device, named=False), func, *args, **kwargs)
