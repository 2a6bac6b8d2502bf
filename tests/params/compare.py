"""Compares the table with a run. `python -m tests.params.compare FIRST COUNT` tries more seeds."""

import re
import sys

from tests import oracle
from tests.params.models import TRUTH, program
from tests.support import report
from torchleaf.views.params.choosing import for_file, tables_of
from torchleaf.views.params.json import as_json

_FACTS = "requires_grad", "gets_gradient", "optimizers"


def _fate(real, row):
    if not real["requires_grad"]:
        # Where the flag is not known, another reason may show that it gets no gradient.
        return {"frozen", *(["cut off", "never used"] if row["requires_grad"] is None else [])}
    if not real["gets_gradient"]:
        return {"cut off", "never used"}
    return {"learns"} if real["optimizers"] else {"no optimizer"}


def compare(models, truth):
    """The wrong statements, and for each real parameter whether its verdict is known."""
    wrong, known = [], []
    for model in models:
        rows = {row["name"]: row for row in model["parameters"]}
        for name, real in truth[model["name"]].items():
            row = rows.get(name) or rows.get(re.sub(r"(?<=blocks\.)\d+", "*", name))
            if row is None:
                wrong += [f"{name} has no row"] if model["name"] != "tensors" else []
                continue
            row = {**row, "optimizers": row["optimizers"] and sorted(row["optimizers"])}
            wrong += [f"{name}: {key}" for key in _FACTS if row[key] not in (None, real[key])]
            if row["status"] not in {"not known", *_fate(real, row)}:
                wrong.append(f"{name}: {row['status']}")
            known.append(row["status"] != "not known")
    return wrong, known


def judge(seed):
    text = program(seed)
    ran = oracle.run(text + TRUTH, gpu=False)
    assert ran.ok, ran.error
    return compare([as_json(table) for table in for_file(tables_of(report(text)))], ran.result)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    every = []
    for seed in range(first, first + count):
        wrong, known = judge(seed)
        every.append(sum(known) / len(known))
        if wrong:
            print(seed, wrong[:4])
    print(f"{sum(every) / count:.0%} of the verdicts in a program are known")
