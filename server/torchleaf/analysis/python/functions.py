"""Defining functions and following calls."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Choice, leaves
from torchleaf.analysis.core.dispatch import (
    caller,
    expression,
    getter,
    presume_argument,
    presume_call,
    presume_caller,
    statement,
)
from torchleaf.analysis.core.escape import Reach, escape, forget_modes
from torchleaf.analysis.core.facts import as_tensor, is_tensor, may_be_tensor, shadow
from torchleaf.analysis.core.machine import EXIT, RESULT, Frame, Machine
from torchleaf.analysis.core.places import FunctionNode, Site
from torchleaf.analysis.core.tensors import FACTS, Tensor
from torchleaf.analysis.core.unknowns import Reason, Why
from torchleaf.analysis.core.updates import UnseenCall
from torchleaf.analysis.core.values import (
    ITEMS,
    MISSING,
    NONE,
    Bound,
    Class,
    Const,
    Function,
    Items,
    Native,
    Scope,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.annotations import typed
from torchleaf.analysis.python.assignments import bind
from torchleaf.analysis.python.dicts import entries, keyword_dict
from torchleaf.analysis.python.generators import generated
from torchleaf.analysis.python.sequences import spread
from torchleaf.analysis.python.strings import shown
from torchleaf.source.effects import effects_of
from torchleaf.source.index import file_effects, is_generator, local_names, per_node
from torchleaf.source.syntax import bound_names, code_in, last_name, own_nodes


class ClassScope(Scope):
    """A class body. The functions in it do not see its names."""

    def __init__(self, born: int, parent: Scope, cls: Class) -> None:
        super().__init__(born, parent)
        self.cls = cls


def _function(m: Machine, node: FunctionNode) -> Function:
    args = node.args
    positional = args.posonlyargs + args.args
    with_default = [
        *zip(positional[len(positional) - len(args.defaults) :], args.defaults, strict=True),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    defaults = {arg.arg: m.eval(default) for arg, default in with_default if default}
    body = m.frame.scope
    owner = body.cls if isinstance(body, ClassScope) else None
    scope = body.parent if owner and body.parent else body
    function = Function(m.birth, node, scope, m.frame.site.source, defaults)
    function.owner = owner
    outer: Scope | None = scope
    while outer is not None:
        outer.closures.append(node)
        outer = outer.parent
    if owner is None and m.reached and function.source is m.source:
        m.entry.defined.append(function)
    return function


@expression(ast.Lambda)
def _lambda(m: Machine, node: ast.Lambda) -> Value:
    return _function(m, node)


@statement(ast.FunctionDef, ast.AsyncFunctionDef)
def _def(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    function = _function(m, node)
    function.decorated = decorated(m, function, node.decorator_list)
    if isinstance(m.frame.scope, ClassScope):
        m.frame.scope.cls.methods.append(function)
    elif isinstance(function.decorated, Unknown):
        _attach(m, function, node)
    bind(m, node.name, function.decorated)


def _attach(m: Machine, function: Function, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """`@add_to_class(Net)`, or `@patch` with `self: Net`, is taken to replace a method of `Net`."""
    if not node.args.args or (first := node.args.args[0]).arg != "self":
        return
    given = [arg for mark in node.decorator_list for arg in getattr(mark, "args", ())]
    for name in (first.annotation, *given):
        if isinstance(name, ast.Name) and isinstance(
            cls := m.lookup(function.scope, name.id), Class
        ):
            m.write(cls, node.name, function.decorated)


def decorated(m: Machine, value: Value, decorators: list[ast.expr]) -> Value:
    for node in reversed(decorators):
        decorator = m.eval(node)
        m.node = node
        if not (isinstance(decorator, Function) and _returns_its_argument(decorator.node)):
            value = m.apply(decorator, value)
    return value


@per_node
def _returns_its_argument(node: FunctionNode) -> bool:
    """Whether its one `return` gives back its first parameter, as a registering decorator does."""
    if not isinstance(node, ast.FunctionDef) or not node.args.args:
        return False
    given = node.args.args[0].arg
    returns = [inner for inner in own_nodes(node.body) if isinstance(inner, ast.Return)]
    is_returned = (
        returns == code_in(node.body)[-1:] != [] and getattr(returns[0].value, "id", None) == given
    )
    return is_returned and given not in bound_names(*node.body)


@expression(ast.Call)
def _call(m: Machine, node: ast.Call) -> Value:
    callee = m.eval(node.func)
    call = Call(m, [], {})
    if ast.Starred not in map(type, node.args):
        for arg in node.args:
            call.args.append(m.eval(arg))
    else:
        items = spread(m, node.args)
        call.args = list(items.values[: items.sure])
        if not items.exact:
            call.more_args, call.others = True, items.values[items.sure :]
    for keyword in node.keywords:
        value = m.eval(keyword.value)
        if keyword.arg is not None:
            call.keywords[keyword.arg] = value
        else:
            _spread_keywords(call, entries(m, value))
    m.node = node
    return m.call(callee, call)


def _spread_keywords(call: Call, pairs: Items) -> None:
    for position, entry in enumerate(pairs.values):
        key, value = call.m.get_item(entry, Const(0)), call.m.get_item(entry, Const(1))
        if position < pairs.sure and isinstance(key, Const) and isinstance(key.value, str):
            call.keywords[key.value] = value
        else:
            call.more_keywords = True
            escape(call.m, [value])


@caller(Value)
def unfollowed(
    callee: Value, call: Call, reason: Reason = "unknown callee", reach: Reach = Reach.FOREIGN
) -> Value:
    """Calls code that cannot be seen."""
    m, values, cause = call.m, call.values(), getattr(callee, "why", None)
    why = Why(reason, m.here, "", cause and cause.root, any(map(may_be_tensor, values)))
    m.note_gap(why)
    if m.presumes:
        m.record(UnseenCall(m.here, callee, values))
    m.misuse(callee)
    for value in values:
        shown(m, value)
    escape(m, [callee, *values], reach, why)
    m.unseen_backward = m.tick()
    result = m.unknown()
    result.why = why
    return result


def _reach_of(function: Function) -> Reach:
    """Going by its file, since what it calls in turn is not known."""
    effects = file_effects(function.source)
    is_drastic = effects.gives_grad or "data" in effects.changed or "detach_" in effects.words
    return Reach.ANYTHING if is_drastic else Reach.PROJECT


def pass_over(function: Function, call: Call, reason: Reason) -> Value:
    """Leaves a call of one of the project's functions unfollowed."""
    m, is_cut_short = call.m, reason not in ("abstract", "no tensors", "variant")
    if is_cut_short and m.reached:
        m.cover("cut short", function.node)
    reach = _reach_of(function) if is_cut_short else Reach.FOREIGN
    result = presume_call.run(function, call, partial(unfollowed, function, call, reason, reach))
    return _as_tensors(m, function, result)


@caller(Choice)
def _call_either(callee: Choice[Value], call: Call) -> Value:
    node = call.m.node

    def handle(option: Value) -> Value:
        call.m.node = node
        return call.m.call(option, call.with_args(list(call.args)))

    result: Value = call.m.split(callee, handle)
    return result


@caller(Bound)
def _call_bound(callee: Bound, call: Call) -> Value:
    return call.m.call(callee.function, call.with_args([callee.receiver, *call.args]))


@caller(Native)
def _call_native(callee: Native, call: Call) -> Value:
    call.name = callee.name
    return callee.run(call)


def invoke(
    function: Function, call: Call, on_yield: Callable[[Items], None] | None = None
) -> Value:
    m, node = call.m, function.node
    if _is_abstract(node):
        return pass_over(function, call, "abstract")
    if m.frame.depth >= limits.DEEPEST_CALL:
        return pass_over(function, call, "too deep")
    if _recurses_blindly(function, call):
        return pass_over(function, call, "recursive")
    if on_yield is None and not isinstance(node, ast.Lambda) and is_generator(node):
        outer_names = effects_of(node).variables.keys() - local_names(node)
        return generated(m, partial(_yields, function, call), function.scope, outer_names)
    outer, at, path = m.frame, m.node, m.path
    frame = Frame(m.birth, Scope(m.birth, function.scope), Site(function.source, node, m.here))
    frame.function, frame.caller, frame.depth, frame.path = function, outer, outer.depth + 1, path
    frame.receiver = call.args[0] if call.args else None
    m.frame, m.node = frame, node
    if m.reached:
        m.entry.callers.setdefault(node, set()).add(at)
    if function.source is m.source:
        frame.site.records = m.common_modes.records
        # Little shows in training code while it is not known whether autograd records.
        is_blind = frame.site.records is None and effects_of(node).uses_gradients
        if m.is_sure and not is_blind:
            m.cover("called", node)
    _bind_arguments(m, function, call)
    if m.presumes and m.entered and frame.depth == 1 and call.more_keywords:
        presume_caller.run(m)
    if outer.doubted:
        unsure = [
            value
            for name in outer.doubted
            if may_be_tensor(value := outer.scope.slots.get(name, NONE))
        ]
        frame.doubted = frozenset(n for n, value in frame.site.arguments.items() if value in unsure)
    if isinstance(node, ast.Lambda):
        result = m.eval(node.body)
    elif on_yield is not None:
        frame.on_yield, result = on_yield, NONE
        m.run(node.body)
    else:
        m.run(node.body)
        result = typed(m, _returned(m), node.returns, function.scope)
        result = _as_tensors(m, function, result) if type(result) is Choice else result
    if function.source is m.source and m.reached and frame.site.records and _is_telling(result):
        m.cover("recorded", node)
    m.frame, m.node = outer, at
    if len(m.path) > len(path) + limits.DEEPEST_CALL:
        m.path = path  # Otherwise a model's many assertions would make every branch slow.
    return result


def _is_telling(result: Value) -> bool:
    """Whether a run has shown enough for hover to do without the typical caller."""
    parts = result.items.values[:1] if isinstance(result, Tuple) else leaves(result)
    tensors = [as_tensor(part) for part in parts if isinstance(part, Tensor | Unknown)]
    return all(
        tensor and all(facts.leaf is not None for facts in leaves(tensor.slots[FACTS]))
        for tensor in tensors
    )


def _as_tensors(m: Machine, function: Function, result: Value) -> Value:
    """Trusts a promise to return a tensor. `-> float` is too often said of one to be trusted."""

    def tensor(option: Value) -> Value:
        return (
            shadow(m, option)
            if type(option) is Unknown and not (option.kind or option.dotted)
            else option
        )

    returns = getattr(function.node, "returns", None)
    if Unknown in map(type, leaves(result)) and is_tensor(
        typed(m, m.unknown(), returns, function.scope)
    ):
        result = m.lift(tensor, result)
    return result


def _returned(m: Machine) -> Value:
    def value(exit: str | None, result: Value) -> Value:
        return NONE if exit is None else m.unknown() if result is MISSING else result

    result: Value = m.lift(value, m.frame.slots[EXIT], m.frame.slots.get(RESULT, MISSING))
    m.after_join()
    return result


@per_node
def _is_abstract(node: FunctionNode) -> bool:
    """Whether the body only stands in for that of a subclass."""
    if isinstance(node, ast.Lambda) or len(body := code_in(node.body)) > 2:
        return False
    if body and isinstance(body[-1], ast.Raise):
        return any(word.startswith("NotImplemented") for word in effects_of(body[-1]).words)
    is_empty = all(isinstance(line, ast.Pass) or ast.unparse(line) == "..." for line in body)
    return is_empty and any("abstract" in last_name(mark) for mark in node.decorator_list)


def _recurses_blindly(function: Function, call: Call) -> bool:
    """Whether this call repeats one that is running, with no constant to say when it ends."""
    m, receiver = call.m, call.args[0] if call.args else None
    for frame in m.frame.stack():
        # A method that goes on to another object ends where the objects do.
        if frame.function is function and (function.owner is None or frame.receiver is receiver):
            return len(m.path) > len(frame.path)
    return False


def _bind_arguments(m: Machine, function: Function, call: Call) -> None:
    args, names = function.node.args, m.frame.scope.slots
    positional = args.posonlyargs + args.args
    keywords = dict(call.keywords)
    for position, arg in enumerate(positional + args.kwonlyargs):
        m.node, by_position = arg, position < len(positional)
        default = function.defaults.get(arg.arg)
        if by_position and position < len(call.args):
            value = call.args[position]
        elif arg.arg in keywords:
            value = keywords.pop(arg.arg)
        elif default is None or call.more_keywords or (call.more_args and by_position):
            value = m.unknown_for("argument", arg.arg)
            escape(m, call.others)
            if m.presumes and m.entered and call.more_args and call.more_keywords:
                presume_argument.run(m, value, arg)
        else:
            value = default
        if isinstance(value, (Unknown, Tensor)) and not value.name:
            value.name = arg.arg
        if arg.annotation is not None:
            value = typed(m, value, arg.annotation, function.scope, optional=default == NONE)
        names[arg.arg] = m.frame.site.arguments[arg.arg] = value
        m.observe(arg, value)
    if args.vararg is not None:
        items = Items.of(call.args[len(positional) :])
        more = Items.some(call.others or [m.unknown()])
        names[args.vararg.arg] = Tuple(items.then(more) if call.more_args else items)
    if args.kwarg is not None:
        names[args.kwarg.arg] = keyword_dict(m, keywords, call.more_keywords)


def _yields(function: Function, call: Call) -> Items:
    """Runs a generator to its end."""
    m = call.m
    made, modes, entered = m.new_list(Items.of(())), m.modes, m.time
    switches = False

    def collect(items: Items) -> None:
        nonlocal switches
        switches = switches or m.modes != modes
        m.write(made, ITEMS, made.unseen_items.then(items))

    invoke(function, call, collect)
    # Its consumer runs between the yields, with the gradients and modes as they are there.
    if m.last_backward is not None and m.last_backward.time > entered:
        m.unseen_backward = m.tick()
    if switches:
        forget_modes(m)
    return made.items


@expression(ast.Yield, ast.YieldFrom)
def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = m.eval(node.value) if node.value else NONE
    if m.frame.on_yield is not None:
        m.frame.on_yield(Items.of([value]) if isinstance(node, ast.Yield) else m.items(value))
    return m.unknown()


@expression(ast.Await, ast.Starred)
def _await(m: Machine, node: ast.Await | ast.Starred) -> Value:
    return m.eval(node.value)


@getter(Function)
def _function_member(m: Machine, function: Function, name: str) -> Value:
    return Const(getattr(function.node, "name", "<lambda>")) if name == "__name__" else m.unknown()
