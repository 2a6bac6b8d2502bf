"""Runs one call under torch and records what it did."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchleaf.operators.outcome import RESULT, Argument, DtypeName, Key, Operand, Several, Vague
from torchleaf.operators.signatures import constant


class Sample(NamedTuple):
    """The arguments of a call, by position or keyword."""

    arguments: dict[Key, Any]
    default_dtype: str = "float32"

    def described(self) -> tuple[tuple[Argument, ...], tuple[tuple[str, Argument], ...]]:
        pairs = [(key, describe(value)) for key, value in self.arguments.items()]
        return (
            tuple(value for key, value in pairs if isinstance(key, int)),
            tuple((key, value) for key, value in pairs if isinstance(key, str)),
        )


def call(*args: Any, **keywords: Any) -> Sample:
    arguments: dict[Key, Any] = dict(enumerate(args))
    arguments.update(keywords.items())
    return Sample(arguments)


class Trial(NamedTuple):
    """What happened when one tensor alone required grad."""

    key: Key
    requiring: tuple[bool, ...]
    """For each output, whether it required grad."""
    arrives: bool | None = False
    """Whether backward from every such output gave the tensor a gradient. None if it raised."""
    saves: frozenset[Key] = frozenset()
    frees: bool | None = None


@dataclass
class Run:
    returned: Any
    outputs: list[Any]
    view: bool | None
    in_place: bool
    returns_self: bool | None
    random: bool
    trials: list[Trial] = field(default_factory=list)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe(value: Any) -> Argument:
    if isinstance(value, Tensor):
        return Operand(dtype_name(value.dtype), value.dim(), value.is_contiguous())
    if isinstance(value, torch.dtype):
        return DtypeName(dtype_name(value))
    if isinstance(value, list | tuple):
        return Several(tuple(map(describe, value)), is_tuple=isinstance(value, tuple))
    if isinstance(value, slice):
        return Vague.SLICE
    plain = value is None or value is ... or type(value) in (bool, int, float, complex, str)
    return constant(value) if plain else Vague.ANYTHING


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list | tuple) and tensors_in(value):
        return type(value)(map_tensors(item, change) for item in value)
    return change(value) if isinstance(value, Tensor) else value


def duplicate(tensor: Tensor, source: Tensor | None = None) -> Tensor:
    """A copy, of `source` if given, with the tensor's strides even where those leave gaps."""
    source = tensor if source is None else source
    if tensor.is_contiguous() or 0 in tensor.stride():
        return source.clone()
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(source)


@contextmanager
def default_dtype(name: str) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(getattr(torch, name))
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def invoke(function: Callable[..., Any], arguments: dict[Key, Any]) -> Any:
    return function(
        *(value for key, value in arguments.items() if isinstance(key, int)),
        **{key: value for key, value in arguments.items() if isinstance(key, str)},
    )


def observe(function: Callable[..., Any], sample: Sample) -> Run | None:
    """None if torch refuses the call."""
    with default_dtype(sample.default_dtype):
        run = _forward(function, sample)
        if run is None or not tensors_in(run.returned):
            return run
        for key, value in sample.arguments.items():
            found = [t for t in tensors_in(value) if t.is_floating_point() or t.is_complex()]
            for tensor in found[:1] + found[1:][-1:]:
                trial = _trial(function, sample, key, tensor)
                if trial is not None and len(trial.requiring) == len(run.outputs):
                    run.trials.append(trial)
    return run


def _outputs(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def _forward(function: Callable[..., Any], sample: Sample) -> Run | None:
    arguments = {key: map_tensors(value, duplicate) for key, value in sample.arguments.items()}
    inputs = tensors_in(list(arguments.values()))
    first = next(iter(arguments.values()), None)
    version = first._version if isinstance(first, Tensor) else None
    state = torch.default_generator.manual_seed(0).get_state()
    try:
        returned = invoke(function, arguments)
    except Exception:
        return None
    results = tensors_in(returned)
    if returned is NotImplemented or any(result.layout != torch.strided for result in results):
        return None
    # Kernels cut corners on an empty result, and nobody asks for one's gradient.
    if results and results[0].numel() == 0:
        return None
    in_place = returned is first and isinstance(first, Tensor) and first._version != version
    # Sharing with any argument but the first is more than an outcome can say.
    views = {result._base is not None and result._base is first for result in results}
    aliased = any(r._base is t and t is not first for r in results for t in inputs)
    handed_back = returned is not first and any(r is t for r in results for t in inputs)
    return Run(
        returned,
        _outputs(returned),
        view=None if aliased or len(views) > 1 else True in views,
        in_place=in_place,
        returns_self=None if handed_back else bool(results) and returned is first and not in_place,
        random=not torch.equal(state, torch.default_generator.get_state()),
    )


def _trial(function: Callable[..., Any], sample: Sample, key: Key, chosen: Tensor) -> Trial | None:
    leaf = chosen.clone().requires_grad_()
    arguments = {each: map_tensors(value, duplicate) for each, value in sample.arguments.items()}
    # A copy of the leaf is passed, since a leaf may not be written in place.
    arguments[key] = map_tensors(
        sample.arguments[key], lambda tensor: duplicate(tensor, leaf if tensor is chosen else None)
    )
    needed: list[Tensor] = []

    def unpack(saved: Tensor) -> Tensor:
        needed.append(saved)
        return saved

    torch.default_generator.manual_seed(0)
    try:
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, unpack):
            returned = invoke(function, arguments)
    except Exception:
        return None
    outputs = _outputs(returned)
    requiring = tuple(isinstance(output, Tensor) and output.requires_grad for output in outputs)
    roots = [output for output, flag in zip(outputs, requiring, strict=True) if flag][:3]
    if not roots:
        return Trial(key, requiring)
    needs: list[list[Tensor]] = []
    for root in roots:
        needed.clear()
        arrives = _gradient_arrives(root, leaf, keep=root is not roots[-1])
        if not arrives:
            return Trial(key, requiring, arrives)
        needs.append(needed.copy())
    frees = all(needs) or (None if any(needs) else not _gradient_arrives(roots[-1], leaf, False))
    targets = {k: tensors_in(value) for k, value in arguments.items() if value is not returned}
    targets[RESULT] = tensors_in(returned)
    saves = frozenset(
        each
        for each, found in targets.items()
        if found and all(_is_among(tensor, saved) for tensor in found for saved in needs)
    )
    return Trial(key, requiring, True, saves, frees)


def _gradient_arrives(root: Tensor, leaf: Tensor, keep: bool) -> bool | None:
    try:
        seed = torch.zeros_like(root)
        found = torch.autograd.grad(root, leaf, seed, retain_graph=keep, allow_unused=True)
    except Exception:
        return None
    return found[0] is not None


def _is_among(tensor: Tensor, saved: list[Tensor]) -> bool:
    """Whether a write to the tensor would spoil one of those saved, by autograd's own test."""
    before = [each._version for each in saved]
    torch.autograd.graph.increment_version(tensor)
    return before != [each._version for each in saved]
