"""Calling a module: its hooks and `forward`, and which of its layers it fails to register."""

from __future__ import annotations

from functools import partial
from typing import Literal, TypeAlias, TypeGuard

from torchleaf.analysis import limits
from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import module_built, native, presume_call
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.events import LayerRebuilt, LayersHeld
from torchleaf.analysis.core.facts import common, facts_of
from torchleaf.analysis.core.keeping import note_model_run
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import Tensor
from torchleaf.analysis.core.values import (
    ITEMS,
    MISSING,
    NONE,
    Dict,
    Instance,
    Items,
    List,
    Native,
    Tuple,
    Unknown,
    Value,
)
from torchleaf.analysis.python.comparisons import is_none
from torchleaf.analysis.python.loops import loop
from torchleaf.analysis.python.packages import of_type
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.modules import module_method
from torchleaf.analysis.pytorch.registry import contents

_BEFORE, _AFTER = "<hooks before>", "<hooks after>"
_HOOKS = {"register_forward_pre_hook": _BEFORE, "register_forward_hook": _AFTER}
_HOLDERS: dict[type, Literal["list", "tuple", "dict", "object"]] = {
    List: "list",
    Tuple: "tuple",
    Dict: "dict",
    Instance: "object",
}
Holder: TypeAlias = List | Tuple | Dict | Instance


@module_method("__call__")
def _call(call: Call, module: Instance) -> Value:
    m = call.m
    if m.common_modes.records is not False:
        m.note("applied", module)
        _check_rebuilt(m, module)
    call, node = call.rest(), m.node
    if _BEFORE in module.slots:
        given = Tuple(Items.of(call.args))
        changed = _run_hooks(m, module, _BEFORE, given, ())
        if changed is not given:
            escape(m, [changed, given])
            call = Call(m, [], call.keywords, True, call.more_keywords)
    result = m.call(m.get(module, "forward"), call)
    if _AFTER in module.slots:
        result = _run_hooks(m, module, _AFTER, result, (Tuple(Items.of(call.args)),))
    m.node = node
    note_model_run(m, module, result)
    return result


def _run_hooks(
    m: Machine, module: Instance, slot: str, value: Value, before: tuple[Value, ...]
) -> Value:
    """Each hook may replace the value."""
    current = m.new_list(Items.of([value]))

    def keep(result: Value) -> None:
        m.branch(
            is_none(m, result), lambda: None, lambda: m.write(current, ITEMS, Items.of([result]))
        )

    def run(hook: Value) -> None:
        m.split(m.apply(hook, module, *before, current.items.values[0]), keep)

    for hooks in leaves(m.read(module, slot)):
        if isinstance(hooks, List):
            loop(m, m.iterate(hooks), run)
    return current.items.values[0]


@module_method(*_HOOKS)
def _register_hook(call: Call, module: Instance) -> Value:
    m, hook, slot = call.m, call.arg(1, "hook"), _HOOKS[call.short_name]
    if call.keywords.keys() - {"hook"}:
        escape(m, [hook])
        hook = m.unknown()
    if slot not in module.slots:
        # The list is as old as the module, so that adding to it is what a branch undoes.
        m.write_always(module, slot, List(module.born, Items.of(())))
    hooks = module.slots[slot]
    m.write(hooks, ITEMS, hooks.items.then(Items.of([hook])))

    def remove(_: Call) -> Value:
        kept = [other for other in hooks.items.values if other is not hook]
        m.write(hooks, ITEMS, Items.of(kept) if hooks.items.exact else Items.some(kept))
        return NONE

    return Tuple(Items.of([Native("remove", remove)]), ("remove",))


@module_method(
    "register_backward_hook", "register_full_backward_hook", "register_full_backward_pre_hook"
)
def _register_backward_hook(call: Call, module: Instance) -> Value:
    escape(call.m, call.args[1:])
    return call.m.unknown("plain")


@native("torch.nn.Module.forward")
def foreign_forward(call: Call) -> Value:
    """A `forward` that cannot be followed is trusted to leave its inputs' flags alone."""
    m, module = call.m, call.arg(0)
    result = presume_call.run(module, call.rest(), partial(_run_unseen, call))
    assert isinstance(result, Unknown)
    lineage = module.cls.lineage if isinstance(module, Instance) else []
    name = next((cls.name for cls in lineage if cls.opaque and cls.name), None)
    found = m.resolver.installed(f"{name}.forward") if name else None
    return of_type(m, result, found.lineage if found else ())


def _run_unseen(call: Call) -> Value:
    expose(call)
    held = (value for value in call.values()[1:] if isinstance(value, (Instance, List, Dict)))
    escape(call.m, held)
    return call.m.unknown()


def _trainable(m: Machine, value: Instance | Tensor) -> list[Tensor]:
    found = (
        [value] if isinstance(value, Tensor) else [e.value for e in contents(m, value).parameters]
    )
    return [
        tensor
        for tensor in found
        if isinstance(tensor, Tensor)
        and tensor.model is None  # A pretrained model is often kept out of training on purpose.
        and (facts := common(facts_of(m, tensor))).parameter
        and facts.requires_grad
    ]


def _check_rebuilt(m: Machine, layer: Instance) -> None:
    site = m.frame.site
    owner = m.frame.receiver
    if layer.place.site is not site or not isinstance(owner, Instance) or not owner.is_module:
        return
    # A helper that keeps the layer may be called only once.
    frames = [m.frame] if layer.adopted else m.frame.stack()
    in_forward = any(
        frame.receiver is owner and getattr(frame.site.function, "name", "") == "forward"
        for frame in frames
    )
    # A container that is built here may only wrap layers that the module has had all along.
    tensors = [t for t in _trainable(m, layer) if t.born >= m.frame.born] if in_forward else []
    if tensors:
        m.record(LayerRebuilt(m.here, layer, tensors))


def _held(value: Value, depth: int = 0) -> list[Instance | Tensor]:
    found: list[Instance | Tensor] = []
    for option in leaves(value):
        if isinstance(option, Tensor) or (isinstance(option, Instance) and option.is_module):
            found += [option] if depth else []
        elif _is_holder(option) and depth < limits.DEEPEST_CONTAINER:
            found += [inner for item in _items(option) for inner in _held(item, depth + 1)]
    return found


def _is_holder(value: Value) -> TypeGuard[Holder]:
    if isinstance(value, Instance):
        return not value.is_module and value.cls.node is not None and not value.cls.partly_known
    return isinstance(value, (List, Tuple, Dict))


def _items(holder: Holder) -> list[Value]:
    values = holder.items.values if isinstance(holder, (List, Tuple)) else holder.slots.values()
    return [option for value in values for option in leaves(value) if option is not MISSING]


@module_built.supply
def _built(m: Machine, module: Instance) -> None:
    """It runs again when the parameters are listed, since a method may have added layers."""
    stored = [(name, one) for name, value in module.attributes() for one in leaves(value)]
    for name, value in stored:
        if not _is_holder(value) or name not in module.stored:
            continue
        held = [layer for layer in _held(value) if not layer.adopted and layer.born >= module.born]
        held = [layer for layer in held if isinstance(layer, Tensor) or layer.builder is module]
        if tensors := [tensor for module in held for tensor in _trainable(m, module)]:
            kind = _HOLDERS[type(value)]
            is_flat = all(isinstance(option, (Instance, Tensor)) for option in _items(value))
            m.record(LayersHeld(module.stored[name], module, name, held, tensors, kind, is_flat))
