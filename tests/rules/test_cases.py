"""Programs with a bug, their corrected twins, and correct programs that look wrong.

The `# cause` and `# symptom` marks are model-labelled. `expected.tsv` has each bug's rule, and
its best fix: safe, unsafe or none.
"""

import csv
import re

import pytest

from tests import oracle
from tests.support import MARKER, PROGRAMS, alarms, fixed, learners

CASES = PROGRAMS / "cases"
BUGS = sorted(CASES.glob("*/*.bug.py"))
CORRECT = sorted(CASES.glob("*/*.ok.py"))
EXPECTED = {
    CASES / f"{row['case']}.bug.py": row
    for row in csv.DictReader((CASES / "expected.tsv").read_text().splitlines(), delimiter="\t")
}


def unmarked(path):
    return MARKER.sub("", path.read_text())


def name(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("path", BUGS, ids=name)
def test_bug_is_found_on_a_marked_line(path):
    lines = path.read_text().splitlines()
    marked = {number for number, line in enumerate(lines, 1) if MARKER.search(line)}
    findings = alarms(unmarked(path))
    assert marked & {finding.span.position.line for finding in findings}
    assert {finding.rule for finding in findings} == {EXPECTED[path]["rule"]}


@pytest.mark.parametrize("path", CORRECT, ids=name)
def test_correct_program_is_left_alone(path):
    text = path.read_text()
    assert alarms(text) == []
    assert fixed(text, unsafe=True) == text


@pytest.mark.parametrize("path", BUGS, ids=name)
def test_bug_has_its_fix_and_is_cured_by_it(path):
    before = unmarked(path)
    after = fixed(before, unsafe=True)
    best = "safe" if fixed(before) != before else "unsafe" if after != before else "none"
    assert best == EXPECTED[path]["fix"]
    if after != before:
        twin = path.with_name(path.name.replace(".bug.", ".ok.")).read_text()
        ran = oracle.run(after)
        assert not oracle.run(before).ok
        assert ran.error is None
        assert learners(ran) == learners(oracle.run(twin))
        assert fixed(after, unsafe=True) == after


@pytest.mark.parametrize("path", [one for one in BUGS if EXPECTED[one]["fix"] == "none"], ids=name)
def test_finding_with_no_fix_gives_the_cure_in_words(path):
    for finding in alarms(unmarked(path)):
        words = " ".join([finding.message.partition(";")[2], *finding.notes])
        assert re.search(r"\b(ask|build|call|keep|optimise|read|run|store|use)\b", words)
