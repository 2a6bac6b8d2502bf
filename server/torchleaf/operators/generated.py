"""Turns one overload of the generated table into an outcome, for particular arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torchleaf.operators.decisions import leaves
from torchleaf.operators.dtypes import is_differentiable
from torchleaf.operators.formulas import dtype_by, rank_by
from torchleaf.operators.merging import Returned, agreed
from torchleaf.operators.outcome import (
    RESULT,
    Argument,
    Group,
    Key,
    Operand,
    Outcome,
    Result,
    Several,
    Source,
    Vague,
)
from torchleaf.operators.signatures import NONE, Call, parse, possible_tensors

T = TypeVar("T")


def outcomes(overload: dict[str, Any], call: Call, default: str | None) -> list[Outcome | None]:
    """One outcome for each form of result that the arguments allow."""
    return [
        None if case is None else _outcome(overload, case, call, default)
        for case in leaves(overload.get("facts"), call.values)
    ]


def _outcome(
    overload: dict[str, Any], case: dict[str, Any], call: Call, default_dtype: str | None
) -> Outcome:
    values = call.values
    if isinstance(case["returns"], str):
        return Outcome(Vague(case["returns"]))

    def fact(name: str) -> bool | None:
        return agreed(leaves(case.get(name, False), values))

    def keys(names: list[str]) -> tuple[Key, ...]:
        return tuple(key for name in names if name in tensors for key in _holders(call, name))

    flows = case.get("sources", {})
    tensors = {name: found for name in call.keys if (found := [*possible_tensors(values[name])])}
    # Nothing is known about a tensor in a place where torch was never seen with one.
    strangers = [
        each.name
        for each in parse(overload["signature"])
        if each.name not in flows and each.kind not in ("int", "ints", "bool")
        if any(isinstance(found, Operand) for found in tensors.get(each.name, ()))
    ]
    sources = [Source(key, sure=False) for key in keys(strangers)]
    for name, flow in flows.items():
        reaches = flow and name in tensors and agreed(leaves(flow.get("flows", True), values))
        if reaches is False:
            continue
        saved = [each for each, when in flow.get("saves", {}).items() if all(leaves(when, values))]
        saves = keys(saved) + ((RESULT,) if RESULT in saved else ())
        frees = agreed(leaves(flow.get("frees"), values))
        if frees is False and fact("in_place") is not False:
            frees = None  # Writing to a view adds a node that can run only once.
        sources += [
            Source(key, True, saves, frees) if reaches else Source(key, sure=False)
            for key in keys([name])
        ]
    # A channels-last input, or request, carries over to the result.
    plain = values.get("memory_format", NONE) == NONE and all(
        isinstance(each, Operand) and (each.contiguous or each.rank == 0)
        for name in flows
        for each in tensors.get(name, ())
    )

    takes_floats = any(
        not isinstance(each, Operand) or is_differentiable(each.dtype or "float32")
        for found in tensors.values()
        for each in found
    )

    def result(facts: dict[str, Any] | str) -> Result | Vague:
        if isinstance(facts, str):
            return Vague(facts)
        if strangers:
            return Result(None, None, None)
        dtype = _compute(facts.get("dtype"), values, lambda f: dtype_by(f, values, default_dtype))
        rank = _compute(facts.get("rank"), values, lambda f: rank_by(f, values))
        differentiable = agreed(leaves(facts.get("differentiable", True), values))
        if dtype is not None and not is_differentiable(dtype):
            # `fill_` and a few others mark even an integer tensor, if they write a float to it.
            marks = differentiable and fact("in_place") and len(sources) > 1 and takes_floats
            differentiable = None if marks else False
        elif dtype is None and differentiable and values.get("dtype", NONE) != NONE:
            differentiable = None
        contiguous = rank == 0 or (plain and facts.get("contiguous", False))
        return Result(differentiable, dtype, rank, contiguous or None)

    returns: Returned
    if isinstance(case["returns"], list):
        items = tuple(map(result, case["returns"]))
        returns = Group(items, not case.get("many"), tuple(case.get("fields", ())))
    else:
        returns = result(case["returns"])
    return Outcome(
        returns,
        tuple(sources),
        view=fact("view"),
        in_place=fact("in_place"),
        returns_self=fact("returns_self"),
        factory=overload.get("factory"),
        random=fact("random") is not False,
        same_device=keys(case.get("same_device", [])),
        cpu_scalars=case.get("cpu_scalars", False),
    )


def _holders(call: Call, name: str) -> tuple[Key, ...]:
    """A parameter's keys. Of several collected arguments, such as einsum's, only the tensors'."""
    value, keys = call.values[name], call.keys[name]
    if len(keys) > 1 and isinstance(value, Several):
        pairs = zip(keys, value.items, strict=True)
        return tuple(key for key, item in pairs if any(possible_tensors(item)))
    return keys


def _compute(
    fact: Any, values: dict[str, Argument], evaluate: Callable[[str], T | None]
) -> T | None:
    """A leaf lists formulas that agree on every valid call, so any that has an answer will do."""

    def first(formulas: str | None) -> T | None:
        answers = map(evaluate, formulas.split("|") if formulas else ())
        return next((answer for answer in answers if answer is not None), None)

    return agreed(map(first, leaves(fact, values)))
