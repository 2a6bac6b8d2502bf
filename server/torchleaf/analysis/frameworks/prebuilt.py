"""A model that a package builds. Its layers are not seen, so one tensor stands for its weights."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, leaves
from torchleaf.analysis.core.dispatch import native
from torchleaf.analysis.core.escape import DEVICE, escape
from torchleaf.analysis.core.facts import common, facts_of, shadow, update, vague_tensor
from torchleaf.analysis.core.joins import kind_of
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Cut, Device, Facts, Presumed, Tensor, weakest
from torchleaf.analysis.core.values import (
    CHILDREN,
    FALSE,
    MISSING,
    MODULE,
    OPEN,
    TRUE,
    Class,
    Const,
    Dict,
    Instance,
    Native,
    Unknown,
    Value,
)
from torchleaf.analysis.presume.models import result_of
from torchleaf.analysis.python.packages import known_class
from torchleaf.analysis.pytorch.arguments import expose, operands
from torchleaf.analysis.pytorch.modules import initialise, module_method
from torchleaf.analysis.pytorch.placement import placement_of
from torchleaf.analysis.pytorch.registry import contents
from torchleaf.source.index import index_of
from torchleaf.source.syntax import code_in, last_name

PREBUILT = "<prebuilt>"
DISPATCHED, OPENED, WEIGHTS = "<dispatched>", "<opened>", "<weights>"
"""Its slots: it may be spread over devices, with hooks that move its inputs; its layers have been
handed out; and the tensor that stands for its weights."""
_SETTINGS = frozenset(
    "config generation_config dtype name_or_path default_cfg pretrained_cfg num_features "
    "num_classes embed_dim feature_info peft_config".split()
)
_HEADS = frozenset("fc classifier head heads lm_head score conv1".split())


def model_class(
    m: Machine, name: str, *bases: Class, forward: Callable[[Call], Value] | None = None
) -> Class:
    module = known_class(m, MODULE)
    assert module is not None
    cls = Class(0, name, [*bases, Class(0, PREBUILT), module])
    cls.opaque = True
    cls.slots["forward"] = Native("forward", forward or _forward, binds=True)
    return cls


def new_model(m: Machine, cls: Class, device: Device | None) -> Instance:
    model = Instance(m.birth, cls, m.here)
    give_weights(m, model, device)
    return model


def give_weights(m: Machine, model: Instance, device: Device | None) -> None:
    facts = Facts(None, True, True, False, True, device, presumed=Presumed.MODEL)
    weights = vague_tensor(m, facts._replace(placed=m.here if device else None))
    weights.model = model.unbound
    # Under a key that is not known it is moved and frozen with the module, but has no name.
    held = Dict(m.birth)
    held.slots[m.unknown("str")] = weights
    initialise(Call(m), model)
    slots = {CHILDREN: held, WEIGHTS: weights, DEVICE: device or MISSING, OPEN: TRUE}
    for key, value in slots.items():
        m.write(model, key, value)


def image_model(call: Call) -> Value | None:
    """What a function that builds one gives. An installed package knows its layers' types."""
    m = call.m
    if not m.presumes:
        return None
    escape(m, call.values())
    found = m.resolver.installed(call.name)
    name = found.lineage[0] if found and MODULE in found.lineage[1:] else ""
    device = None if call.given(None, "device") else m.common_modes.device
    return new_model(m, model_class(m, name), device)


def weights_of(model: Value) -> Tensor | None:
    weights = model.slots.get(WEIGHTS) if isinstance(model, Instance) else None
    return weights if isinstance(weights, Tensor) else None


def set_trainable(m: Machine, model: Instance, flag: bool | None, cut: Cut | None = None) -> None:
    presumed = Presumed.MODEL if flag else None
    if (weights := weights_of(model)) is not None:
        update(
            m,
            weights,
            lambda old: old._replace(requires_grad=flag, flagged=None, cut=cut, presumed=presumed),
        )


@module_method("children", "named_children", "modules", "named_modules", "apply", owner=PREBUILT)
def _hand_out_layers(call: Call, model: Instance) -> Value:
    call.m.write_always(model, OPENED, TRUE)
    return native[f"{MODULE}.{call.short_name}"](call)


@module_method("parameters", "named_parameters", owner=PREBUILT)
def _parameters(call: Call, model: Instance) -> Value:
    """A loop's effect on parameters that are not seen is doubtful, unless it does just this."""
    m = call.m
    if isinstance(m.node, ast.Call) and len(call.values()) == 1:
        loop = index_of(m.frame.site.source).holder(m.node)
        if isinstance(loop, ast.For) and _only_freezes(loop):
            native[f"{MODULE}.requires_grad_"](Call(m, [model, FALSE]))
    return native[f"{MODULE}.{call.short_name}"](call)


def _only_freezes(loop: ast.For) -> bool:
    name = last_name(getattr(loop.target, "elts", [loop.target])[-1])
    body = code_in(loop.body)
    is_simple = len(body) == 1 and isinstance(body[0], ast.Assign | ast.Expr)
    forms = f"{name}.requires_grad = False", f"{name}.requires_grad_(False)"
    return is_simple and ast.unparse(body[0]) in forms


def is_opened(model: Instance) -> bool:
    """Whether the program has had a layer in hand, which it may have moved or unfrozen alone."""
    touched = model.unbound.derived.keys() - model.slots.keys() - _SETTINGS - {"device"}
    # A copy does not remember what was done to its original.
    return bool(touched) or OPENED in model.slots or model.copied or model.cls.node is not None


def _is_known(m: Machine, attribute: Value) -> bool:
    """Whether all the parameters that it may hold are known."""
    if isinstance(attribute, Instance):
        return contents(m, attribute).complete
    return kind_of(attribute) is not None


def _weights(m: Machine, model: Instance) -> Tree[Facts]:
    """As far as they can be trusted."""
    weights, was_opened = weights_of(model), is_opened(model)
    if weights is not None:
        weights.model = model.unbound  # That of a copy still names the original.
    # Only a module's own layers are presumed to have been moved by the typical caller.
    is_typical = model.adopted and m.frame.building() is not None
    is_whole = not was_opened and all(_is_known(m, value) for _, value in model.attributes())
    flag = common(facts_of(m, weights)).requires_grad if weights else None
    is_whole |= m.is_survey  # It keeps track of the flags of parts itself.
    is_doubtful = flag is None or (not is_whole and (m.has_frozen or not flag))

    def trusted(facts: Facts) -> Facts:
        device = facts.device
        is_lost = (
            DISPATCHED in model.slots
            or (was_opened and device == CPU)
            or (device is not None and not facts.placed and not (device.role and is_typical))
        )
        facts = facts._replace(device=None, placed=None) if is_lost else facts
        if is_doubtful:
            return facts._replace(requires_grad=True, cut=None, presumed=Presumed.CALL)
        return facts

    found: Tree[Facts] = m.lift(trusted, facts_of(m, weights) if weights else Facts())
    return found


def _own_weights(m: Machine, model: Instance, names: Iterable[str]) -> list[Tree[Facts]]:
    """Those of the layers that the program has put into it."""
    layers = [layer for name in names if isinstance(layer := model.slots.get(name), Instance)]
    entries = [entry for layer in layers for entry in contents(m, layer).parameters[:1]]
    return [facts_of(m, entry.value) for entry in entries if entry.sure]


def run_model(call: Call, model: Instance, main: Value | None, name: str = "") -> Unknown:
    """`call` is without the receiver. `main` is the input that must be where the weights are."""
    m = call.m
    name = name or (last_name(m.node.func) if isinstance(m.node, ast.Call) else "") or "model"
    if isinstance(main, Unknown) and main.role == "argument" and main.kind is None:
        shadow(m, main)
    weights = _weights(m, model)
    if DISPATCHED not in model.slots:
        given = operands(m, main)[:1] if main else []
        heads = _own_weights(m, model, sorted(_HEADS))
        placement_of(m, f"{name}(...)", [*given, weights, *heads], cpu_scalars=False)
    expose(call)
    result = m.unknown()
    result.role, result.likely = "output", _result(call, model, name, weights)
    # The first item is the loss, the scores or the hidden state, and surely has the graph.
    first = result.derived["item", Const(0)] = m.unknown()
    first.role, first.likely = result.role, result.likely
    return result


def _result(call: Call, model: Instance, name: str, weights: Tree[Facts]) -> Facts:
    m, shared = call.m, common(weights)
    inputs = [tree for value in call.values() for tree in operands(m, value)]
    own = [facts_of(m, entry.value) for entry in contents(m, model).parameters]
    own = [tree for tree in own if common(tree).tensor is not weights_of(model)]
    level = Presumed.CALL if shared.presumed is Presumed.CALL else Presumed.MODEL
    known = [tree for tree in (*inputs, *own) if any(facts.tensor for facts in leaves(tree))]
    facts = result_of(m, name, known, weights, level)
    if m.common_modes.records is False:
        facts = facts._replace(presumed=None)
    elif facts.requires_grad is False:
        each = [common(tree) for tree in (*inputs, *own)]
        doubts = [Presumed.CALL if one.requires_grad is None else one.presumed for one in each]
        if call.more_args or call.more_keywords:
            doubts.append(Presumed.BATCH)
        facts = facts._replace(
            presumed=weakest(*doubts, shared.presumed, shared.cut and shared.cut.presumed)
        )
    if shared.placed and not is_opened(model):
        return facts._replace(device=shared.device, placed=shared.placed)
    return facts if shared.device else facts._replace(device=None, placed=None)


def _forward(call: Call) -> Value:
    def run(model: Value) -> Value:
        if not isinstance(model, Instance):
            return call.m.unknown()
        return run_model(call.rest(), model, call.given(1))

    result: Value = call.m.split(call.arg(0), run)
    return result
