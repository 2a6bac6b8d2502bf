"""Names and types from the standard library and installed packages, whose code is not followed."""

from __future__ import annotations

import math

from torchleaf.analysis.core.dispatch import package_class, package_value
from torchleaf.analysis.core.facts import shadow
from torchleaf.analysis.core.machine import Machine
from torchleaf.analysis.core.values import (
    FALSE,
    INSTANCE,
    MODULE,
    OPEN,
    TRUE,
    Class,
    Const,
    Instance,
    Unknown,
    Value,
)

INERT = frozenset(
    "argparse csv cv2 datetime gc glob hashlib imageio io json librosa logging loguru math "
    "matplotlib mlflow numpy omegaconf os pandas pathlib PIL platform pprint pylab re rich "
    "scipy seaborn shutil skimage sklearn socket string subprocess sys tempfile "
    "tensorboardX textwrap time timeit tomllib traceback uuid wandb warnings yaml".split()
)
"""Packages that leave their arguments alone and return no tensor or module."""

_CONSTANTS: dict[str, Value] = {
    "math.pi": Const(math.pi),
    "math.e": Const(math.e),
    "math.tau": Const(math.tau),
    "math.inf": Const(math.inf),
    "numpy.pi": Const(math.pi),
    "numpy.newaxis": Const(None),
    "typing.TYPE_CHECKING": FALSE,
    "builtins.Ellipsis": Const(...),
}
CONCRETE_CLASSES = frozenset(
    [f"builtins.{name}" for name in "int float bool str bytes list tuple dict set complex".split()]
    + ["torch.Tensor", "torch.nn.Parameter", "torch.device", "torch.dtype", "numpy.ndarray"]
)
"""Classes whose instances the interpreter tells apart from all else that it knows."""
_FREE = frozenset({"os.environ", "sys.argv"})
_TRANSPARENT_BASES = frozenset({"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"})


def root_of(dotted: str) -> str:
    return dotted.partition(".")[0]


def package_name(m: Machine, dotted: str) -> Value:
    """The one value that stands for a dotted name."""
    value = m.packages.get(dotted)
    if value is None:
        known = package_value.get(root_of(dotted))
        value = _CONSTANTS.get(dotted) or (known and known(m, dotted)) or _symbol(dotted)
        m.packages[dotted] = value
    return value


def _symbol(dotted: str) -> Unknown:
    symbol = Unknown(0, "plain" if root_of(dotted) in INERT else None)
    symbol.name = symbol.dotted = dotted
    symbol.free = dotted in _FREE
    return symbol


def dotted_name(value: Value | None) -> str | None:
    if isinstance(value, Class) and value.node is None:
        return value.name
    return value.dotted if isinstance(value, Unknown) else None


def known_class(m: Machine, dotted: str) -> Class | None:
    """The class of this name, if the interpreter implements it."""
    if dotted not in m.classes:
        make = package_class.get(root_of(dotted))
        m.classes[dotted] = make(m, dotted) if make else None
    return m.classes[dotted]


def foreign_class(m: Machine, lineage: tuple[str, ...]) -> Class:
    """A class whose code is not followed, with those of its bases that are implemented."""
    if known := known_class(m, lineage[0]):
        return known
    bases = [base for name in lineage[1:] if (cls := known_class(m, name)) for base in cls.lineage]
    foreign = Class(0, lineage[0], linearised(bases))
    foreign.opaque = True
    return foreign


def linearised(classes: list[Class]) -> list[Class]:
    """A shared base comes after all that derive from it, as in Python's lookup order."""
    return list(reversed(dict.fromkeys(reversed(classes))))


def base_class(m: Machine, value: Value) -> Class | None:
    """What a value contributes as a base class."""
    if isinstance(value, Class):
        return value
    dotted = dotted_name(value)
    if dotted in _TRANSPARENT_BASES:
        return None
    if dotted is None:
        return foreign_class(m, ("",))
    if known := known_class(m, dotted):
        return known
    found = m.resolver.installed(dotted)
    lineage = found.lineage[1:] if found and found.kind == "class" else ()
    return foreign_class(m, (dotted, *lineage))


def of_type(m: Machine, symbol: Unknown, lineage: tuple[str, ...]) -> Value:
    """What a symbol is, given the lineage of its class."""
    if "torch.Tensor" in lineage:
        return shadow(m, symbol)
    if MODULE in lineage or "torch.optim.Optimizer" in lineage:
        return foreign_instance(m, symbol, foreign_class(m, lineage))
    if "numpy.ndarray" in lineage:
        symbol.kind = "array"
    symbol.type_name = lineage[0] if lineage else None
    return symbol


def foreign_instance(m: Machine, symbol: Unknown, cls: Class) -> Instance:
    """An instance, perhaps of a subclass, that was built by code that was not followed."""
    instance: Instance | None = symbol.derived.get(INSTANCE)
    if instance is None:
        vague = Class(0, cls.name, [base for base in cls.lineage if base.node is None])
        vague.opaque = True
        instance = symbol.derived[INSTANCE] = Instance(symbol.born, vague, m.here)
        instance.slots[OPEN] = TRUE
        instance.unbound.name = symbol.name
    return instance
