"""Whether a project calls a function with recording turned off, as far as names tell."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, index_of
from torchleaf.source.syntax import FUNCTIONS, header, last_name
from torchleaf.source.text import Source

_SWITCHES = frozenset({"no_grad", "inference_mode", "set_grad_enabled"})
_MOST_CALLERS = 12


def is_called_under_no_grad(name: str, files_with: Callable[[str], Iterable[Source]]) -> bool:
    """Directly, or through other functions. `files_with` gives those that may hold a word."""
    names = [name]
    for callee in names:
        for source in files_with(callee):
            effects, index = file_effects(source), index_of(source)
            for node in index.parents if callee in effects.calls else ():
                if not any(last_name(getattr(n, "func", node)) == callee for n in header(node)):
                    continue
                around = list(index.around(node))
                if "set_grad_enabled" in effects.lasting_calls or any(map(_switches, around)):
                    return True
                callers = {outer.name for outer in around if isinstance(outer, FUNCTIONS)}
                names += sorted(callers - set(names))[: _MOST_CALLERS - len(names)]
    return False


def _switches(node: ast.stmt) -> bool:
    parts = [*getattr(node, "items", ()), *getattr(node, "decorator_list", ())]
    return any(_SWITCHES & effects_of(part).words for part in parts)
