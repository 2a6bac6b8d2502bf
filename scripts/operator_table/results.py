"""Chooses the formulas for a result's dtype and rank."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any

from scripts.operator_table.explore import Observation
from scripts.operator_table.observe import dtype_name
from scripts.operator_table.trees import Seen, fit, fit_wholly
from torchleaf.operators.dtypes import KIND
from torchleaf.operators.formulas import CONVERSIONS, FALLBACKS, dtype_by, rank_by
from torchleaf.operators.outcome import Constant, Several
from torchleaf.operators.signatures import Parameter, possible_tensors


def _tensor_names(seen: Seen, parameters: tuple[Parameter, ...]) -> list[str]:
    return [
        parameter.name
        for parameter in parameters
        if any(_holds_tensor(observation, parameter.name) for observation in seen)
    ]


def _holds_tensor(observation: Observation, name: str) -> bool:
    return any(True for _ in possible_tensors(observation.call.values[name]))


def _groups(names: list[str]) -> list[str]:
    """Several names at once. Larger groups come first, as the more cautious."""
    sizes = range(len(names), 1, -1) if len(names) <= 5 else (len(names),)
    return [" ".join(group) for size in sizes for group in combinations(names, size)]


def _first_fitting(tiers: Iterable[list[str]], right: Callable[[str], bool]) -> str | None:
    for tier in tiers:
        if fitting := [formula for formula in tier if right(formula)]:
            return "|".join(fitting)
    return None


def dtype_fact(outputs: Seen, parameters: tuple[Parameter, ...]) -> Any:
    """`outputs` has the tensors that each run gave in one place of the result."""
    seen = {
        observation: dtypes.pop() if len(dtypes) == 1 else None
        for observation, tensors in outputs.items()
        if (dtypes := {dtype_name(tensor.dtype) for tensor in tensors}) <= KIND.keys()
    }
    tensors = _tensor_names(seen, parameters)
    numbers = [parameter.name for parameter in parameters if parameter.kind == "number"]
    asked = [parameter.name for parameter in parameters if parameter.name.endswith("dtype")]

    def explain(part: Seen) -> str | None:
        def right(formula: str) -> bool:
            return all(
                dtype_by(formula, each.call.values, each.sample.default_dtype) == dtype
                for each, dtype in part.items()
            )

        def tiers() -> Iterator[list[str]]:
            yield [f"same {name}" for name in asked]
            yield ["default"] if any(o.sample.default_dtype != "float32" for o in part) else []
            # One dtype in and the same out shows no more than that it is kept.
            if not (tensors and right(f"same {tensors[0]}")):
                yield [next(iter(part.values()))]
            for conversion in CONVERSIONS:
                yield [f"{conversion} {name}" for name in asked + tensors]
                for group in _groups(tensors + numbers) + numbers:
                    yield [f"{conversion} {group}"]

        return None if None in part.values() else _first_fitting(tiers(), right)

    fact = fit(seen, explain, ["kind"]) if seen else None
    return _fill_gaps(fact, _fallback(seen, tensors))


def _fill_gaps(tree: Any, formula: str | None) -> Any:
    if not isinstance(tree, dict):
        return tree or formula
    branches = {given: _fill_gaps(branch, formula) for given, branch in tree["is"].items()}
    return {"on": tree["on"], "is": branches}


def _fallback(seen: Seen, tensors: list[str]) -> str | None:
    """Where no formula is always right, one that often has no answer may still never be wrong."""
    for name in FALLBACKS if tensors else ():
        formula = " ".join([name, *tensors])
        answers = {each: dtype_by(formula, each.call.values, None) for each in seen}
        checks = [seen[each] == answer for each, answer in answers.items() if answer]
        if checks and all(checks):
            return formula
    return None


def rank_fact(outputs: Seen, parameters: tuple[Parameter, ...]) -> Any:
    seen = {
        observation: ranks.pop()
        if len(ranks := {tensor.dim() for tensor in tensors}) == 1
        else None
        for observation, tensors in outputs.items()
        if tensors and not _reduces_empty_list(observation)
    }
    names = [parameter.name for parameter in parameters]
    tensors = _tensor_names(seen, parameters)
    sizes = [parameter.name for parameter in parameters if parameter.kind == "ints"]
    keepdim = " keepdim" if "keepdim" in names else ""

    def explain(part: Seen) -> str | None:
        def right(formula: str) -> bool:
            return all(rank_by(formula, each.call.values) == rank for each, rank in part.items())

        def tiers() -> Iterator[list[str]]:
            yield [f"is {next(iter(part.values()))}"]
            for offset in (0, 1, -1, 2, -2):
                yield [f"max {offset} {name}" for name in tensors]
                if "dim" in names and tensors and offset >= 0:
                    yield [f"reduce {offset} {tensors[0]} dim{keepdim}"]
                yield from ([f"max {offset} {group}"] for group in _groups(tensors))
            yield from ([f"length 0 {name}"] for name in sizes)
            for offset in (1, 2, 3) if tensors else ():
                yield [f"least {offset} {tensors[0]}"]

        return None if None in part.values() else _first_fitting(tiers(), right)

    return fit_wholly(seen, explain) if seen else None


def _reduces_empty_list(observation: Observation) -> bool:
    """Formulas give no answer for `dim=[]`, so such a run cannot count against them."""
    dim = observation.call.values.get("dim", Constant(None, type(None)))
    return isinstance(dim, Several) and not dim.items
