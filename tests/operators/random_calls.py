"""Calls with drawn shapes, strides, dtypes and numbers, where the generator's are fixed."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import torch

from scripts.operator_table import samples, variations
from scripts.operator_table.observe import Sample, call, map_tensors
from torchleaf.operators import table
from torchleaf.operators.signatures import Parameter, parse

_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
)
_DEFAULTS = ("float32", "float32", "float64")
_STRINGS = {"reduction": ("none", "sum", "mean"), "rounding_mode": ("floor", "trunc", None)}


def tensor(rng: random.Random, shape: list[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    dtype = dtype or rng.choice(_DTYPES)
    whole = not (dtype.is_floating_point or dtype.is_complex)
    return restride(rng, (torch.rand(shape) * 0.8 + (1 if whole else 0.1)).to(dtype))


def restride(rng: random.Random, given: torch.Tensor) -> torch.Tensor:
    roll = rng.random()
    if roll < 0.7 or given.dim() == 0:
        return given
    if roll < 0.8:
        return torch.stack([given, given], -1)[..., 0]
    order = rng.sample(range(given.dim()), given.dim())
    return given.permute(order).contiguous().permute([order.index(d) for d in range(given.dim())])


def from_signature(name: str, rng: random.Random) -> Sample:
    """Arguments drawn by the kinds of an overload's parameters. Many do not work together."""
    shape = [rng.choice((1, 2, 3, 3))] * rng.randint(0, 5)
    if rng.random() < 0.5:
        shape = [rng.randint(1, 4) for _ in shape]
    main = rng.choice((torch.float32, torch.float64, rng.choice(_DTYPES)))

    def operand() -> torch.Tensor:
        own = shape if rng.random() < 0.7 else shape[rng.randint(0, len(shape)) :]
        return tensor(rng, own, main if rng.random() < 0.8 else None)

    def value(parameter: Parameter) -> Any:
        kind, default = parameter.kind, getattr(parameter.default, "value", None)
        if parameter.name in _STRINGS:
            return rng.randint(0, 2) if kind == "int" else rng.choice(_STRINGS[parameter.name])
        if parameter.name in ("mask", "condition", "index"):
            return tensor(rng, shape, torch.int64 if parameter.name == "index" else torch.bool)
        if "dim" in parameter.name and parameter.name != "keepdim":
            dims = rng.sample(range(len(shape)), rng.randint(0, len(shape)))
            return dims if kind != "int" and dims and rng.random() < 0.5 else rng.randint(-2, 2)
        if kind == "any":
            kind = type(default).__name__ if parameter.default else "tensor"
        return {
            "tensor": operand,
            "tensors": lambda: [operand() for _ in range(rng.randint(1, 3))],
            "number": lambda: rng.choice((0, 1, 3, -2, 0.25, 2.0, True)),
            "int": lambda: rng.randint(1, 3),
            "ints": lambda: rng.choice((shape, [2, *shape], [-1], [2])),
            "float": lambda: rng.choice((0.0, 0.3, 1.0)),
            "bool": lambda: rng.random() < 0.5,
            "dtype": lambda: rng.choice(_DTYPES),
        }.get(kind, lambda: default)()

    arguments: dict[Any, Any] = {}
    for position, parameter in enumerate(parse(rng.choice(table.entry(name))["signature"])):
        if parameter.default is None and parameter.positional:
            arguments[position] = value(parameter)
        elif parameter.default is None or rng.random() < 0.4:
            arguments[parameter.name] = value(parameter)
    return Sample(arguments, rng.choice(_DEFAULTS))


def from_op_db(name: str, rng: random.Random, count: int) -> Iterator[Sample]:
    """torch's own inputs, all of them and not only the generator's few, recast and restrided."""
    given = [*samples.written_samples(name), *samples.from_op_db(name, torch.float64)]
    plain = name in variations.UNCHECKED
    for sample in rng.sample(given, min(count, len(given))):
        dtype = rng.choice((torch.float64, torch.float64, torch.float32, rng.choice(_DTYPES[6:])))

        def change(each: torch.Tensor, dtype: torch.dtype = dtype) -> torch.Tensor:
            each = each.to(dtype) if each.is_floating_point() else each
            return each if plain else restride(rng, each)

        changed = {key: map_tensors(value, change) for key, value in sample.arguments.items()}
        yield Sample(changed, rng.choice(_DEFAULTS))


def subscript(rng: random.Random, writes: bool) -> Sample:
    shape = [3] * rng.randint(0, 4)

    def item() -> Any:
        return rng.choice(
            (
                *(1, -1, slice(None), slice(1, 3), None, ..., True, [0, 2], [[0], [1]]),
                [True, False, True],
                tensor(rng, [2] * rng.randint(0, 2), torch.int64),
                tensor(rng, [3] * rng.randint(0, 2), torch.bool),
            )
        )

    index = item() if rng.random() < 0.4 else tuple(item() for _ in range(rng.randint(0, 3)))
    target = tensor(rng, shape, rng.choice((torch.float32, None)))
    if not writes:
        return call(target, index)
    return call(target, index, rng.choice((2, tensor(rng, []), tensor(rng, [1], target.dtype))))


def literal(rng: random.Random) -> Sample:
    numbers = rng.sample((True, 1, 2.5, 1j, tensor(rng, []), tensor(rng, [1])), rng.randint(1, 2))

    def nest(depth: int, size: int) -> Any:
        return [nest(depth - 1, size) for _ in range(size)] if depth else rng.choice(numbers)

    keywords = rng.choice(({}, {}, {"dtype": None}, {"dtype": rng.choice(_DTYPES)}))
    sample = call(nest(rng.randint(0, 3), rng.randint(1, 2)), **keywords)
    return sample._replace(default_dtype=rng.choice(_DEFAULTS))
