"""The calls that the generator starts from: torch's own test inputs, and simple arguments."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from scripts.operator_table.observe import Sample, call, map_tensors, tensors_in
from scripts.operator_table.written_samples import written_samples
from torchleaf.operators.signatures import Parameter, parse

_MOST_ELEMENTS = 3000
_MOST_PER_ENTRY = 200


@cache
def _op_db() -> dict[str, list[Any]]:
    from torch.testing._internal.common_methods_invocations import op_db

    entries = defaultdict(list)
    for entry in op_db:
        for name in (entry.name, *(alias.name for alias in entry.aliases)):
            entries[name].append(entry)
    return entries


def from_op_db(name: str, preferred: torch.dtype = torch.float32) -> Iterator[Sample]:
    """A method, and an in-place variant, borrow the inputs of the function."""
    short = name.removeprefix("torch.").removeprefix("Tensor.")
    if not short.endswith("__"):
        short = short.removesuffix("_").removesuffix("_with_indices")
    for entry in _op_db().get(short) or _op_db().get(f"nn.functional.{short}") or []:
        supported = entry.supported_dtypes("cpu")
        for dtype in [d for d in (preferred, torch.int64, torch.complex64) if d in supported][:1]:
            torch.default_generator.manual_seed(0)
            inputs = entry.sample_inputs_func(entry, "cpu", dtype, False)
            for each in itertools.islice(inputs, _MOST_PER_ENTRY):
                keywords = {
                    keyword: value
                    for keyword, value in each.kwargs.items()
                    if keyword not in ("device", "requires_grad", "layout", "pin_memory")
                }
                given = call(each.input, *each.args, **keywords).arguments
                if name.startswith("torch.nn.functional.embedding"):
                    given[0], given[1] = given[1], given[0]  # op_db has the weight first.
                found = tensors_in(list(given.values()))
                if all(t.layout == torch.strided and 0 < t.numel() < _MOST_ELEMENTS for t in found):
                    yield Sample({key: map_tensors(value, _plain) for key, value in given.items()})


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def simple(signature: str) -> Iterator[Sample]:
    """Calls that fill each required parameter with something of its kind."""
    required = [parameter for parameter in parse(signature) if _is_needed(parameter)]
    torch.default_generator.manual_seed(0)
    for shape in ((3, 3), (3,), (3, 3, 3), (), (3, 3, 3, 3), (3, 3, 3, 3, 3)):
        for dtype, size in ((torch.float32, 1), (torch.float32, 2), (torch.int64, 1)):
            values = [_simple_value(parameter, shape, dtype, size) for parameter in required]
            yield Sample(
                {
                    position if parameter.positional else parameter.name: value
                    for position, (parameter, value) in enumerate(
                        zip(required, values, strict=True)
                    )
                }
            )


def _is_needed(parameter: Parameter) -> bool:
    """`clamp` has defaults for both of its bounds, yet needs one."""
    return parameter.default is None or (parameter.name == "min" and parameter.optional)


def _simple_value(
    parameter: Parameter, shape: tuple[int, ...], dtype: torch.dtype, size: int
) -> Any:
    def tensor() -> torch.Tensor:
        if parameter.name in ("mask", "condition"):
            return torch.ones(shape, dtype=torch.bool)
        if parameter.name in ("index", "indices"):
            return torch.zeros(shape, dtype=torch.int64)
        return (torch.rand(shape) / 2 + (0.25 if dtype.is_floating_point else 1)).to(dtype)

    named = {"generator": torch.default_generator, "rounding_mode": "floor", "p": "fro"}
    if parameter.name in named and parameter.kind in ("any", "str"):
        return named[parameter.name]
    if parameter.kind == "tensors":
        return [tensor(), tensor()]
    return {
        "number": 2,
        "int": size - 1 if "dim" in parameter.name else size,
        "ints": list(range(size)) if "dim" in parameter.name else [3] * size,
        "float": 0.5,
        "floats": [0.5] * size,
        "bool": size == 1,
        "dtype": torch.float32,
        "str": "mean",
    }.get(parameter.kind, tensor())


def starting_samples(name: str, signatures: list[str]) -> Iterator[Sample]:
    yield from written_samples(name)
    yield from from_op_db(name)
    for signature in signatures:
        yield from simple(signature)
