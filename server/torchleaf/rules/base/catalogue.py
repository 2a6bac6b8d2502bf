"""All the rules. A new file in the folder of a subject is found here without being listed."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from pkgutil import walk_packages

from torchleaf import rules
from torchleaf.rules.base.rule import Rule


@cache
def all_rules() -> dict[str, Rule]:
    """By name, in alphabetical order."""
    found: list[Rule] = [
        import_module(module.name).RULE
        for module in walk_packages(rules.__path__, f"{rules.__name__}.")
        if not module.ispkg and not module.name.startswith(f"{__package__}.")
    ]
    return {rule.name: rule for rule in sorted(found, key=lambda rule: rule.name)}
