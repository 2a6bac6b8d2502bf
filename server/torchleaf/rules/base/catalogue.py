"""All the rules. A new file in the folder of a subject is found here without being listed."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from torchleaf import rules

if TYPE_CHECKING:
    from torchleaf.rules.base.rule import Rule


def rule_names() -> list[str]:
    """Each rule is named as its file is, so this need not import the analysis."""
    return sorted(module.rpartition(".")[2].replace("_", "-") for module in _modules())


@cache
def all_rules() -> dict[str, Rule]:
    """By name, in alphabetical order."""
    found: list[Rule] = [import_module(module).RULE for module in _modules()]
    return {rule.name: rule for rule in sorted(found, key=lambda rule: rule.name)}


@cache
def _modules() -> list[str]:
    subjects = (one.name for one in iter_modules(rules.__path__) if one.name != "base")
    return [
        f"{rules.__name__}.{subject}.{module.name}"
        for subject in subjects
        for module in iter_modules([f"{rules.__path__[0]}/{subject}"])
    ]
