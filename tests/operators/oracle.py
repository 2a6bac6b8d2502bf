"""Compares an outcome with what torch does, by means that the generator does not use.

The generator listens to saved-tensor hooks. Here a tensor is really overwritten, or backward is
really run twice, and torch must raise.
"""

from __future__ import annotations

import copy
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from scripts.operator_table.observe import (
    Sample,
    default_dtype,
    dtype_name,
    duplicate,
    invoke,
    map_tensors,
    tensors_in,
)
from torchleaf.operators.dtypes import is_differentiable
from torchleaf.operators.outcome import (
    RESULT,
    Argument,
    Constant,
    Group,
    Key,
    Operand,
    Outcome,
    Result,
    Several,
    Vague,
)


@dataclass
class Tally:
    calls: int = 0
    known: Counter[str] = field(default_factory=Counter)
    asked: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)

    def share(self, *facts: str) -> float:
        return sum(self.known[fact] for fact in facts) / sum(self.asked[fact] for fact in facts)


def blur(argument: Argument, rng: random.Random) -> Argument:
    """A description that is still true, but may say less."""
    roll = rng.random()
    if roll < 0.12:
        return Vague.ANYTHING
    if isinstance(argument, Operand):
        facts = (argument.dtype, argument.rank, argument.contiguous)
        return Operand(*(fact if rng.random() < 0.6 else None for fact in facts))
    if isinstance(argument, Several):
        items = tuple(blur(item, rng) for item in argument.items)
        if roll < 0.4:
            return Several(tuple(dict.fromkeys(items)), False, argument.is_tuple)
        return Several(items, True, argument.is_tuple)
    if isinstance(argument, Constant) and roll < 0.5:
        return {bool: Vague.BOOL, int: Vague.INT, float: Vague.FLOAT}.get(argument.kind, argument)
    return argument


class Experiment:
    """One call of a function or a module, run afresh for each question."""

    def __init__(self, function: Callable[..., Any], sample: Sample) -> None:
        self.function, self.sample = function, sample

    def run(self, requiring: Key | None = None) -> tuple[Any, dict[Key, Any], list[torch.Tensor]]:
        """The result, the arguments, and the leaves behind the argument that requires grad."""
        leaves = []

        def track(tensor: torch.Tensor) -> torch.Tensor:
            if not (tensor.is_floating_point() or tensor.is_complex()):
                return duplicate(tensor)
            leaves.append(tensor.clone().requires_grad_())
            return duplicate(tensor, leaves[-1])

        arguments = {
            key: map_tensors(value, track if key == requiring else duplicate)
            for key, value in self.sample.arguments.items()
        }
        function, own = self.function, {}
        if isinstance(function, torch.nn.Module):
            function = copy.deepcopy(function).requires_grad_(requiring == "self")
            leaves += [each for each in function.parameters() if each.requires_grad]
            own["self"] = [*function.parameters(), *function.buffers()]
        torch.default_generator.manual_seed(1)
        with default_dtype(self.sample.default_dtype):
            returned = invoke(function, arguments)
        # An assignment returns nothing, and is described by the tensor that it wrote to.
        return arguments[0] if returned is None else returned, arguments | own, leaves

    def works(self) -> bool:
        try:
            returned = self.run()[0]
        except Exception:
            return False
        results = tensors_in(returned)
        return bool(results) and all(t.layout == torch.strided and t.numel() for t in results)

    def judge(self, outcome: Outcome | None, tally: Tally, label: str) -> None:
        tally.calls += 1

        def check(fact: str, claimed: object, actual: object) -> None:
            tally.asked[fact] += 1
            tally.known[fact] += claimed is not None
            if claimed is not None and claimed != actual:
                tally.wrong.append(f"{fact} is {actual}, not {claimed}: {label}")

        returned, arguments, _ = self.run()
        if outcome is None:
            for fact in ("dtype", "rank", "differentiable"):
                check(fact, None, None)
            return
        pairs = _pairs(outcome.returns, returned)
        check("form", True, pairs is not None)
        for result, tensor in pairs or ():
            check("dtype", result.dtype, dtype_name(tensor.dtype))
            check("rank", result.rank, tensor.dim())
            check("contiguous", result.contiguous, tensor.is_contiguous())
        first = next(iter(arguments.values()), None)
        same = isinstance(first, torch.Tensor) and returned is first
        written = same and first._version > duplicate(self._first())._version
        check("in_place", outcome.in_place, written)
        check("returns_self", outcome.returns_self, same and not written)
        for tensor in tensors_in(returned):
            check("view", outcome.view, tensor._base is not None and tensor._base is first)
        for key in arguments if pairs else ():
            self._judge_gradient(outcome, key, check)

    def _first(self) -> Any:
        return next(iter(self.sample.arguments.values()))

    def _judge_gradient(self, outcome: Outcome, key: Key, check: Callable[..., None]) -> None:
        try:
            returned, _, leaves = self.run(key)
        except Exception:
            return  # This argument may not require grad.
        if not leaves:
            return
        source = next((source for source in outcome.sources if source.key == key), None)
        pairs = _pairs(outcome.returns, returned) or []
        for result, tensor in pairs:
            claimed = result.differentiable if source else False
            if claimed and source and not source.sure:
                claimed = None
            check("differentiable", claimed, tensor.requires_grad)
        places = [
            place
            for place, (result, tensor) in enumerate(pairs)
            if result.differentiable
            and tensor.requires_grad
            and is_differentiable(str(tensor.dtype))
        ]
        if source is None or not source.sure or not places:
            return

        def fresh() -> tuple[torch.Tensor, dict[Key, Any], list[torch.Tensor]]:
            returned, arguments, leaves = self.run(key)
            root = (_pairs(outcome.returns, returned) or [])[places[-1]][1]
            return root.real.sum(), arguments | {RESULT: returned}, leaves

        loss, _, leaves = fresh()
        if _error(loss):
            return
        # Of a list, an operator may use only some.
        reached = [leaf.grad is not None for leaf in leaves]
        check("sure", True, all(reached) if key == "self" else any(reached))
        check("frees", source.frees, bool(_error(loss)))
        for saved in source.saves:
            loss, arguments, _ = fresh()
            for tensor in tensors_in(arguments[saved]):
                torch.autograd.graph.increment_version(tensor)
            if tensors_in(arguments[saved]):
                check("saves", True, "modified by an inplace operation" in _error(loss))


def _error(loss: torch.Tensor) -> str:
    try:
        loss.backward()
    except Exception as error:
        return str(error)
    return ""


def _pairs(claim: Any, value: Any) -> list[tuple[Result, torch.Tensor]] | None:
    """Each claimed result with its tensor, or None if the claim has the wrong form."""
    if isinstance(claim, Result):
        return [(claim, value)] if isinstance(value, torch.Tensor) else None
    if not isinstance(claim, Group):
        return [] if claim is Vague.ANYTHING or type(value).__name__ == claim.value else None
    if not isinstance(value, tuple | list) or (claim.exact and len(claim.items) != len(value)):
        return None
    if any(
        getattr(value, name) is not item for name, item in zip(claim.fields, value, strict=False)
    ):
        return None
    claims = claim.items if claim.exact else claim.items * len(value)
    parts = [_pairs(*pair) for pair in zip(claims, value, strict=True)]
    return None if None in parts else [pair for part in parts for pair in part or ()]
