"""Runs drawn calls through both torch and `apply`.

`python -m tests.operators.compare [SEED]` does so for every operator, and prints the figures.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Iterable, Iterator
from functools import cache

import torch

from scripts.operator_table import build, catalogue, variations
from scripts.operator_table.observe import Sample, call
from tests.operators import random_calls
from tests.operators.oracle import Experiment, Tally, blur
from torchleaf.operators.calls import apply, is_operator
from torchleaf.operators.overrides import REPLACEMENTS


@cache
def all_operators() -> list[str]:
    return [name for name in catalogue.operator_names() if is_operator(name)] + [*REPLACEMENTS]


def _draw(name: str, rng: random.Random, count: int) -> Iterator[Sample]:
    if name not in REPLACEMENTS:
        yield from random_calls.from_op_db(name, rng, count)
        # `range` divides by zero, and dies, on a fractional step with an integer dtype.
        if name not in (*variations.UNCHECKED, "torch.range"):
            yield from (random_calls.from_signature(name, rng) for _ in range(count))
        return
    for _ in range(count * 10):
        model = random_calls.tensor(rng, [2] * rng.randint(0, 4))
        if name.endswith("item__"):
            yield random_calls.subscript(rng, writes="set" in name)
        elif name == "torch.tensor":
            yield random_calls.literal(rng)
        elif name == "Tensor.new_tensor":
            yield call(model, random_calls.literal(rng).arguments[0])
        else:
            yield call(model)


def compare(names: Iterable[str], seed: int, count: int) -> tuple[Tally, Tally]:
    """The tallies for exact descriptions of the arguments, and for vaguer ones."""
    exact, vague = Tally(), Tally()
    with build.quiet_torch():
        for name in names:
            rng = random.Random(f"{seed} {name}")
            torch.default_generator.manual_seed(seed)
            for sample in _draw(name, rng, count):
                experiment = Experiment(catalogue.resolve(name), sample)
                if not experiment.works():
                    continue
                args, keywords = sample.described()
                question = (name, args, keywords, sample.default_dtype)
                experiment.judge(apply(*question), exact, repr(question))
                blurred = (
                    name,
                    tuple(blur(argument, rng) for argument in args),
                    tuple((keyword, blur(argument, rng)) for keyword, argument in keywords),
                    rng.choice((None, sample.default_dtype)),
                )
                experiment.judge(apply(*blurred), vague, f"{blurred}, which was {question}")
    return exact, vague


if __name__ == "__main__":
    for tally in compare(all_operators(), int(sys.argv[1]) if sys.argv[1:] else 0, 20):
        print(*tally.wrong, sep="\n")
        print(f"{tally.calls} calls, {tally.known.total()} facts, {len(tally.wrong)} wrong; known:")
        print(*(f"{fact} {tally.share(fact):.1%}" for fact in tally.asked), sep=", ")
