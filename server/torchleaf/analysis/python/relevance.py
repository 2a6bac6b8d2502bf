"""Which code is not worth following, because it neither gets a tensor nor is likely to make one.

Leaving a call unfollowed makes its result unknown, so this can cost a finding but not cause one.
"""

from __future__ import annotations

import ast
import re

from torchleaf.analysis.core import outline
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import FunctionNode
from torchleaf.analysis.core.tensors import Device, Tensor
from torchleaf.analysis.core.values import (
    Bound,
    Class,
    Dict,
    Function,
    Instance,
    List,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.source.text import Source

_SHORT_FUNCTION = 12
_DEEPEST = 2
_AT_LENGTH = 150
_LONGEST_DETOUR = 300
_BUILDS = re.compile(r"\b[A-Z]\w*(?<!Error)(?<!Dict)\(|\b(?:build|create|make|get|load)_?model")
_USES = r"\b{0}\(|setattr\(\s*{0}\b|\b{0}\.(?!__doc__)\w+ = |\b{0}\.[^_\W]\w*[.[]"
_DATA = (Tensor, Device)
_MAKES_OR_USES = re.compile(
    r"\.(?:grad|backward|cuda|to|detach|numpy|parameters|parse_args)\b|requires_grad|\bnn\.|Variable"
    r"|Parameter\(|[tT]ensor\(|device\(|_grad\b|is_available"
    r"|\b(?:zeros|ones|empty|full|randn?|randint|eye|arange|linspace|from_numpy)(?:_like)?\("
)


def handles_tensors(source: Source, node: FunctionNode) -> bool:
    return outline.mentions(source, _MAKES_OR_USES, node)


def is_beside_the_point(function: Function, call: Call) -> bool:
    m, node, source = call.m, function.node, function.source
    is_short = (node.end_lineno or 0) - node.lineno < _SHORT_FUNCTION
    is_idle = node in m.barren or (_is_astray(m, source) and not is_short and _is_plain(function))
    if is_idle and not any(_holds_torch(one, _DATA) for one in call.values()):
        return True
    if m.entered:
        # Nothing calls this code, so little is known that the callee could make use of.
        if is_short and m.frame.depth < _DEEPEST:
            return False
    elif source is m.source or is_short or outline.is_about_tensors(source):
        return False
    return not handles_tensors(source, node) and not any(
        _holds_torch(one, (*_DATA, Function, Bound)) for one in call.values()
    )


def returns_its_argument(function: Function) -> bool:
    """Whether its one `return` gives back its first parameter, as a registering decorator does."""
    node = function.node
    if not isinstance(node, ast.FunctionDef) or not node.args.args:
        return False
    last, given = node.body[-1], node.args.args[0].arg
    returns_it = isinstance(last, ast.Return) and getattr(last.value, "id", None) == given
    return returns_it and outline.is_simple_registration(node, given)


def only_registers(function: Function, call: Call) -> bool:
    """Whether it is another file's helper of a decorator, which neither runs nor patches code."""
    node, source = function.node, function.source
    if not call.args or call.args[0] is not call.m.decorating or source is call.m.source:
        return False
    if any(isinstance(value, (List, Dict, Instance)) for value in call.values()):
        return False
    answers = outline.remembered(node)
    if "harmless" not in answers:
        answers["harmless"] = (
            returns_its_argument(function)
            and not handles_tensors(source, node)
            and not re.search(_USES.format(node.args.args[0].arg), outline.text_of(source, node))
        )
    return bool(answers["harmless"])


def is_idle_loop(m: Machine) -> bool:
    """Whether a loop that is about to run is more of a long detour through plain code."""
    function = m.frame.function
    if function is None or not _is_astray(m, function.source) or not _is_plain(function):
        return False
    kinds = (*_DATA, Function, Bound, Class)
    return not any(_holds_torch(one, kinds) for one in m.frame.scope.slots.values())


def _is_astray(m: Machine, source: Source) -> bool:
    """Whether the run has been in other files for long, and has met no tensor there."""
    if m.source in (source, m.frame.site.source) or m.work != m.last_work[0]:
        m.last_work = m.work, m.time
    return m.time - m.last_work[1] > _LONGEST_DETOUR


def _is_plain(function: Function) -> bool:
    """Whether it seems to make no tensor or object, and is no decorator."""
    node = function.node
    answers = outline.remembered(node)
    if "plain" not in answers:
        text = outline.text_of(function.source, node)
        first = node.args.args[0].arg if node.args.args else None
        passes_on = first and re.search(rf"return {first}\s*$|\n\s+def ", text, re.MULTILINE)
        is_busy = passes_on or _BUILDS.search(text) or handles_tensors(function.source, node)
        answers["plain"] = not is_busy
    return bool(answers["plain"])


def note_yield(function: Function, call: Call, result: Value, steps: int, made: int) -> None:
    """After a call that took these steps, and `made` operations and events.

    One into another file that came to nothing at length is not repeated.
    """
    m, node = call.m, function.node
    if steps < _AT_LENGTH or made or function.source is m.source or m.dead:
        return
    is_plain = not _holds_torch(result, (*_DATA, Function, Bound, Class, Instance))
    if is_plain and not handles_tensors(function.source, node):
        m.barren.add(node)


def _holds_torch(value: object, kinds: tuple[type, ...], depth: int = 0) -> bool:
    for one in leaves(value):
        if isinstance(one, kinds) or getattr(one, "shadow", None):
            return True
        if isinstance(one, Unknown) and one.kind == "array" and Class in kinds:
            return True  # Where every kind of object counts, so does an array.
        if isinstance(one, Instance) and one.is_module:
            return True
        inner: list[Value] = []
        if isinstance(one, (List, Tuple)):
            inner = list(one.items.values)
        elif isinstance(one, (Dict, Instance)):
            inner = list(one.slots.values())
        if depth < _DEEPEST and any(_holds_torch(item, kinds, depth + 1) for item in inner):
            return True
    return False
