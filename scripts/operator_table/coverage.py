"""How many of torch's public callables have an answer."""

from __future__ import annotations

from scripts.operator_table import catalogue
from torchleaf.operators import table
from torchleaf.operators.calls import is_operator


def wanted(prefix: str) -> list[str]:
    """The callables of a namespace that count, whether or not the generator can run them."""
    return [
        name
        for name in catalogue.public_names()
        if name.rpartition(".")[0] == prefix
        if catalogue.reason_left_out(name) in (None, "written by hand", "not covered")
        if not _returns_no_tensor(name)
    ]


def _returns_no_tensor(name: str) -> bool:
    facts = [each.get("facts", {}) for each in table.entry(name)] if table.has(name) else []
    return any(isinstance(each.get("returns"), str) for each in facts if each)


def report() -> str:
    lines = []
    for prefix in catalogue.NAMESPACES:
        names = wanted(prefix)
        missing = [name.rpartition(".")[2] for name in names if not is_operator(name)]
        share = 1 - len(missing) / len(names)
        lines.append(f"{prefix}: {len(names) - len(missing)} of {len(names)} ({share:.1%})")
        lines += [f"  missing: {' '.join(missing)}"] if missing else []
    return "\n".join(lines)
