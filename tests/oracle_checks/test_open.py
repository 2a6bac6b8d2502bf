"""Open programs: what is not marked as presumed holds for every hidden half, and the rest for the
typical one."""

from __future__ import annotations

from functools import cache
from random import Random

import pytest

from tests.oracle_checks.compare import as_draft, titled_programs
from tests.oracle_checks.compare_open import OpenVerdict, judge_open
from tests.oracle_checks.open_programs import HEAD, open_draft

_SEEDS = range(2000, 2100)
_WRITTEN = titled_programs("open.txt")


def test_generated_programs() -> None:
    verdicts = judge_open(*(open_draft(Random(seed)) for seed in _SEEDS))
    for seed, verdict in zip(_SEEDS, verdicts, strict=True):
        assert not verdict.wrong + verdict.false_alarms, f"run `measure {seed} 1 --open`"

    # Saying nothing would pass the checks above.
    facts = sum(verdict.facts for verdict in verdicts)
    assert sum(len(verdict.unknown) for verdict in verdicts) <= 0.85 * facts
    assert sum(verdict.presumed for verdict in verdicts) >= 0.2 * facts
    assert sum(verdict.findings for verdict in verdicts) >= 10
    assert sum(verdict.error is None for verdict in verdicts) >= 0.4 * len(verdicts)


@cache
def _verdicts() -> dict[str, OpenVerdict]:
    drafts = (as_draft(HEAD + code) for code in _WRITTEN.values())
    return dict(zip(_WRITTEN, judge_open(*drafts), strict=True))


@pytest.mark.parametrize("title", _WRITTEN)
def test_written_program(title: str) -> None:
    """A line that ends in `# raises` does so for the typical half, and must be reported."""
    verdict = _verdicts()[title]
    assert not verdict.wrong + verdict.false_alarms
    assert verdict.facts
    assert bool(verdict.error) == bool(verdict.findings) == ("# raises" in verdict.text)
