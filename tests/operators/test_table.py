"""The committed table is what the generator makes from the installed torch."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys

import pytest

from scripts.operator_table import build, catalogue, coverage
from torchleaf.operators import table
from torchleaf.operators.calls import is_operator
from torchleaf.operators.overrides import REFINEMENTS

ADVICE = "run `python -m scripts.operator_table`"


def test_signatures_and_names_are_those_of_the_installed_torch() -> None:
    declared = build.declared_entries()
    assert {name: table.entry(name) for name in declared} == declared, ADVICE
    assert json.loads(table.PATH.read_text()).keys() <= {*declared, *catalogue.operator_names()}


def test_facts_are_those_of_the_installed_torch() -> None:
    names = catalogue.operator_names()
    if os.environ.get("CI") != "true":
        names = random.Random(0).sample(names, 40)
    committed = {name: table.entry(name) if table.has(name) else None for name in names}
    assert build.operator_entries(names) == committed, ADVICE


@pytest.mark.parametrize("namespace", catalogue.NAMESPACES)
def test_covers_the_public_callables(namespace: str) -> None:
    names = coverage.wanted(namespace)
    assert sum(map(is_operator, names)) >= 0.95 * len(names), coverage.report()


def test_every_refinement_has_an_operator_to_refine() -> None:
    assert [name for name in REFINEMENTS if not is_operator(name)] == []


def test_answers_without_importing_torch() -> None:
    program = (
        "import sys\n"
        "from torchleaf.operators import calls, layers, outcome\n"
        "assert calls.apply('torch.sin', (outcome.Operand(),), (), None)\n"
        "assert layers.is_layer('torch.nn.Linear')\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
