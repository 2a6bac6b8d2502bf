"""The phrases that rules and hover share."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from torchleaf.analysis.core.choices import Path, routes
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import Cut, Device, Facts, Step
from torchleaf.analysis.core.values import INSTANCE, Instance
from torchleaf.analysis.results import Sentence
from torchleaf.analysis.training.naming import full_name
from torchleaf.source.syntax import last_name
from torchleaf.source.text import Source, Span

_LONGEST_CODE = 48
_MODULES = ("torch", "th", "F", "functional", "dist", "np", "numpy", "math", "autograd")
SIGNS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_ALL_SIGNS = SIGNS | {
    ast.MatMult: "@",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Gt: ">",
    ast.Lt: "<",
    ast.GtE: ">=",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


def code(text: str) -> str:
    """The user's text as inline code: on one line, short, and unable to end its own quoting."""
    text = re.sub(r"\s+", " ", text).replace("`", "'")
    text = "".join(char if char.isprintable() else "?" for char in text)
    if len(text) > _LONGEST_CODE:
        text = text[: _LONGEST_CODE - 3] + "..."
    return f"`{text}`"


def quoted(place: Place) -> str:
    return code(written(place))


def written(place: Place) -> str:
    """The code at a place, without the comments and line breaks inside it."""
    node = place.node
    return place.span.text if node.lineno == node.end_lineno else ast.unparse(node)


def owner_of(place: Place) -> Place:
    """The object in `x.grad`, `x.numpy()`, `x[0] = ...` or `x += ...`."""
    node = place.node
    if isinstance(node, ast.AugAssign):
        node = node.target
        return place.at(node.value if isinstance(node, ast.Subscript) else node)
    if isinstance(node, ast.Call):
        node = node.func
    return place.at(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else place


def named(facts: Facts, otherwise: str = "this tensor") -> str:
    tensor = facts.tensor
    if tensor is not None and tensor.name:
        return code(tensor.name)
    if tensor is not None and tensor.layer is not None:
        return _part_of(tensor.layer)
    if tensor is not None and tensor.model is not None:
        name = tensor.model.slots.get(INSTANCE, tensor.model).name
        return f"a parameter of {code(name) if name else 'the model'}"
    return otherwise


def parameter_name(facts: Facts, otherwise: str) -> str:
    """By its layer, since its first name is often only a loop's variable."""
    layer = facts.tensor and facts.tensor.layer
    return _part_of(layer) if layer else named(facts, otherwise)


def _part_of(layer: Instance) -> str:
    return f"a parameter of {layer_name(layer)}"


def layer_name(layer: Instance) -> str:
    """A bare name is often only that of a loop's variable."""
    name = layer.name if "." in layer.name else _indexed(full_name(layer))
    return code(name or layer.cls.name.removeprefix("torch."))


def _indexed(name: str) -> str:
    """`net[0]` for `net.0`."""
    return re.sub(r"\.(\d+|\*)(?=\.|$)", r"[\1]", name)


def say(sentence: Sentence, here: Source) -> str:
    return "".join(part if isinstance(part, str) else _line(part, here) for part in sentence)


def _line(span: Span, here: Source) -> str:
    """Such as "line 4", "cell 2, line 1" or "line 4 of `model.py`"."""
    line, _, cell = span.position
    text = f"line {line}" if cell is None else f"cell {cell}, line {line}"
    file = span.source.path.replace("\\", "/").rpartition("/")[2]
    return text if span.source.path == here.path else f"{text} of {code(file)}"


def operation(step: Step) -> str:
    return operation_at(step.place, step.name)


def operation_at(place: Place, name: str) -> str:
    """An operation as the user wrote it: `.to`, `torch.exp`, `*`, `self.head`, indexing."""
    node = place.node
    if name in ("getitem", "setitem"):
        return "indexing" if name == "getitem" else "assigning to an item"
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.AugAssign):
        sign = _ALL_SIGNS.get(type(node.ops[0] if isinstance(node, ast.Compare) else node.op), name)
        return code(f"{sign}=" if isinstance(node, ast.AugAssign) else sign)
    callee = node.func if isinstance(node, ast.Call) else node
    if isinstance(callee, ast.Attribute) and callee.attr == name:
        is_function = last_name(callee.value) in _MODULES
        return quoted(place.at(callee)) if is_function else code(f".{name}")
    is_layer = callee is not node and (name[:1].isupper() or name.endswith("(...)"))
    is_named = isinstance(callee, ast.Name | ast.Attribute | ast.Subscript)
    return quoted(place.at(callee)) if is_layer and is_named else code(name)


def how_made(facts: Facts) -> str:
    """Why a tensor is not a leaf, as a clause."""
    step = facts.step
    if step is None:
        return "it is the result of an operation"
    if step.kind in ("move", "cast"):
        return f"{'on a GPU ' if facts.gpu_only else ''}{operation(step)} makes a copy"
    if step.kind == "view":
        return f"{operation(step)} makes a new tensor"
    if step.kind == "in-place":
        return f"{operation(step)} makes it part of the graph"
    return f"{operation(step)} computes a new tensor"


def cpu_note(facts: Facts) -> list[str]:
    step = facts.step
    if not facts.gpu_only or step is None:
        return []
    if step.name in ("to", "type_as", "type", "as_tensor"):
        return [f"on the CPU {operation(step)} returns the same tensor, so this works there"]
    return ["this happens only on a GPU: a tensor that stays on the CPU is not copied"]


def how_cut(cut: Cut) -> str:
    """Why no gradient passes a point, as a clause."""
    name = operation(cut.step)
    return {
        "detached": f"{name} cuts the graph",
        "not differentiable": f"{name} is not differentiable",
        "not recording": "autograd is not recording",
        "left torch": f"{name} leaves torch, and the graph with it",
        "copied": f"{name} keeps the values but not the graph",
        "frozen": f"{name} freezes the model and its adapter for inference",
    }[cut.reason]


def device_name(device: Device | None) -> str:
    if device is not None and device.role:
        return "the CPU" if device.role == "on the cpu" else "a GPU"
    if device is not None and device.symbol is not None:
        return code(device.symbol.name) if device.symbol.name else "another device"
    if device is None or device.kind is None:
        return "another device"
    return (
        "the CPU"
        if device.kind == "cpu"
        else code(f"{device.kind}:{device.index}" if device.name else device.kind)
    )


def clauses(path: Path) -> tuple[tuple[str, str], ...]:
    """The conditions that have a name, each as a subject and its state."""
    found: list[tuple[str, str]] = []
    for atom, outcome in path.items():
        if atom.formula is not None:
            found += clauses(next(way for way, leaf in routes(atom.formula) if leaf is outcome))
        elif atom.text:
            states = ("the CPU", "a GPU") if atom.gpu else ("false", "true")
            found.append((code(atom.text), states[outcome]))
    return tuple(dict.fromkeys(found))


def when(conditions: Iterable[tuple[str, str]]) -> str:
    """Such as "when `args.cuda` is true". Empty if there are no conditions."""
    text = " and ".join(f"{subject} is {state}" for subject, state in conditions)
    return text and f"when {text}"


def conditions(path: Path) -> str:
    return when(clauses(path))


def condition_note(path: Path) -> list[str]:
    return [f"this happens {text}"] if (text := conditions(path)) else []
