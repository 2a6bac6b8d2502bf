"""The names in the `torch` package: their aliases, classes and functions."""

from __future__ import annotations

import re

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import (
    native,
    package_call,
    package_class,
    package_value,
    presume_call,
)
from torchleaf.analysis.core.escape import Reach, escape, forget_modes
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Dtype, Tensor
from torchleaf.analysis.core.values import (
    MODULE,
    NONE,
    Class,
    Const,
    Instance,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.python.packages import known_class, package_name
from torchleaf.analysis.python.symbols import inert
from torchleaf.analysis.pytorch import containers, data, optimizers, parallel, scaling
from torchleaf.analysis.pytorch.arguments import expose, tensors_in
from torchleaf.analysis.pytorch.constructors import legacy_constructor
from torchleaf.analysis.pytorch.devices import legacy_type, mac_value
from torchleaf.analysis.pytorch.distributions import DISTRIBUTIONS, distribution, other_distribution
from torchleaf.analysis.pytorch.layers import layer_class
from torchleaf.analysis.pytorch.operations import operate
from torchleaf.analysis.pytorch.tensor_members import tensor_method
from torchleaf.analysis.pytorch.transforms import FUNCTION, function_class
from torchleaf.operators.calls import is_operator
from torchleaf.operators.dtypes import NAMES
from torchleaf.operators.layers import is_layer

_ALIASES = [
    (re.compile(pattern), public)
    for pattern, public in (
        (r"torch\.nn\.(?:modules(?:\.[a-z_]+)?|parameter)\.([A-Z]\w+)", r"torch.nn.\1"),
        (r"torch\.nn\.parallel(?:\.data_parallel)?\.DataParallel", parallel.DATA_PARALLEL),
        (r"torch\.nn\.parallel\.distributed\.DistributedDataParallel", parallel.DISTRIBUTED),
        (r"torch\.distributed\.fsdp\.\w+\.FullyShardedDataParallel", parallel.SHARDED),
        (r"torch\.optim\.(?!lr_scheduler|swa_utils)[a-z_]+\.([A-Z]\w+)", r"torch.optim.\1"),
        (r"torch\.autograd\.(?:variable|function)\.(Variable|Function)", r"torch.autograd.\1"),
        (r"torch\.autograd\.(?:grad_mode\.)?(no_grad|\w*_grad\w*|inference_mode)", r"torch.\1"),
        (r"torch\.utils\.data\.(?:dataloader|dataset)\.([A-Z]\w+)", r"torch.utils.data.\1"),
        (r"torch\.(?:cuda\.|cpu\.)?(?:amp\.)?(?:grad_scaler\.)?GradScaler", scaling.SCALER),
        (r"torch\.(?:cuda\.)?amp\.autocast_mode\.autocast", "torch.autocast"),
        (r"torch\.(?:functional\.F|nn\.functional\.torch)", "torch.nn.functional"),
    )
]
_MODULES = frozenset(
    {
        *containers.LISTS,
        *containers.DICTS,
        parallel.DATA_PARALLEL,
        parallel.DISTRIBUTED,
        parallel.SHARDED,
    }
)
_PLAIN_CLASSES = frozenset(
    {MODULE, optimizers.OPTIMIZER, scaling.SCALER, data.LOADER, *data.DATASETS}
)
_INERT = re.compile(
    r"torch\.(?:backends|cuda|mps|xpu|accelerator|random|profiler|autograd\.profiler|testing|version"
    r"|utils\.tensorboard|optim\.lr_scheduler|onnx)\.|torch\.(?:save|manual_seed|seed|Generator|Size"
    r"|[fi]info|set_\w+|get_num\w+|is_\w+|use_deterministic_algorithms|autograd\.\w*detect_anomaly"
    r"|jit\.is_\w+|distributed\.(?:get_\w+|is_\w+|barrier|\w+_process_group)|_assert)$"
)
_RETURNS_MODULE = re.compile(
    r"weight_norm|spectral_norm|register_parametrization|convert_sync_batchnorm|fully_shard"
)
_SUBMODULES = frozenset(
    {"nn", "optim", "autograd", "cuda", "utils", "linalg", "amp", "functional", "init"}
)


def _public(dotted: str) -> str:
    for pattern, public in _ALIASES:
        if match := pattern.fullmatch(dotted):
            return match.expand(public)
    return dotted


@package_value("torch")
def _value(m: Machine, dotted: str) -> Value | None:
    if dotted != "torch":
        package_name(m, "torch")
    if (public := _public(dotted)) != dotted:
        return package_name(m, public)
    if m.is_mac and (value := mac_value(dotted)):
        return value
    owner, _, name = dotted.rpartition(".")
    if owner == "torch" and name in NAMES:
        return Dtype(NAMES[name])
    if owner == "torch.Tensor":
        return Native(dotted, _unbound_method) if tensor_method(name) else None
    if dotted in ("torch.pi", "torch.inf"):
        return package_name(m, f"math.{name}")
    return known_class(m, dotted)


def _unbound_method(call: Call) -> Value:
    """`torch.Tensor.cuda(x)` is `x.cuda()`."""
    return call.m.call(call.m.get(call.arg(0), call.short_name), call.rest())


@package_value("torch.*")
def _exported(m: Machine, dotted: str) -> Value | None:
    """Whether a star import from torch binds the name."""
    public, name = _public(dotted), dotted.rpartition(".")[2]
    is_known = public in native or is_operator(public) or legacy_type(public) or name in _SUBMODULES
    is_dtype = dotted == f"torch.{name}" and name in NAMES
    return Const(True) if is_known or is_dtype or known_class(m, public) else None


@package_class("torch")
def _class(m: Machine, dotted: str) -> Class | None:
    if dotted in _PLAIN_CLASSES:
        return Class(0, dotted)
    if dotted == FUNCTION:
        return function_class()
    is_optimizer = dotted in optimizers.OPTIMIZERS
    if not (is_optimizer or dotted in _MODULES or is_layer(dotted)):
        return None
    base = known_class(m, optimizers.OPTIMIZER if is_optimizer else MODULE)
    assert base is not None
    return (
        Class(0, dotted, [base])
        if is_optimizer or dotted in _MODULES
        else layer_class(dotted, base)
    )


@package_call("torch")
def _call(call: Call) -> Value:
    m, name = call.m, call.name
    if is_operator(name):
        return operate(call)
    if made := legacy_constructor(call):
        return made
    if name.startswith("torch.distributions.") and call.short_name[0].isupper():
        return distribution(call) if call.short_name in DISTRIBUTIONS else other_distribution(call)
    if name.startswith("torch.nn.init."):
        return call.arg(0, "tensor") if name.endswith("_") else m.unknown()
    if _INERT.match(name):
        return inert(call, "", None)
    # The rest of torch flips no flags, but may rebuild a module or call what it is given.
    expose(call)
    for value in call.values():
        if any(isinstance(option, Instance) and option.is_module for option in leaves(value)):
            escape(m, [value], Reach.ANYTHING)
        elif not tensors_in(value) and not isinstance(value, (Tensor, Unknown)):
            escape(m, [value])
    if name.endswith("set_grad_enabled"):
        forget_modes(m)
    if "backward" in name or "gradcheck" in name:
        m.unseen_backward = m.tick()
    return (
        call.arg(0, "module")
        if _RETURNS_MODULE.search(name)
        else presume_call.run(NONE, call, m.unknown)
    )
