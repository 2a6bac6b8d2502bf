"""Modules that cannot be seen, and the results of calls that are not followed."""

from __future__ import annotations

import ast
from collections.abc import Callable

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, leaves
from torchleaf.analysis.core.dispatch import duck, presume_call, presume_layer, presume_move
from torchleaf.analysis.core.escape import DEVICE, FREEZES
from torchleaf.analysis.core.events import FlagSet, OddAttribute
from torchleaf.analysis.core.facts import common, facts_of, presumed_device, shadow
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.keeping import note_model_run
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import (
    CPU,
    UNKNOWN_FACTS,
    Device,
    Facts,
    Input,
    Presumed,
    weakest,
)
from torchleaf.analysis.core.values import (
    INSTANCE,
    MISSING,
    TRUE,
    Function,
    Instance,
    Items,
    Tuple,
    Unknown,
    Value,
    pair,
)
from torchleaf.analysis.presume import names
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.arguments import operands
from torchleaf.analysis.pytorch.devices import settled
from torchleaf.analysis.pytorch.flow import computed, flow_of
from torchleaf.analysis.pytorch.modules import FROZEN, unseen_parameter
from torchleaf.analysis.pytorch.moves import MOVES, note_cast, target_of
from torchleaf.analysis.pytorch.placement import placement_of
from torchleaf.source.effects import effects_of
from torchleaf.source.syntax import last_name

MODULE_METHODS = ("parameters", "named_parameters", "children", "modules", "train", "eval")
_PLACED, _HOLDER = "<placed>", "<holder>"


def _may_be_module(m: Machine, value: Value) -> bool:
    if not isinstance(value, Unknown) or value.kind or value.dotted or INSTANCE in value.slots:
        return False
    return "torch" in m.packages and value.role in (None, "module", "argument", "result", "output")


def _is_module(m: Machine, symbol: Unknown, name: str) -> bool:
    """By its use so far, or by its name."""
    is_named = names.MODEL.search(name) and not names.NO_MODEL.search(name)
    return symbol.role == "module" or bool(is_named and _may_be_module(m, symbol))


def as_module(symbol: Unknown) -> Unknown:
    symbol.role, symbol.likely = "module", None
    return symbol


@presume_layer.supply
def _layer(m: Machine, holder: Instance, value: Value) -> None:
    for option in leaves(value):
        if isinstance(option, Unknown) and not option.kind and not option.dotted:
            as_module(option).derived[_HOLDER] = holder


@duck(*MODULE_METHODS, "named_children", "named_modules")
def _module_method(call: Call) -> Value | None:
    """Whatever has these in a torch program is a module."""
    m, model = call.m, call.args[0]
    if not isinstance(model, Unknown) or not _may_be_module(m, model):
        return None

    def listing(item: Value) -> Value:
        is_named = call.name.startswith("named")
        return Tuple(Items.some([pair(m.unknown("str"), item) if is_named else item]))

    if call.name.endswith("parameters"):
        return listing(unseen_parameter(m, as_module(model)))
    if len(call.values()) > 1 or not m.presumes:
        return None  # Such as a trainer's `train(data)`.
    if call.name == "eval" or _is_module(m, model, names.receiver(m.node)):
        as_module(model)
    if call.name in ("train", "eval"):
        return model if model.role == "module" else None
    child = as_module(m.unknown())
    child.owner, child.why = as_module(model), model.why
    return listing(child)


@presume_move.supply
def _move(call: Call) -> Value | None:
    m, model = call.m, call.args[0]
    if not (m.presumes and isinstance(model, Unknown) and _may_be_module(m, model)):
        return None
    name = names.receiver(m.node)
    is_named = model.shadow is None and not model.likely and _is_module(m, model, name)
    if not (model.role == "module" or (is_named and "out" not in name)):
        return None
    if call.name == "requires_grad_":
        m.has_frozen = True
        m.write(model, FROZEN, TRUE)
        if m.is_survey:
            flag = known_truth(m, call.given(1, "requires_grad"), default=True)
            m.record(FlagSet(m.here, m.snapshot(UNKNOWN_FACTS), flag, "method"))
    elif call.name not in MOVES:
        return None
    elif any(to.moves for to in leaves(target_of(call))):
        trees = target_of(call), m.modes
        devices = m.lift(lambda to, modes: settled(m, to.device, modes) or MISSING, *trees)
        m.write(model, DEVICE, devices)
        model.derived[_PLACED] = m.here
    if call.name in MOVES:
        note_cast(m, model, target_of(call))
    return as_module(model)


def _weights(m: Machine, model: Unknown, instance: Instance | None) -> Tree[Facts]:
    """Stands for the parameters of a module, on the device to which the code has moved it."""
    facts = common(facts_of(m, unseen_parameter(m, model)))
    moved = common(facts_of(m, model.shadow)) if model.shadow else Facts()
    device, placed = m.read(model, DEVICE), model.derived.get(_PLACED)
    if device is MISSING and moved.placed:
        device, placed = moved.device, moved.placed
    elif device is MISSING and instance is not None:
        device, placed = m.read(instance, DEVICE), instance.place
    # It may have come on a GPU, so a module that is only known to be on the CPU is not known.
    weights: Tree[Facts] = m.lift(
        lambda where: (
            facts._replace(device=where, placed=None if where.role else placed, rank=1)
            if isinstance(where, Device) and where != CPU
            else facts
        ),
        device,
    )
    return weights


@presume_call.supply
def _call(callee: Value, call: Call, run: Callable[[], Value]) -> Value:
    m = call.m
    name = last_name(m.node.func) if isinstance(m.node, ast.Call) else ""
    m.has_frozen |= FREEZES.search(name) is not None and "zero" not in name and "clip" not in name
    if not m.presumes or "torch" not in m.packages:
        return run()
    if name.endswith("grad_") and isinstance(callee, Unknown) and name != "requires_grad_":
        m.record(OddAttribute(m.here, name, "unknown", stored=False, is_presumed=True))
    if isinstance(callee, Unknown) and callee.role == "setting" and name.startswith("get"):
        setting = run()
        if isinstance(setting, Unknown):
            setting.role = "setting"
        return setting
    model, holder, level = _model_of(m, callee, name)
    if not call.more_args and not call.more_keywords and all(map(kind_of, call.values())):
        model = None  # It is given no tensor, as when a class builds a model.
    for value in call.args[:1] if model else ():
        if isinstance(value, Unknown) and value.role == "argument" and value.kind is None:
            shadow(m, value)
    inputs = [facts for value in call.values() for facts in _tensors(m, value)]
    is_loss = not model and bool(inputs) and names.LOSS.search(name) is not None
    if not (model or is_loss or any(common(facts).requires_grad for facts in inputs)):
        return run()
    weights = _weights(m, model, holder) if model else None
    is_first = call.args and inputs and inputs[0] == facts_of(m, call.args[0])
    if weights and is_first and level is Presumed.MODEL and not isinstance(callee, Function):
        placement_of(m, f"{name}(...)", [inputs[0], weights], cpu_scalars=True)
    level = Presumed.MODEL if is_loss else level
    likely = result_of(m, name, inputs, weights, level)
    if likely.requires_grad is False and not likely.cut and m.common_modes.records:
        # What is not known, as `output` in `criterion(output, label)`, may bring the graph.
        operand_facts = [*(facts_of(m, value) for value in call.values()), *filter(None, [weights])]
        if any(common(facts).requires_grad is None for facts in operand_facts):
            likely = likely._replace(leaf=None, requires_grad=None)
    result = run()
    if isinstance(result, Unknown) and result.kind is None and not result.dotted:
        result.role, result.likely = "output" if model or is_loss else "result", likely
        if model is callee:
            note_model_run(m, callee, result)
    return result


def _tensors(m: Machine, value: Value) -> list[Tree[Facts]]:
    """Those of an argument of which something is known."""
    found = [] if isinstance(value, Instance) else operands(m, value)
    return [tree for tree in found if any(facts.tensor for facts in leaves(tree))]


def _model_of(
    m: Machine, callee: Value, name: str
) -> tuple[Unknown | None, Instance | None, Presumed]:
    """The module that is called, the known one that holds or is it, and how sure that is."""
    receiver = m.frame.receiver
    own = receiver if isinstance(receiver, Instance) and receiver.is_module else None
    if names.LOSS.search(name):
        return None, None, Presumed.CALL
    if isinstance(callee, Instance) and callee.is_module:
        is_loss = any(names.LOSS.search(cls.name) for cls in callee.cls.lineage)
        return None if is_loss else callee.unbound, callee, Presumed.MODEL
    if isinstance(callee, Function):
        is_forward = getattr(callee.node, "name", "") == "forward"
        return m.unknown() if is_forward else None, None, Presumed.CALL
    if isinstance(callee, Unknown) and callee.role == "setting" and callee.owner is None:
        callee.role = None  # A constructor's argument that is called is no setting.
    if not isinstance(callee, Unknown) or not _may_be_module(m, callee):
        return None, None, Presumed.CALL
    owner = callee.owner
    if name == "forward" and owner is not None and _may_be_module(m, owner):
        return as_module(owner), None, Presumed.MODEL
    is_own = own is not None and names.receiver(m.node) == "self"
    is_method = callee.member and owner is not None and INSTANCE not in owner.slots
    if holder := callee.derived.get(_HOLDER):
        # It may be a layer without parameters, so only its inputs say that it is trained.
        return callee, holder, Presumed.ARGUMENT if m.entered else Presumed.MODEL
    if callee.role == "module" or (
        _is_module(m, callee, name) and not (is_method and owner and owner.role != "module")
    ):
        return as_module(callee), own if is_own else None, Presumed.MODEL
    if names.NO_MODEL.search(name) or names.METRIC.search(name):
        return None, None, Presumed.CALL
    if is_own and own and callee in own.slots.values():
        return (
            callee,
            own,
            Presumed.MODEL
            if name and own.slots.get(DEVICE) != CPU and not m.entered
            else Presumed.ARGUMENT,
        )
    unit = m.frame.site.function or m.frame.site.source.parsed.tree
    is_likely = own is not None or "backward" in effects_of(unit).calls
    return callee if is_likely and (is_own or not is_method) else None, None, Presumed.CALL


def result_of(
    m: Machine, name: str, inputs: list[Tree[Facts]], weights: Tree[Facts] | None, level: Presumed
) -> Facts:
    """What is presumed of a tensor that unseen code computes from these."""
    edges = [Input(facts, frees=True) for facts in (*inputs, *([weights] if weights else []))]
    known = [edge for edge in edges if common(edge.facts).requires_grad is not None]
    # The last edge says that the graph may hold more than is known.
    is_sure = level > Presumed.CALL
    step = m.step(
        name or "call",
        "compute",
        (*(e._replace(sure=is_sure) for e in edges), Input(UNKNOWN_FACTS, sure=False)),
    )
    step.presumed = level
    where = next(
        (
            f
            for tree in edges[::-1]
            if (f := common(tree.facts)).device
            and f.device != CPU
            and (f.placed or f.device.role == "on a gpu")
        ),
        None,
    )
    device = None
    if where is not None and where.device is not None and is_sure:
        device = (
            where.device
            if where.device.role
            else presumed_device(m, "on a gpu", where.device.name or "")
        )
    base = Facts(device=device, placed=where.placed if where and device else None)
    facts = common(m.lift(lambda flow: computed(base, step, flow, True), flow_of(m, known)))
    cut = facts.cut and facts.cut._replace(presumed=weakest(facts.cut.presumed, level))
    return facts._replace(
        presumed=weakest(facts.presumed, level),
        cut=cut,
        parameter=None,
        retains=False if level is Presumed.MODEL else None,
    )
