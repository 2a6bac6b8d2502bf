"""Running an operator from the table."""

from __future__ import annotations

import re
from collections.abc import Callable

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, agreed, leaves
from torchleaf.analysis.core.dispatch import operator_call, presume_call
from torchleaf.analysis.core.events import Compared, InferenceSaved, OddAttribute
from torchleaf.analysis.core.facts import (
    as_tensor,
    common,
    facts_of,
    is_tensor,
    shadow,
)
from torchleaf.analysis.core.joins import blur_facts, may_be_any, stand_in
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.places import Place
from torchleaf.analysis.core.tensors import (
    FACTS,
    GRAD,
    NUMBER,
    UNKNOWN_GRAD,
    Facts,
    Input,
    Presumed,
    Step,
    Tensor,
)
from torchleaf.analysis.core.values import NONE, Items, Kind, Tuple, Unknown, Value
from torchleaf.analysis.python.tuples import used_as_tensor
from torchleaf.analysis.pytorch.arguments import described, expose, operands, tensors_in
from torchleaf.analysis.pytorch.arrays import mix_with_array
from torchleaf.analysis.pytorch.factories import manufacture
from torchleaf.analysis.pytorch.flow import Flow, both, can_require_grad, computed, flow_of
from torchleaf.analysis.pytorch.overwriting import overwrite
from torchleaf.analysis.pytorch.placement import Placement, placement_of
from torchleaf.operators import calls as operators
from torchleaf.operators.outcome import (
    RESULT,
    Argument,
    Group,
    Key,
    Keywords,
    Outcome,
    Result,
    Vague,
)

_TAKES_NUMBERS = re.compile(
    r"__(?!r?matmul)\w+|(add|sub|mul|div|pow|where|clamp\w*|clip|lerp|masked_fill|fill|eq|ne|[gl][te]"
    r"|remainder|fmod|true_divide|floor_divide|m(in|ax)|full\w*|normal|tensor|xlogy|scatter)_?"
)
_COMPARES = re.compile(
    r"\w*([lL]oss|cross_entropy\w*)|kl_div|r?sub|eq|ne|equal|allclose|isclose|dist"
)
_SELECTS = ("__getitem__", "where", "gather", "index_select")
_KINDS: dict[Vague, Kind] = {Vague.BOOL: "bool", Vague.INT: "int", Vague.FLOAT: "float"}


def operator(m: Machine, name: str, *args: Value) -> Value:
    return operate(Call(m, list(args), name=name))


def operate(call: Call) -> Value:
    m = call.m
    for value in call.args[:2]:
        if call.name not in ("Tensor.__eq__", "Tensor.__ne__") and value is not NONE:
            m.misuse(value)
    args, keywords = described(call)
    if call.more_args:
        args += (Vague.ANYTHING,)
    outcome = operators.apply(call.name, args, keywords, m.common_modes.dtype)
    if outcome is None:
        if call.args and call.short_name in operators.tensor_attributes():
            used_as_tensor(m, call.args[0])
        return _unknown_result(call)
    if outcome.factory is not None and isinstance(outcome.returns, Result):
        _note_tensors(call, call.args[:1] if outcome.factory == "like" else [])
        return manufacture(call, outcome.returns, like=outcome.factory == "like")
    if call.more_args or call.more_keywords:
        outcome = outcome._replace(returns=_vaguer(outcome.returns))
    result = realise(call, outcome, call.short_name.strip("_"), args, keywords)
    if (out := call.keywords.get("out", NONE)) != NONE:
        overwrite(m, out, "out", tuple(Input(facts) for facts in operands(m, result)))
        return out
    return result


def _vaguer(returns: Result | Group | Vague) -> Result | Group | Vague:
    """What is left of a result when the call has arguments that are not known."""
    if isinstance(returns, Result):
        return Result(returns.differentiable, None, None)
    if isinstance(returns, Group):
        return returns._replace(items=tuple(map(_vaguer, returns.items)))
    return returns


def _unknown_result(call: Call) -> Value:
    expose(call)
    name = call.short_name
    for keyword in call.keywords:
        if "grad" in keyword:
            call.m.record(OddAttribute(call.m.here, keyword, "call", stored=False))
    if name.endswith("_") and not name.endswith("__") and call.args:
        edges = [facts for value in call.values()[1:] for facts in operands(call.m, value)]
        overwrite(call.m, call.args[0], name, tuple(Input(facts, sure=False) for facts in edges))
        return call.args[0]
    return presume_call.run(NONE, call, call.m.unknown)


def realise(
    call: Call,
    outcome: Outcome,
    name: str,
    args: tuple[Argument, ...],
    keywords: Keywords,
    own: Callable[[bool], Value] | None = None,
) -> Value:
    """Makes an outcome happen. `own` gives a layer's tensors, or only those that it saves."""
    m = call.m

    def argument(key: Key, saved: bool = False) -> Value:
        if isinstance(key, int):
            return call.args[key] if key < len(call.args) else Tuple(Items.some(call.others))
        return own(saved) if key == "self" and own else call.keywords.get(key, NONE)

    first = call.args[0] if call.args else next(iter(call.keywords.values()), NONE)
    if outcome.returns_self:
        m.numbers_tested += len(call.values()) > 1  # With another setting it might not.
        return first
    _note_tensors(call, [argument(source.key) for source in outcome.sources] or [first])
    main = m.blank_tensor()
    saved_result = as_tensor(first) if outcome.in_place else main
    inputs: list[Input] = []
    for source in outcome.sources:
        saves = [
            saved_result if key == RESULT else _certain(value)
            for key in source.saves
            for value in ([NONE] if key == RESULT else _flat(argument(key, saved=True)))
            # An in-place operation saves a copy of what it overwrites.
            if key == RESULT or not (outcome.in_place and value is first)
        ]
        kept = tuple(tensor for tensor in saves if tensor is not None)
        given = argument(source.key)
        each = _as_number(call, given) or operands(m, given)
        inputs += [Input(facts, source.sure, kept, source.frees) for facts in each]
    # A number from `.item()` carries no gradient, but a rule will want to know what it cut off.
    inputs += [Input(facts_of(m, value)) for value in call.args if _is_cut_number(value)]
    if outcome.sources and call.short_name in _SELECTS:
        # So did an index or a mask that was computed from tensors with a graph.
        parts = (part for value in call.values() for part in _flat(value))
        picks = (facts_of(m, value) for value in parts if is_tensor(value))
        inputs += [Input(facts) for facts in picks if _is_cut_index(facts)]
    placed = [facts for key in outcome.same_device for facts in operands(m, argument(key))]
    placement = placement_of(m, name, placed, outcome.cpu_scalars) if placed else None
    if outcome.in_place:
        shape = outcome.returns if isinstance(outcome.returns, Result) else None
        overwrite(m, first, name, tuple(inputs), shape)
        return first
    if outcome.in_place is None:
        overwrite(m, first, name, tuple(inputs), surely=False)
    if _COMPARES.fullmatch(name):
        compared = [facts_of(m, value) for value in call.args[:2] or [call.arg(0, "input")]]
        m.record(Compared(m.here, name, keywords, compared))
    if isinstance(outcome.returns, Vague):
        return m.unknown(_KINDS.get(outcome.returns))
    if placement is None:
        model = common(facts_of(m, first))
        placement = Placement(model.device, model.placed)
    results = _Results(call, outcome, name, first, inputs, placement)
    results.step.args, results.step.keywords = args, keywords
    return results.build(outcome.returns, main)


def _note_tensors(call: Call, values: list[Value]) -> None:
    """An argument is seen to be a tensor when it is given where no number would do."""
    if not _TAKES_NUMBERS.fullmatch(call.short_name):
        for value in (item for given in values for item in _flat(given)):
            if type(value) is Unknown and value.role == "argument" and value.kind is None:
                shadow(call.m, value)


def _as_number(call: Call, value: Value) -> list[Tree[Facts]]:
    """An unknown factor that nothing uses as a tensor is presumed to be a number."""
    is_bare = type(value) is Unknown and not (value.kind or value.shadow or value.likely)
    if not (is_bare and call.m.presumes and _TAKES_NUMBERS.fullmatch(call.short_name)):
        return []
    if getattr(value, "role", None) == "setting":
        return [NUMBER._replace(presumed=Presumed.BATCH)]
    is_factor = call.short_name.endswith(("mul__", "truediv__"))
    return [NUMBER._replace(presumed=Presumed.CALL)] if is_factor else []


def _is_cut_index(facts: Tree[Facts]) -> bool:
    return isinstance(facts, Facts) and facts.cut is not None and facts.dtype in ("int64", "bool")


def _is_cut_number(value: Value) -> bool:
    return isinstance(value, Unknown) and value.cut is not None and value.kind in _KINDS.values()


def _flat(value: Value) -> tuple[Value, ...]:
    items = getattr(value, "items", None)
    return items.values[: items.sure] if isinstance(items, Items) else (value,)


def _certain(value: Value) -> Tensor | None:
    is_sure = isinstance(value, Tensor) or (isinstance(value, Unknown) and value.role != "result")
    return as_tensor(value) if is_sure else None


class _Results:
    """Makes the tensors that one operation returns."""

    def __init__(
        self,
        call: Call,
        outcome: Outcome,
        name: str,
        first: Value,
        inputs: list[Input],
        placement: Tree[Placement],
    ) -> None:
        self.m = m = call.m
        self.outcome = outcome
        self.first = first
        self.placement = placement
        if not outcome.sources:
            # No gradient flows, but a rule will want to know what was cut off.
            inputs = [Input(facts) for value in call.values() for facts in operands(m, value)]
        self.flow = flow_of(m, inputs)
        self.step = m.step(name, "compute" if outcome.view is False else "view", tuple(inputs))
        self.symbol = _shared_dtype_symbol(inputs)
        self.autocast = m.common_modes.autocast is not False and outcome.view is False
        _check_saves(m, self.step, self.flow)

    def build(self, returns: Result | Group | Vague, tensor: Tensor | None = None) -> Value:
        m = self.m
        if isinstance(returns, Vague):
            return self.vague(returns)
        if isinstance(returns, Group):
            # A loop over the parts of a split needs two of them to show what it carries on.
            items = returns.items if returns.exact else (*returns.items, *returns.items[-1:])
            values = [self.build(item) for item in items]
            return Tuple(Items.of(values) if returns.exact else Items.some(values), returns.fields)
        tensor = tensor or m.blank_tensor()
        outcome = self.outcome
        if outcome.view is False and outcome.returns_self is False and outcome.in_place is False:
            facts = m.lift(
                lambda *each: self.facts(tensor, returns, *each), self.flow, self.placement
            )
        else:
            trees = self.flow, self.placement, facts_of(m, self.first)
            facts = m.lift(lambda *each: self.shared_facts(tensor, returns, *each), *trees)
            self.link(tensor)
        tensor.slots[FACTS] = facts
        return tensor

    def vague(self, returns: Vague) -> Unknown:
        """Such as an RNN's output, which may be a packed sequence."""
        symbol = self.m.unknown(_KINDS.get(returns))
        if self.m.presumes and symbol.kind is None and self.outcome.sources:
            facts = common(
                self.m.lift(lambda one: computed(Facts(), self.step, one, True), self.flow)
            )
            if facts.requires_grad:
                symbol.role, symbol.likely = "result", facts._replace(presumed=Presumed.CALL)
        return symbol

    def facts(self, tensor: Tensor, result: Result, flow: Flow, placement: Placement) -> Facts:
        dtype: str | Unknown | None = result.dtype
        differentiable = result.differentiable if self.outcome.sources else False
        if can_require_grad(dtype) is False:
            differentiable = False
        elif self.autocast:
            dtype = None
        elif dtype is None and self.outcome.view and self.step.name != "view":
            dtype = self.symbol
        base = Facts(
            tensor=tensor,
            device=placement.device,
            dtype=dtype,
            rank=result.rank,
            contiguous=result.contiguous,
            placed=placement.placed,
        )
        return computed(base, self.step, flow, differentiable)

    def shared_facts(
        self, tensor: Tensor, result: Result, flow: Flow, placement: Placement, source: Facts
    ) -> Facts:
        """For a result that may be its first argument, or a view of it."""
        facts, view = self.facts(tensor, result, flow, placement), self.outcome.view
        if view is not False and flow.recording is not True and result.differentiable is not False:
            # A view made without recording is a leaf that copies the flag, yet gets no gradient.
            copied = both(self.flag_of_base(source), view and result.differentiable)
            facts = facts._replace(requires_grad=None if source.presumed else copied)
        if view is not False:
            facts = facts._replace(inference=source.inference if view else None)
        if self.outcome.returns_self is False and self.outcome.in_place is False:
            return facts
        itself = source._replace(tensor=tensor, step=facts.step, placed=facts.placed)
        return blur_facts([itself, facts])

    def flag_of_base(self, source: Facts) -> bool | None:
        base = source.tensor and source.tensor.base
        flags = [source.requires_grad, *([False] if source.inference else [])]
        return agreed([*flags, common(facts_of(self.m, base)).requires_grad] if base else flags)

    def link(self, tensor: Tensor) -> None:
        outcome, sources = self.outcome, tensors_in(self.first)
        if outcome.returns_self is None or outcome.in_place is None:
            for source in sources:
                may_be_same(self.m, tensor, source)
        if outcome.view is not False and sources:
            source = sources[0] if len(sources) == 1 else stand_in(self.m, sources)
            base = tensor.base = source if source.may_be else source.base or source
            base.views += (tensor,)
        if outcome.view and (first := _certain(self.first)):
            tensor.surely_view = first.base is None or first.surely_view
            tensor.memory = first.memory or first


def may_be_same(m: Machine, tensor: Tensor, source: Tensor) -> None:
    may_be_any(m, tensor, [source])
    tensor.base = tensor.base or source.base
    tensor.escaped |= source.escaped
    tensor.used = True
    tensor.time = source.time
    grads = leaves(source.slots[GRAD])
    tensor.slots[GRAD] = grads[0] if agreed(grads) and grads[0].is_none else UNKNOWN_GRAD


def _shared_dtype_symbol(inputs: list[Input]) -> Unknown | None:
    dtype = common(inputs[0].facts).dtype if len(inputs) == 1 else None
    return dtype if isinstance(dtype, Unknown) else None


def _check_saves(m: Machine, step: Step, flow: Tree[Flow]) -> None:
    for edge in step.inputs:
        for tensor in edge.saves:
            facts = tensor.slots.get(FACTS)
            if isinstance(facts, Facts) and isinstance(facts.inference, Place):
                recorded = all(option.recording and option.wanted for option in leaves(flow))
                if recorded and edge.sure and common(edge.facts).requires_grad:
                    m.record(InferenceSaved(m.here, facts))


def tentative(call: Call, result: Value) -> Value:
    """The result of treating unknown values as tensors: a tensor only if they are."""
    if not isinstance(result, Tensor) or any(map(is_tensor, call.values())):
        return result
    for value in call.args[:1]:
        if isinstance(value, Unknown) and value.shadow is result:
            return value
    symbol = call.m.unknown()
    symbol.shadow = result
    return symbol


@operator_call.supply
def operate_on_any(call: Call) -> Value:
    """Runs an operator whose first argument is a tensor, or at least has been used as one."""
    mix_with_array(call)
    result = operate(call)
    if isinstance(result, Unknown) and result.kind is None and result.shadow is None:
        is_arithmetic = call.name.endswith("__") and is_tensor(call.args[0])
        return shadow(call.m, result) if is_arithmetic else result
    has_flag = common(facts_of(call.m, call.args[0])).shown.requires_grad
    return result if has_flag else tentative(call, result)
