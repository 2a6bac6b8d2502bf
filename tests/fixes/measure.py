"""Counts the sample mistakes that have a fix, and runs each fixed program under torch.

`python -m tests.fixes.measure` exits 1 if a fixed program fails.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import oracle
from tests.observe.recall import cases, planted
from tests.support import PROGRAMS, alarms, fixed


def main():
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        programs = [*cases("cases", folder), *cases("field", folder)]
        programs += planted(PROGRAMS / "inputs" / "programs", folder)
        for name, script, is_wrong in programs:
            if not is_wrong or not alarms(text := script.read_text()):
                continue
            outcome = "no fix"
            if (cured := fixed(text, unsafe=True)) != text:
                ran = oracle.run(f"import sys; sys.path.insert(0, {scratch!r})\n{cured}")
                outcome = "cured" if ran.ok else "still fails"
            counts[outcome] += 1
            if outcome != "cured":
                print(f"{outcome:12}{name}")
    print(dict(counts))
    return bool(counts["still fails"])


if __name__ == "__main__":
    sys.exit(main())
