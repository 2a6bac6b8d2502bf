"""In a survey, two layers stand for a stack of unknown length. Their places mean nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import Const, Instance, Items, Tuple, Value

_MAY_BE_INDEX = re.compile(r"(^|\.)\d+(\.|$)")
_NUMBER = re.compile(r"[\d*]+")


class Pattern(Const):
    """A name with `*` for the index of a sample. It equals only itself."""

    __slots__ = ()

    def test(self, check: Callable[[str, str], bool], text: str) -> bool | None:
        """None if the answer may depend on the index."""
        if "*" not in text and check(self.value, text):
            return True
        may_name_index = "*" in text or _MAY_BE_INDEX.search(text)
        is_alike = check(_NUMBER.sub("0", self.value), _NUMBER.sub("0", text))
        return None if may_name_index and is_alike else False


def name_or_pattern(name: str) -> Const:
    return Pattern(name) if "*" in name else Const(name)


def is_sample(value: Value) -> bool:
    if type(value) is Tuple:
        return any(map(is_sample, value.items.values))
    if type(value) is Instance or type(value) is Tensor:
        return value.sampled > 0 or value.is_optional
    return type(value) is Pattern


def first_sample(values: Sequence[Value]) -> int | None:
    return next((n for n, value in enumerate(values) if is_sample(value)), None)


def by_position(items: Items) -> Items:
    """The items for code that counts or indexes them."""
    first = first_sample(items.values)
    return items if first is None else Items(items.values, min(first, items.sure), False)
