"""Usage: python -m scripts.operator_table [--coverage] [PATTERN ...]"""

from __future__ import annotations

import argparse
from fnmatch import fnmatchcase

from scripts.operator_table import build, catalogue, coverage


def main() -> None:
    parser = argparse.ArgumentParser(description="Regenerate operators/operators.json from torch.")
    parser.add_argument("patterns", nargs="*", help="regenerate only these, such as '*.sum'")
    parser.add_argument("--coverage", action="store_true", help="report, and write nothing")
    options = parser.parse_args()
    if options.coverage:
        print(coverage.report())
        return
    names = catalogue.operator_names()
    entries = {}
    if options.patterns:
        entries = {name: entry for name, entry in build.read().items() if name in names}
        names = [name for name in names if any(fnmatchcase(name, p) for p in options.patterns)]
    build.write(entries | build.declared_entries() | build.operator_entries(names))


main()
