"""Counts the names bound in `forward` methods for which hover says whether they are a leaf.

A name counts unless the analysis knows that it holds no tensor, so an unknown value is a miss.
"""

import argparse
import ast
from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

from torchleaf.cli.single import observed
from torchleaf.views.hover import explain_bindings


def answers(path: Path) -> Iterator[tuple[ast.Name, bool]]:
    with observed(str(path), None) as report:
        known = {
            one.span.start
            for one in explain_bindings(report)
            if one.is_leaf is not None or any(each.is_leaf is not None for each in one.contexts)
        }
        functions = ast.walk(report.source.parsed.tree)
        for function in (node for node in functions if getattr(node, "name", "") == "forward"):
            for node in ast.walk(function):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    records = report.analysis.observations.nearest(node)
                    if any(record.kept for record in records):
                        yield node, report.source.span(node).start in known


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
