"""Which calls are not worth following, because they neither get a tensor nor seem to make one.

Leaving a call unfollowed makes its result unknown, so this can cost a finding but not cause one.
"""

from __future__ import annotations

import ast
import re

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.places import FunctionNode
from torchleaf.analysis.core.tensors import Device, Tensor
from torchleaf.analysis.core.values import Bound, Class, Dict, Function, Instance, List, Tuple
from torchleaf.source.effects import effects_of
from torchleaf.source.index import per_node

_TORCH_WORDS = frozenset(
    "torch nn grad backward cuda to device detach numpy parameters parse_args requires_grad "
    "requires_grad_ zeros ones empty full rand randn randint eye arange linspace from_numpy "
    "tensor".split()
)
_BUILDS = re.compile(r"[A-Z]\w*(?<!Error)(?<!Dict)|\w*(model|net|optim)\w*")


def handles_no_tensors(function: Function, call: Call) -> bool:
    return _is_long_and_plain(function.node) and not any(map(_matters, call.values()))


@per_node
def _is_long_and_plain(node: FunctionNode) -> bool:
    effects = effects_of(node)
    is_constructor = getattr(node, "name", "") == "__init__"
    if is_constructor or effects.size < limits.SHORT_FUNCTION or _TORCH_WORDS & effects.words:
        return False
    makes_code = not isinstance(node, ast.Lambda) and ast.FunctionDef in map(type, node.body)
    return not makes_code and not any(map(_BUILDS.fullmatch, effects.calls))


def _matters(value: object, depth: int = 1) -> bool:
    """Whether it is or holds a tensor, a device, a module, or code that may make one."""
    for option in leaves(value):
        if isinstance(option, (Tensor, Device, Function, Bound, Class)):
            return True
        if getattr(option, "shadow", None) or getattr(option, "is_module", False):
            return True
        inner: list[object] = []
        if isinstance(option, (List, Tuple)):
            inner += option.items.values
        elif isinstance(option, (Dict, Instance)):
            inner += option.slots.values()
        if depth < limits.DEEPEST_CONTAINER and any(_matters(item, depth + 1) for item in inner):
            return True
    return False
