"""torchvision's models, transforms and datasets."""

from __future__ import annotations

import re

from torchleaf.analysis.core.calls import Call
from torchleaf.analysis.core.dispatch import package_call, presume_call
from torchleaf.analysis.core.escape import escape
from torchleaf.analysis.core.facts import is_tensor
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.tensors import CPU, Facts
from torchleaf.analysis.core.values import (
    MODULE,
    NONE,
    OPEN,
    TRUE,
    Class,
    Instance,
    Native,
    Unknown,
    Value,
    pair,
)
from torchleaf.analysis.frameworks.prebuilt import image_model
from torchleaf.analysis.python.packages import known_class
from torchleaf.analysis.pytorch.arguments import expose
from torchleaf.analysis.pytorch.factories import new_leaf
from torchleaf.analysis.pytorch.modules import initialise, module_method
from torchleaf.analysis.pytorch.moves import Destination, move

_MODEL = re.compile(
    r"torchvision\.models\.(?!quantization|feature_extraction)(\w+\.)*"
    r"(get_model|[a-z\d_]*(net|vgg|resnext|convnext|inception|vit|swin|r3d|mc3|raft)[a-z\d_]*)"
)
_TRANSFORM = re.compile(r"torchvision\.transforms\.(v2\.|transforms\.)?[A-Z]\w+")
_TO_TENSOR = frozenset("ToTensor PILToTensor to_tensor pil_to_tensor".split())
_KEEP_GRAPH = frozenset(
    "Normalize Resize CenterCrop RandomCrop RandomResizedCrop RandomHorizontalFlip "
    "RandomVerticalFlip Pad".split()
)
_LABELLED_IMAGES = frozenset(
    "MNIST FashionMNIST KMNIST EMNIST CIFAR10 CIFAR100 SVHN STL10 ImageFolder ImageNet "
    "FakeData".split()
)
_DATASET = "torchvision.datasets"


@package_call("torchvision")
def _call(call: Call) -> Value | None:
    name = call.name
    if name.startswith(_DATASET) and call.short_name in _LABELLED_IMAGES:
        return _dataset(call)
    if not call.m.presumes:
        return None
    if _TRANSFORM.fullmatch(name):
        return _transform(call)
    if name.startswith("torchvision.transforms.functional.") and call.short_name in _TO_TENSOR:
        return _to_tensor(call.m, call.short_name)
    return image_model(call) if _MODEL.fullmatch(name) else None


def _to_tensor(m: Machine, name: str) -> Value:
    """Its dtype is that of the array, unless that holds bytes."""
    return new_leaf(m, m.step(name, "factory"), Facts(device=CPU, rank=3, placed=m.here), False)


def _transform(call: Call) -> Value:
    m, module = call.m, known_class(call.m, MODULE)
    assert module is not None
    # A base that is not known keeps `isinstance` from ruling anything out.
    unseen = Class(0, "")
    unseen.opaque = True
    cls = Class(0, call.name, [module, unseen])
    cls.slots["forward"] = Native(call.name, _apply, binds=True)
    transform = Instance(m.birth, cls, m.here)
    initialise(call, transform)
    if call.short_name == "Compose":
        m.write(transform, "transforms", call.arg(0, "transforms"))
    elif call.short_name == "Lambda":
        m.write(transform, "lambd", call.arg(0, "lambd"))
    elif call.short_name not in _KEEP_GRAPH:
        escape(m, call.values())
    return transform


def _apply(call: Call) -> Value:
    m, name, transform, image = call.m, call.short_name, call.arg(0), call.arg(1)
    node, is_alone = m.node, len(call.values()) == 2 and not call.more_args
    if is_alone and name == "Compose":
        steps = m.items(m.get(transform, "transforms"))
        for step in steps.values[: steps.sure]:
            image, m.node = m.apply(step, image), node
        return image if steps.exact else m.unknown()
    if is_alone and name == "Lambda":
        return m.apply(m.get(transform, "lambd"), image)
    # Those of `v2` pass tensors and containers through.
    if is_alone and name in _TO_TENSOR and ".v2." not in call.name:
        return _to_tensor(m, name)
    if is_alone and name in _KEEP_GRAPH and is_tensor(image):
        return move(m, image, Destination(copies=None), name)
    expose(call)
    return presume_call.run(NONE, call.rest(), m.unknown) if name in _KEEP_GRAPH else m.unknown()


def _dataset(call: Call) -> Value:
    m, cls = call.m, Class(0, _DATASET)
    cls.opaque = True
    dataset = Instance(m.birth, cls, m.here)
    dataset.slots[OPEN] = TRUE
    position = {"ImageFolder": 1, "ImageNet": None, "EMNIST": None, "FakeData": 3, "STL10": 3}
    at = position.get(call.short_name, 2)
    m.write(dataset, "transform", call.given(at, "transform") or NONE)
    has_own_labels = call.given(at and at + 1, "target_transform") not in (None, NONE)
    m.write(dataset, "<label>", m.unknown(None if has_own_labels else "plain"))
    return dataset


@module_method("__getitem__", owner=_DATASET)
def _sample(call: Call, dataset: Instance) -> Value:
    m, transform, label = call.m, call.m.get(dataset, "transform"), dataset.slots["<label>"]
    image: Value = m.unknown("plain")
    if isinstance(transform, Unknown):
        image = m.unknown()
    elif transform != NONE:
        image = m.apply(transform, image)
    return pair(image, m.unknown(getattr(label, "kind", None)))


@module_method("__len__", owner=_DATASET)
def _length(call: Call, dataset: Instance) -> Value:
    return call.m.unknown("int")
