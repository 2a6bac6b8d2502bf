"""Runs each program with the real packages on the simulated GPUs, and compares the analysis."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import oracle
from tests.frameworks.cases import CASES, hover_on
from tests.oracle_checks.compare import as_draft, report_on, verdict_on

_PACKAGES = ("accelerate", "lightning", "peft", "timm", "torchvision", "transformers")
_FACTS = ("is_leaf", "requires_grad", "device")

pytestmark = pytest.mark.skipif(
    not os.environ.get("TORCHLEAF_REQUIRE_FRAMEWORKS") and not all(map(find_spec, _PACKAGES)),
    reason="needs the `frameworks` extra",
)

# One process runs them all, since importing the packages takes longer than the programs do.
_DRIVER = """
import os, sys
os.environ["HF_HUB_OFFLINE"] = "1"
sys.path.insert(0, {root!r})
from accelerate.state import AcceleratorState, GradientState
from tests.oracle_checks.recording import record
RESULT = []
for draft in {drafts!r}:
    RESULT.append(record(draft, [[]]))
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
"""


@pytest.fixture(scope="module")
def runs():
    drafts = [as_draft(re.sub(r"  # (finds|knows) .*", "", case.text)) for case in CASES]
    root = str(Path(__file__).parents[2])
    ran = oracle.run(_DRIVER.format(root=root, drafts=drafts), timeout=600)
    assert ran.ok, ran.error
    return dict(zip(CASES, ran.result, strict=True))


# What torch says when each rule's mistake is made.
_ERRORS = {
    "device-mismatch": "device",
    "graph-cut": "does not require grad",
    "non-leaf-grad": "'NoneType'",
    "numpy-conversion": "numpy",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_agrees_with_the_package(case, runs):
    run = runs[case]
    if expected := [rule for (rule,) in case.marks("finds").values()]:
        assert _ERRORS[expected[0]] in (run["error"] or "")
    else:
        assert run["error"] is None
    assert verdict_on(**run).wrong == []

    # A presumed fact may be wrong elsewhere, but not on a line that says it is known.
    report = report_on(case.text)
    for line, facts in case.marks("knows").items():
        context = hover_on(report, line)
        _, _, passes = min(seen for seen in run["seen"] if seen[0] == line)
        for real in passes:
            real = dict(zip(_FACTS, real, strict=False))
            assert {f: getattr(context, f) for f in facts} == {f: real[f] for f in facts}, line
