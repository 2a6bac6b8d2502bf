"""NumPy arrays and Python numbers, where tensors become them or come from them."""

from __future__ import annotations

import ast

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import agreed, combine
from torchleaf.analysis.core.dispatch import duck, native, package_call
from torchleaf.analysis.core.events import Conversion, Converted
from torchleaf.analysis.core.facts import common, facts_of, is_tensor, may_be_tensor
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Input, Presumed
from torchleaf.analysis.core.values import Const, Items, Kind, List, Memory, Tuple, Unknown, Value
from torchleaf.analysis.python.packages import dotted_name
from torchleaf.analysis.python.symbols import inert
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import described, tensors_in
from torchleaf.analysis.pytorch.flags import cut_from
from torchleaf.operators import calls as operators
from torchleaf.operators.dtypes import KIND
from torchleaf.operators.outcome import Result

_FLOAT_MAKERS = frozenset(
    "zeros ones empty eye identity linspace logspace tri random.rand random.randn "
    "random.random random.uniform random.normal".split()
)
# NumPy hands some functions, such as `sum` and `reshape`, to the tensor's method of that name.
_CONVERT_TENSORS = frozenset(
    "array asarray asanyarray ascontiguousarray concatenate stack column_stack vstack "
    "hstack dstack append dot matmul outer sin cos tan tanh exp log log2 log10 sqrt abs "
    "absolute square sign isnan isinf isfinite maximum minimum where unique histogram "
    "corrcoef median percentile allclose isclose linalg.norm linalg.inv save savetxt "
    "argmax argmin argsort round around clip "
    "reshape transpose ravel sort cumsum diff expand_dims tile repeat copy float32 float64 average "
    "nanmean power multiply add subtract divide floor ceil count_nonzero pad cov trace diag "
    "zeros_like ones_like".split()
)
_CONVERT_LISTS = _CONVERT_TENSORS | {"mean", "sum", "std", "var", "max", "min"}
_REARRANGE = frozenset(
    "stack concatenate vstack hstack column_stack reshape transpose ravel expand_dims squeeze "
    "tile repeat copy".split()
)
_RANKS = {"arange": 1, "linspace": 1, "eye": 2, "identity": 2, "outer": 2, "tri": 2}
ELEMENTWISE = frozenset("sin cos tan tanh exp log sqrt abs square sign".split())
_ARITHMETIC = ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__")
_NUMBERS = ("int", "float")
_PLOTS = frozenset({"plot", "scatter", "imshow", "hist", "semilogy", "loglog", "matshow"})


def _left_torch(m: Machine, source: Value, name: str, kind: Kind) -> Unknown:
    before = facts_of(m, source)
    facts, result = common(before), m.unknown(kind)
    result.cut = facts.cut
    if facts.requires_grad is not False or (facts.cut and facts.cut.reason == "detached"):
        step = m.step(name, "detach", (Input(before),))
        cut = cut_from(facts, step, "left torch")
        result.cut = cut and cut._replace(step=step, reason="left torch")
    return result


@native("Tensor.item")
def _item(call: Call) -> Value:
    dtype = common(facts_of(call.m, call.args[0])).dtype
    kinds: dict[object, Kind] = {"float": "float", "int": "int", "bool": "bool"}
    kind = kinds.get(KIND.get(dtype) if isinstance(dtype, str) else None, "plain")
    return _left_torch(call.m, call.args[0], "item", kind)


@duck("item")
def _item_of_unknown(call: Call) -> Value | None:
    source = call.args[0]
    is_open = isinstance(source, Unknown) and source.kind is None and len(call.args) == 1
    return _item(call) if is_open and "torch" in call.m.packages else None


@native("Tensor.tolist")
def _tolist(call: Call) -> Value:
    return _left_torch(call.m, call.args[0], "tolist", "plain")


def _is_from_model(m: Machine, value: Value) -> bool:
    """Whether it has been computed from a model's output by what only a tensor can do."""
    tensor = value.shadow if isinstance(value, Unknown) and value.role != "output" else None
    return tensor is not None and common(facts_of(m, tensor)).presumed is Presumed.MODEL


def _convert(
    m: Machine,
    value: Value,
    argument: ast.expr | None,
    depth: int = 0,
    memory: Memory | None = None,
) -> None:
    if may_be_tensor(value) or _is_from_model(m, value):
        state = combine(Conversion, [facts_of(m, value), m.modes], m.path)
        m.record(Converted(m.here, m.snapshot(state), argument, memory))
    elif isinstance(value, (List, Tuple)) and depth < limits.DEEPEST_ARGUMENT:
        values = value.items.values
        parts = argument.elts if isinstance(argument, (ast.List, ast.Tuple)) else []
        for position, item in enumerate(values):
            _convert(m, item, parts[position] if len(parts) == len(values) else None, depth + 1)


@native("Tensor.numpy")
def _numpy(call: Call) -> Value:
    m, source, memory = call.m, call.args[0], Memory()
    if known_truth(m, call.given(None, "force")) is False:
        function = m.node.func if isinstance(m.node, ast.Call) else None
        receiver = function.value if isinstance(function, ast.Attribute) else None
        _convert(m, source, receiver, memory=memory)
    array, facts = _left_torch(m, source, "numpy", "array"), common(facts_of(m, source))
    array.dtype, array.rank = facts.dtype if isinstance(facts.dtype, str) else None, facts.rank
    array.memory = memory
    return array


def _convert_arguments(
    call: Call, tensors: bool, lists: bool, memory: Memory | None = None
) -> None:
    node = call.m.node
    nodes = node.args if isinstance(node, ast.Call) and len(node.args) == len(call.args) else None
    for position, value in enumerate(call.args):
        if tensors if may_be_tensor(value) or _is_from_model(call.m, value) else lists:
            _convert(call.m, value, nodes[position] if nodes else None, memory=memory)


def _numpy_dtype(value: Value | None) -> str | None:
    name = (
        value.value if isinstance(value, Const) else (dotted_name(value) or "").rpartition(".")[2]
    )
    name = {"float": "float64", "double": "float64", "single": "float32"}.get(name, name)
    return name if name in KIND else None


def mix_with_array(call: Call) -> None:
    """In arithmetic with an array, torch leaves the work to NumPy."""
    tensor, other = call.args[0], call.args[-1]
    is_array = isinstance(other, Unknown) and other.kind == "array" and other.rank
    if is_array and call.short_name in _ARITHMETIC and isinstance(call.m.node, ast.BinOp):
        _convert(call.m, tensor, None)


@package_call("numpy")
def _numpy_function(call: Call) -> Value:
    m, name = call.m, call.name.removeprefix("numpy.")
    as_objects = "dtype" in call.keywords and _numpy_dtype(call.keywords["dtype"]) is None
    memory = Memory() if name == "asarray" and may_be_tensor(call.arg(0)) else None
    if not as_objects:
        _convert_arguments(call, name in _CONVERT_TENSORS, name in _CONVERT_LISTS, memory)
    if any(map(is_tensor, call.args)) and name not in ("array", "asarray"):
        return m.unknown()  # Many of these give a tensor back.
    if name == "meshgrid" and not call.more_args:
        return Tuple(Items.of(_array_like(m, value) for value in call.args))
    result = inert(call, "", None)
    result.kind, result.free, result.memory = "array", False, memory or result.memory
    result.cut = next(
        (given.cut for given in call.args if isinstance(given, Unknown) and given.cut), None
    )
    if "dtype" in call.keywords:
        result.dtype = _numpy_dtype(call.keywords["dtype"])
    elif name in _FLOAT_MAKERS and _makes_floats(call, name):
        result.dtype = "float64"
    elif name in _REARRANGE and call.args:
        result.dtype = _shared_dtype(call.args[0])
    result.rank = _rank(call, name)
    if name in ("array", "asarray", "arange") and not call.keywords and not call.more_args:
        _like_torch(call, result)
    if name.startswith("random.") and result.dtype is None:
        result.kind = "plain"
    return result


def _shared_dtype(value: Value) -> str | None:
    """That of an array, or of all the arrays in a list."""
    arrays = value.items.values if isinstance(value, (List, Tuple)) else (value,)
    dtypes = [array.dtype if isinstance(array, Unknown) else None for array in arrays]
    return agreed(dtypes or [None])


def _array_like(m: Machine, source: Value) -> Unknown:
    array = m.unknown("array")
    if isinstance(source, Unknown):
        array.dtype, array.cut = source.dtype, source.cut
    return array


@duck("ravel", "flatten", "reshape", "transpose", "squeeze", "copy")
def _rearranged(call: Call) -> Value | None:
    source = call.args[0]
    is_typed = isinstance(source, Unknown) and source.kind == "array" and source.dtype
    if not (is_typed and isinstance(source, Unknown)):
        return None
    array = _array_like(call.m, source)
    array.memory = None if call.name in ("flatten", "copy") else source.memory
    return array


def _like_torch(call: Call, array: Unknown) -> None:
    """NumPy infers from plain data what torch does, with float64 as its default."""
    if len(call.args) == 1 or call.short_name == "arange":
        name = "torch.arange" if call.short_name == "arange" else "torch.tensor"
        outcome = operators.apply(name, described(call)[0], (), "float64")
        if outcome and isinstance(outcome.returns, Result) and not tensors_in(call.arg(0)):
            array.dtype, array.rank = outcome.returns.dtype, outcome.returns.rank


def _rank(call: Call, name: str) -> int | None:
    first = call.args[0] if call.args and not call.more_args else None
    if name in _RANKS:
        return _RANKS[name] if name != "linspace" or kind_of(call.arg(0)) in _NUMBERS else None
    if name in ("random.rand", "random.randn") and first is not None:
        return len(call.args)
    if name in ("zeros", "ones", "empty", "full") and first is not None:
        is_shape = isinstance(first, (List, Tuple)) and first.items.exact
        return (
            len(call.m.items(first).values) if is_shape else 1 if kind_of(first) == "int" else None
        )
    return (
        first.rank
        if name in ELEMENTWISE and isinstance(first, Unknown) and first.kind == "array"
        else None
    )


def _makes_floats(call: Call, name: str) -> bool:
    """Whether no dtype comes by position, and the result is an array rather than a number."""
    if name in ("zeros", "ones", "empty"):
        return len(call.args) == 1
    if name in ("random.uniform", "random.normal"):
        return call.given(2, "size") is not None
    return (
        bool(call.args)
        and len(call.args) <= 3
        and (name.startswith("random") or len(call.args) < 4)
    )


@duck("astype")
def _astype(call: Call) -> Value:
    source, array = call.args[0], call.m.unknown("array")
    array.dtype = _numpy_dtype(call.given(1, "dtype"))
    if isinstance(source, Unknown) and kind_of(source):
        array.cut, array.rank = source.cut, source.rank
    return array


@package_call("matplotlib", "sklearn")
def _plot_or_score(call: Call) -> None:
    is_plot = call.name.startswith("matplotlib.pyplot.") and call.short_name in _PLOTS
    if is_plot or call.name.startswith("sklearn.metrics."):
        _convert_arguments(call, tensors=True, lists=True)
