"""Which values a slice cannot have: data, checkpoints, missing packages and unknown arguments.

What is computed from an absent value is absent too, until torch gets hold of it. That use says
what must stand in for it, and from there on the program's own code runs.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.facts import as_tensor
from torchleaf.analysis.core.values import (
    NONE,
    Bound,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    List,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.presume import names
from torchleaf.analysis.presume.models import MODULE_METHODS
from torchleaf.analysis.python.packages import dotted_name, root_of
from torchleaf.analysis.pytorch.ducks import TENSOR_MEMBERS
from torchleaf.runtime.probe.tracing import outside
from torchleaf.runtime.probe.tracing.runs import Run
from torchleaf.runtime.probe.tracing.uses import KEEPS_SHAPE, Demand, Demands
from torchleaf.source.syntax import last_name

# A stand-in must be chosen, so weaker signs count here than in the analysis.
_TENSOR_MEMBERS = TENSOR_MEMBERS | set("type view size pow sum mean flatten t".split())
_TAKES_ARRAY = re.compile(r"tensor|as_tensor|from_numpy|\w*Tensor")
FACTORIES = frozenset("rand randn zeros ones empty full eye arange randint linspace".split())
_TAKES_MODEL = re.compile(r"\w*DataParallel|Sequential|Module(List|Dict)|compile")
_FRACTION = re.compile(r"lr|learning_rate|p|eps\w*|momentum|\w*(decay|dropout|rate|alpha|std)")
_PREPARES_DATA = re.compile(r"transform|token|process|augment|scaler", re.IGNORECASE)
_NEEDS_NO_FILE = re.compile(r"from_pretrained|r?glob|exists|is_?file|is_?dir|read_text")
_COMPUTED = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.FormattedValue, ast.JoinedStr)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def is_users(callee: Value) -> bool:
    """Whether calling it runs the project's own code."""
    for option in leaves(callee):
        while isinstance(option, Bound):
            option = option.function
        kind = option.cls if isinstance(option, Instance) else option
        if isinstance(kind, Function) or (isinstance(kind, Class) and kind.node is not None):
            return True
        if isinstance(option, Native) and any(isinstance(held, Function) for held in option.holds):
            return True
    return False


def _is_tensor(value: Value) -> bool:
    return any(map(as_tensor, leaves(value)))


class Absences:
    """With `is_at_hand`, the slice reads local files itself. It is given a path, and whether that
    is read whole.
    """

    def __init__(
        self,
        installed: Callable[[str], bool],
        given: Collection[str],
        is_at_hand: Callable[[str, bool], bool] | None,
    ) -> None:
        self.reads = is_at_hand is not None
        self._is_at_hand = is_at_hand
        self.risked: set[ast.AST] = set()
        """The calls that are kept only because the slice may read files."""
        self.uses = Demands()
        self.values: dict[ast.AST, Value] = {}
        """What each expression and binding was last worth."""
        self.replaced: dict[ast.AST, list[Value]] = {}
        """The expressions and bindings that need a stand-in, with their values. See `settle`."""
        self.entry: Run | None = None
        """The entry into code that nothing calls, while that runs."""
        self._marks: list[tuple[Run | None, ast.AST, Value]] = []
        self.outputs: set[ast.AST] = set()
        self._installed = installed
        self._given = given
        self._absent: dict[int, Value] = {}
        self._marked: dict[ast.AST, Run | None] = {}

    def settle(self, entries: Collection[Run]) -> None:
        """Fills `replaced`. What is absent only under other entries is there in the slice."""
        for entry, node, value in self._marks:
            if entry is None or entry in entries:
                self.replaced.setdefault(node, []).append(value)

    def lacks(self, value: Value) -> bool:
        """Whether it is absent, and no use has yet called for a stand-in."""
        return any(
            self.uses.of(option) is None and (id(option) in self._absent or self.is_missing(option))
            for option in leaves(value)
        )

    def is_missing(self, value: Value) -> bool:
        dotted = dotted_name(value)
        return dotted is not None and not self._installed(root_of(dotted))

    def hydra_of(self, function: ast.AST | None) -> ast.Call | None:
        """Its decorator, if that is `hydra.main(...)`."""
        for node in getattr(function, "decorator_list", ()):
            if isinstance(node, ast.Call) and dotted_name(self._value(node.func)) == "hydra.main":
                return node
        return None

    def mark(self, node: ast.AST, value: Value) -> None:
        self._marks.append((self.entry, node, value))
        self._marked[node] = self.entry
        for option in leaves(value):
            if not isinstance(option, Const):
                self._absent[id(option)] = option

    def named(self, name: str, value: Value) -> None:
        """A name tells what an absent value is, where the user has described it."""
        if name in self._given and self.lacks(value):
            self.uses.note(value, Demand("tensor"))

    def evaluated(self, node: ast.expr, value: Value) -> bool:
        """Whether the expression is replaced, so that what it read is not needed."""
        self.values[node] = value
        if not self._is_replaced(node, value):
            return False
        self.mark(node, value)
        return True

    def _value(self, node: ast.AST) -> Value:
        return self.values.get(node.value if isinstance(node, ast.Starred) else node, NONE)

    def _is_replaced(self, node: ast.expr, value: Value) -> bool:
        if isinstance(node, ast.Call):
            return self._call(node, value)
        if isinstance(node, ast.Name):
            return self.is_missing(value)
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            return self._part(node)
        if isinstance(node, _COMPREHENSIONS):
            return any(self.lacks(self._value(clause.iter)) for clause in node.generators)
        if not isinstance(node, _COMPUTED):
            return False
        operands = [self._value(child) for child in ast.iter_child_nodes(node)]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            self.uses.multiplied(operands[0], operands[-1])
        absent = [operand for operand in operands if self.lacks(operand)]
        if any(_is_tensor(operand) and not self.lacks(operand) for operand in operands):
            for option in absent:  # A scalar fits a tensor of any shape, on any device.
                self.uses.note(option, Demand("tensor", ()))
            return False
        return bool(absent)

    def _part(self, node: ast.Attribute | ast.Subscript) -> bool:
        owner, name = self._value(node.value), last_name(node)
        is_of_module = name.removeprefix("named_") in MODULE_METHODS or name.endswith("ward_hook")
        if dotted_name(owner) is None and is_of_module:
            self.uses.note(owner, Demand("model", sure=True))
        elif dotted_name(owner) is None and name in _TENSOR_MEMBERS:
            self.uses.note(owner, Demand("tensor"))
        elif isinstance(node, ast.Subscript) and self.lacks(index := self._value(node.slice)):
            self.uses.note(index, Demand("tensor", (), "int64"))
        return self.lacks(owner)

    def _call(self, node: ast.Call, result: Value) -> bool:
        callee, short = self._value(node.func), last_name(node.func)
        dotted = dotted_name(callee) or ""
        short = dotted.rpartition(".")[2] or short
        args = [self._value(part) for part in node.args]
        keywords = {keyword.arg or "": self._value(keyword.value) for keyword in node.keywords}
        if is_users(callee):
            is_dataset = isinstance(callee, Class) and any(
                re.fullmatch(r"torch\.utils\.data\.(Iterable)?Dataset", base.name)
                for base in callee.lineage
            )
            return is_dataset and not self.risks(node, callee, [*args, *keywords.values()])
        if short == "save_hyperparameters" and self.risks(node, callee, []):
            return False
        if outside.is_output(dotted, short):
            self.outputs.add(node)
            return True
        switched_on = [
            name for name, value in keywords.items() if not isinstance(value, Const) or value.value
        ]
        is_input = outside.is_input(dotted, short, switched_on)
        can_read = is_input and self._can_read(dotted, short, args, keywords)
        if can_read and self.risks(node, callee, [*args, *keywords.values()]):
            return False
        if dotted == "numpy.memmap":
            self.uses.note(callee, Demand("memmap", sure=True))
            self.mark(node.func, callee)
            return False
        if is_input or (self.lacks(callee) and outside.makes_model(dotted)):
            if outside.makes_model(dotted):
                self.uses.note(result, Demand("model", sure=True))
            return True
        if "" in keywords and self.uses.of(callee):
            self.uses.note(keywords[""], Demand("tokens", sure=True))
        if self._is_applied(node, callee, [*args, *keywords.values()]):
            return False
        if self.lacks(callee):
            return True
        return self._real_call(node, dotted, short, args, keywords, result)

    def _can_read(
        self, dotted: str, short: str, args: list[Value], keywords: dict[str, Value]
    ) -> bool:
        if self._is_at_hand is None or not outside.is_local(dotted, short):
            return False
        position = {"builtins.open": 1, "numpy.memmap": 2}.get(dotted, len(args))
        mode = next(iter(args[position:]), keywords.get("mode", Const("r")))
        if not (isinstance(mode, Const) and set(str(mode.value)) <= set("rbtc")):
            return False
        path = args[0].value if args and isinstance(args[0], Const) else None
        names_file = isinstance(path, str) and not _NEEDS_NO_FILE.fullmatch(short)
        return not names_file or self._is_at_hand(str(path), short != "memmap")

    def risks(self, node: ast.Call, callee: Value, operands: list[Value]) -> bool:
        """Whether a call that may read files is kept. If it fails, a second slice does without."""
        if not self.reads or any(map(self.lacks, [callee, *operands])):
            return False
        self.risked.add(node)
        return True

    def _is_applied(self, node: ast.Call, callee: Value, operands: list[Value]) -> bool:
        """Whether this gives tensors to a model or function that may need a stand-in."""
        is_part = self._marked.get(node.func, False) is self.entry
        is_vague = isinstance(callee, Unknown) and not callee.dotted and not callee.member
        if not (self.lacks(callee) or is_vague or self.uses.of(callee)):
            return False
        has_tensor = any(_is_tensor(operand) and not self.lacks(operand) for operand in operands)
        has_data = has_tensor or (not is_part and any(map(self.lacks, operands)))
        if not has_data or _PREPARES_DATA.search(ast.unparse(node.func)):
            return False
        if names.LOSS.search(ast.unparse(node.func)):
            self.uses.note(callee, Demand("loss", sure=True))
        else:
            self.uses.note(
                callee, Demand("function" if dotted_name(callee) else "model", sure=True)
            )
        for value in filter(self.lacks, operands):
            self.uses.note(value, Demand("tensor"))
        return True

    def _real_call(
        self,
        node: ast.Call,
        dotted: str,
        short: str,
        args: list[Value],
        keywords: dict[str, Value],
        result: Value,
    ) -> bool:
        callee = self._value(node.func)
        is_method = isinstance(node.func, ast.Attribute) and not dotted
        receiver = self._value(node.func.value) if isinstance(node.func, ast.Attribute) else NONE
        operands = [receiver, *args] if is_method else args
        if short in KEEPS_SHAPE and operands:
            self.uses.derive(result, operands[0])
        if short in ("matmul", "mm") and len(operands) > 1:
            self.uses.multiplied(operands[0], operands[1])
        self.uses.compared(short, args)
        absent = [
            (name, option)
            for name, option in [*(("", part) for part in args), *keywords.items()]
            if self.lacks(option)
        ]
        is_torch = root_of(dotted) == "torch" and (
            not dotted.startswith("torch.utils.data") or short == "TensorDataset"
        )
        if is_torch or dotted == "builtins.range" or isinstance(callee, Instance):
            pass
        elif isinstance(receiver, (List, Dict)) or short in ("setattr", "isinstance"):
            return False
        elif not (_is_tensor(receiver) or isinstance(receiver, Instance) or self.uses.of(receiver)):
            return bool(absent) and not isinstance(callee, (Native, Bound))
        for name, value in absent:
            self.uses.note(value, _use_in(dotted, short, name))
        return False


def _use_in(dotted: str, short: str, keyword: str) -> Demand:
    """What an argument of one of torch's functions must be."""
    if keyword == "device" or (short in ("to", "cuda", "device") and not keyword):
        return Demand("device", sure=True)
    if _FRACTION.fullmatch(keyword) or short.startswith("Dropout"):
        return Demand("float", sure=True)
    if _TAKES_MODEL.fullmatch(short):
        return Demand("model", sure=True)
    if _TAKES_ARRAY.fullmatch(short):
        return Demand("array")
    is_layer = dotted.startswith("torch.nn.") and short[0].isupper() and short != "Parameter"
    if is_layer or short in FACTORIES or short in ("range", "view", "reshape", "manual_seed"):
        return Demand("int", sure=True)
    return Demand("tensor")
