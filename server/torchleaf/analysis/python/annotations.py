"""What an annotation says of a value that is otherwise unknown."""

from __future__ import annotations

import ast

from torchleaf.analysis.core.choices import Choice
from torchleaf.analysis.core.facts import shadow
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import FACTS, Device
from torchleaf.analysis.core.values import (
    MODULE,
    NONE,
    Class,
    Items,
    Kind,
    Scope,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.packages import (
    base_class,
    dotted_name,
    foreign_instance,
    of_type,
    root_of,
)
from torchleaf.analysis.python.truth import IS_NONE, condition
from torchleaf.source.index import per_node

_KINDS: dict[str, Kind] = {
    "builtins.int": "int",
    "builtins.float": "float",
    "builtins.bool": "bool",
    "builtins.str": "str",
    "torch.Size": "size",
    "torch.dtype": "plain",
    "numpy.ndarray": "array",
    "argparse.Namespace": "plain",
}
_TENSORS = frozenset(
    {"torch.Tensor", "torch.FloatTensor", "torch.LongTensor", "torch.BoolTensor", "torch.IntTensor"}
)
_SEQUENCES = frozenset({"list", "List", "Sequence", "Iterable", "Iterator"})


def typed(
    m: Machine, value: Value, annotation: ast.expr | None, scope: Scope, optional: bool = False
) -> Value:
    if annotation is None or type(value) is not Unknown or value.kind or value.dotted:
        return value
    members = _members(annotation)
    kinds = [member for member in members if member is not None]
    if len(kinds) != 1:
        return value
    optional = optional or len(members) > 1
    # The kind of a symbol that may be None must not rule None out.
    refined = _refined(m, value.part("<value>") if optional else value, kinds[0], scope)
    if not optional:
        return refined
    if isinstance(refined, Unknown):
        value.kind = refined.kind and "plain"
        return value
    atom = condition(value, IS_NONE, f"{value.name} is None").atom
    either: Value = m.lift(lambda option: option, Choice(atom, NONE, refined))
    return either


@per_node
def _members(node: ast.expr) -> list[ast.expr | None]:
    """The members of a union; None stands for None."""
    if isinstance(node, ast.Constant):
        return _members(_parsed(node.value)) if isinstance(node.value, str) else [None]
    if isinstance(node, ast.BinOp):
        return _members(node.left) + _members(node.right)
    if isinstance(node, ast.Subscript):
        name, arguments = _last_name(node.value), _arguments(node)
        if name in ("Optional", "Union"):
            found = [member for argument in arguments for member in _members(argument)]
            return [*found, None] if name == "Optional" else found
        if name in ("Annotated", "Final") and arguments:
            return _members(arguments[0])
    return [node]


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return ast.Tuple([], ast.Load())


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _arguments(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _named(m: Machine, node: ast.expr, scope: Scope) -> Value | None:
    if isinstance(node, ast.Name):
        return m.lookup(scope, node.id)
    owner = _named(m, node.value, scope) if isinstance(node, ast.Attribute) else None
    return owner and m.get(owner, _last_name(node))


def _refined(m: Machine, symbol: Unknown, node: ast.expr, scope: Scope) -> Value:
    if isinstance(node, ast.Subscript):
        return _generic(m, symbol, node, scope)
    named = _named(m, node, scope)
    dotted = dotted_name(named) or ""
    if dotted in _KINDS:
        symbol.kind = _KINDS[dotted]
    elif dotted in _TENSORS:
        return shadow(m, symbol)
    elif dotted == "torch.nn.Parameter" and symbol.shadow is None:
        tensor = shadow(m, symbol)
        m.write_always(tensor, FACTS, tensor.slots[FACTS]._replace(leaf=True, parameter=True))
        return tensor
    elif dotted == "torch.device":
        return Device(None, symbol=symbol)
    elif isinstance(named, Class) and named.node is not None:
        return foreign_instance(m, symbol, named) if named.derives(MODULE) else symbol
    elif named is not None and dotted and root_of(dotted) not in ("builtins", "typing"):
        cls = base_class(m, named)
        return of_type(m, symbol, tuple(base.name for base in cls.lineage)) if cls else symbol
    return symbol


def _generic(m: Machine, symbol: Unknown, node: ast.Subscript, scope: Scope) -> Value:
    name, arguments = _last_name(node.value), _arguments(node)
    if not arguments:
        return symbol
    if root_of(dotted_name(_named(m, node.value, scope)) or "") == "jaxtyping":
        return _refined(m, symbol, arguments[0], scope)
    is_open = name in _SEQUENCES or _is_ellipsis(arguments[-1])
    if name not in (*_SEQUENCES, "tuple", "Tuple"):
        return symbol
    items = [typed(m, m.unknown(), node, scope) for node in arguments[: 1 if is_open else None]]
    if all(isinstance(item, Unknown) for item in items):
        symbol.kind = "plain" if all(getattr(item, "kind", None) for item in items) else None
        return symbol
    return m.new_list(Items.some(items)) if is_open else Tuple(Items.of(items))


def _is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...
