"""Which entries of a settings object a finished slice may read.

It follows the object by name through assignments, calls and returns. Equal names count as one, and
any use that is not known here counts as reading everything.
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchleaf.source.syntax import FUNCTIONS, IMPORTS, bound_names, last_name

ANY = object()
"""A key that is computed."""
_CONTAINERS = frozenset(
    "dict OrderedDict SimpleNamespace Namespace EasyDict edict AttrDict DotDict ConfigDict Munch "
    "munchify vars copy deepcopy".split()
)
_REFLECTION = frozenset("vars __dict__ asdict astuple fields getmembers attrgetter".split())
_PLAIN_DECORATORS = ("staticmethod", "classmethod", "property")


class Everything(Exception):
    """Any entry may be read."""


@dataclass
class Reads:
    keys: dict[object, list[ast.AST]] = field(default_factory=lambda: defaultdict(list))
    """For each key that is read, the expressions that give its value."""
    methods: set[str] = field(default_factory=set)
    stores: dict[ast.AST, object] = field(default_factory=dict)
    """The targets of assignments to its entries, with their keys."""

    def has(self, key: object) -> bool:
        return key in self.keys or ANY in self.keys


def is_container(node: ast.AST | None) -> bool:
    """Whether it holds just the entries that are written in it, or those of its argument."""
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.Dict)
    if ast.unparse(node.func).endswith("OmegaConf.create"):
        return "${" not in ast.unparse(node)  # One entry may quote another.
    return last_name(node.func) in _CONTAINERS


def key_of(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else ANY


def is_load(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", None), ast.Store)


class Reading:
    def __init__(self, tree: ast.Module) -> None:
        self.nodes = list(ast.walk(tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.names: dict[str, list[ast.AST]] = defaultdict(list)
        self.attributes: dict[str, list[ast.AST]] = defaultdict(list)
        self.bindings: Counter[str] = Counter()
        self._definitions: dict[str, list[ast.AST]] = defaultdict(list)
        self._active: set[ast.AST] = set()
        self.reflects = False
        """Whether attributes are read in ways that do not name them."""
        imported = bound_names(*(node for node in tree.body if isinstance(node, IMPORTS)))
        for node in self.nodes:
            is_read = is_load(node) or isinstance(self.parents[node], ast.AugAssign)
            if isinstance(node, ast.Name | ast.Attribute) and is_read:
                table = self.names if isinstance(node, ast.Name) else self.attributes
                table[last_name(node)].append(node)
                self.reflects |= last_name(node) in _REFLECTION
            elif isinstance(node, ast.Name | ast.arg):
                self.bindings[node.id if isinstance(node, ast.Name) else node.arg] += 1
            elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                self._definitions[node.name].append(node)
            match node:
                case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
                    self.attributes[name].append(node)
                case ast.Call(ast.Name("getattr" | "hasattr"), [owner, *_]):
                    self.reflects |= ast.unparse(owner).partition(".")[0] not in imported

    def of(self, origin: ast.AST) -> Reads:
        """For an expression or a class. Raises Everything."""
        if origin in self._active:
            raise Everything
        self._active.add(origin)
        try:
            reads, seen = Reads(), set()
            pending = self._uses_of_class(origin) if isinstance(origin, ast.ClassDef) else [origin]
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    pending += self._onwards(node, reads)
            return reads
        finally:
            self._active.remove(origin)

    def is_own(self, cls: ast.AST | None, *known: str) -> bool:
        """Whether it is a class with no base but `known` that the slice does not hold."""
        return isinstance(cls, ast.ClassDef) and all(
            last_name(base) in ("object", *known)
            or any(
                self.nodes.index(other) < self.nodes.index(cls) and self.is_own(other, *known)
                for other in self._definitions.get(last_name(base), ())
                if isinstance(other, ast.ClassDef)
            )
            for base in cls.bases
        )

    def _onwards(self, node: ast.AST, reads: Reads) -> Iterable[ast.AST]:
        """Notes what is read from the object here, and gives the places that it goes to."""
        parent = self.parents[node]
        match parent:
            case ast.Expr() | ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Compare(ast.Constant(key), [ast.In() | ast.NotIn()]):
                reads.keys[key] += []
            case ast.Subscript(owner, index) if owner is node:
                self._access(key_of(index), parent, reads)
            case ast.Attribute():
                return self._member(parent, reads)
            case ast.Call(ast.Name("getattr" | "hasattr"), [owner, name, *_]) if owner is node:
                reads.keys[key_of(name)].append(parent)
            case ast.Call(callee) if callee is node:  # A class, or a function that returns it.
                return [parent]
            case ast.IfExp(test) if test is not node:
                return [parent]
            case ast.Assign(targets, value) if value is node:
                return [use for target in targets for use in self._bound(target, parent)]
            case ast.AnnAssign(target, _, value) if value is node:
                return self._bound(target, parent)
            case ast.ClassDef() if self.is_own(parent):
                return self._uses_of_class(parent)
            case ast.Return():
                return self._callers(self._around(parent, FUNCTIONS))
            case ast.arguments():  # A default.
                return [use for arg in _parameters(parent) for use in self.names[arg.arg]]
            case ast.Dict(keys, values) if node in values:
                label = keys[values.index(node)]
                return [parent] if label is None else self._entry(parent, key_of(label))
            case ast.keyword(name) if is_container(call := self.parents[parent]):
                return [call] if name is None else self._entry(call, name)
            case ast.Call() if is_container(parent):
                return [parent]
            case ast.keyword(str(name)) if isinstance(call := self.parents[parent], ast.Call):
                return self._passed(call, name)
            case ast.Call(args=args) if not any(isinstance(arg, ast.Starred) for arg in args):
                return self._passed(parent, args.index(node))  # type: ignore[arg-type]
            case _:
                raise Everything
        return ()

    def _access(self, key: object, node: ast.AST, reads: Reads) -> None:
        if is_load(node) or isinstance(self.parents[node], ast.AugAssign):
            reads.keys[key].append(node)
        else:
            reads.stores[node] = key

    def _member(self, node: ast.Attribute, reads: Reads) -> Iterable[ast.AST]:
        call = self.parents[node]
        if isinstance(call, ast.Call) and call.func is node:
            if node.attr == "copy":
                return [call]
            if node.attr in ("get", "pop", "setdefault") and call.args:
                reads.keys[key_of(call.args[0])].append(call)
            elif node.attr != "update":
                reads.methods.add(node.attr)
        elif node.attr.startswith("__") or hasattr(dict, node.attr):
            raise Everything
        self._access(node.attr, node, reads)
        return ()

    def _entry(self, container: ast.AST, key: object) -> list[ast.AST]:
        reads = self.of(container)
        if key is ANY or reads.methods:
            raise Everything
        return [*reads.keys.get(key, ()), *reads.keys.get(ANY, ())]

    def _bound(self, target: ast.AST, statement: ast.AST) -> list[ast.AST]:
        if isinstance(target, ast.Name):
            return self._uses(target.id, statement)
        if isinstance(target, ast.Attribute) and last_name(target.value) == "self":
            return self._uses_of_member(target.attr, statement)
        raise Everything

    def _uses(self, name: str, statement: ast.AST) -> list[ast.AST]:
        scope = self._around(statement, (*FUNCTIONS, ast.ClassDef))
        members = self._uses_of_member(name, statement) if isinstance(scope, ast.ClassDef) else []
        return [*self.names[name], *members]

    def _uses_of_member(self, name: str, inside: ast.AST) -> list[ast.AST]:
        is_called_unseen = name.startswith("__") or name == "forward"
        owner = self._around(inside, (ast.ClassDef,))
        if self.reflects or is_called_unseen or not self.is_own(owner, "Module"):
            raise Everything
        return self.attributes[name]

    def _uses_of_class(self, cls: ast.ClassDef) -> list[ast.AST]:
        selves = [node for node in ast.walk(cls) if getattr(node, "id", "") in ("self", "cls")]
        return [*self._uses(cls.name, cls), *selves]

    def _callers(self, function: ast.AST | None) -> list[ast.AST]:
        if not isinstance(function, ast.FunctionDef) or _is_decorated(function):
            raise Everything
        return self._uses(function.name, function)

    def _passed(self, call: ast.Call, which: int | str) -> list[ast.AST]:
        """The uses of the parameter that gets an argument, by its position or its keyword."""
        name, is_member = last_name(call.func), isinstance(call.func, ast.Attribute)
        found = self._definitions.get(name, [])
        if name == "__init__":
            may_be_other = not self.is_own(self._around(call, (ast.ClassDef,)), "Module")
        else:
            may_be_other = hasattr(dict, name) or self.bindings[name] > 0
        if may_be_other or not found:
            raise Everything
        is_unbound = last_name(getattr(call.func, "value", call)) in self._definitions
        uses = []
        for function in found:
            if isinstance(function, ast.ClassDef):
                methods = (line for line in function.body if isinstance(line, FUNCTIONS))
                function = next((one for one in methods if one.name == "__init__"), function)
            elif is_member != isinstance(self.parents[function], ast.ClassDef):
                raise Everything
            if not isinstance(function, FUNCTIONS) or _is_decorated(function):
                raise Everything
            decorators = set(map(last_name, function.decorator_list))
            has_receiver = isinstance(self.parents[function], ast.ClassDef) and (
                "classmethod" in decorators or not (is_unbound or "staticmethod" in decorators)
            )
            positional = [*function.args.posonlyargs, *function.args.args][has_receiver:]
            if isinstance(which, int):
                taken = positional[which : which + 1]
            else:
                taken = [arg for arg in _parameters(function.args) if arg.arg == which]
            if not taken:
                raise Everything
            uses += self.names[taken[0].arg]
        return uses

    def _around(self, node: ast.AST, kinds: tuple[type, ...]) -> ast.AST | None:
        outer = self.parents.get(node)
        while outer is not None and not isinstance(outer, kinds):
            outer = self.parents.get(outer)
        return outer


def _parameters(args: ast.arguments) -> list[ast.arg]:
    return [*args.posonlyargs, *args.args, *args.kwonlyargs]


def _is_decorated(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(last_name(node) not in _PLAIN_DECORATORS for node in function.decorator_list)
