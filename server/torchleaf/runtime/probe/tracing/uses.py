"""What a program does with a value, which says what could stand in for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.values import Const, Instance, Tuple, Value

Kind = Literal[
    "tensor", "array", "tokens", "model", "function", "loss", "int", "float", "device", "memmap"
]
BATCH, SIZE = "BATCH", "SIZE"
"""The dimensions that nothing in the program decides."""
Shape = tuple[int | str, ...]

KEEPS_SHAPE = frozenset(
    "to cuda cpu float double half long clone detach contiguous requires_grad_ type type_as view "
    "reshape flatten relu tanh sigmoid dropout Variable Parameter tensor as_tensor from_numpy "
    "Tensor FloatTensor LongTensor deepcopy eval train ReLU Tanh Sigmoid GELU Dropout Flatten "
    "Identity".split()
)
"""Calls whose first operand may have the shape that their result needs."""
_CLASS_LOSS = re.compile(r"cross_?entropy(loss)?|nll_?loss", re.IGNORECASE)
_FIRST_SIZES = "in_features in_channels num_features input_size d_model embed_dim normalized_shape"
_IMAGE_SIDES = {1: 28, 3: 32}


class Demand(NamedTuple):
    """What a use asks of a stand-in.

    It is kept apart from `Unknown.role`, which changes what the analysis does. It is also noted
    for values that are known, such as a tensor made from missing data, and passes back to their
    sources.
    """

    kind: Kind
    shape: Shape = (BATCH, SIZE)
    dtype: str = "float32"
    sure: bool = False
    """A use that is sure takes the place of an earlier one that is not."""


class Demands:
    def __init__(self) -> None:
        # Keyed by identity, as some values compare by content. Each entry keeps its key alive.
        self._uses: dict[int, tuple[Value, Demand]] = {}
        self._sources: dict[int, tuple[Value, Value]] = {}
        self._sizes: dict[Value, Shape] = {}

    def of(self, value: Value) -> Demand | None:
        found = self._uses.get(id(value))
        return found[1] if found else None

    def note(self, value: Value, use: Demand) -> None:
        """It also holds for what the value was moved, cast or copied from."""
        pending, seen = leaves(value), set()
        while pending:
            option = pending.pop()
            if id(option) in seen or isinstance(option, Const):
                continue
            seen.add(id(option))
            old = self.of(option)
            if old is None or (use.sure and not old.sure):
                is_array = old is not None and old.kind == "array"
                self._uses[id(option)] = option, use._replace(kind="array") if is_array else use
            if source := self._sources.get(id(option)):
                pending = [*pending, *leaves(source[1])]

    def derive(self, result: Value, source: Value) -> None:
        for option in leaves(result):
            self._sources.setdefault(id(option), (option, source))

    def made(self, result: Value, call: Call) -> None:
        """Notes the sizes that a layer or a random or constant tensor was made with."""
        first = call.args[0] if call.args else None
        named = [call.keywords[name] for name in _FIRST_SIZES.split() if name in call.keywords]
        sizes = first.items.values if isinstance(first, Tuple) else named or call.args
        for option in leaves(result):
            self._sizes.setdefault(option, tuple(map(_size, sizes)))

    def multiplied(self, left: Value, right: Value) -> None:
        if sizes := self._sizes_of(right):
            self.note(left, Demand("tensor", (BATCH, sizes[0]), sure=True))
        elif sizes := self._sizes_of(left):
            self.note(right, Demand("tensor", (sizes[-1], BATCH), sure=True))

    def _sizes_of(self, value: Value) -> Shape:
        seen = set()
        while value not in self._sizes and id(value) in self._sources and id(value) not in seen:
            seen.add(id(value))
            value = self._sources[id(value)][1]
        return self._sizes.get(value, ())

    def applied(self, layer: Instance, args: Sequence[Value], result: Value) -> None:
        """One of torch's layers has been called."""
        name = layer.cls.name.rpartition(".")[2]
        if name in KEEPS_SHAPE and args:
            self.derive(result, args[0])
        elif args and (use := _input_of(name, self._sizes.get(layer) or (SIZE,))):
            self.note(args[0], use)
        self.compared(name, args)

    def compared(self, name: str, args: Sequence[Value]) -> None:
        """If this is a loss, its second argument is the target."""
        if len(args) > 1 and _CLASS_LOSS.fullmatch(name):
            self.note(args[1], Demand("tensor", (BATCH,), "int64", sure=True))
        elif len(args) > 1 and re.search("loss|entropy", name, re.IGNORECASE):
            self.note(args[1], Demand("tensor", (BATCH, 1), sure=True))


def _size(value: Value) -> int | str:
    return value.value if isinstance(value, Const) and type(value.value) is int else SIZE


def _input_of(layer: str, sizes: Shape) -> Demand | None:
    first = sizes[0]
    if layer in ("Linear", "BatchNorm1d", "LayerNorm") or layer.endswith("Cell"):
        return Demand("tensor", (BATCH, first), sure=True)
    if match := re.fullmatch(r"(?:Conv|ConvTranspose|BatchNorm|InstanceNorm)([123])d", layer):
        side = _IMAGE_SIDES.get(first, 16) if isinstance(first, int) else 16
        return Demand("tensor", (BATCH, first, *[side] * int(match[1])), sure=True)
    if layer.startswith("Embedding"):
        return Demand("tensor", (BATCH, SIZE), "int64", sure=True)
    if layer in ("RNN", "LSTM", "GRU", "MultiheadAttention") or layer.endswith("coderLayer"):
        return Demand("tensor", (BATCH, BATCH, first), sure=True)
    return None
