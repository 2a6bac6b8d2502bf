"""What a call to a torch function, a tensor method or a Python operator does."""

from __future__ import annotations

from functools import cache, lru_cache

from torchleaf.operators import generated, table
from torchleaf.operators.merging import merge
from torchleaf.operators.outcome import Argument, Key, Keywords, Outcome, Vague
from torchleaf.operators.overrides import REFINEMENTS, REPLACEMENTS
from torchleaf.operators.signatures import bind, parse, possible_tensors

# These say where the result goes and whether it is tracked, which is the interpreter's business.
_PLACEMENT = frozenset({"device", "requires_grad", "out", "pin_memory", "layout"})


@lru_cache(maxsize=4096)
def is_operator(name: str) -> bool:
    return name in REPLACEMENTS or (table.has(name) and isinstance(table.entry(name), list))


@lru_cache(maxsize=16384)
def apply(
    name: str, args: tuple[Argument, ...], keywords: Keywords, default_dtype: str | None
) -> Outcome | None:
    """None if there is no such operator, no overload fits, or those that may fit disagree."""
    if not is_operator(name):
        return None
    keywords = tuple(pair for pair in keywords if pair[0] not in _PLACEMENT)
    if name in REPLACEMENTS:
        signature, replacement = REPLACEMENTS[name]
        call = bind(signature, args, keywords)
        return call and replacement(call, default_dtype)
    passed: list[tuple[Key, Argument]] = [*enumerate(args), *keywords]
    untyped = frozenset(key for key, argument in passed if argument is Vague.ANYTHING)
    refine = REFINEMENTS.get(name)
    outcomes: list[Outcome | None] = []
    for lenient in (False, True):
        for overload in table.entry(name):
            call = bind(overload["signature"], args, keywords, lenient)
            if call is None:
                continue
            for outcome in generated.outcomes(overload, call, default_dtype):
                outcomes.append(refine(outcome, call) if refine and outcome else outcome)
            if not any(_is_open(argument) for _, argument in passed):
                break  # Like torch, take the first overload that fits.
        if outcomes:
            break
    return merge(outcomes, untyped)


def _is_open(argument: Argument) -> bool:
    return Vague.ANYTHING in possible_tensors(argument)


@lru_cache(maxsize=4096)
def factory_keywords(name: str) -> frozenset[str]:
    """Which of `device`, `dtype` and `requires_grad` some overload of the callable accepts."""
    return frozenset(table.entry("keywords").get(name, "").split())


@lru_cache(maxsize=4096)
def parameter_names(name: str) -> tuple[str, ...]:
    """The parameters of a generated operator's first overload."""
    return tuple(parameter.name for parameter in parse(table.entry(name)[0]["signature"]))


@cache
def tensor_attributes() -> frozenset[str]:
    """Every public attribute name of `torch.Tensor`."""
    return frozenset(table.entry("attributes")["Tensor"])
