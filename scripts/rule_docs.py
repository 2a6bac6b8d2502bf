"""Writes docs/rules.md from the rules' own pages."""

from pathlib import Path

from torchleaf.rules.base.catalogue import all_rules

TARGET = Path(__file__).resolve().parent.parent / "docs" / "rules.md"

INTRODUCTION = """\
# Rules

<!-- Generated from the rules' pages by `make docs`. -->

Each rule looks for one kind of mistake. `torchleaf rule NAME` prints a rule's page. The tests run
every example and every cure under torch. [`observe`](observe.md#findings) has four more rules, which
need a program's real values.

| Word | Meaning |
|---|---|
| Leaf | A tensor that you made, and that was not computed from a tensor that requires grad. Backward fills `.grad` only for leaves |
| Graph | torch's record of the operations that led to a tensor. Backward follows it to the leaves |
| Flag | A tensor's `requires_grad` |
| Factory | A call that makes a new tensor, such as `torch.zeros` or `torch.randn` |
| Finding | One report of a mistake, with its place, its cause and its fixes |
| Cure | The example as it should be written |
| Fix | An edit that torchleaf makes for you, with `check --fix` or in an editor |

A finding has one of three severities.

| Severity | Meaning |
|---|---|
| error | The code will raise, on any machine and for any caller |
| warning | The code is silently wrong, fails only for some machines or callers, or seems wrong for [the typical caller](analysis.md#the-typical-caller) |
| hint | It is worth knowing, but no harm is seen |

A [safe fix](fixes.md) changes nothing but the mistake. A fix that is called safe below is still
offered as unsafe if torchleaf cannot see what some caller passes. Some mistakes look just like
correct code, so [no rule reports them](analysis.md#mistakes-that-only-intent-reveals).

| Rule | Highest severity | The mistake |
|---|---|---|
"""  # noqa: E501


def manual() -> str:
    rules = all_rules().values()
    rows = [f"| [`{one.name}`](#{one.name}) | {one.severity} | {one.summary} |\n" for one in rules]
    pages = [f"\n## {one.name}\n" + one.page.replace("\n## ", "\n### ") for one in rules]
    return INTRODUCTION + "".join(rows + pages)


if __name__ == "__main__":
    TARGET.write_text(manual(), encoding="utf-8")
