"""`torch.autocast("cuda")`.

Torch's own kernels for it cast only real CUDA tensors, so they are replaced by ones that go by
the label. Which operators are cast comes from the installed torch.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .labels import device_of, tensors_in
from .state import replace

_KEY = torch._C.DispatchKey.AutocastCUDA
_LOWER_PRECISION = """
    _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm
    chain_matmul linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    scaled_dot_product_attention
""".split()
_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add
""".split()
# CUDA casts these inside cuDNN, so torch lists no autocast kernel for them.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# These name kernels that only a real GPU runs.
_CUDA_ONLY = ("cudnn", "_cudnn", "miopen", "_thnn", "_scaled_dot_product")


def _may_cast(tensor: torch.Tensor) -> bool:
    return (
        tensor.is_floating_point()
        and tensor.dtype != torch.float64
        and device_of(tensor).type == "cuda"
    )


def _cast_and_call(name: str, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        dtypes = {tensor.dtype for tensor in tensors_in(args) if _may_cast(tensor)}
        if not dtypes:
            return operator(*args, **kwargs)
        if name == "binary_cross_entropy":
            raise RuntimeError(
                "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
                "autocast. Use binary_cross_entropy_with_logits or torch.nn.BCEWithLogitsLoss."
            )
        lower = name in _LOWER_PRECISION or name in _RECURRENT
        if lower or (name in _WIDEST and torch.float32 not in dtypes):
            dtype = torch.get_autocast_dtype("cuda")
        else:
            dtype = torch.float32
        args, kwargs = tree_map_only(
            torch.Tensor, lambda t: t.to(dtype) if _may_cast(t) else t, (args, kwargs)
        )
        return operator(*args, **kwargs)


@functools.cache
def _register_kernels() -> torch.library.Library:
    """The cache also keeps the library alive: its kernels go when it does."""
    library = torch.library.Library("aten", "IMPL")
    listed = torch._C._dispatch_get_registrations_for_dispatch_key(_KEY.name)
    recurrent = [f"aten::{name}.{form}" for name in _RECURRENT for form in ("input", "data")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns of each kernel that is overridden.
        for qualified in (*listed, *recurrent):
            namespace, _, full_name = qualified.partition("::")
            name, _, overload = full_name.partition(".")
            if namespace == "aten" and not name.startswith(_CUDA_ONLY):
                operator = getattr(getattr(torch.ops.aten, name), overload or "default")
                library.impl(operator, functools.partial(_cast_and_call, name, operator), _KEY.name)
    return library


def enter_thread() -> None:
    """Real CUDA tensors carry this key. Torch masks it while autocast is off."""
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, True)


def install() -> None:
    enter: Any = torch.autocast.__enter__

    def enter_with_kernels(context: torch.autocast) -> Any:
        _register_kernels()  # On first use, since it is slow.
        return enter(context)

    replace(torch.autocast, __enter__=enter_with_kernels)
