"""How a survey runs the loops that build, apply or freeze a stack of layers."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from torchleaf.analysis import limits
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import first_sample
from torchleaf.analysis.core.values import Stream
from torchleaf.source.effects import effects_of

_MAKES_LAYER = re.compile(r"^[A-Z]|deepcopy|block|layer|conv|linear|^_?(make|build|create)")
_PICKS = frozenset({"requires_grad", "requires_grad_", "parameters", "append"})


def is_building(m: Machine) -> bool:
    return any(getattr(frame.site.function, "name", "") == "__init__" for frame in m.frame.stack())


def uncountable(stream: Stream) -> Stream:
    """For code that tells the items of a list apart by their places."""
    first = first_sample(stream.holds) if stream.is_listed else None
    return stream if first is None else replace(stream, sure=min(first, stream.sure), exact=False)


def as_stack(m: Machine, loop: ast.AST, stream: Stream) -> Stream:
    """Every pass if their number is known, or else two samples. Other loops stay as they are."""
    effects = effects_of(loop)
    if stream.exact:
        has_counter = {ast.AugAssign, ast.If} <= effects.kinds and _PICKS & effects.words
        return uncountable(stream) if has_counter else stream
    if not stream.endless or effects.calls & {"backward", "step"}:
        return stream
    in_module = m.frame.building() is not None
    builds = any(map(_MAKES_LAYER.search, effects.calls)) and (
        is_building(m) if in_module else stream.length is not None or ast.For is not type(loop)
    )
    picks = ast.Subscript in effects.kinds and (in_module or _PICKS - {"append"} & effects.words)
    if (builds or picks) and (length := stream.length):
        return Stream(stream.item, length, length, exact=True, endless=False, stack="whole")
    if builds:
        count = limits.STACK_SAMPLES
        return Stream(lambda _: stream.item(None), count, count, True, False, stack="sampled")
    return stream
