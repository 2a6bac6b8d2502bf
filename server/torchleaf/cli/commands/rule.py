"""`torchleaf rule`."""

import sys
from argparse import ArgumentParser

from torchleaf.cli.console import Console
from torchleaf.cli.errors import Refusal
from torchleaf.cli.wrapping import wrap
from torchleaf.project.settings import describe_unknown
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.rules.base.rule import Rule
from torchleaf.runtime.observe.pages import PAGES


def run(parser: ArgumentParser, arguments: list[str]) -> int:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="the rule to print (default: list them all)"
    )
    name = parser.parse_args(arguments).name
    rules, console = all_rules(), Console(sys.stdout)
    if name is None:
        _list(list(rules.values()), console)
    elif name in rules:
        _page(rules[name], console)
    elif name in PAGES:
        text = f"{PAGES[name]} Only `torchleaf observe` reports this, since it needs real values."
        console.print(f"# {name} (warning)", "", *wrap(text, console.columns, 0))
    else:
        raise Refusal(describe_unknown("rule", name, [*rules, *PAGES]))
    return 0


def _list(rules: list[Rule], console: Console) -> None:
    longest = max(len(rule.name) for rule in rules)
    for rule in rules:
        name, severity = f"{rule.name:<{longest}}  ", f"{rule.severity:<9}"
        indent = len(name + severity)
        first, *rest = wrap(console.plain(rule.summary), console.columns, indent)
        start = console.paint(name, "strong") + console.paint(severity, rule.severity)
        console.print(start + first, *(" " * indent + line for line in rest))


def _page(rule: Rule, console: Console) -> None:
    page = f"# {rule.name} ({rule.severity})\n\n{rule.page.strip()}"
    lines = [console.plain(line) for line in page.split("\n")]
    if not (console.is_terminal and console.coloured):
        console.print(*lines)
        return
    from rich.console import Console as RichConsole
    from rich.markdown import Markdown

    rich = RichConsole(file=console.stream, width=min(console.columns or 80, 100))
    rich.print(Markdown("\n".join(lines)))
