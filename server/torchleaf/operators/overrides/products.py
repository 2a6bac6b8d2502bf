"""Matrix products, whose ranks follow rules of their own."""

from __future__ import annotations

from torchleaf.operators.formulas import rank_of
from torchleaf.operators.outcome import Constant, Operand, Outcome, Several, Source
from torchleaf.operators.overrides.shapes import with_layout, with_rank
from torchleaf.operators.signatures import NONE, Call, constant, integer


def _saving(outcome: Outcome, call: Call, source: str, saved: str) -> Outcome:
    sources = tuple(
        each._replace(saves=call.keys[saved]) if each.key in call.keys[source] else each
        for each in outcome.sources
    )
    return outcome._replace(sources=sources)


def matmul(outcome: Outcome, call: Call) -> Outcome:
    own = "self" if "self" in call.values else "input"
    first, second = rank_of(call.values[own]), rank_of(call.values["other"])
    if first is None or second is None:
        return with_rank(outcome, None)
    # Batches may be copied to bring them into shape, and then it is the copy that is saved.
    if max(first, second) <= 2:
        outcome = _saving(_saving(outcome, call, own, "other"), call, "other", own)
    return with_rank(outcome, first + second - 2 if 1 in (first, second) else max(first, second))


def linear(outcome: Outcome, call: Call) -> Outcome:
    given = call.values["input"]
    rank, weight = rank_of(given), rank_of(call.values["weight"])
    if isinstance(given, Operand) and (rank == 2 or given.contiguous):
        outcome = with_layout(_saving(outcome, call, "weight", "input"), True)
    return with_rank(outcome, None if rank is None or weight not in (1, 2) else rank + weight - 2)


def linear_cross_entropy(outcome: Outcome, call: Call) -> Outcome:
    """`options` is an object, so it cannot be told which algorithm that selects."""
    if call.values["reduction"] in (constant("mean"), constant("sum")):
        outcome = with_rank(outcome, 0)
    if call.values["options"] == NONE:
        return outcome
    sources = tuple(Source(source.key, sure=False) for source in outcome.sources)
    return outcome._replace(sources=sources)


def tensordot(outcome: Outcome, call: Call) -> Outcome:
    first, second = rank_of(call.values["a"]), rank_of(call.values["b"])
    count = integer(call.values["dims"])
    if first is None or second is None or count is None:
        return with_rank(outcome, None)
    return with_rank(outcome, first + second - 2 * count)


def einsum(outcome: Outcome, call: Call) -> Outcome:
    given = call.values["args"]
    equation = given.items[0] if isinstance(given, Several) and given.items else None
    text = str(equation.value).replace(" ", "") if isinstance(equation, Constant) else "..."
    inputs, arrow, output = text.partition("->")
    letters = inputs.replace(",", "")
    rank = len(output) if arrow else sum(letters.count(letter) == 1 for letter in letters)
    # With one operand, an equation that sums nothing gives a view.
    alone = "," not in inputs
    return with_rank(outcome, None if "." in (output if arrow else inputs) else rank)._replace(
        view=None if alone else False, returns_self=None if alone else False, cpu_scalars=True
    )
