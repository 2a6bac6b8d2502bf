"""Runs generated programs with torch before and after each fix that is offered.

`FIX_SEEDS=2000 pytest tests/fixes/test_generated.py` is the long mode.
"""

import os

import pytest

from tests import oracle
from tests.fixes.generated import KINDS, SWITCH, generate
from tests.support import report
from torchleaf.views.actions import fixes_for_each

SEEDS = range(int(os.environ.get("FIX_SEEDS", 2 * len(KINDS))))


def run(text, bad=False, gpu=True):
    return oracle.run(text.replace(SWITCH, str(bad)), gpu=gpu)


def outcome(ran):
    """All that a safe fix must keep. The tensor at fault may come to be a leaf, or a Parameter."""
    kept = {
        name: (one.values, one.dtype, one.device, one.shape)
        for name, one in ran.tensors.items()
        if name[0] in "xyg" and len(name) > 1
    }
    return kept, ran.stdout.replace("Parameter", "Tensor"), ran.rng


def fixes_of(text):
    found = report(text)
    offered = fixes_for_each(found, found.findings)
    return [(fix, found.source.edited(fix.edits).text) for fixes in offered for fix in fixes]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fix_keeps_what_worked(seed):
    text = generate(seed, lambda text: run(text).ok)
    runs = [(bad, gpu, run(text, bad, gpu)) for bad, gpu in ((0, True), (1, True), (1, False))]
    assert runs[0][2].ok
    for fix, fixed in fixes_of(text):
        for bad, gpu, before in runs:
            if before.ok and (gpu or fix.safe):
                after = run(fixed, bad, gpu)
                assert after.ok, f"{fix.title}: {after.error}\n{fixed}"
                if fix.safe:
                    assert outcome(after) == outcome(before), f"{fix.title}\n{fixed}"


def test_the_programs_call_for_safe_fixes():
    programs = (generate(seed, lambda text: False) for seed in range(4 * len(KINDS)))
    titles = {fix.title.split()[0] for text in programs for fix, _ in fixes_of(text) if fix.safe}
    assert titles >= {"Move", "Call", "Make", "Do", "Index", "Skip", "Use"}
