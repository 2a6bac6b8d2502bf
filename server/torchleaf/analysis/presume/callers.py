"""What the typical caller gives a function that nothing calls, and does with its result."""

from __future__ import annotations

import ast
from functools import partial

from torchleaf.analysis.core.choices import leaves
from torchleaf.analysis.core.dispatch import presume_argument, presume_caller
from torchleaf.analysis.core.escape import TRAINING
from torchleaf.analysis.core.facts import as_tensor, facts_of, presumed_device, shadow
from torchleaf.analysis.core.machine import Frame, Machine
from torchleaf.analysis.core.places import FunctionNode
from torchleaf.analysis.core.tensors import Facts, Presumed
from torchleaf.analysis.core.values import NONE, Dict, Instance, List, Tuple, Unknown, Value
from torchleaf.analysis.presume import names
from torchleaf.analysis.python.truth import IS_NONE, condition, known_truth
from torchleaf.analysis.pytorch.backward import presumed_backward
from torchleaf.analysis.pytorch.data import unseen_batch
from torchleaf.source.effects import effects_of
from torchleaf.source.index import per_node
from torchleaf.source.syntax import last_name, walk

_OF_TENSORS = frozenset(
    "shape dim ndim view reshape permute transpose unsqueeze squeeze contiguous expand repeat mean "
    "sum pow abs exp log norm softmax sigmoid flatten numel new_zeros is_cuda detach".split()
)
_OF_ARRAYS = frozenset("astype numpy from_numpy tensor Tensor FloatTensor LongTensor".split())
_STEPS = ("training_step", "validation_step", "test_step", "predict_step")


@per_node
def _uses(function: FunctionNode) -> tuple[set[str], set[str]]:
    """The names that it uses as tensors, and those that it treats as arrays or CPU tensors."""
    tensors, arrays = set(), set()
    for node in walk(function):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            if node.attr in _OF_TENSORS:
                tensors.add(node.value.id)
            elif node.attr in _OF_ARRAYS:
                arrays.add(node.value.id)
        elif isinstance(node, ast.Call):
            receiver = last_name(getattr(node.func, "value", node))
            if last_name(node.func) == "size":
                tensors.add(receiver)
            elif receiver in ("np", "numpy", "cv2", "plt") or last_name(node.func) in _OF_ARRAYS:
                arrays.update(map(last_name, node.args))
    return tensors, arrays


def _module_of(frame: Frame) -> Instance | None:
    receiver = frame.receiver if frame.function and frame.function.owner else None
    return receiver if isinstance(receiver, Instance) and receiver.is_module else None


def is_loss(function: FunctionNode | None, owner: str = "") -> bool:
    """Whether it is named as a loss is. `owner` is the name of its class."""
    name = getattr(function, "name", "")
    name = owner if name in ("forward", "__call__") else name
    return name == "training_step" or bool(
        names.LOSS.search(name) and not names.METRIC.search(name)
    )


def _is_loss(frame: Frame) -> bool:
    owner = frame.function.owner if frame.function else None
    function = frame.site.function
    if getattr(function, "name", "") == "forward" and function and _returns_a_loss(function):
        return True
    return is_loss(function, owner.name if owner else "")


@per_node
def _returns_a_loss(function: FunctionNode) -> bool:
    returned = (node for node in walk(function) if isinstance(node, ast.Return))
    calls = (name for node in returned for name in effects_of(node).calls)
    return any(name.endswith(("_loss", "cross_entropy")) for name in calls)


@presume_argument.supply
def _argument(m: Machine, value: Unknown, arg: ast.arg) -> None:
    frame, function = m.frame, m.frame.site.function
    name = getattr(function, "name", "")
    if function is None or "torch" not in m.packages:
        return
    tensors, arrays = _uses(function)
    if frame.function and frame.function.defaults.get(arg.arg) == NONE:
        # An optional argument is given by some callers, and left out by others.
        condition(value, IS_NONE, f"{arg.arg} is None").atom.plausible = True, False
    if names.SETTINGS.fullmatch(arg.arg) or (name == "__init__" and arg.arg not in tensors):
        value.role = "setting" if not names.MODEL.search(arg.arg) else None
    elif arg.arg == "batch" and name in _STEPS:
        value.role, value.likely = "argument", unseen_batch(m).likely
        value.likely = value.likely and value.likely._replace(device=presumed_device(m, "on a gpu"))
    elif arg.arg not in arrays and name != "__init__" and not names.LOADER.search(arg.arg):
        facts = Facts(device=presumed_device(m, "on a gpu", f"{arg.arg}.device"))
        if (_module_of(frame) or _is_loss(frame)) and m.common_modes.records:
            is_label = names.LABEL.search(arg.arg) is not None
            presumed = Presumed.BATCH if is_label else Presumed.ARGUMENT
            facts = facts._replace(
                leaf=is_label or None, requires_grad=not is_label, presumed=presumed
            )
        value.role, value.likely = "argument", facts
        if arg.arg in tensors:
            shadow(m, value)


@presume_caller.supply
def _caller(m: Machine) -> None:
    frame, function = m.frame, m.frame.site.function
    module, name = _module_of(frame), getattr(function, "name", "")
    is_trained = (module and name == "forward") or _is_loss(frame)
    if function is None or not is_trained or not m.common_modes.records:
        return
    if "backward" in effects_of(function).calls:
        return

    def train(result: Value) -> None:
        if module is None or known_truth(m, m.get(module, TRAINING)) is not False:
            for tensor in _results(result):
                m.split(facts_of(m, tensor), partial(backward, tensor, tensor is result))

    def backward(tensor: Value, is_only_result: bool, facts: Facts) -> None:
        event = presumed_backward(m, tensor)
        event.is_loss, event.is_only_result = _is_loss(frame), is_only_result

    frame.on_return = lambda result: m.split(result, train)


def _results(value: Value, depth: int = 0) -> list[Value]:
    if all(
        as_tensor(option) or getattr(option, "role", "") == "output" for option in leaves(value)
    ):
        return [value]
    if depth or not isinstance(value, Tuple | List | Dict):
        return []
    parts = value.slots.values() if isinstance(value, Dict) else value.items.values
    return [tensor for part in parts for tensor in _results(part, 1)]
