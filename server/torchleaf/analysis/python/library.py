"""The remaining built-ins, and small helpers from the standard library."""

from __future__ import annotations

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import getter, native, package_call
from torchleaf.analysis.core.facts import as_tensor, is_tensor, may_be_tensor
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import NONE, Const, Kind, Native, Stream, Unknown, Value
from torchleaf.analysis.python.arithmetic import tensor_operator
from torchleaf.analysis.python.symbols import inert
from torchleaf.analysis.python.truth import as_value, is_assumed, truth

_INERT_BUILTINS = frozenset(
    "print repr format open input id hash callable issubclass ord chr dir divmod bytes hex".split()
)
_FLOAT_FUNCTIONS = frozenset(
    "sqrt log log2 log10 exp sin cos tan tanh pow random uniform gauss time".split()
)


@package_call("builtins")
def _builtin(call: Call) -> Value | None:
    name = call.short_name
    is_inert = name in _INERT_BUILTINS or name.endswith(("Error", "Exception", "Warning"))
    return inert(call, name, None) if is_inert else None


@package_call("math", "random", "time")
def _number_function(call: Call) -> Value | None:
    if call.name.startswith("random") and not all(map(kind_of, call.values())):
        return None  # It may pick from, or shuffle, what it is given.
    result = inert(call, call.short_name, None)
    if call.name.startswith("math.") and len(call.args) == 1 and is_tensor(call.args[0]):
        number = native["Tensor.item"](Call(call.m, call.args))
        if isinstance(number, Unknown) and number.cut and number.cut.step.place == call.m.here:
            number.cut.step.name, result.cut = call.short_name, number.cut
    result.kind = "float" if call.short_name in _FLOAT_FUNCTIONS else "plain"
    return result


@native("builtins.int", "builtins.float", "builtins.round")
def _number(call: Call) -> Value:
    m, value = call.m, call.arg(0)
    m.misuse(value)
    kind: Kind = "float" if call.short_name == "float" or len(call.args) > 1 else "int"
    if isinstance(value, Const) and kind_of(value) in ("bool", "int") and len(call.args) == 1:
        return Const(float(value.value) if kind == "float" else int(value.value), value.assumed)
    number = native["Tensor.item"](Call(m, [value])) if may_be_tensor(value) else m.unknown()
    assert isinstance(number, Unknown)
    if isinstance(value, Unknown):
        number = value.part(f"<{kind}>")
        number.name, number.cut = value.name, value.cut
    number.kind = kind
    return number


@native("builtins.bool")
def _bool(call: Call) -> Value:
    value = call.given(0) or NONE
    return as_value(call.m, truth(call.m, value), is_assumed(value))


@native("builtins.abs", "builtins.pow")
def _operator(call: Call) -> Value:
    m, value = call.m, call.arg(0)
    if may_be_tensor(value) or as_tensor(value):
        return tensor_operator(m, call.short_name, *call.args)
    return m.unknown("plain" if all(map(kind_of, call.args)) else None)


@native("sys.exit", "builtins.exit", "builtins.quit", "os._exit", "pytest.skip")
def _exit(call: Call) -> Value:
    call.m.dead = True
    return NONE


@native("functools.partial")
def _partial(call: Call) -> Value:
    function, *first = call.args or [call.m.unknown()]

    def run(later: Call) -> Value:
        whole = later.with_args(first if call.more_args else [*first, *later.args])
        whole.keywords = {**call.keywords, **later.keywords}
        whole.more_args |= call.more_args
        whole.more_keywords |= call.more_keywords
        return later.m.call(function, whole)

    return Native("partial", run, tuple(call.values()))


def unchanged(call: Call) -> Value:
    """A decorator, with or without options, that leaves what a function does alone."""
    if call.args and not isinstance(call.args[0], Const):
        return call.args[0]
    return Native("decorator", unchanged)


native(
    "abc.abstractmethod",
    "functools.cache",
    "functools.lru_cache",
    "functools.update_wrapper",
    "typing.final",
    "typing.no_type_check",
    "typing.overload",
    "typing.override",
    "typing_extensions.final",
    "typing_extensions.overload",
    "typing_extensions.override",
)(unchanged)


@native("functools.wraps")
def _wraps(call: Call) -> Value:
    return Native("decorator", unchanged)


@native("typing.cast", "typing_extensions.cast")
def _cast(call: Call) -> Value:
    return call.arg(1)


@getter(Stream)
def _progress_member(m: Machine, stream: Stream, name: str) -> Value:
    """A stream with methods is a progress bar."""
    return m.unknown("plain")
