"""`nn.Module`: what assignment registers, listing parameters, and moving them in place."""

from __future__ import annotations

from collections.abc import Callable

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.choices import Tree, leaves
from torchleaf.analysis.core.dispatch import module_built, module_store, native, presume_layer
from torchleaf.analysis.core.escape import BUFFER, DEVICE, TRAINING, escape
from torchleaf.analysis.core.events import ModuleStored, OddAttribute
from torchleaf.analysis.core.facts import (
    age_of,
    facts_of,
    may_be_tensor,
    update,
    update_perhaps,
    vague_tensor,
)
from torchleaf.analysis.core.keeping import note_keeping
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.samples import Pattern, is_sample, name_or_pattern
from torchleaf.analysis.core.tensors import GRAD, Device, Facts, Home, Modes, Presumed, Tensor
from torchleaf.analysis.core.updates import Cleared
from torchleaf.analysis.core.values import (
    CHILDREN,
    FALSE,
    MISSING,
    MODULE,
    NONE,
    OPEN,
    TRUE,
    Const,
    Instance,
    Items,
    List,
    Tuple,
    Unknown,
    Value,
    pair,
)
from torchleaf.analysis.python.classes import find, store
from torchleaf.analysis.python.loops import loop
from torchleaf.analysis.python.truth import known_truth
from torchleaf.analysis.pytorch.constructors import BUFFER_MARK
from torchleaf.analysis.pytorch.devices import settled
from torchleaf.analysis.pytorch.factories import flag_of
from torchleaf.analysis.pytorch.flags import set_flag
from torchleaf.analysis.pytorch.flow import can_require_grad
from torchleaf.analysis.pytorch.gradients import zero_grad
from torchleaf.analysis.pytorch.moves import Destination, move, note_cast, note_move, target_of
from torchleaf.analysis.pytorch.registry import Entry, adopt, contents

LAYER, PARAMETER = "<layer>", "<parameter>"
Method = Callable[[Call, Instance], Value]


def module_method(*names: str, owner: str = MODULE) -> Callable[[Method], Method]:
    """Implements methods whose receiver is an instance of a class that torch defines."""

    def register(method: Method) -> Method:
        def run(call: Call) -> Value:
            def handle(receiver: Value) -> Value:
                if isinstance(receiver, Instance):
                    return method(call, receiver)
                escape(call.m, call.values())
                return call.m.unknown()

            result: Value = call.m.split(call.arg(0), handle)
            return result

        native(*(f"{owner}.{name}" for name in names))(run)
        return method

    return register


@module_method("__init__")
def initialise(call: Call, module: Instance) -> Value:
    call.m.note_made(module)
    call.m.write(module, TRAINING, TRUE)
    call.m.write(module, DEVICE, call.m.common_modes.device or MISSING)
    return NONE


def _in_init(m: Machine, module: Instance) -> bool:
    return any(
        frame.receiver is module and getattr(frame.site.function, "name", "") == "__init__"
        for frame in m.frame.stack()
    )


def _is_plain(m: Machine, tensor: Tensor) -> bool:
    return all(facts.parameter is False for facts in leaves(facts_of(m, tensor)))


def _holds_parameter(m: Machine, module: Instance, name: str) -> bool:
    old = leaves(m.read(module, name))
    if all(isinstance(option, Tensor) for option in old):
        return all(facts.parameter for option in old for facts in leaves(facts_of(m, option)))
    return old == [NONE] and PARAMETER + name in module.slots


@module_store.supply
def _store(m: Machine, module: Instance, name: str | None, value: Value) -> None:
    if not name:
        _store_anywhere(m, module, value)
        return
    note_keeping(m, module, value, name)
    if "grad" in name and name not in module.slots:
        m.record(OddAttribute(m.here, name, "module", stored=True))
    if may_be_tensor(value):
        _note_tensor(m, module, name, value, _holds_parameter(m, module, name))
    elif value is MISSING:
        for mark in (BUFFER, PARAMETER):
            m.write(module, mark + name, MISSING)
    else:
        _note_child(m, module, name, value)
    store(m, module, name, value)


def _note_tensor(
    m: Machine, module: Instance, name: str, value: Value, over_parameter: bool
) -> None:
    if isinstance(value, Tensor) and BUFFER_MARK in value.slots:
        m.write(module, BUFFER + name, TRUE)
    if BUFFER + name in module.slots:
        return
    facts = m.snapshot(facts_of(m, value))
    m.record(ModuleStored(m.here, module, name, facts, over_parameter, _in_init(m, module)))
    for tensor in leaves(value):
        if isinstance(tensor, Tensor):
            is_plain = _is_plain(m, tensor)
            if not is_plain:
                adopt(m, tensor, module, name)
            tensor.home = (
                Home(module, name, m.here, _is_free(m, module, name)) if is_plain else None
            )


def _is_free(m: Machine, module: Instance, name: str) -> bool:
    is_again = name in module.stored and module.stored[name].node is m.node
    is_taken = (name in module.slots and not is_again) or find(m, module.cls.lineage, name)
    return TRAINING in module.slots and not is_taken


def _note_child(m: Machine, module: Instance, name: str, value: Value) -> None:
    adopt(m, value, module, name)
    children = module.slots.get(CHILDREN)
    may_be_layer = any(
        (isinstance(option, Instance) and option.is_module)
        or (isinstance(option, Unknown) and not option.kind)
        for option in leaves(value)
    )
    if isinstance(children, List) and may_be_layer:
        old, items = module.slots.get(name), children.items
        if old is not None and old in items.values:
            m.set_item(children, Const(items.values.index(old)), value)
        else:
            m.apply(m.get(children, "append"), value)


def _store_anywhere(m: Machine, module: Instance, value: Value) -> None:
    m.write(module, OPEN, TRUE)
    if value is MISSING:
        module.swapped = module.swapped or (None, m.here)
    elif module.swapped and isinstance(value, Tensor) and _is_plain(m, value):
        module.swapped = value, m.here
    children = module.slots.get(CHILDREN)
    if isinstance(children, List) and value is not MISSING:
        m.apply(m.get(children, "append"), value)
    escape(m, [module, value])


@module_method("register_buffer", "register_parameter", "add_module", "register_module")
def _register(call: Call, module: Instance) -> Value:
    m, kind = call.m, call.short_name.rpartition("_")[2]
    keyword = {"buffer": "tensor", "parameter": "param"}.get(kind, "module")
    value = call.arg(2, keyword)

    if kind == "module" and m.presumes:
        presume_layer.run(m, module, value)

    def handle(name: Value) -> None:
        if not isinstance(name, Const) or not isinstance(name.value, str):
            _store_anywhere(m, module, value)
        elif kind == "module":
            _store(m, module, name.value, value)
        else:
            m.write(module, (BUFFER if kind == "buffer" else PARAMETER) + name.value, TRUE)
            note_keeping(m, module, value, name.value)
            if may_be_tensor(value):
                _note_tensor(m, module, name.value, value, over_parameter=True)
            store(m, module, name.value, value)

    m.split(call.arg(1, "name"), handle)
    return NONE


def _overriding(entries: list[Entry], method: str) -> list[Instance]:
    """The modules whose classes define a method anew."""
    modules = [entry.value for entry in entries if isinstance(entry.value, Instance)]
    return [module for module in modules if any(method in cls.slots for cls in module.cls.lineage)]


FROZEN = "<frozen>"
"""The slot of a module that cannot be seen, once the program has set its flags."""


def unseen_parameter(m: Machine, model: Unknown) -> Tensor:
    """Stands for any parameter of a module that cannot be seen."""
    facts = Facts(leaf=True, parameter=True)
    if m.presumes and FROZEN not in model.slots:
        presumed = Presumed.CALL if m.has_frozen else Presumed.MODEL
        facts = facts._replace(requires_grad=True, presumed=presumed)
    tensor = vague_tensor(m, facts)
    tensor.model, tensor.time = model, age_of(model)
    return tensor


def _listing(call: Call, entries: list[Entry], other: Value | None) -> Value:
    """`other` stands for the members that are not known, if there may be any."""
    m, is_named = call.m, call.short_name.startswith("named")
    has_prefix = call.given(1, "prefix") is not None and is_named

    def item(name: str | None, value: Value) -> Value:
        # Alternatives may share a name, and must not take each other's place in a dict.
        named = Pattern if is_sample(value) else name_or_pattern
        text = m.unknown("str") if name is None or has_prefix else named(name)
        return pair(text, value) if is_named else value

    if m.is_survey:
        # What is done to a member that may not exist is surely done to it if it does.
        for entry in entries:
            entry.value.is_optional = not entry.sure
        entries = sorted(entries, key=lambda entry: entry.name is None)
        known = [item(entry.name, entry.value) for entry in entries]
        rest = [item(None, other)] if other else []
        if isinstance(other, Tensor):
            other.is_optional = True
        return Tuple(
            Items.of(known).then(Items.some(rest) if type(other) is Unknown else Items.of(rest))
        )
    sure = next((n for n, entry in enumerate(entries) if not entry.sure), len(entries))
    values = [item(entry.name, entry.value) for entry in entries]
    if other is not None:
        return Tuple(Items((*values, item(None, other)), 0, False))
    return Tuple(Items(tuple(values), sure, sure == len(values)))


@module_method("parameters", "named_parameters", "buffers", "named_buffers")
def _tensors(call: Call, module: Instance) -> Value:
    m = call.m
    deep = known_truth(
        m, call.given(2 if call.short_name.startswith("named") else 1, "recurse"), True
    )
    found = contents(m, module, deep is not False)
    are_parameters = call.short_name.endswith("parameters")
    for entry in found.modules if are_parameters else ():
        assert isinstance(entry.value, Instance)
        if entry.value.cls.node is not None and not entry.value.listed:
            module_built.run(m, entry.value)
        m.note("listed", entry.value)
    other = None
    if not (found.complete or m.sees_all_of(module)) or deep is None:
        other = unseen_parameter(m, module.unbound) if are_parameters else vague_tensor(m)
    return _listing(call, found.parameters if are_parameters else found.buffers, other)


@module_method("modules", "named_modules", "children", "named_children")
def _submodules(call: Call, module: Instance) -> Value:
    deep = call.short_name.endswith("modules")
    found = contents(call.m, module, deep)
    is_whole = found.complete or call.m.sees_all_of(module, True)
    return _listing(call, found.modules[0 if deep else 1 :], None if is_whole else call.m.unknown())


def _children_first(entries: list[Entry]) -> list[Entry]:
    """They are given with each module before its children."""
    done: list[Entry] = []
    waiting: list[Entry] = []
    for entry in entries:
        while waiting and waiting[-1].value is not entry.owner:
            done.append(waiting.pop())
        waiting.append(entry)
    return done + waiting[::-1]


@module_method("apply")
def _apply(call: Call, module: Instance) -> Value:
    m = call.m
    found = contents(m, module)
    is_whole = found.complete or m.sees_all_of(module, True)
    modules = _listing(Call(m), _children_first(found.modules), None if is_whole else m.unknown())

    def visit(value: Value) -> None:
        m.apply(call.arg(1, "fn"), value)

    loop(m, m.iterate(modules), visit)
    return module


@module_method("train", "eval")
def _set_training(call: Call, module: Instance) -> Value:
    mode = FALSE if call.short_name == "eval" else call.given(1, "mode") or TRUE
    entries = contents(call.m, module).modules
    for entry in entries:
        call.m.write(entry.value, TRAINING, mode)
    # `eval` calls the module's own `train`, and each module calls that of its children.
    escape(call.m, _overriding(entries if call.short_name == "eval" else entries[1:], "train"))
    return module


@module_method("requires_grad_")
def _requires_grad(call: Call, module: Instance) -> Value:
    flag = flag_of(call.m, call.given(1, "requires_grad"), default=True)
    found = contents(call.m, module)
    call.m.has_frozen |= flag is not True and not found.complete
    for entry in found.parameters:
        set_flag(call.m, entry.value, flag, "method")
    return module


@module_method("zero_grad")
def _zero_grad(call: Call, module: Instance) -> Value:
    to_none = known_truth(call.m, call.given(1, "set_to_none"), default=True)
    found = contents(call.m, module)
    known = {entry.value for entry in found.parameters if isinstance(entry.value, Tensor)}
    call.m.record(Cleared(call.m.here, module, known if found.complete else None, call.m.path))
    for entry in found.parameters:
        zero_grad(call.m, entry.value, to_none)
    return NONE


def move_module(m: Machine, module: Instance, target: Tree[Destination]) -> None:
    """Parameters move in place and buffers are replaced. Plain tensors stay behind."""
    place = m.here

    def moved(facts: Facts, to: Destination, modes: Modes) -> Facts:
        if modes.inference is not False and facts.requires_grad:
            # New data made under `inference_mode` keeps the flag, but records no graph.
            facts = facts._replace(requires_grad=None, flagged=None)
        if to.moves:
            # A move to `meta` leaves these Parameters behind, and gives the module new ones.
            replaced = to.device is not None and to.device.kind == "meta"
            device = None if replaced else settled(m, to.device, modes)
            facts = facts._replace(device=device, placed=place)
        floats = can_require_grad(facts.dtype)
        if to.casts and floats is not False:
            facts = facts._replace(dtype=to.dtype if floats or facts.parameter else None)
        return facts._replace(contiguous=None) if to.copies is None else facts

    def for_buffer(facts: Facts, to: Destination, modes: Modes) -> Destination:
        return to._replace(
            dtype=moved(facts, to, modes).dtype,
            casts=to.casts and can_require_grad(facts.dtype) is not False,
        )

    def device(old: Value, to: Destination, modes: Modes) -> Value:
        return (settled(m, to.device, modes) or MISSING) if to.moves else old

    found = contents(m, module)
    for entry in () if found.complete else found.modules:
        note_cast(m, entry.value, target)
    escape(m, _overriding(found.modules, "_apply"))
    for entry in found.parameters:
        assert isinstance(entry.value, Tensor)
        if m.is_mac:
            note_move(m, facts_of(m, entry.value), target)
        update(m, entry.value, moved, target, m.modes)
        assigned = [grad.value for grad in leaves(entry.value.slots[GRAD])]
        tensors = [tensor for tensor in assigned if isinstance(tensor, Tensor)]
        update_perhaps(m, tensors, moved, target, m.modes)
    for entry in found.buffers:
        old = entry.value
        destination = m.lift(for_buffer, facts_of(m, old), target, m.modes)
        note_move(m, facts_of(m, old), destination)
        new = move(m, old, destination, "to")
        stored = entry.owner.slots[entry.key]
        m.write(
            entry.owner,
            entry.key,
            m.lift(lambda option, a=old, b=new: b if option is a else option, stored),
        )
    for entry in found.modules:
        m.write(
            entry.value,
            DEVICE,
            m.lift(device, entry.value.slots.get(DEVICE, MISSING), target, m.modes),
        )


@module_method("to", "cuda", "cpu", "xpu", "type", "float", "double", "half", "bfloat16")
def _move(call: Call, module: Instance) -> Value:
    move_module(call.m, module, target_of(call))
    return module


@module_method("load_state_dict", "extra_repr", "reset_parameters")
def _harmless(call: Call, module: Instance) -> Value:
    if "assign" in call.keywords:
        escape(call.m, [module])
    return call.m.unknown()


@module_method("share_memory", "flatten_parameters", "compile")
def _unchanged(call: Call, module: Instance) -> Value:
    return module


def module_device(m: Machine, module: Value) -> Value:
    """The `device` property that frameworks give their modules."""
    assert isinstance(module, Instance)
    other = Device(None, symbol=module.unbound.part("device"))
    device: Value = m.lift(
        lambda option: other if option is MISSING else option, m.read(module, DEVICE)
    )
    return device
