"""Writes docs/rules.md from the rules' own pages."""

from pathlib import Path

from torchleaf.rules.base.catalogue import all_rules

TARGET = Path(__file__).resolve().parent.parent / "docs" / "rules.md"

INTRODUCTION = """\
# Rules

<!-- Generated from the rules' pages by `make docs`. -->

`torchleaf rule NAME` prints one of these pages. The tests run every example and cure under torch.

| Severity | Meaning |
|---|---|
| error | It will raise, on any machine and for any caller |
| warning | It is silently wrong, or fails only for some machines, paths or callers |
| hint | Worth knowing; no harm is seen |

[Fixes](fixes.md) says what a safe fix is. One that a page calls safe is marked unsafe where some
caller's values are not known.
[What the analysis knows](analysis.md) lists the mistakes that no rule can tell from an idiom.

| Rule | At most | The mistake |
|---|---|---|
"""


def manual() -> str:
    rules = all_rules().values()
    rows = [f"| [`{one.name}`](#{one.name}) | {one.severity} | {one.summary} |\n" for one in rules]
    pages = [f"\n## {one.name}\n" + one.page.replace("\n## ", "\n### ") for one in rules]
    return INTRODUCTION + "".join(rows + pages)


if __name__ == "__main__":
    TARGET.write_text(manual(), encoding="utf-8")
