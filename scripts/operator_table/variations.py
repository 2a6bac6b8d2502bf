"""Changes one thing in a working call, to learn what each fact depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from scripts.operator_table.observe import Sample, map_tensors, tensors_in
from torchleaf.operators.outcome import Constant, Key
from torchleaf.operators.signatures import Call, Parameter

UNCHECKED = tuple(
    f"torch.{name}"
    for name in (
        *("lstm", "gru", "rnn_relu", "rnn_tanh", "embedding_bag", "segment_reduce", "lu_unpack"),
        *("native_batch_norm", "batch_norm_update_stats", "linalg.ldl_solve"),
    )
)
"""Kernels that trust their arguments, and write out of bounds if a shape or a setting is wrong."""

_DTYPES = (
    *(torch.bool, torch.uint8, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128),
)
_BY_KIND: dict[str, tuple[Any, ...]] = {
    "bool": (False, True),
    "int": (0, 1, 2, -1),
    "float": (0.0, 1.0, 0.5),
    "number": (0, 1, 2, 0.5, 3.0, True, 1j),
    "dtype": (torch.float64, torch.int64, torch.int32, torch.complex64, torch.float32),
}
# Python functions that use these in arithmetic accept a tensor for them, and pass it a gradient.
_LEARNABLE = ("norm_type", "tau", "alpha", "beta", "k")
_BY_NAME: dict[str, tuple[Any, ...]] = {
    "reduction": ("none", "mean", "sum", "batchmean"),
    "rounding_mode": ("floor", "trunc"),
    "approximate": ("none", "tanh"),
    "dim": (0, 1, -1, (0,), (0, 1)),
    "dtype": _BY_KIND["dtype"],
    "p": (0, 1, 2, 0.5, float("inf")),
    "ord": (0, 1, 2, 3, float("inf")),
    "max_norm": (1.0,),
    "size_average": (False, True),
    "reduce": (False, True),
}


def of_settings(sample: Sample, parameters: tuple[Parameter, ...], call: Call) -> Iterator[Sample]:
    """Gives each parameter the other sorts of value that it may take."""
    model = next(iter(tensors_in(list(sample.arguments.values()))), None)
    for parameter in parameters:
        keys = call.keys.get(parameter.name, (parameter.name,))
        if len(keys) != 1 or parameter.collects:
            continue
        current = sample.arguments.get(keys[0])
        default = parameter.default
        kind = parameter.kind
        if kind == "any" and isinstance(default, Constant):
            kind = {bool: "bool", int: "int", float: "float"}.get(default.kind, kind)
        options = [*_BY_KIND.get(kind, ()), *_BY_NAME.get(parameter.name, ())]
        if parameter.name == "reduction" and kind == "int":
            options = [0, 1, 2]  # Any other number is taken for 0, unchecked.
        if isinstance(default, Constant):
            options.append(default.value)
        if parameter.optional:
            options.append(None)
        if kind == "ints" and isinstance(current, list | tuple) and current:
            options += [(*current, 1), current[1:], (0,) * len(current), (1,) * len(current)]
        if parameter.kind == "any" and parameter.name in _LEARNABLE:
            options.append(torch.tensor(2.0))
        takes_tensor = kind == "tensor" or parameter.name == "weight"
        if takes_tensor and current is None and model is not None:
            options += [torch.ones_like(model), *(torch.ones(size) for size in model.shape)]
        for option in options:
            yield sample._replace(arguments={**sample.arguments, keys[0]: option})


def of_dropout(sample: Sample, call: Call) -> Iterator[Sample]:
    """Every combination of a probability and the flags beside it, since each masks the others."""
    flags = [name for name in ("train", "training", "inplace") if name in call.values]
    if flags and "p" in call.values:
        keys = [call.keys.get(name, (name,))[0] for name in ("p", *flags)]
        for values in product(_BY_KIND["float"], *[_BY_KIND["bool"]] * len(flags)):
            changed = dict(zip(keys, values, strict=True))
            yield sample._replace(arguments={**sample.arguments, **changed})


def of_dtypes(sample: Sample) -> Iterator[Sample]:
    """Changes the default dtype, and that of all the data at once."""
    yield sample._replace(default_dtype="float64")
    keys = [key for key, value in sample.arguments.items() if tensors_in(value)]
    for dtype in _DTYPES if keys else ():
        changed = _change(sample, keys, _caster(sample, dtype))
        yield changed
        if dtype in (torch.int64, torch.complex64):
            yield changed._replace(default_dtype="float64")


def of_tensors(sample: Sample) -> Iterator[Sample]:
    """Changes dtypes, ranks and strides: of all the tensors at once, then of each alone."""
    yield from of_dtypes(sample)
    keys = [key for key, value in sample.arguments.items() if tensors_in(value)]
    reshapes = (_add_batch, _drop_batch, _one_element, _shrink, _reverse_strides, _leave_gaps)
    for reshape in reshapes:
        yield _change(sample, keys, reshape)
    if len(tensors_in(list(sample.arguments.values()))) < 2:
        return
    casts = [_caster(sample, d) for d in (torch.float64, torch.int64, torch.complex64, torch.bool)]
    for key in keys:
        for change in (*casts, *reshapes, _to_float, _broadcast):
            yield _change(sample, [key], change)
        yield _change(_change(sample, [key], _one_element), [key], casts[0])
        rest = [other for other in keys if other != key]
        for cast in (_to_float, casts[2]):
            mixed = _change(_change(sample, [key], cast), rest, casts[1])
            yield mixed._replace(default_dtype="float64")
        yield _change(_change(sample, keys, _one_element), [key], casts[0])
        members = tensors_in(sample.arguments[key])
        for member in (members[0], members[-1]) if len(members) > 1 else ():
            for change in (*casts[:2], _add_batch, _one_element):
                yield _change(sample, [key], partial(_only, member, change))


def _change(sample: Sample, keys: list[Key], change: Callable[[Tensor], Tensor]) -> Sample:
    new = {key: map_tensors(sample.arguments[key], change) for key in keys}
    return sample._replace(arguments={**sample.arguments, **new})


def _caster(sample: Sample, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Casts the tensors that hold data, and leaves indices and masks alone."""
    found = tensors_in(list(sample.arguments.values()))
    main = next((t.dtype for t in found if t.is_floating_point()), found[0].dtype)

    def cast(tensor: Tensor) -> Tensor:
        if tensor.dtype != main:
            return tensor
        # Rounding up keeps zero out of divisors.
        whole = tensor.is_floating_point() and not (dtype.is_floating_point or dtype.is_complex)
        return (tensor.abs().ceil().clamp(1, 3) if whole else tensor).to(dtype)

    return cast


def _to_float(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_complex() else tensor.float()


def _only(member: Tensor, change: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    return change(tensor) if tensor is member else tensor


def _add_batch(tensor: Tensor) -> Tensor:
    return torch.stack([tensor, tensor])


def _drop_batch(tensor: Tensor) -> Tensor:
    return tensor[0].clone() if tensor.dim() else tensor


def _one_element(tensor: Tensor) -> Tensor:
    return tensor.flatten()[0].clone()


def _shrink(tensor: Tensor) -> Tensor:
    return _one_element(tensor).reshape([1] * tensor.dim())


def _broadcast(tensor: Tensor) -> Tensor:
    return tensor[None, None].clone()


def _leave_gaps(tensor: Tensor) -> Tensor:
    return torch.stack([tensor, tensor], -1)[..., 0]


def _reverse_strides(tensor: Tensor) -> Tensor:
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)
