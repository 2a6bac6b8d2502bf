"""Writes the stand-ins of a slice, and says what each one replaces."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import NamedTuple

from torchleaf.analysis.core.values import MODULE, Const, Instance, Unknown, Value
from torchleaf.runtime.errors import ProbeError
from torchleaf.runtime.probe.slicing.reading import is_container
from torchleaf.runtime.probe.tracing.absences import Absences
from torchleaf.runtime.probe.tracing.uses import BATCH, SIZE, Demand

_DTYPES = "float32 float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64".split()
_OTHER_NAMES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}
_INPUT = re.compile(r"([^=]+)=[(\[]?([0-9]+(?:\s*[,x]\s*[0-9]+)*)?,?[)\]]?(?::(?:torch\.)?(\w+))?")
_FREE = {BATCH: "StandIn.batch", SIZE: "StandIn.size"}
_OTHERS = {
    "tokens": ("StandIn.Tokens()", "a batch of token ids"),
    "model": ("StandIn.Model()", "a small trainable model"),
    "function": ("StandIn.function", "a function that copies its first tensor"),
    "loss": ("StandIn.loss", "a function that sums its first tensor"),
    "memmap": ("StandIn.memmap", "a function that gives an array of zeros"),
    "int": ("StandIn.size", "the number 8"),
    "float": ("0.1", "the number 0.1"),
    "device": ("StandIn.gpu", "the GPU"),
    "str": ("''", "an empty string"),
    "bool": ("False", "False"),
}
_LONGEST_QUOTE = 60


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    is_optional: bool = False
    """Whether it may name nothing in the slice."""


def parse_input(text: str) -> tuple[str, Input]:
    """Reads `NAME=SHAPE:DTYPE`."""
    match = _INPUT.fullmatch(text)
    if match is None:
        raise ProbeError(f"the input `{text}` is not NAME=SHAPE:DTYPE, as in x=2,3,32,32:float32")
    dtype = _OTHER_NAMES.get(match[3], match[3] or "float32")
    if dtype not in _DTYPES:
        raise ProbeError(f"the dtype in `{text}` is not one of {', '.join(_DTYPES)}")
    return match[1].strip(), Input(tuple(map(int, re.findall("[0-9]+", match[2] or ""))), dtype)


def quote(node: ast.AST) -> str:
    """Without the entries of settings, which the slice does not read if this is left out."""
    text = node.arg if isinstance(node, ast.arg) else ast.unparse(node)
    for part in ast.walk(node):
        if isinstance(part, ast.Dict) and part.keys:
            text = text.replace(ast.unparse(part), "{...}")
        elif isinstance(part, ast.Call) and part.keywords and is_container(part):
            text = text.replace(ast.unparse(part), f"{ast.unparse(part.func)}(...)")
    text = text.partition("\n")[0]
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"


class Substitutes:
    def __init__(self, absences: Absences, inputs: Mapping[str, Input]) -> None:
        self._absences, self._inputs = absences, inputs
        self.notes: dict[str, None] = {}
        self.unused_inputs = {name for name, given in inputs.items() if not given.is_optional}
        self.any = self.any_given = False
        self.any_guessed = False
        """Whether the user has not described them all."""

    def note(self, where: str, text: str) -> None:
        self.notes[f"{where}: {text}"] = None

    def expression(self, node: ast.AST, name: str, where: str, subject: str) -> ast.expr:
        """`name` is what the program calls the value, and `subject` what the note calls it."""
        values = self._absences.replaced.get(node, [])
        uses = [use for value in values if (use := self._absences.uses.of(value))]
        use = next((use for use in uses if use.sure), uses[0] if uses else None)
        given = self._inputs.get(name)
        self.any = True
        self.any_given |= given is not None
        if given is not None:
            self.unused_inputs.discard(name)
            use = Demand("array" if use and use.kind == "array" else "tensor", *given[:2])
        if use is not None and use.kind in ("tensor", "array"):
            code, text = _tensor(use, isinstance(node, ast.arg))
            text += ", as asked" if given else ""
        else:
            kind = use.kind if use else next(filter(None, map(_kind, values)), "")
            code, text = _OTHERS.get(kind, ("None", "None"))
        self.any_guessed |= given is None and code != "None"
        self.note(where, f"{subject} is replaced by {text}")
        return ast.parse(code, mode="eval").body


def _tensor(use: Demand, is_argument: bool) -> tuple[str, str]:
    arguments = [_FREE.get(str(size), str(size)) for size in use.shape]
    if use.dtype != "float32":
        arguments.append(f"dtype=torch.{use.dtype}")
    shape = [{BATCH: 2, SIZE: 8}.get(str(size), size) for size in use.shape]
    maker = "argument" if is_argument and use.kind == "tensor" else use.kind
    noun = "CPU tensor" if use.kind == "tensor" else "array"
    code = f"StandIn.{maker}({', '.join(arguments)})"
    return (
        code,
        f"a stand-in {noun} of shape {shape} and dtype {use.dtype}",
    )


def _kind(value: Value) -> str:
    """What annotations, or the analysis, say of a value that nothing uses in a telling way."""
    if isinstance(value, Const):
        return type(value.value).__name__
    if isinstance(value, Instance) and value.cls.derives(MODULE):
        return "model"
    return (value.kind or "") if isinstance(value, Unknown) else ""
