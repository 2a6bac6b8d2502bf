"""Counts the names bound in `forward` methods for which hover says whether they are a leaf.

A name counts unless it is known to hold no tensor, or is presumed to be a module or a setting.
Any other unknown value is a miss.
"""

import argparse
import ast
from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.values import Value
from torchleaf.cli.single import observed
from torchleaf.views.hover import explain_at


def is_other(value: Value) -> bool:
    roles = {getattr(option, "role", None) for option in leaves(value)}
    return roles <= {"module", "setting"}


def answers(path: Path) -> Iterator[tuple[ast.Name, bool]]:
    with observed(str(path), None) as report:
        functions = ast.walk(report.source.parsed.tree)
        for function in (node for node in functions if getattr(node, "name", "") == "forward"):
            for node in ast.walk(function):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    records = report.analysis.observations.nearest(node)
                    if any(one.kept and not is_other(one.value) for one in records):
                        said = explain_at(report, report.source.span(node).start)
                        states = [said.is_leaf, *(c.is_leaf for c in said.contexts)] if said else []
                        yield node, any(state is not None for state in states)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--most", type=int, default=3, help="files from each folder (3)")
    parser.add_argument("--list", action="store_true", help="print each miss")
    args = parser.parse_args()
    results = []
    for folder in args.folders:
        paths = [path for path in folder.rglob("*.py") if b"def forward(" in path.read_bytes()]
        paths.sort(key=lambda path: crc32(path.relative_to(folder).as_posix().encode()))
        for path in paths[: args.most]:
            for node, is_known in answers(path):
                results.append(is_known)
                if args.list and not is_known:
                    print(f"{path}:{node.lineno}:{node.col_offset + 1}", node.id)
    print(f"hover answers for {sum(results)} of {len(results)} bindings")


if __name__ == "__main__":
    main()
