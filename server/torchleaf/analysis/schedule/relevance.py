"""Which calls are not worth following, because they handle no tensors, or only repeat others.

Leaving a call unfollowed makes its result unknown, so this can cost a finding but not cause one.
"""

from __future__ import annotations

import ast
import re

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.places import FunctionNode
from torchleaf.analysis.core.tensors import Device, Tensor
from torchleaf.analysis.core.values import Bound, Class, Dict, Function, Instance, List, Tuple
from torchleaf.source.effects import effects_of
from torchleaf.source.index import per_node
from torchleaf.source.syntax import code_in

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


def is_another_variant(function: Function, call: Call) -> bool:
    """As `resnet34()` is after `resnet18()`: it returns a call that differs only in constants.

    A keyword, a class or a function that no earlier one has named makes it new.
    """
    m, node, words = call.m, call.m.node, set[str]()
    for frame in m.frame.stack():
        unit, caller = frame.site.function, frame.site.caller
        if not isinstance(unit, ast.FunctionDef) or node is not _returned_call(unit):
            return False
        if frame.function is None or frame.function.owner or caller is None:
            return False
        node, words = caller.node, words | effects_of(unit).words - {unit.name}
        if frame.depth == 1:
            break
    if not (m.reached and m.presumes) or m.is_survey or any(map(as_tensor, call.values())):
        return False
    earlier = m.variants.setdefault(function.node, [])
    if len(earlier) >= limits.MOST_VARIANTS and words <= set().union(*earlier):
        return True
    earlier.append(words)
    return False


@per_node
def _returned_call(unit: ast.FunctionDef) -> ast.expr | None:
    """The one whose result it returns at once, if it has no other business with tensors."""
    if _TORCH_WORDS & effects_of(unit).words - {"nn"}:
        return None
    match code_in(unit.body)[-2:]:
        case [ast.Assign([ast.Name(name)], call), ast.Return(ast.Name(returned))]:
            return call if name == returned else None
        case [*_, ast.Return(call)]:
            return call
    return None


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
