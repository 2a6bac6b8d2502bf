"""Which GPUs a slice asks for."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.tensors import Device
from torchleaf.analysis.core.values import NONE, Const, Value
from torchleaf.source.syntax import last_name

_DEVICE = re.compile(r"(cuda|mps|xpu)(?::(\d+))?")
_ABOUT_GPUS = re.compile(r"(CUDA|CUBLAS|NVIDIA|HIP|ROCR|ZE|PYTORCH)_\w+")


class Devices(NamedTuple):
    kinds: tuple[str, ...] = ()
    gpus: int = 1
    variables: tuple[str, ...] = ()
    """The environment variables about GPUs that it sets."""


def gpu_variables(node: ast.AST) -> list[str]:
    """Those that a statement sets, if it sets no other: that could be a password."""
    keys: list[ast.expr | None] = []
    match node:
        case ast.Assign([ast.Subscript(owner, key)]) if last_name(owner) == "environ":
            keys = [key]
        case ast.Expr(ast.Call(ast.Attribute(owner), args, keywords)):
            if last_name(owner) == "environ":
                keys = args[0].keys if args and isinstance(args[0], ast.Dict) else [*args[:1]]
                keys = [*keys, *(ast.Constant(keyword.arg) for keyword in keywords)]
    names = [str(key.value) if isinstance(key, ast.Constant) else "" for key in keys]
    return names if all(map(_ABOUT_GPUS.fullmatch, names)) else []


def devices_in(nodes: Iterable[ast.AST], values: Mapping[ast.AST, Value]) -> Devices:
    """`values` are what the analysis has found the nodes to be."""
    kinds, gpus, variables = set(), 1, []
    for node in nodes:
        variables += gpu_variables(node)
        for kind, index in _named(node, values):
            kinds.add(kind)
            gpus = max(gpus, index + 1)
    return Devices(tuple(sorted(kinds - {""})), gpus, tuple(variables))


def _named(node: ast.AST, values: Mapping[ast.AST, Value]) -> Iterator[tuple[str, int]]:
    """The kind is empty where the code leaves it to the machine."""
    value = Const(node.value) if isinstance(node, ast.Constant) else values.get(node, NONE)
    for option in leaves(value):
        name = option.name if isinstance(option, Device) else getattr(option, "value", None)
        if isinstance(name, str) and (match := _DEVICE.fullmatch(name)):
            yield "" if getattr(option, "is_any_gpu", False) else match[1], int(match[2] or 0)
    if not isinstance(node, ast.Call):
        return
    callee = last_name(node.func)
    if callee == "DataParallel":
        yield "", 1
    elif callee in ("cuda", "set_device", "to"):
        given = leaves(values.get(node.args[0], NONE)) if node.args else []
        indices = [one.value for one in given if isinstance(one, Const) and type(one.value) is int]
        yield "cuda" if callee == "cuda" else "", max(indices, default=0)
