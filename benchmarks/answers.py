"""Prints, as JSON, the findings and known facts for every file in a folder.

`losses` runs it with each revision's package on the path, so it imports nothing else of ours.
"""

from __future__ import annotations

import gc
import json
import sys
from pathlib import Path

from torchleaf.check.report import examine
from torchleaf.lsp.collector import take_over
from torchleaf.project.settings import Settings
from torchleaf.project.workspace import Workspace
from torchleaf.source.text import Span
from torchleaf.views.hover import explain_bindings


def main(folder: Path) -> None:
    def place(span: Span) -> str:
        line, column, _ = span.position
        return f"{Path(span.source.path).relative_to(folder)}:{line}:{column}"

    take_over()
    workspace = Workspace()
    findings: dict[str, object] = {}
    facts: dict[str, object] = {}
    for path in sorted(folder.rglob("*.py")):
        source = workspace.source(str(path))
        resolver = workspace.resolver(source)
        report = examine(source, Settings(), resolver, observe=True)
        findings.update({f"{place(one.span)} {one.rule}": "found" for one in report.unfiltered})
        for one in explain_bindings(report):
            for name in ("is_leaf", "requires_grad", "device", "dtype"):
                if (value := getattr(one, name)) is not None:
                    facts[f"{place(one.span)} {name}"] = value
        del report
        gc.collect(0)
    workspace.close()
    json.dump({"findings": findings, "facts": facts}, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
